"""An assessment as files."""

import json
import warnings
from dataclasses import asdict
from pathlib import Path

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from edgetailor.evaluating.assessment import Assessment
from edgetailor_client.text import printable

MOST_NAMED_CLASSES = 60


def write_report(found: Assessment, folder: Path) -> None:
    (folder / "report.json").write_text(json.dumps(asdict(found)))
    names = [printable(name)[:24] for name in found.classes] if len(found.classes) <= MOST_NAMED_CLASSES else []
    style = {
        "text.parse_math": False,
        "figure.constrained_layout.use": True,
        "axes.spines.top": False,
        "axes.spines.right": False,
    }
    with mpl.rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph")  # a script that the font lacks
        for name, figure in {
            "cost": _cost(found),
            "recall": _recall(found, names),
            "confusion": _confusion(found, names),
        }.items():
            figure.savefig(folder / f"{name}.png", dpi=120)


def _cost(found: Assessment) -> Figure:
    figure = Figure((9, 3.6))
    measures = [("mean_macs", 1e-6, "mean multiply-adds, millions"), ("mean_ms", 1, f"mean ms a frame, {found.engine}")]
    for axis, (name, scale, title) in zip(figure.subplots(1, 2, sharey=True), measures, strict=True):
        for points, look, label in [
            (found.ladder, ".-", "cascade"),
            (found.exits, "s:", "each exit alone"),
            (found.ladder[:1], "k*", "default"),
        ]:
            axis.plot(
                [getattr(point, name) * scale for point in points], [point.top1 for point in points], look, label=label
            )
        axis.set(xlabel=title)
    figure.axes[0].set(ylabel="top-1 %")
    figure.axes[0].legend(frameon=False)
    return figure


def _recall(found: Assessment, names: list[str]) -> Figure:
    figure = Figure((7, max(3, 0.22 * len(names) + 1)))
    axis, places = figure.subplots(), np.arange(len(found.classes))
    axis.barh(places, np.array(found.ladder[0].recall, float), color="#9ecae1", label="default")
    for point, look, label in [(found.ladder[-1], "C3|", "cheapest"), (found.exits[-1], "k.", "full depth")]:
        axis.plot(np.array(point.recall, float), places, look, label=label)
    axis.set_yticks(range(len(names)), names)
    axis.set(xlabel="recall %", xlim=(0, 101), ylim=(len(places) - 0.5, -0.5))
    figure.legend(loc="outside upper right", ncols=3, frameon=False)
    return figure


def _confusion(found: Assessment, names: list[str]) -> Figure:
    side, counts = max(5, 0.2 * len(names) + 2), np.array(found.confusion)
    figure = Figure((side + 1, side))
    axis = figure.subplots()
    shares = 100 * counts / counts.sum(1, keepdims=True).clip(min=1)
    figure.colorbar(axis.imshow(shares, cmap="Blues", norm=mpl.colors.PowerNorm(0.5, 0, 100)), label="% of the class")
    axis.set_xticks(range(len(names)), names, rotation=90)
    axis.set_yticks(range(len(names)), names)
    axis.set(xlabel="answer", ylabel="true class")
    return figure
