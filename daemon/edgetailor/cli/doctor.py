from pathlib import Path
from typing import Annotated

from typer import Argument, Exit

from edgetailor.cli.options import ConfigPath, Endpoint, StatePath
from edgetailor.cli.output import say


def doctor(
    bundle: Annotated[Path | None, Argument(metavar="[BUNDLE]", show_default="the running daemon's")] = None,
    config: ConfigPath = None,
    endpoint: Endpoint = None,
    state: StatePath = None,
) -> None:
    """Check the device, the permissions, the settings and the bundle, and name each fix."""
    from edgetailor.operating.doctor import Doctor

    healthy = True
    for subject, sound, finding in Doctor(bundle, config, endpoint, state).examine():
        say(f"{'ok ' if sound else 'FIX'}  {subject:<10} {finding}")
        healthy &= sound
    raise Exit(not healthy)
