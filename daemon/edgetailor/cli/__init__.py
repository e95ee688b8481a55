"""The command line. Each command imports its heavy parts when it runs, so that `status` starts fast."""

import sys

import typer

from edgetailor.cli.demo import demo
from edgetailor.cli.evaluate import evaluate
from edgetailor.cli.export import export
from edgetailor.cli.import_ import import_
from edgetailor.cli.output import printable
from edgetailor.cli.replay import replay
from edgetailor.cli.serve import serve
from edgetailor.cli.status import status
from edgetailor.cli.train import train
from edgetailor_client.errors import EdgetailorError
from edgetailor_models.errors import UserError

app = typer.Typer(
    help="Serve an image classifier, and adapt it to drift without labels.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (demo, train, import_, evaluate, export, serve, status, replay):
    app.command(command.__name__.rstrip("_"))(command)


def main() -> None:
    try:
        app(prog_name="edgetailor")
    except (UserError, EdgetailorError, OSError) as error:
        sys.exit(f"edgetailor: {printable(str(error))}")
