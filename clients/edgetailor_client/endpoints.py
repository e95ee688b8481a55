"""Where the daemon listens."""

import ipaddress
import os
import re
from pathlib import Path

MAX_IPC_PATH = 107
CONTROL_SUFFIX = ".control"
SERVICE_SOCKET = Path("/run/edgetailor/frames.sock")
TCP = re.compile(r"tcp://(?P<host>.+):(?P<port>\d{1,5})")


def home_folder() -> Path:
    """No other user can plant a socket there, and nothing sweeps old files away."""
    return Path.home() / ".edgetailor"


def own_endpoint() -> str:
    """Where this user's `serve` listens by default."""
    return os.environ.get("EDGETAILOR_ENDPOINT") or f"ipc://{home_folder()}/frames.sock"


def default_endpoint() -> str:
    """This user's own daemon, or else the system's service if that is installed."""
    own = own_endpoint()
    chosen = "EDGETAILOR_ENDPOINT" in os.environ or os.path.exists(own.removeprefix("ipc://"))  # noqa: PTH110
    return own if chosen or not SERVICE_SOCKET.parent.is_dir() else f"ipc://{SERVICE_SOCKET}"


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.IPv4Address(host).is_loopback
    except ValueError:
        return False


def control_endpoint(endpoint: str, keyed: bool = False) -> str:
    """The operators' socket that goes with a frames endpoint. Raises ValueError if that is malformed."""
    if match := TCP.fullmatch(endpoint):
        if not 0 < (port := int(match["port"])) < 65535:
            raise ValueError(f"{endpoint!r} needs a port from 1 to 65534")
        # Without keys, a port would be open to whoever may send frames.
        return f"tcp://{match['host']}:{port + 1}" if keyed else f"ipc://{home_folder()}/port-{port}{CONTROL_SUFFIX}"
    path = endpoint.removeprefix("ipc://")
    # Abstract sockets (@name) have no file, and so no permissions.
    if path == endpoint or not path or path[0] in "@*":
        raise ValueError(f"{endpoint!r} is not an endpoint; write ipc:///path/to/socket or tcp://127.0.0.1:PORT")
    if len(os.fsencode(path + CONTROL_SUFFIX)) > MAX_IPC_PATH:
        raise ValueError(f"{endpoint!r} is too long; use a path of at most {MAX_IPC_PATH - len(CONTROL_SUFFIX)} bytes")
    return endpoint + CONTROL_SUFFIX


def direct_path(endpoint: str) -> str | None:
    """Of the plain Unix socket beside an ipc frames endpoint."""
    return endpoint.removeprefix("ipc://") + ".direct" if endpoint.startswith("ipc://") else None
