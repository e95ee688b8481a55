"""The command line. Only the command that was asked for is loaded, so that `status` starts fast."""

import sys
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from edgetailor_client.errors import EdgetailorError
from edgetailor_client.text import printable
from edgetailor_models.errors import UserError

OPERATE = ("pause", "resume", "rollback", "reset", "reload", "budget", "purge")
PANELS = {
    "Models": ("demo", "collect", "train", "import_", "evaluate", "export", "replay"),
    "Serving": ("serve", "publish", "key", "doctor"),
    "A running daemon": ("status", "events", "top", "review", *OPERATE),
}
# The client package reads the options of `publish`, and has no typer.
PASS_THROUGH: dict[str, Any] = {
    "context_settings": {"allow_extra_args": True, "ignore_unknown_options": True},
    "add_help_option": False,
}


class OnceOnly(TyperCommand):
    """Left alone, the parser would keep the last of two values without a word."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = self.make_parser(ctx).parse_args(list(args))[2]
        for option in given:
            if given.count(option) > 1 and not (option.multiple or getattr(option, "is_flag", False)):
                raise UserError(f"{option.opts[0]} is given more than once; give it once")
        return super().parse_args(ctx, args)


def print_version(wanted: bool) -> None:
    if wanted:
        print(f"edgetailor {import_module('importlib.metadata').version('edgetailor')}")
        raise typer.Exit


def about(version: Annotated[bool, typer.Option("--version", callback=print_version, is_eager=True)] = False) -> None:
    """Serve an image classifier, and adapt it to drift without labels."""


def main() -> None:
    app = typer.Typer(callback=about, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    commands = {
        function.rstrip("_"): (function, panel) for panel, functions in PANELS.items() for function in functions
    }
    for name in commands.keys() & sys.argv[1:2] or commands:
        function, panel = commands[name]
        module = import_module(f"edgetailor.cli.{'operate' if function in OPERATE else function}")
        app.command(name, cls=OnceOnly, rich_help_panel=panel, **(PASS_THROUGH if name == "publish" else {}))(
            getattr(module, function)
        )
    try:
        app(prog_name="edgetailor")
    except (UserError, EdgetailorError, OSError) as error:
        sys.exit(f"edgetailor: {printable(str(error))}")
