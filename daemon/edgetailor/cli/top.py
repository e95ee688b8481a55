from edgetailor.cli.options import Endpoint, KeyPath, connect

TIMEOUT_SECONDS = 1.5


def top(endpoint: Endpoint = None, key: KeyPath = None) -> None:
    """Watch a running daemon."""
    from edgetailor.top.app import Top

    with connect(endpoint, key, TIMEOUT_SECONDS) as client:
        Top(client).run()
