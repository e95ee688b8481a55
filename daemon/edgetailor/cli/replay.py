from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from edgetailor.cli.options import BundlePath, ConfigPath, MethodChoice
from edgetailor.cli.output import millions, print_table, say, shares
from edgetailor_models.errors import UserError


def replay(
    bundle: BundlePath,
    stream: Annotated[Path, Argument(metavar="STREAM", help="An .npz with `images`, and `labels` for scoring.")],
    method: MethodChoice = None,
    predictions: Annotated[Path | None, Option(metavar="OUT.npz", help="Where to write every frame's answer.")] = None,
    config: ConfigPath = None,
    fps: Annotated[float | None, Option(min=0.001, max=1e6, help="The camera's rate.", show_default="30")] = None,
) -> None:
    """Run the daemon's serving and learning over a recording, repeatably."""
    import numpy as np
    from rich.console import Console
    from rich.progress import track

    from edgetailor.config import load_config
    from edgetailor.evaluating.replay import DEFAULT_FPS, Replay, columns, read_stream
    from edgetailor_models.bundle import Bundle
    from edgetailor_models.runtime.scores import score

    settings = load_config(config, learning={"method": method})
    opened = Bundle.open(bundle)
    recording = read_stream(stream, opened.manifest.classes)
    if predictions and (not predictions.absolute().parent.is_dir() or predictions.resolve() == stream.resolve()):
        raise UserError(f"cannot write {predictions}; give --predictions a new file in a folder that exists")
    run = Replay(opened, settings, fps or DEFAULT_FPS)
    errors = Console(stderr=True)
    frames = track(recording.images, "replaying", console=errors, transient=True, disable=not errors.is_terminal)
    answers = columns(map(run.step, frames))
    if predictions:
        with predictions.open("wb") as file:
            np.savez(file, **answers)  # type: ignore[arg-type]

    if (labels := recording.labels) is not None:
        rows = [["label", *score(answers["class_id"], labels)]]
        rows.append(["steady_label", *score(answers["steady_class_id"], labels)])
        for condition in [] if recording.condition is None else np.unique(recording.condition):
            during = recording.condition == condition
            rows.append([f"label, condition {condition}", *score(answers["class_id"][during], labels[during])])
        print_table(["", "top-1 %", "mean recall %", "tail recall %"], rows)
    status = run.status()
    learner = status["learner"]
    say(
        f"{status['frames']:,} frames at {millions(status['mean_macs'])} multiply-adds; exits {shares(status['exits'])}"
    )
    say(f"learning took {millions(learner['macs'] / status['frames'])} a frame, for {learner.get('steps', 0)} steps")
