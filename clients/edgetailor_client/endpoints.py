"""Where the daemon listens."""

import os
import re
from pathlib import Path

MAX_IPC_PATH = 107
CONTROL_SUFFIX = ".control"
TCP = re.compile(r"tcp://(?P<host>.+):(?P<port>\d{1,5})")


def default_endpoint() -> str:
    # Under the home folder no other user can plant a socket, and nothing sweeps old files away.
    return os.environ.get("EDGETAILOR_ENDPOINT") or f"ipc://{Path.home()}/.edgetailor/frames.sock"


def control_endpoint(endpoint: str) -> str:
    """The socket for status and labels that goes with a frames endpoint. Raises ValueError if that is malformed."""
    if match := TCP.fullmatch(endpoint):
        if not 0 < int(match["port"]) < 65535:
            raise ValueError(f"{endpoint!r} needs a port from 1 to 65534")
        return f"tcp://{match['host']}:{int(match['port']) + 1}"
    path = endpoint.removeprefix("ipc://")
    # Abstract sockets (@name) have no file, and so no permissions.
    if path == endpoint or not path or path[0] in "@*":
        raise ValueError(f"{endpoint!r} is not an endpoint; write ipc:///path/to/socket or tcp://127.0.0.1:PORT")
    if len(os.fsencode(path + CONTROL_SUFFIX)) > MAX_IPC_PATH:
        raise ValueError(f"{endpoint!r} is too long; use a path of at most {MAX_IPC_PATH - len(CONTROL_SUFFIX)} bytes")
    return endpoint + CONTROL_SUFFIX
