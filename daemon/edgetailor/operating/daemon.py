"""Joins the sockets, the state folder and a deployment into a running service."""

import gc
import itertools
import logging
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from edgetailor.config import Config
from edgetailor.control.controller import check_budget
from edgetailor.control.telemetry import Sensors, memory_mb, own_gpu_memory_mb
from edgetailor.events.alerts import Alert
from edgetailor.events.recorder import Recorder
from edgetailor.events.store import EventStore
from edgetailor.operating.commands import Commands
from edgetailor.operating.control_server import ControlServer
from edgetailor.operating.deployment import Deployment
from edgetailor.operating.systemd import Notifier
from edgetailor.serving.affinity import HomeCore
from edgetailor.serving.transport.gateway import Gateway
from edgetailor.serving.transport.sockets import Sockets
from edgetailor.state.labels import LabelStore
from edgetailor_client.endpoints import home_folder
from edgetailor_client.protocol import Message
from edgetailor_models.bundle import Bundle
from edgetailor_models.errors import UserError
from edgetailor_models.runtime.allocator import keep_freed_memory, release_freed_memory
from edgetailor_models.runtime.files import hold_lock, make_folder

log = logging.getLogger(__name__)

WATCH_SECONDS = 0.5
RECHECK_SECONDS = 3.0
RELOAD_RESTORE_SECONDS = 60.0
LOCK_SWITCH_SECONDS = 0.0002  # the longest that another thread may keep the serving one from the interpreter
KEPT_FREE_BYTES = 32 * 2**20
LIVE_SECTIONS = {"budget"}  # any other change needs a new deployment
FIXED_SECTIONS = ("access", "telemetry", "mqtt", "webhook")


