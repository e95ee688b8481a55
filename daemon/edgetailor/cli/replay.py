from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from edgetailor.cli.options import BundlePath, ConfigPath, MethodChoice, ZoneTexts, open_source
from edgetailor.cli.output import millions, print_table, say, shares, tracked
from edgetailor_models.errors import UserError

if TYPE_CHECKING:
    from edgetailor.evaluating.comparison import Comparison

CAMERA = "replay"
ROWS_SHOWN = 40


def replay(
    bundle: BundlePath,
    recording: Annotated[Path, Argument(metavar="RECORDING", help="A video, a folder of pictures, or an .npz stream.")],
    zone: ZoneTexts = None,
    labels: Annotated[Path | None, Option(metavar="FILE", help="Lines of START,END,LABEL, for scoring.")] = None,
    report: Annotated[Path | None, Option(metavar="OUT.html", help="Also write a page, with the pictures.")] = None,
    method: MethodChoice = None,
    predictions: Annotated[Path | None, Option(metavar="OUT.npz", help="Where to write every frame's answer.")] = None,
    config: ConfigPath = None,
    fps: Annotated[
        float | None, Option(min=0.001, max=1e6, help="The camera's rate.", show_default="a video's own, or 30")
    ] = None,
) -> None:
    """Show what the daemon would make of a recording, frozen and adapting."""
    import numpy as np

    from edgetailor.config import load_config
    from edgetailor.evaluating import recordings
    from edgetailor.evaluating.comparison import Comparison
    from edgetailor.evaluating.replay import columns, read_stream
    from edgetailor.evaluating.report import page
    from edgetailor_client.publisher.command import warn
    from edgetailor_models.bundle import Bundle

    settings, opened = load_config(config, learning={"method": method}), Bundle.open(bundle)
    classes, inputs = opened.manifest.classes, [each.resolve() for each in (recording, labels, config) if each]
    for file in filter(None, (predictions, report)):
        if not file.absolute().parent.is_dir() or file.is_dir() or file.resolve() in inputs:
            raise UserError(f"cannot write {file}; give a new file in a folder that exists")
    with open_source(str(recording.absolute()), CAMERA, zone) as (source, zones):
        if recording.suffix.lower() == ".npz":
            moments = recordings.stream_moments(read_stream(recording, classes), zones, fps)
        elif source.is_folder:
            moments = recordings.folder_moments(source, zones, fps, classes, warn)
        elif source.is_live:
            raise UserError("replay takes a recording; send a live camera to the daemon with `publish`")
        else:
            moments = recordings.video_moments(source, zones, fps)
        moments = recordings.with_spans(moments, recordings.read_spans(labels, classes, zones) if labels else [])
        comparison = Comparison(opened, settings)
        for moment in tracked(moments, "replaying"):
            comparison.step(moment)
    if not comparison.moments:
        raise UserError(f"{recording} holds no frame that can be read")
    if predictions:
        places = {name: [getattr(each, name) for each in comparison.moments] for name in ("camera", "seconds")}
        with predictions.open("wb") as stream:
            np.savez(stream, **columns(comparison.runs[-1].results), **places)  # type: ignore[arg-type]
    _print(comparison)
    if report:
        report.write_text(page(comparison), "utf-8", "replace")
    say(f"The pictures are in {report}." if report else "To see the pictures, add --report FILE.html.")


def _print(comparison: "Comparison") -> None:
    from edgetailor.evaluating.report import tables

    for title, header, rows, text_columns in tables(comparison):
        shown = rows[-ROWS_SHOWN:] if title == "Decisions" else rows
        say(f"{title}{f', the last {len(shown)} of {len(rows):,}' * (shown != rows)}:")
        print_table(header, shown, text_columns)
    status = comparison.runs[-1].replay.status()
    frames, learner = status["frames"], status["learner"]
    say(f"{frames:,} frames at {millions(status['mean_macs'])} multiply-adds; exits {shares(status['exits'])}")
    say(f"learning took {millions(learner['macs'] / frames)} a frame, for {learner.get('steps', 0)} steps")
    if comparison.runs[1:]:
        say(f"frozen and adapting disagree on {comparison.disagreeing_frames:,} frames")
    for warning in comparison.warnings():
        say(f"WARNING  {warning}")
