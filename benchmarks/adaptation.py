"""Accuracy under drift: frozen, paper and default, the ablation, and a plot. docs/benchmarks.md has the command."""

import argparse
from collections.abc import Iterable
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from edgetailor.method import Method
from tables import print_markdown
from trials import Outcome, Trial, run_all

DRIFTING = ["objects-shuffled", "objects-bursty"]
STREAMS = [*DRIFTING, "objects-watch", "objects-clean", "objects-stl", "digits", "signs-dusk"]
ABLATED_STREAMS = [*DRIFTING, "objects-watch", "digits"]
ABLATIONS = ["rehearsal", "statistics", "steps", "tail_buffer", "leaning", "guard"]
LABELLING = {
    "none": (None, None),
    "1%": (None, 0.0),
    "1%, one in ten wrong": (None, 0.1),
    "1%, no steps": ("steps", 0.0),
}
COLOURS = {Method.FROZEN: "#8a8a8a", Method.PAPER: "#e08a1e", Method.DEFAULT: "#1769aa"}
PLOT_WINDOW = 200


class Benchmark:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options

    def run(self, name: str, bundle: Path | None = None, folders: Iterable[Path] = (), **settings) -> list[Outcome]:
        """One outcome a seed."""
        options = self.options
        bundle = bundle or {"digits": options.digits, "signs-dusk": options.signs}.get(name, options.objects)
        trials = [Trial(bundle, folder / f"{name}.npz", **settings) for folder in folders or options.streams]
        return run_all(trials, options.cache, options.jobs)

    def main_table(self) -> None:
        rows = []
        for name in STREAMS:
            runs = [self.run(name, method=method) for method in Method]
            rows.append([name, *map(cell, runs)])
            if name == "objects-bursty":
                rows.append([f"{name}, `steady_label`", *(cell(each, "steady_class_id") for each in runs)])
        seed_zero = (self.run("objects-watch", folders=[self.options.seed_zero], method=method) for method in Method)
        rows.append(["objects-watch, seed 0", *map(cell, seed_zero)])
        print_markdown("Top-1 / mean recall / tail recall", ["Stream", *(method.value for method in Method)], rows)

    def harm_and_cost(self) -> None:
        rows = []
        for name in STREAMS:
            adapted, frozen = self.run(name), self.run(name, method=Method.FROZEN)
            pairs = list(zip(adapted, frozen, strict=True))
            gains = ", ".join(f"{a.scores().top1 - f.scores().top1:+.1f}" for a, f in pairs)
            worst = min((a.by_condition() - f.by_condition()).min() for a, f in pairs)
            tails = ", ".join(f"{each.scores().tail_recall:.1f}" for each in adapted)
            rows.append([name, gains, f"{worst:+.1f}", tails, cost(adapted), cost(self.run(name, method=Method.PAPER))])
        header = ["Stream", "Top-1 gain by seed", "Worst condition", "Tail recall by seed", "default", "paper"]
        print_markdown("Harm, and the cost of learning a frame (forward passes, CPU time)", header, rows)

    def ablation(self) -> None:
        rows = [
            [f"no {part.replace('_', ' ')}" if part else "default"]
            + [cell(self.run(name, without=part)) for name in ABLATED_STREAMS]
            for part in [None, *ABLATIONS]
        ]
        print_markdown("Ablation", ["", *ABLATED_STREAMS], rows)

    def operator_labels(self) -> None:
        rows = []
        for name, (without, wrong) in LABELLING.items():
            runs = self.run("digits", without=without, wrong_labels=wrong)
            by_condition = np.mean([each.by_condition() for each in runs], 0).tolist()
            rows.append([name, cell(runs), *by_condition, ", ".join(f"{each.scores().top1:.1f}" for each in runs)])
        header = ["True labels given", "digits", "SVHN top-1", "USPS top-1", "Top-1 by seed"]
        print_markdown("Operator labels", header, rows)

    def early_exits(self) -> None:
        rows = []
        for name in DRIFTING:
            for method in (Method.FROZEN, Method.DEFAULT):
                runs = self.run(name, self.options.mafdnet, method=method)
                parts = [each.macs[each.condition == c] / 1e6 for each in runs for c in np.unique(each.condition)]
                spent = [np.mean([part[span].mean() for part in parts]) for span in (slice(20), slice(-1000, None))]
                rows.append([name, method.value, cell(runs), float(np.mean(np.concatenate(parts))), *spent, cost(runs)])
        header = ["Stream", "Method", "Scores", "Mean M", "A condition's first 20", "Its last 1,000", "Learning"]
        print_markdown("MAFDNet with exits on", header, rows)

    def plot(self) -> None:
        figure, axes = plt.subplots(len(DRIFTING), figsize=(9, 5), sharex=True, layout="constrained")
        for name, axis in zip(DRIFTING, axes, strict=True):
            for method in Method:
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
        figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=3, frameon=False)
        figure.savefig(self.options.plot, dpi=110)


def cell(outcomes: list[Outcome], answer: str = "class_id") -> str:
    return " / ".join(f"{value:.1f}" for value in np.mean([each.scores(answer) for each in outcomes], 0))


def cost(outcomes: list[Outcome]) -> str:
    passes, milliseconds = np.mean([(each.learning_passes, each.learning_cpu_ms) for each in outcomes], 0)
    return f"{passes:.2f}, {milliseconds:.2f} ms"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=Path, nargs="+", required=True, help="a folder of .npz streams for each seed")
    parser.add_argument("--seed-zero", type=Path, required=True, help="the folder for seed 0")
    for name in ("objects", "digits", "signs", "mafdnet"):
        parser.add_argument(f"--{name}", type=Path, required=True, help="a bundle")
    parser.add_argument("--cache", type=Path, required=True, help="finished runs; empty it after changing the code")
    parser.add_argument("--plot", type=Path, default=Path("docs/accuracy.png"))
    parser.add_argument("--jobs", type=int, default=2)
    benchmark = Benchmark(parser.parse_args())
    benchmark.main_table()
    benchmark.harm_and_cost()
    benchmark.plot()
    benchmark.early_exits()
    benchmark.operator_labels()
    benchmark.ablation()


if __name__ == "__main__":
    main()
