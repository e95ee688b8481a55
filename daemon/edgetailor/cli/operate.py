"""The commands that pass one request to a running daemon."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from edgetailor.cli.options import CameraName, Endpoint, KeyPath, connect
from edgetailor.cli.output import say
from edgetailor_client.protocol import Message
from edgetailor_models.errors import UserError

CONTACT_SECONDS = 3.0
COMMAND_SECONDS = 120.0


def pause(endpoint: Endpoint = None, key: KeyPath = None) -> None:
    """Hold every camera's model as it is, over restarts too. Serving goes on."""
    ask(endpoint, key, "pause")
    say("Learning is paused.")


def resume(endpoint: Endpoint = None, key: KeyPath = None) -> None:
    """Let learning go on."""
    ask(endpoint, key, "resume")
    say("Learning has resumed.")


def rollback(camera: CameraName = None, endpoint: Endpoint = None, key: KeyPath = None) -> None:
    """Go back one version. Pause first, to stay there."""
    _say_versions(ask(endpoint, key, "rollback", camera=camera))


def reset(camera: CameraName = None, endpoint: Endpoint = None, key: KeyPath = None) -> None:
    """Go back to the bundle's own weights, and forget all that was learned. Labels are kept."""
    _say_versions(ask(endpoint, key, "reset", camera=camera))


def reload(
    bundle: Annotated[Path | None, Argument(metavar="[BUNDLE]", help="Another bundle, until the next restart.")] = None,
    endpoint: Endpoint = None,
    key: KeyPath = None,
) -> None:
    """Read the bundle and the settings again, without dropping a frame. If either is bad, the old ones serve on."""
    say(f"Serving {ask(endpoint, key, 'reload', bundle=bundle and str(bundle.absolute()))['bundle']}.")


def budget(
    changes: Annotated[
        list[str] | None, Argument(metavar="[KEY=VALUE]...", help="As latency_ms=20, or KEY=default.")
    ] = None,
    endpoint: Endpoint = None,
    key: KeyPath = None,
) -> None:
    """Show the budgets, or change them until the next reload or restart."""
    try:
        pairs = [change.split("=") for change in changes or []]
        wanted = {name.strip(): None if value == "default" else float(value) for name, value in pairs}
    except ValueError as error:
        raise UserError("write each change as KEY=NUMBER or KEY=default") from error
    for name, value in ask(endpoint, key, "budget", set=wanted).items():
        if not isinstance(value, list):
            say(f"{name} = {'none' if value is None else format(value, 'g')}")


def purge(
    labels: Annotated[bool, Option("--labels", help="Delete the labelled frames too.")] = False,
    endpoint: Endpoint = None,
    key: KeyPath = None,
) -> None:
    """Delete the frames that the daemon has stored. The weights in service stay."""
    left = ask(endpoint, key, "purge", labels=labels)["labels"]
    say(
        "Stored frames are deleted."
        + (f" {left:,} labelled ones are kept; --labels deletes those too." if left else "")
    )


def ask(endpoint: str | None, key: Path | None, op: str, **fields: Any) -> Message:
    with connect(endpoint, key, CONTACT_SECONDS) as client:
        client.status()  # so that an absent daemon is told quickly
    with connect(endpoint, key, COMMAND_SECONDS) as client:
        reply = client.command(op, **fields)
    if reply.get("unsaved"):
        say(f"This will not outlast a restart, because it could not be saved: {reply['unsaved']}")
    return reply


def _say_versions(reply: Message) -> None:
    for camera, version in reply["versions"].items():
        say(f"{camera}: version {version}")
