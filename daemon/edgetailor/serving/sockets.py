"""Binds the daemon's sockets, local and private unless told otherwise."""

import fcntl
import ipaddress
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import zmq

from edgetailor.config import Serving
from edgetailor_client.endpoints import TCP, control_endpoint
from edgetailor_client.protocol import MAX_HEADER_BYTES, MAX_PAYLOAD_BYTES
from edgetailor_models.errors import UserError

QUEUED_REQUESTS = 16  # for each client; beyond that, the client waits
QUEUED_REPLIES = 10_000  # for each client that isn't reading; beyond that, its replies are dropped


@contextmanager
def bound_sockets(settings: Serving) -> Iterator[tuple[zmq.Socket, zmq.Socket]]:
    """The frames socket and the control socket."""
    frames = settings.endpoint
    try:
        control = control_endpoint(frames)
    except ValueError as error:
        raise UserError(str(error)) from error
    if match := TCP.fullmatch(frames):
        if _is_loopback(match["host"]):
            frames, control = (endpoint.replace("localhost", "127.0.0.1") for endpoint in (frames, control))
        elif settings.allow_unauthenticated_network:
            control = control_endpoint(f"tcp://127.0.0.1:{match['port']}")
        else:
            raise UserError(
                f"{frames} would take frames from anyone on the network; use an ipc:// or loopback endpoint, "
                "or set allow_unauthenticated_network = true under [serving]"
            )
    with ExitStack() as stack:
        context = stack.enter_context(zmq.Context())
        # ZeroMQ hangs up on an oversize part without a word, so leave room to refuse the merely large by name.
        yield (
            _bind(stack, context, frames, 2 * MAX_PAYLOAD_BYTES),
            _bind(stack, context, control, 16 * MAX_HEADER_BYTES),
        )


def hold_lock(stack: ExitStack, file: Path, refusal: str) -> None:
    """Held until the stack closes or the process dies."""
    descriptor = os.open(file, os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o600)
    stack.callback(os.close, descriptor)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise UserError(refusal) from None


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.IPv4Address(host).is_loopback
    except ValueError:
        return False


def _bind(stack: ExitStack, context: zmq.Context, endpoint: str, largest_part: int) -> zmq.Socket:
    socket = stack.enter_context(context.socket(zmq.ROUTER))
    socket.linger = 0
    socket.rcvhwm, socket.sndhwm, socket.maxmsgsize = QUEUED_REQUESTS, QUEUED_REPLIES, largest_part
    umask = os.umask(0o077)
    try:
        if endpoint.startswith("ipc://"):
            _claim_path(stack, Path(endpoint.removeprefix("ipc://")))
        socket.bind(endpoint)
    except (OSError, zmq.ZMQError) as error:
        raise UserError(f"cannot listen on {endpoint} ({error.strerror}); choose another --endpoint") from error
    finally:
        os.umask(umask)
    return socket


def _claim_path(stack: ExitStack, path: Path) -> None:
    """ZeroMQ deletes whatever is at the path it binds, even a document or a live daemon's socket."""
    if path.exists() and not path.is_socket():
        raise UserError(f"{path} exists and is not a socket; choose another --endpoint")
    path.parent.mkdir(parents=True, exist_ok=True)
    hold_lock(stack, Path(f"{path}.lock"), f"another daemon is serving {path}; stop it, or choose another --endpoint")
    stack.callback(path.unlink, missing_ok=True)
