from pathlib import Path
from typing import Annotated

from typer import Option

from edgetailor.cli.options import BundlePath, ConfigPath, DataPath
from edgetailor.cli.output import millions, print_table, say

LARGEST_PRINTED_MATRIX = 16
CONFUSIONS_SHOWN = 10


def evaluate(
    bundle: BundlePath,
    data: DataPath,
    report: Annotated[Path | None, Option(metavar="DIR", help="Also write plots, and every figure as JSON.")] = None,
    config: ConfigPath = None,
) -> None:
    """Score a bundle on labelled examples, through the engine that would serve it."""
    import numpy as np

    from edgetailor.config import load_config
    from edgetailor.evaluating.assessment import assess
    from edgetailor_models.bundle import Bundle
    from edgetailor_models.data.folders import scoring_folder
    from edgetailor_models.data.reading import read_folder

    opened, engine = Bundle.open(bundle), load_config(config).serving.engine
    classes = opened.manifest.classes
    if report:
        report.mkdir(parents=True, exist_ok=True)
    found = assess(opened, read_folder(scoring_folder(data), opened.manifest.input, classes), engine)
    default, confusion = found.ladder[0], np.array(found.confusion)

    points = {f"exit {number}": point for number, point in enumerate(found.exits, 1)} | {"cascade": default}
    rows = [
        [name, f"{p.top1:.2f}", f"{p.mean_recall:.2f}", millions(p.mean_macs), f"{p.mean_ms:.3f}"]
        for name, p in points.items()
    ]
    for row, share in zip(rows, [*default.exit_shares, 1], strict=True):
        row.append(f"{share:.0%}")
    print_table(["", "top-1 %", "mean recall %", "multiply-adds", "ms", "frames leaving"], rows)

    present = [index for index, recall in enumerate(default.recall) if recall is not None]
    by_class = [[classes[index], confusion[index].sum(), default.recall[index]] for index in present]
    if len(classes) <= LARGEST_PRINTED_MATRIX:
        say("Recall, and what each class was taken for:")
        print_table(
            ["class", "examples", "recall %", *classes],
            [[*row, *confusion[i]] for row, i in zip(by_class, present, strict=True)],
        )
    else:
        print_table(["class", "examples", "recall %"], by_class)
        errors = confusion - np.diag(confusion.diagonal())
        worst = zip(*np.unravel_index(np.argsort(-errors, None)[:CONFUSIONS_SHOWN], errors.shape), strict=True)
        print_table(
            ["class", "taken for", "times"],
            [[classes[a], classes[b], errors[a, b]] for a, b in worst if errors[a, b]],
            2,
        )
    saving = 1 - default.mean_macs / opened.manifest.full_macs
    say(
        f"On {confusion.sum():,} examples, with the {found.engine} engine, the exits cut the mean cost by {saving:.1%}."
    )
    if report:
        from edgetailor.evaluating.plots import write_report

        write_report(found, report)
        say(f"Wrote the plots and report.json to {report}.")
