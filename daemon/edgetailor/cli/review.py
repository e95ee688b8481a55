from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Option

from edgetailor.cli.options import Endpoint, KeyPath, connect
from edgetailor.cli.output import say
from edgetailor_models.errors import UserError

TIMEOUT_SECONDS = 8.0


def review(
    endpoint: Endpoint = None,
    key: KeyPath = None,
    port: Annotated[int, Option(min=0, max=65535, help="On 127.0.0.1.", show_default="any free one")] = 0,
    export: Annotated[Path | None, Option(metavar="DIR", help="Write the labels as an image folder, and stop.")] = None,
) -> None:
    """Serve a local web page for checking and correcting the model's answers."""
    from edgetailor.review.export import labelled_files
    from edgetailor.review.server import ReviewServer

    with connect(endpoint, key, TIMEOUT_SECONDS) as client:
        client.status()
        if export:
            count = 0
            for count, (name, content) in enumerate(labelled_files(client), 1):  # noqa: B007
                (export / name).parent.mkdir(parents=True, exist_ok=True)
                (export / name).write_bytes(content)
            say(f"Wrote {count:,} labelled frames to {export}.")
            return
        try:
            server = ReviewServer(client, port)
        except OSError as error:
            raise UserError(f"cannot listen on port {port} ({error.strerror}); choose another --port") from error
        with server, suppress(KeyboardInterrupt):
            say(f"Open {server.address}")
            server.serve_forever()
