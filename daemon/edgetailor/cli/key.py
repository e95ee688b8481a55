from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from edgetailor.cli.output import say


def key(
    name: Annotated[str, Argument(metavar="NAME", help="Whose key it is.")],
    keys: Annotated[Path, Option(metavar="DIR", help="The daemon's folder of keys; made if need be.")],
    operator: Annotated[bool, Option("--operator", help="Also allow commands, labels and the results feed.")] = False,
    out: Annotated[Path | None, Option(metavar="FILE", show_default="NAME.key")] = None,
) -> None:
    """Make a key that lets one client reach the daemon over a network."""
    from edgetailor.serving.transport.keyring import CAMERAS, OPERATORS, Keyring

    role, out = OPERATORS if operator else CAMERAS, out or Path(f"{name}.key")
    Keyring(keys).issue(name, role, out)
    say(f"Wrote {out}. It is secret: move it to the client. To revoke it, delete {keys / role / name}.pub")
