"""Runs a real daemon as a child process and feeds it, for the demo, the tests and the benchmarks."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from edgetailor_client import Client, Timeout
from edgetailor_models.errors import UserError

START_SECONDS = 120.0

Item = TypeVar("Item")


@contextmanager
def running_daemon(bundle: Path, *options: str, endpoint: str | None = None, settings: str = "") -> Iterator[Client]:
    """Yields a client once the daemon and its learner are ready. By default the socket is a private, temporary one.

    `settings` is the text of a config file.
    """
    with tempfile.TemporaryDirectory(prefix="edgetailor-") as folder:
        endpoint = endpoint or f"ipc://{folder}/frames.sock"
        command = [sys.executable, "-m", "edgetailor", "serve", str(bundle), "--endpoint", endpoint, *options]
        if settings:
            (config := Path(folder, "config.toml")).write_text(settings)
            command += ["--config", str(config)]
        with subprocess.Popen(command) as process:
            try:
                _wait_until_ready(process, endpoint)
                with Client(endpoint) as client:
                    yield client
            finally:
                process.terminate()


def paced(items: Iterable[Item], per_second: float) -> Iterator[Item]:
    start = time.monotonic()
    for number, item in enumerate(items):
        time.sleep(max(0.0, start + number / per_second - time.monotonic()))
        yield item


def _wait_until_ready(process: "subprocess.Popen[bytes]", endpoint: str) -> None:
    deadline = time.monotonic() + START_SECONDS
    with Client(endpoint, timeout=0.5) as client:
        while process.poll() is None and time.monotonic() < deadline:
            with suppress(Timeout):
                if client.status()["learner"]["state"] in ("running", "off"):
                    return
            time.sleep(0.1)
    raise UserError("the daemon did not start; its messages are above")
