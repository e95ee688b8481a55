"""The command line. Only the command that was asked for is loaded, so that `status` starts fast."""

import sys
from importlib import import_module
from typing import Any

import typer

from edgetailor_client.errors import EdgetailorError
from edgetailor_client.text import printable
from edgetailor_models.errors import UserError

OPERATE = ("pause", "resume", "rollback", "reset", "reload", "budget", "purge")
PANELS = {
    "Models": ("demo", "train", "import_", "evaluate", "export", "replay"),
    "Serving": ("serve", "publish", "key", "doctor"),
    "A running daemon": ("status", "top", "review", *OPERATE),
}
# The client package reads the options of `publish`, and has no typer.
PASS_THROUGH: dict[str, Any] = {
    "context_settings": {"allow_extra_args": True, "ignore_unknown_options": True},
    "add_help_option": False,
}


def about() -> None:
    """Serve an image classifier, and adapt it to drift without labels."""


def main() -> None:
    app = typer.Typer(callback=about, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    commands = {
        function.rstrip("_"): (function, panel) for panel, functions in PANELS.items() for function in functions
    }
    for name in commands.keys() & sys.argv[1:2] or commands:
        function, panel = commands[name]
        module = import_module(f"edgetailor.cli.{'operate' if function in OPERATE else function}")
        app.command(name, rich_help_panel=panel, **(PASS_THROUGH if name == "publish" else {}))(
            getattr(module, function)
        )
    try:
        app(prog_name="edgetailor")
    except (UserError, EdgetailorError, OSError) as error:
        sys.exit(f"edgetailor: {printable(str(error))}")