class Daemon:
    def __init__(self, bundle: Path, read_config: Callable[[], Config], state: Path | None, stack: ExitStack) -> None:
        self._started, self._read_config, self._bundle_path = time.monotonic(), read_config, bundle
        config, opened = read_config(), Bundle.open(bundle.resolve())
        sockets = Sockets(config, stack)
        self.state = state or default_state(config)
        self.labels = _open_state(self.state, stack)
        self._frame_ids = itertools.count(self.labels.first_free_id)
        self.recorder = Recorder(EventStore(self.state), self._frame_ids, config.state)
        self.deployment = Deployment(opened, config, self.state, self.labels, self._frame_ids, self.recorder)
        self._alerts = _open_alerts(config, self.recorder, lambda: self.deployment.camera_states())
        self._visited, self._visits_due = self.deployment.pipeline, 0.0
        self._gateway = Gateway(sockets.listeners, self.deployment.pipeline)
        self._commands = Commands(self)
        self._control_server = ControlServer(
            sockets.control, self.status, self._commands.by_name(), lambda: self.deployment.pipeline
        )
        self._sensors, self._notifier, self._stopping = Sensors(config.telemetry), Notifier(), threading.Event()
        self._reload_failure: str | None = None
        self._core: HomeCore | None = None
        if config.access.metrics:
            from edgetailor.operating.metrics import serve_metrics

            serve_metrics(config.access.metrics, self.status)

    def run(self) -> None:
        """Serve until SIGINT or SIGTERM."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: setattr(self._gateway, "stopping", True))
        signal.signal(signal.SIGHUP, lambda *_: self._control_server.run_unasked(lambda: self.reload(None)))
        keep_freed_memory(KEPT_FREE_BYTES)
        sys.setswitchinterval(LOCK_SWITCH_SECONDS)
        self.deployment.start(self._commands.is_paused())
        for thread in (
            self._control_server,
            self._sensors,
            self.recorder,
            *self._alerts,
            threading.Thread(target=self._watch, name="watch", daemon=True),
        ):
            thread.start()
        self._core = HomeCore()
        release_freed_memory()
        gc.freeze()  # a full collection over everything imported would stall a frame for tens of milliseconds
        log.info("serving %s on %s", self._bundle_path, self.deployment.config.serving.endpoint)
        self._notifier.send("READY=1")
        try:
            self._gateway.run(self._on_turn)
        finally:
            self._notifier.send("STOPPING=1")
            self._stopping.set()
            self._visited.cameras.end_visits(math.inf)
            self._control_server.stop()
            self.recorder.stop()
            for alert in self._alerts:
                alert.stop()
            self.deployment.stop()

    def _on_turn(self, now: float) -> None:
        """On the serving thread, which owns the visits."""
        self._notifier.pet_watchdog(now)
        if now >= self._visits_due:
            pipeline, self._visited = self._visited, self._gateway.pipeline
            pipeline.cameras.end_visits(now if pipeline is self._visited else math.inf)
            self._visits_due = now + WATCH_SECONDS

    def reload(self, bundle: Path | None) -> None:
        """Whatever can be refused is refused before anything changes."""
        try:
            self._reload(bundle or self._bundle_path)
        except UserError as error:
            if bundle is None:  # the files that the next start will read are bad, and a signal has nobody to tell
                self._reload_failure = f"a reload was refused, and the old settings serve on: {error}"
            raise
        self._bundle_path, self._reload_failure = bundle or self._bundle_path, None

    def _recheck(self) -> None:
        """A problem stands only as long as its cause."""
        self.deployment.teach(self.labels.recheck())
        if self._reload_failure:
            with suppress(UserError):
                self._read_for_reload(self._bundle_path)
                self._reload_failure = None

    def status(self) -> Message:
        deployment = self.deployment
        status = deployment.status()
        status["state"] |= {"folder": str(self.state), "labels": len(self.labels)}
        memory = {
            "serving": memory_mb(os.getpid()) + own_gpu_memory_mb(),
            "learner": link.memory_mb() if (link := deployment.link) else 0.0,
        }
        problems = [*deployment.problems(), *self.labels.problems(), self._reload_failure]
        problems += [problem for alert in self._alerts for problem in alert.problems()] + self.recorder.problems()
        if memory["serving"] > status["budget"]["memory_mb"]:
            problems.append(f"memory_mb is impossible: serving alone takes {memory['serving']:.0f} MB")
        if self._sensors.is_stale:
            problems.append("telemetry is stale")
        return {
            "pid": os.getpid(),
            "uptime_seconds": time.monotonic() - self._started,
            "problems": [problem for problem in problems if problem],
            "refused": dict(self._gateway.refused),
            "memory_mb": memory,
            "telemetry": self._sensors.current()._asdict() | {"stale": self._sensors.is_stale},
            **status,
        }

    def _read_for_reload(self, path: Path) -> tuple[Config, Bundle]:
        old, config, bundle = self.deployment, self._read_config(), Bundle.open(path.resolve())
        fixed = [f"[{name}]" for name in FIXED_SECTIONS if getattr(config, name) != getattr(old.config, name)]
        if fixed or config.serving.endpoint != old.config.serving.endpoint:
            raise UserError(f"a change to {fixed[0] if fixed else 'the endpoint'} takes a restart")
        check_budget(config.budget, bundle.manifest)
        return config.suited_to(bundle.manifest), bundle

    def _reload(self, path: Path) -> None:
        old, (config, bundle) = self.deployment, self._read_for_reload(path)
        if bundle == old.bundle and config.model_dump(exclude=LIVE_SECTIONS) == old.config.model_dump(
            exclude=LIVE_SECTIONS
        ):
            old.pipeline.controller.set_budget(config.budget)
            return
        new = Deployment(bundle, config, self.state, self.labels, self._frame_ids, self.recorder)
        self.recorder.set_settings(config.state)
        old.stop()  # its pipeline serves on, until the new one has its adapted weights
        new.start(old.exchange.paused, RELOAD_RESTORE_SECONDS)
        new.pipeline.on_result = old.pipeline.on_result
        self.deployment, self._gateway.pipeline = new, new.pipeline
        log.info("reloaded %s", path)

    def _watch(self) -> None:
        checked_at = 0.0
        while not self._stopping.wait(WATCH_SECONDS):
            if (self._reload_failure or self.labels.problems()) and time.monotonic() - checked_at > RECHECK_SECONDS:
                checked_at = time.monotonic()
                self._control_server.run_unasked(self._recheck)
            deployment = self.deployment
            deployment.pipeline.controller.sense(self._sensors.current(), WATCH_SECONDS)
            with suppress(OSError):  # these read /proc, which fails while descriptors are short
                if self._core:
                    self._core.leave_if_crowded()
                if link := deployment.link:
                    link.supervise()
                    if self._core and (learner := link.pid):
                        self._core.keep_away(learner)


def default_state(config: Config) -> Path:
    """One folder an endpoint, so that two daemons never share one."""
    endpoint = config.serving.endpoint
    if endpoint.startswith("ipc://"):
        return Path(f"{endpoint.removeprefix('ipc://')}.state")
    return home_folder() / f"port-{endpoint.rpartition(':')[2]}.state"


def _open_alerts(config: Config, recorder: Recorder, cameras: Callable[[], dict[str, Message]]) -> list[Alert]:
    alerts: list[Alert] = []
    if config.mqtt.host:
        from edgetailor.events.mqtt import MqttAlert

        alerts.append(MqttAlert(config.mqtt, recorder, cameras))
    if config.webhook.url:
        from edgetailor.events.webhook import WebhookAlert

        alerts.append(WebhookAlert(config.webhook, recorder))
    return alerts


def _open_state(state: Path, stack: ExitStack) -> LabelStore:
    try:
        make_folder(state.absolute())
        hold_lock(stack, state / "lock", f"another daemon is using {state}; stop it, or choose another --state")
        return LabelStore(state / "labels")
    except OSError as error:
        raise UserError(f"cannot keep state in {state} ({error.strerror}); choose another --state") from error
