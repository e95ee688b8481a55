from edgetailor.cli.options import BundlePath, DataPath
from edgetailor.cli.output import millions, print_table, say


def evaluate(bundle: BundlePath, data: DataPath) -> None:
    """Score a bundle on labelled images: each exit alone, then the cascade."""
    import numpy as np

    from edgetailor_models.architectures import network_of
    from edgetailor_models.bundle import Bundle
    from edgetailor_models.calibration import exits_taken
    from edgetailor_models.evaluation import run_all_exits
    from edgetailor_models.folders import read_folder
    from edgetailor_models.scores import score

    opened = Bundle.open(bundle)
    manifest = opened.manifest
    labelled = read_folder(data, manifest.input.size, manifest.classes)
    outputs = run_all_exits(network_of(opened), manifest.input, labelled.images)
    taken = exits_taken(manifest.ladder[0].thresholds, outputs.confidence)
    macs = [stage.macs for stage in manifest.stages]
    mean_macs = float(np.take(macs, taken).mean())

    def row(name: str, predictions: np.ndarray, cost: float, share: float) -> list[str]:
        scores = score(predictions, labelled.labels)
        return [name, f"{scores.top1:.2f}", f"{scores.mean_recall:.2f}", millions(cost), f"{share:.0%}"]

    rows = [row(f"exit {k + 1}", outputs.predictions[k], macs[k], np.mean(taken == k)) for k in range(len(macs))]
    rows.append(row("cascade", outputs.predictions[taken, np.arange(len(taken))], mean_macs, 1))
    print_table(["", "top-1 %", "mean recall %", "multiply-adds", "frames leaving"], rows)
    say(f"On {len(taken):,} images, the exits cut the mean cost by {1 - mean_macs / macs[-1]:.1%}.")
