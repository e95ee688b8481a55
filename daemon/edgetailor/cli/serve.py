import logging
import os
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from edgetailor.cli.options import BundlePath, ConfigPath, Endpoint, EngineChoice, MethodChoice, StatePath


def serve(
    bundle: BundlePath,
    config: ConfigPath = None,
    endpoint: Endpoint = None,
    state: StatePath = None,
    method: MethodChoice = None,
    engine: EngineChoice = None,
    shadow: Annotated[bool, Option("--shadow", help="Learn and report, but answer with the frozen model.")] = False,
    imagezmq: Annotated[str | None, Option(metavar="E", help="Listen here for imagezmq senders in REQ mode.")] = None,
    imagezmq_publisher: Annotated[
        list[str] | None, Option(metavar="E", help="Connect to an imagezmq sender in PUB mode. May be repeated.")
    ] = None,
) -> None:
    """Answer frames and adapt in the background, until stopped."""
    # Before NumPy loads. Its thread pool would spin on the cores that the learner and the user's programs need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from edgetailor.config import load_config
    from edgetailor.operating.daemon import Daemon
    from edgetailor.operating.logs import Journal

    logging.basicConfig(level=logging.INFO, handlers=[Journal()])
    read_config = partial(
        load_config,
        config,
        serving={"endpoint": endpoint, "engine": engine},
        learning={"method": method, "shadow": shadow or None},
        access={"imagezmq": imagezmq, "imagezmq_publishers": imagezmq_publisher or None},
    )
    with ExitStack() as stack:
        Daemon(Path(bundle).absolute(), read_config, state, stack).run()
