from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from edgetailor.cli.options import Endpoint, KeyPath, TeacherSource, connect
from edgetailor.cli.output import say, tracked
from edgetailor_models.errors import UserError

if TYPE_CHECKING:
    from edgetailor.review.desk import Desk

TIMEOUT_SECONDS = 4.0
EXPORT_SECONDS = 60.0
TEACHER_SIDE = 168


def review(
    folder: Annotated[Path | None, Argument(metavar="[DIR]", help="Label these pictures, with no daemon.")] = None,
    endpoint: Endpoint = None,
    key: KeyPath = None,
    port: Annotated[int, Option(min=0, max=65535, help="On 127.0.0.1.", show_default="any free one")] = 0,
    export: Annotated[Path | None, Option(metavar="DIR", help="Write the labels as an image folder, and stop.")] = None,
    teacher: TeacherSource = "hub",
) -> None:
    """Serve a local web page for labelling: a running daemon's frames and events, or a folder's pictures."""
    from edgetailor.review.daemon_desk import DaemonDesk
    from edgetailor.review.export import REMOVED, export_labels
    from edgetailor.review.server import ReviewServer

    if folder and (export or endpoint):
        raise UserError("a folder is labelled in place, with no daemon; leave out --export and --endpoint")
    if export:
        with connect(endpoint, key, TIMEOUT_SECONDS) as client, connect(endpoint, key, EXPORT_SECONDS) as patient:
            client.status()
            written, stale = export_labels(patient, export)
        say(f"Wrote {written:,} labelled frames to {export}.")
        if stale:
            say(f"{stale:,} from an earlier export are no longer labels, and were moved to {export / REMOVED}.")
        return
    desk = _folder_desk(folder, teacher) if folder else DaemonDesk(partial(connect, endpoint, key, TIMEOUT_SECONDS))
    desk.state()
    try:
        server = ReviewServer(desk, port)
    except OSError as error:
        raise UserError(f"cannot listen on port {port} ({error.strerror}); choose another --port") from error
    with server, suppress(KeyboardInterrupt):
        say(f"Open {server.address}")
        server.serve_forever()


def _folder_desk(folder: Path, source: str) -> "Desk":
    from edgetailor.review.folder_desk import FolderDesk, pictures_in

    files = pictures_in(folder)
    import numpy as np

    from edgetailor_models.data.preprocess import Framing
    from edgetailor_models.data.reading import read_files
    from edgetailor_models.networks.pretrained import pretrained_teacher
    from edgetailor_models.runtime.devices import training_device

    framing = Framing.rgb(TEACHER_SIDE)
    frames, teacher = (
        read_files({"": files}, framing, [""]).images,
        pretrained_teacher(source, framing).to(training_device()),
    )
    parts = tracked(np.array_split(frames, -(-len(frames) // 16)), "grouping look-alikes")
    return FolderDesk(folder, files, np.concatenate([teacher.embed(part) for part in parts]))
