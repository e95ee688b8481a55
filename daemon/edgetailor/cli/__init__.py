"""The command line. Each command imports its heavy parts when it runs, so that `status` starts fast."""

import sys

import typer

from edgetailor.cli.demo import demo
from edgetailor.cli.doctor import doctor
from edgetailor.cli.evaluate import evaluate
from edgetailor.cli.export import export
from edgetailor.cli.import_ import import_
from edgetailor.cli.key import key
from edgetailor.cli.operate import budget, pause, purge, reload, reset, resume, rollback
from edgetailor.cli.publish import publish
from edgetailor.cli.replay import replay
from edgetailor.cli.review import review
from edgetailor.cli.serve import serve
from edgetailor.cli.status import status
from edgetailor.cli.top import top
from edgetailor.cli.train import train
from edgetailor_client.errors import EdgetailorError
from edgetailor_client.text import printable
from edgetailor_models.errors import UserError

app = typer.Typer(
    help="Serve an image classifier, and adapt it to drift without labels.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
PANELS = {
    "Models": (demo, train, import_, evaluate, export, replay),
    "Serving": (serve, key, doctor),
    "A running daemon": (status, top, review, pause, resume, rollback, reset, reload, budget, purge),
}
for panel, commands in PANELS.items():
    for command in commands:
        app.command(command.__name__.rstrip("_"), rich_help_panel=panel)(command)
# Its options are read by the client package, which has no typer.
PASS_THROUGH = {"allow_extra_args": True, "ignore_unknown_options": True}
app.command(rich_help_panel="Serving", context_settings=PASS_THROUGH, add_help_option=False)(publish)


def main() -> None:
    try:
        app(prog_name="edgetailor")
    except (UserError, EdgetailorError, OSError) as error:
        sys.exit(f"edgetailor: {printable(str(error))}")
