"""Accuracy on the 32 px streams: frozen and default, the ablation, and a plot. docs/accuracy.md has the command."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from edgetailor.method import Method
from tables import print_markdown
from trials import Outcome, Trial, run_all

DRIFTING = ["objects-shuffled", "objects-bursty"]
STREAMS = [*DRIFTING, "objects-watch", "objects-clean", "objects-stl", "digits", "signs-dusk"]
ABLATIONS = {
    "rehearsal": {"without": ("rehearse",)},
    "statistics": {"without": ("match_statistics",)},
    "logit adjustment": {"without": ("adjust_logits",)},
    "slack or doubt": {"settings": (("slack_growth", 1.0),)},
    "tending": {"settings": (("tending_interval", 10**9),)},
}
LABELLING = {"none": None, "1%": 0.0, "1%, one in ten wrong": 0.1}
COLOURS = {Method.FROZEN: "#8a8a8a", Method.DEFAULT: "#1769aa"}
PLOT_WINDOW = 200


class Benchmark:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options

    def run(self, name: str, **settings) -> list[Outcome]:
        """One outcome a seed."""
        options = self.options
        bundle = options.bundles / {"digits": "digits", "signs-dusk": "signs"}.get(name, options.objects)
        trials = [Trial(bundle, folder / f"{name}.npz", **settings) for folder in options.streams]
        return list(map(run_all(trials, options.cache, options.jobs).get, trials))

    def scores(self) -> None:
        rows, methods = [], [Method.FROZEN, *[Method.PAPER] * self.options.paper, Method.DEFAULT]
        for name in self.options.only:
            runs = [self.run(name, method=method) for method in methods]
            worst = min((a.by_condition() - f.by_condition()).min() for a, f in zip(runs[-1], runs[0], strict=True))
            passes = np.mean([each.learning_passes for each in runs[-1]])
            rows.append([f"`{name}`", *map(cell, runs), f"{worst:+.1f}", f"{passes:.1f}"])
            if name == "objects-bursty":
                rows.append([f"`{name}`, `steady_label`", *(cell(each, "steady_class_id") for each in runs), "", ""])
        header = ["Stream", *(method.value for method in methods), "Worst condition", "Learning"]
        print_markdown("Top-1 / mean recall / tail recall", header, rows)

    def ablation(self) -> None:
        changes = {"default": {}} | {f"no {part}": ABLATIONS[part] for part in self.options.parts}
        rows = [
            [title, *(cell(self.run(name, **each)) for name in self.options.only)] for title, each in changes.items()
        ]
        print_markdown("Ablation", ["", *self.options.only], rows)

    def labels(self) -> None:
        rows = []
        for name, wrong in LABELLING.items():
            runs = self.run("digits", wrong_labels=wrong)
            rows.append([name, cell(runs), *np.mean([each.by_condition() for each in runs], 0).tolist()])
        print_markdown("Operator labels", ["True labels given", "digits", "SVHN top-1", "USPS top-1"], rows)

    def plot(self) -> None:
        figure, axes = plt.subplots(len(DRIFTING), figsize=(9, 5), sharex=True, layout="constrained")
        for name, axis in zip(DRIFTING, axes, strict=True):
            for method in COLOURS:
                runs = self.run(name, method=method)
                right = 100 * np.mean([each.right for each in runs], 0)
                smooth = np.convolve(right, np.ones(PLOT_WINDOW) / PLOT_WINDOW, "valid")
                axis.plot(
                    np.arange(len(smooth)) + PLOT_WINDOW, smooth, color=COLOURS[method], lw=1.2, label=method.value
                )
            for change in np.flatnonzero(np.diff(runs[0].condition)):
                axis.axvline(change, color="#dddddd", zorder=0)
            axis.set(title=name, ylabel="top-1 %", ylim=(0, 100), xlim=(0, len(right)))
            axis.spines[["top", "right"]].set_visible(False)
        axes[-1].set_xlabel(f"frame (mean of the last {PLOT_WINDOW}; the camera's condition changes at each line)")
        figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper right", ncol=2, frameon=False)
        figure.savefig(self.options.plot, dpi=110)


def cell(outcomes: list[Outcome], answer: str = "class_id") -> str:
    return " / ".join(f"{value:.1f}" for value in np.mean([each.scores(answer) for each in outcomes], 0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=["scores", "ablation", "labels", "plot"])
    parser.add_argument("--bundles", type=Path, required=True, help="the folder that make_bundles.sh filled")
    parser.add_argument("--objects", default="objects", help="which of them takes the CIFAR-10 streams")
    parser.add_argument("--streams", type=Path, nargs="+", required=True, help="a folder of streams for each seed")
    parser.add_argument("--only", nargs="+", choices=STREAMS, default=STREAMS)
    parser.add_argument("--parts", nargs="+", choices=ABLATIONS, default=list(ABLATIONS), help="to ablate")
    parser.add_argument("--paper", action="store_true", help="also score the paper method, which is slow")
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--plot", type=Path, default=Path("docs/accuracy.png"))
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    for table in options.tables:
        getattr(Benchmark(options), table)()


if __name__ == "__main__":
    main()
