"""Binds the daemon's sockets, local and private unless told otherwise."""

import os
import shutil
from contextlib import ExitStack, closing
from pathlib import Path
from socket import socket as PlainSocket

import zmq

from edgetailor.config import Access, Config
from edgetailor.serving.transport.direct import DirectListener
from edgetailor.serving.transport.exposure import check_access
from edgetailor.serving.transport.keyring import CAMERAS, OPERATORS, Keyring
from edgetailor.serving.transport.listeners import ImagezmqPublishers, ImagezmqRequests, Listener, ZeromqListener
from edgetailor_client.endpoints import control_endpoint, direct_path
from edgetailor_client.protocol import MAX_PAYLOAD_BYTES
from edgetailor_models.errors import UserError
from edgetailor_models.runtime.files import hold_lock

QUEUED_REQUESTS = 16  # for each client; beyond that, the client waits
QUEUED_REPLIES = 10_000  # for each client that isn't reading; beyond that, its replies are dropped
QUEUED_CONTROL_REPLIES = 256
# ZeroMQ hangs up on an oversize part without a word, so leave room to refuse the merely large by name.
LARGEST_CONTROL_PART = 4 * 2**20  # a frame of a model's own size
LARGEST_PART = MAX_PAYLOAD_BYTES + 2**20


class Sockets:
    def __init__(self, config: Config, stack: ExitStack) -> None:
        self._stack, self._context = stack, stack.enter_context(zmq.Context())
        local, access = config.serving.endpoint, config.access
        check_access(config)
        frames = self._open(zmq.ROUTER, LARGEST_PART, QUEUED_REPLIES)
        self.control = self._open(zmq.ROUTER, LARGEST_CONTROL_PART, QUEUED_CONTROL_REPLIES)
        self.control.router_mandatory = True  # which shows when a subscriber has gone
        self._bind(frames, local, access.frames_group)
        self._bind(self.control, control_endpoint(local), access.control_group)
        if access.network_endpoint:
            self._bind_network(frames, access.network_endpoint, access)
        self.listeners: list[Listener] = [ZeromqListener(frames), *self._imagezmq(access)]
        if path := direct_path(local):
            direct = stack.enter_context(closing(DirectListener()))
            self._bind(direct.socket, f"ipc://{path}", access.frames_group)
            direct.listen()
            self.listeners.append(direct)

    def _bind_network(self, frames: zmq.Socket, endpoint: str, access: Access) -> None:
        """A socket's options hold for the addresses bound after they are set, so the local ones need no key."""
        if not access.keys:
            self._bind(frames, endpoint, access.frames_group)
            return
        keyring = Keyring(Path(access.keys))
        keyring.guard({frames: (CAMERAS, OPERATORS), self.control: (OPERATORS,)}, self._stack)
        self._bind(frames, endpoint)
        self._bind(self.control, control_endpoint(endpoint, keyed=True))

    def _imagezmq(self, access: Access) -> list[ZeromqListener]:
        listeners: list[ZeromqListener] = []
        if access.imagezmq:
            listeners.append(ImagezmqRequests(self._open(zmq.ROUTER, LARGEST_PART, QUEUED_REQUESTS)))
            self._bind(listeners[-1].socket, access.imagezmq, access.frames_group)
        for endpoint in access.imagezmq_publishers:
            listeners.append(ImagezmqPublishers(self._open(zmq.SUB, LARGEST_PART, QUEUED_REQUESTS)))
            listeners[-1].socket.subscribe(b"")
            try:
                listeners[-1].socket.connect(endpoint)
            except zmq.ZMQError as error:
                raise UserError(f"cannot connect to {endpoint}; give the sender's own address") from error
        return listeners

    def _open(self, kind: int, largest_part: int, queued_replies: int) -> zmq.Socket:
        socket = self._stack.enter_context(self._context.socket(kind))
        socket.linger, socket.tcp_keepalive, socket.tcp_keepalive_idle = 100, 1, 30
        socket.rcvhwm, socket.sndhwm, socket.maxmsgsize = QUEUED_REQUESTS, queued_replies, largest_part
        return socket

    def _bind(self, socket: zmq.Socket | PlainSocket, endpoint: str, group: str | None = None) -> None:
        path = Path(endpoint.removeprefix("ipc://")) if endpoint.startswith("ipc://") else None
        umask = os.umask(0o077)
        try:
            if path:
                self._claim(path)
            address = endpoint.replace("//localhost:", "//127.0.0.1:")
            socket.bind(str(path) if isinstance(socket, PlainSocket) else address)
        except (OSError, zmq.ZMQError) as error:
            raise UserError(f"cannot listen on {endpoint} ({error.strerror}); choose another endpoint") from error
        finally:
            os.umask(umask)
        if path and group:
            try:
                shutil.chown(path, group=group)
            except (OSError, LookupError) as error:
                raise UserError(f"cannot give {path} to the group {group}; add this user to that group") from error
            path.chmod(0o660)

    def _claim(self, path: Path) -> None:
        """ZeroMQ deletes whatever is at the path it binds, even a document or a live daemon's socket."""
        if path.exists() and not path.is_socket():
            raise UserError(f"{path} exists and is not a socket; choose another --endpoint")
        path.parent.mkdir(parents=True, exist_ok=True)
        refusal = f"another daemon is serving {path}; stop it, or choose another --endpoint"
        hold_lock(self._stack, Path(f"{path}.lock"), refusal)
        path.unlink(missing_ok=True)  # a killed daemon leaves it behind
        self._stack.callback(path.unlink, missing_ok=True)
