"""The daemon's CURVE key, and the public keys of the clients that it admits."""

import json
import logging
import re
from contextlib import ExitStack
from pathlib import Path

import zmq

from edgetailor_client.keys import Key
from edgetailor_models.errors import UserError
from edgetailor_models.runtime.files import write_durably

log = logging.getLogger(__name__)

CAMERAS, OPERATORS = "cameras", "operators"
SERVER = "server.key"


class Keyring:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def issue(self, name: str, role: str, out: Path) -> None:
        """Writes a new client's key to `out`. The folder keeps only its public half."""
        if not re.fullmatch(r"\w[\w.-]{0,63}", name):
            raise UserError("a key's name may hold up to 64 letters, digits, dots and dashes")
        listed = self._folder / role / f"{name}.pub"
        if taken := next((file for file in (listed, out) if file.exists()), None):
            raise UserError(f"{taken} already exists; choose another name, or delete it")
        listed.parent.mkdir(parents=True, exist_ok=True)
        if not (self._folder / SERVER).exists():
            public, secret = map(bytes.decode, zmq.curve_keypair())
            _write_key(self._folder / SERVER, Key(public, public, secret))
            # The service's user must be able to read what root has made for it.
            (self._folder / SERVER).chmod(0o640 if self._folder.stat().st_mode & 0o2000 else 0o600)
        public, secret = map(bytes.decode, zmq.curve_keypair())
        _write_key(out, Key(self.server_key().public, public, secret))
        listed.write_text(public + "\n")

    def server_key(self) -> Key:
        try:
            return Key.read(self._folder / SERVER)
        except (OSError, ValueError) as error:
            raise UserError(f"cannot read {self._folder / SERVER}; run `edgetailor key`, as this user") from error

    def guard(self, roles: dict[zmq.Socket, tuple[str, ...]], stack: ExitStack) -> None:
        """CURVE alone would admit any key."""
        from zmq.auth.thread import ThreadAuthenticator

        secret, self._roles = self.server_key().secret, {" ".join(admitted): admitted for admitted in roles.values()}
        authenticator = ThreadAuthenticator(next(iter(roles)).context, log=logging.Logger("quiet", logging.ERROR))
        authenticator.start()
        stack.callback(authenticator.stop)
        for socket, admitted in roles.items():
            authenticator.configure_curve_callback(domain := " ".join(admitted), self)
            socket.zap_domain, socket.curve_secretkey, socket.curve_server = domain.encode(), secret.encode(), True

    def callback(self, domain: str, key: bytes) -> bool:
        """Asked at each connection, so a new or deleted file counts from the next one."""
        try:
            files = [file for role in self._roles[domain] for file in (self._folder / role).glob("*.pub")]
            if any(key in file.read_bytes().removeprefix(b"\xef\xbb\xbf").split() for file in files):
                return True
        except OSError as error:
            log.warning("cannot read the clients' keys: %s", error)
        log.warning("refused a key that is not among the %s", " or ".join(self._roles[domain]))
        return False


def _write_key(file: Path, key: Key) -> None:
    write_durably(file, json.dumps(key._asdict(), indent=1).encode())
