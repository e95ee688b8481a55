"""What an operator can ask of the daemon. These run one at a time."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError
from safetensors.numpy import save

from edgetailor.config import Budget
from edgetailor.operating.control_server import Command
from edgetailor.operating.fields import field
from edgetailor.operating.labelling import Labelling
from edgetailor.state.checkpoints import MEMORY
from edgetailor.state.files import sync_folder, write_durably
from edgetailor_client.errors import Refused
from edgetailor_client.protocol import Message
from edgetailor_models.errors import first_problem

if TYPE_CHECKING:
    from edgetailor.operating.daemon import Daemon


class Commands:
    def __init__(self, daemon: "Daemon") -> None:
        self._daemon, self._pause_file = daemon, daemon.state / "paused"

    def by_name(self) -> dict[str, Command]:
        labelling = Labelling(self._daemon)
        own = (self.pause, self.resume, self.rollback, self.reset, self.reload, self.budget, self.purge, self.weights)
        labels = (labelling.correct, labelling.withdraw, labelling.gallery, labelling.labels)
        return {command.__name__: command for command in (*own, *labels)}

    def is_paused(self) -> bool:
        return self._pause_file.exists()

    def pause(self, header: Message) -> Message:
        return self._set_paused(True)

    def resume(self, header: Message) -> Message:
        return self._set_paused(False)

    def rollback(self, header: Message) -> Message:
        return self._roll_back(header, reset=False)

    def reset(self, header: Message) -> Message:
        return self._roll_back(header, reset=True)

    def reload(self, header: Message) -> Message:
        path = field(header, "bundle", str, None)
        if path is not None and "\0" in path:
            raise Refused("that is not a path")
        self._daemon.reload(Path(path) if path else None)
        return {"bundle": str(self._daemon.deployment.bundle.path)}

    def budget(self, header: Message) -> Message:
        controller = self._daemon.deployment.pipeline.controller
        changes: dict[str, Any] = field(header, "set", dict, {})
        try:
            if changes:
                controller.set_budget(Budget.model_validate(controller.given.model_dump() | changes))
        except ValidationError as error:
            raise Refused(first_problem(error)) from error
        return self._daemon.status()["budget"]

    def purge(self, header: Message) -> Message:
        """The learner holds frames too, so it starts anew. The weights in service stay."""
        daemon, deployment, with_labels = self._daemon, self._daemon.deployment, field(header, "labels", bool, False)
        deployment.stop_learner(keep_memory=False)
        try:
            with deployment.checkpointer.lock:
                exchange = deployment.exchange
                for held in (
                    exchange.memories,
                    exchange.gallery,
                    exchange.shown,
                    exchange.corrections,
                    exchange.pipeline.recent,
                    exchange.pipeline.unlearned,
                ):
                    held.clear()
                for file in (daemon.state / "adapted").glob(f"*/*/*.{MEMORY}*"):
                    file.unlink()
                if with_labels:
                    daemon.labels.delete_all()
        finally:
            deployment.start_learner()
        return {"labels": len(daemon.labels)}

    def weights(self, header: Message) -> Message:
        deployment, camera = self._daemon.deployment, field(header, "camera", str, None)
        versions, lineages = deployment.pipeline.versions, deployment.exchange.lineages()
        adapted = [name for name, lineage in lineages.items() if lineage.model and lineage.model.version.number]
        if camera is None and len(adapted) > 1:
            raise Refused(f"{len(adapted)} cameras have adapted; name one")
        lineage = lineages.get(camera if camera is not None else next(iter(adapted), None))
        if lineage is None or not (version := versions.serving(lineage).version).number:
            raise Refused("there is no adapted model for that camera; `status` shows each one's version")
        return {
            "fingerprint": deployment.bundle.fingerprint,
            "version": version.number,
            "weights": save(version.weights),
        }

    def _set_paused(self, paused: bool) -> Message:
        self._daemon.deployment.exchange.paused = paused
        try:
            if paused:
                write_durably(self._pause_file, b"")
            else:
                self._pause_file.unlink(missing_ok=True)
                sync_folder(self._daemon.state)
        except OSError as error:
            return {"unsaved": error.strerror}
        return {}

    def _roll_back(self, header: Message, reset: bool) -> Message:
        deployment, camera = self._daemon.deployment, field(header, "camera", str, None)
        versions = deployment.exchange.roll_back(camera, reset)
        if deployment.learns:
            deployment.exchange.wanted_memories.extend([None, *versions])
        return {"versions": versions, "unsaved": deployment.checkpointer.save(despite_cap=True)}
