import logging
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Option

from edgetailor.cli.options import BundlePath, ConfigPath, Endpoint, MethodChoice


def serve(
    bundle: BundlePath,
    config: ConfigPath = None,
    endpoint: Endpoint = None,
    state: Annotated[
        Path | None, Option(metavar="DIR", help="Where labels are kept.", show_default="beside the socket")
    ] = None,
    method: MethodChoice = None,
    shadow: Annotated[bool, Option("--shadow", help="Learn and report, but answer with the frozen model.")] = False,
) -> None:
    """Answer frames and adapt in the background, until stopped."""
    from edgetailor.config import load_config
    from edgetailor.daemon import Daemon
    from edgetailor_models.bundle import Bundle

    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s")
    settings = load_config(
        config, serving={"endpoint": endpoint}, learning={"method": method, "shadow": shadow or None}
    )
    with ExitStack() as stack:
        Daemon(Bundle.open(bundle), settings, state, stack).run()
