"""The checkpointer, on a simulated clock."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgetailor.config import Config, Learning, State
from edgetailor.evaluating.replay import Replay
from edgetailor.messages import Decision, Report
from edgetailor.state.checkpointer import Checkpointer
from edgetailor.state.checkpoints import CheckpointStore
from edgetailor.state.write_cap import HOUR, WriteCap
from edgetailor_models.errors import UserError


class Simulation:
    def __init__(self, bundle, folder, cameras, megabytes):
        self.replay, self.bundle = Replay(bundle, Config(learning=Learning(method="frozen"))), bundle
        self.store, self.cameras = CheckpointStore(folder), [f"camera{number}" for number in range(cameras)]
        self.checkpointer = Checkpointer(self.store, self.replay.exchange, State(max_write_mb_per_hour=megabytes))
        self.checkpointer.restore()
        for camera in self.cameras:
            self.replay.step(np.zeros((32, 32, 3), np.uint8), camera)

    def update(self, camera, scale, head=0.0):
        weights = {name: w * (1 + head if "classifier" in name else scale) for name, w in self.bundle.weights.items()}
        self.replay.exchange.apply(Report([Decision(camera, "updated", "", weights)]))

    def unsaved(self):
        stored = {each["camera"]: each["history"][-1]["number"] for each in self.store.histories(99)}
        return [
            name for name, own in self.replay.pipeline.registry.histories().items() if own[-1][0] != stored.get(name)
        ]


@pytest.fixture
def megabytes(bundle):
    return sum(value.nbytes for value in bundle.weights.values()) / 1e6


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(1, 1200), st.floats(0, 2000)), max_size=60))
def test_no_hour_passes_the_cap(attempts):
    cap, now, written = WriteCap(1000), 0.0, []
    for camera, size, wait in attempts:
        if cap.affords(camera, size, now := now + wait):
            cap.record(camera, size, now)
            written.append((now, size))
        assert sum(size for moment, size in written if moment > now - HOUR) <= 1000


def test_many_cameras_each_have_every_version_saved_at_once_if_the_cap_holds_one_each(bundle, tmp_path, megabytes):
    simulation = Simulation(bundle, tmp_path, cameras=8, megabytes=8 * 1.2 * megabytes)
    for hour in range(7):
        for number, camera in enumerate(simulation.cameras):
            simulation.update(camera, 1 + hour / 10 + number / 100)
        simulation.checkpointer.save(hour * HOUR)
        assert not simulation.unsaved() and not simulation.checkpointer.problems()
    assert len([*tmp_path.glob("*.weights")]) == 8 * 5 + 1  # those of each history and the one before, and one head


def test_versions_that_share_a_backbone_write_it_once(bundle, tmp_path, megabytes):
    simulation = Simulation(bundle, tmp_path, cameras=1, megabytes=100)
    for step in range(10):
        simulation.update("camera0", 2, head=step)
        simulation.checkpointer.save(step)
    assert not simulation.unsaved() and simulation.checkpointer.status()["bytes_written"] < 1.5e6 * megabytes


def test_a_busy_camera_cannot_starve_a_quiet_one_and_a_later_format_is_left_alone(bundle, tmp_path, megabytes):
    simulation = Simulation(bundle, tmp_path, cameras=2, megabytes=5 * megabytes)
    for minute in range(10):
        simulation.update("camera0", 2 + minute)
        simulation.checkpointer.save(60 * minute)
    simulation.update("camera1", 0.5)
    simulation.checkpointer.save(600)
    assert simulation.unsaved() == ["camera0"] and "camera0 is not saved yet" in simulation.checkpointer.problems()[0]
    simulation.checkpointer.save(2 * HOUR)
    assert not simulation.unsaved() and not simulation.checkpointer.problems()

    file = next(tmp_path.glob("*.versions"))
    file.write_bytes(file.read_bytes().replace(b"state 2", b"state 3", 1))
    with pytest.raises(UserError, match="later release"):
        Simulation(bundle, tmp_path, cameras=1, megabytes=1)


def test_damaged_weights_cost_only_the_versions_that_name_them(bundle, tmp_path):
    simulation = Simulation(bundle, tmp_path, cameras=1, megabytes=100)
    for step in range(2):
        before = {*tmp_path.glob("*.weights")}
        simulation.update("camera0", 2 + step)
        simulation.checkpointer.save(step)
    (newest,) = {*tmp_path.glob("*.weights")} - before
    newest.write_bytes(newest.read_bytes()[:-1])
    assert [each["history"][-1]["number"] for each in simulation.store.histories(9)] == [1]
    assert "last good state" in simulation.checkpointer.problems()[0]
