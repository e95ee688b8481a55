"""What an operator can ask of the daemon. These run one at a time."""

import time
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import ValidationError
from safetensors.numpy import save

from edgetailor.config import Budget
from edgetailor.messages import SnapshotQuestion
from edgetailor.operating.control_server import Command
from edgetailor.operating.history import History
from edgetailor.operating.labelling import Labelling
from edgetailor.operating.requests import ForCamera, Purge, Reload, Request, SetBudget, checked
from edgetailor.state.checkpoints import MEMORY, VERSIONS
from edgetailor.state.records import pack_record
from edgetailor_client.errors import Refused
from edgetailor_client.protocol import Message
from edgetailor_models.errors import first_problem
from edgetailor_models.runtime.files import sync_folder, write_durably

if TYPE_CHECKING:
    from edgetailor.operating.daemon import Daemon

EXPORT_SECONDS = 30.0


class Commands:
    def __init__(self, daemon: "Daemon") -> None:
        self._daemon, self._pause_file = daemon, daemon.state / "paused"

    def by_name(self) -> dict[str, Command]:
        labelling = Labelling(self._daemon)
        own = (self.pause, self.resume, self.rollback, self.reset, self.reload, self.budget, self.purge, self.weights)
        labels = (labelling.correct, labelling.withdraw, labelling.gallery, labelling.labels)
        history = History(self._daemon.recorder.store, self._daemon.labels)
        past = (history.events, history.snapshot, history.decisions)
        return {command.__name__: checked(command) for command in (*own, *labels, *past)}

    def is_paused(self) -> bool:
        return self._pause_file.exists()

    def pause(self, request: Request) -> Message:
        return self._set_paused(True)

    def resume(self, request: Request) -> Message:
        return self._set_paused(False)

    def rollback(self, request: ForCamera) -> Message:
        return self._roll_back(request.camera, reset=False)

    def reset(self, request: ForCamera) -> Message:
        return self._roll_back(request.camera, reset=True)

    def reload(self, request: Reload) -> Message:
        if "\0" in (request.bundle or ""):
            raise Refused("that is not a path")
        self._daemon.reload(Path(request.bundle) if request.bundle else None)
        return {"bundle": str(self._daemon.deployment.bundle.path)}

    def budget(self, request: SetBudget) -> Message:
        controller = self._daemon.deployment.pipeline.controller
        try:
            if request.set:
                controller.set_budget(Budget.model_validate(controller.given.model_dump() | request.set))
        except ValidationError as error:
            raise Refused(first_problem(error)) from error
        return self._daemon.status()["budget"]

    def purge(self, request: Purge) -> Message:
        if request.labels:
            self._daemon.labels.delete_all()
        self._daemon.deployment.purge()
        self._daemon.recorder.purge()
        return {"labels": len(self._daemon.labels)}

    def weights(self, request: ForCamera) -> Message:
        """A camera's newest weights, and each of its conditions with their own."""
        deployment, camera = self._daemon.deployment, request.camera
        registry, exchange = deployment.pipeline.registry, deployment.exchange
        adapted = [name for name, history in registry.histories().items() if any(each.number for each in history)]
        if camera is None and len(adapted) > 1:
            raise Refused(f"{len(adapted)} cameras have adapted; name one")
        camera = next(iter(adapted), None) if camera is None else camera
        version = registry.newest(camera).version
        snapshot = exchange.ask(SnapshotQuestion(camera), EXPORT_SECONDS) if camera and deployment.learns else None
        if not (version.number or registry.added.names or (snapshot and snapshot.parts)):
            raise Refused("there is no adapted model for that camera; `status` shows each one's version")
        return {
            "fingerprint": deployment.bundle.fingerprint,
            "version": version.number,
            "weights": save(version.weights),
            "added": registry.added.pack() if registry.added.names else None,
            "conditions": snapshot and pack_record({"state": snapshot.state, "parts": snapshot.parts}),
        }

    def _set_paused(self, paused: bool) -> Message:
        self._daemon.deployment.exchange.set_paused(paused)
        try:
            if paused:
                write_durably(self._pause_file, b"")
            else:
                self._pause_file.unlink(missing_ok=True)
                sync_folder(self._daemon.state)
        except OSError as error:
            return {"unsaved": error.strerror}
        return {}

    def _roll_back(self, camera: str | None, reset: bool) -> Message:
        deployment = self._daemon.deployment
        versions = deployment.exchange.roll_back(camera, reset)
        unsaved = deployment.checkpointer.save(time.monotonic(), [VERSIONS, MEMORY]) if deployment.learns else None
        return {"versions": versions, "unsaved": unsaved}
