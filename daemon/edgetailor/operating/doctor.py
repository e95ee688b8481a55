"""Checks that a daemon would run here, without disturbing one that does."""

import grp
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from edgetailor.config import Config, load_config
from edgetailor.control.telemetry import read_sysfs
from edgetailor.operating.daemon import default_state
from edgetailor.serving.engines.engine import choose_engine
from edgetailor.serving.pipeline import Pipeline
from edgetailor.serving.transport.exposure import check_access
from edgetailor.serving.transport.keyring import Keyring
from edgetailor_client import Client, EdgetailorError, Timeout
from edgetailor_client.protocol import Message
from edgetailor_models.bundle import Bundle
from edgetailor_models.errors import UserError

LEAST_TORCH = "2.5"
LEAST_FREE_MB = 200
SERVICE_CONFIG = Path("/etc/edgetailor/config.toml")
SERVICE_BUNDLE = Path("/etc/edgetailor/bundle")
SERVICE_STATE = Path("/var/lib/edgetailor")


class Doctor:
    def __init__(self, bundle: Path | None, config: Path | None, endpoint: str | None, state: Path | None) -> None:
        if not (bundle or config or endpoint or state) and SERVICE_CONFIG.parent.is_dir():
            bundle, config, state = SERVICE_BUNDLE, SERVICE_CONFIG, SERVICE_STATE
        self._bundle_path, self._config_path, self._endpoint, self._state = bundle, config, endpoint, state
        self._config = Config()
        self._status: Message | None = None
        self._bundle: Bundle | None = None

    def examine(self) -> Iterator[tuple[str, bool, str]]:
        checks: list[Callable[[], str]] = [
            self.settings,
            self.daemon,
            self.bundle,
            self.engine,
            self.learner,
            self.sockets,
            self.state,
            self.telemetry,
        ]
        for check in checks:
            try:
                yield check.__name__, True, check()
            except (UserError, EdgetailorError, OSError) as error:
                yield check.__name__, False, str(error)

    def settings(self) -> str:
        config = load_config(self._config_path, serving={"endpoint": self._endpoint})
        check_access(config)
        self._config = config
        if config.access.keys:
            Keyring(Path(config.access.keys)).server_key()
        return str(self._config_path or "the defaults")

    def daemon(self) -> str:
        with suppress(Timeout), Client(self._config.serving.endpoint, timeout=1) as client:
            self._status = client.status()
        if self._status is None:
            return f"none is running on {self._config.serving.endpoint}"
        if self._status["problems"]:
            raise UserError("; ".join(self._status["problems"]))
        return f"running, with {self._status['frames']:,} frames answered"

    def bundle(self) -> str:
        path = self._bundle_path or (self._status and Path(self._status["model"]["bundle"]))
        if not path:
            raise UserError("there is none to check; give BUNDLE, or start the daemon")
        self._bundle = Bundle.open(path)
        return f"{path}: {self._bundle.manifest.arch}, {len(self._bundle.manifest.classes)} classes"

    def engine(self) -> str:
        if self._bundle is None:
            return "not checked, for want of a bundle"
        pipeline = Pipeline(self._bundle, self._config)
        if impossible := [problem for problem in pipeline.controller.problems() if "impossible" in problem]:
            raise UserError(f"{impossible[0]}; raise it")
        return f"{pipeline.engine_name}, {1000 * sum(pipeline.controller.stage_seconds):.2f} ms a frame at full depth"

    def learner(self) -> str:
        try:
            import torch

            from edgetailor.learning.trial import try_learning

            torch.zeros(1).numpy()
        except (ImportError, RuntimeError) as error:
            raise UserError(f"torch does not work ({error}); install the build made for this board's NumPy") from error
        if torch.__version__ < LEAST_TORCH:
            raise UserError(f"torch {torch.__version__} is too old; install {LEAST_TORCH} or later")
        if self._bundle is None or not self._bundle.manifest.has_samples:
            return f"torch {torch.__version__}; there is no bundle that could adapt"
        cuda = choose_engine(self._config.serving.engine, self._bundle) == "cuda"
        try:
            try_learning(self._bundle, cuda)
        except (ImportError, RuntimeError) as error:
            raise UserError(f"learning fails ({error!s:.200}); install this board's torch and torchvision") from error
        return f"torch {torch.__version__} ran a round of learning on the {'GPU' if cuda else 'CPU'}"

    def sockets(self) -> str:
        endpoint, access = self._config.serving.endpoint, self._config.access
        if endpoint.startswith("ipc://") and not self._status:
            _check_writable(Path(endpoint.removeprefix("ipc://")).parent, "--endpoint")
        for group in filter(None, (access.frames_group, access.control_group)):
            try:
                grp.getgrnam(group)
            except KeyError:
                raise UserError(f"there is no group {group}; make it with `groupadd --system {group}`") from None
        return endpoint

    def state(self) -> str:
        folder = self._state or (Path(self._status["state"]["folder"]) if self._status else default_state(self._config))
        existing = folder if self._status else _check_writable(folder, "--state")
        if (free := shutil.disk_usage(existing).free / 1e6) < LEAST_FREE_MB:
            raise UserError(f"{folder} has only {free:.0f} MB free; make room, or choose another --state")
        if folder.is_dir() and folder.stat().st_mode & 0o022:
            raise UserError(f"other users can write to {folder}; run `chmod 700` on it")
        return f"{folder}, with {free / 1000:.1f} GB free"

    def telemetry(self) -> str:
        budget, settings = self._config.budget, self._config.telemetry
        if settings.source == "jetson-stats":
            try:
                import jtop  # noqa: F401
            except ImportError:
                raise UserError('jetson-stats is not installed; install it, or set source = "sysfs"') from None
            return "jetson-stats"
        readings = {
            name: value for name, value in read_sysfs(Path(settings.sysfs))._asdict().items() if value is not None
        }
        if missing := [name for name in ("temperature_c", "power_w") if getattr(budget, name) and name not in readings]:
            raise UserError(f"this machine gives no reading for {missing[0]}; remove that ceiling")
        return ", ".join(f"{name} {value:.1f}" for name, value in readings.items()) or "this machine has no sensors"


def _check_writable(folder: Path, option: str) -> Path:
    existing = next(each for each in (folder, *folder.absolute().parents) if each.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        raise UserError(f"this user cannot write to {existing}; run as the service's user, or choose another {option}")
    return existing
