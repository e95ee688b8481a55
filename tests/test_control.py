import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgetailor.config import Budget, Config, Learning, Serving
from edgetailor.control.controller import Controller
from edgetailor.replay import Replay
from edgetailor.serving.cameras import IDLE_SECONDS, Cameras
from support import filmed

FROZEN = Learning(method="frozen")


@pytest.mark.parametrize("ceiling", [6.3e6, 7e6])
def test_mean_cost_stays_under_the_ceiling_on_hard_frames(bundle, field, ceiling):
    def mean_macs(budget):
        replay = Replay(bundle, Config(learning=FROZEN, budget=budget))
        for frame in filmed(field, "static", 2000)[0]:
            replay.step(frame)
        return replay.pipeline.status()["mean_macs"]

    assert 0.95 * ceiling < mean_macs(Budget(mean_macs=ceiling)) <= ceiling < mean_macs(Budget())


def test_thresholds_fall_only_while_the_budget_binds(bundle):
    manifest = bundle.manifest
    controller = Controller(manifest, Budget(mean_macs=8e6))
    seen = []
    for stage in (0, -1, 0):
        for _ in range(200):
            controller.record(manifest.stages[stage].macs, 0)
        seen.append(controller.thresholds)
    assert seen == [manifest.ladder[rung].thresholds for rung in (0, -1, 0)]


@pytest.mark.parametrize("milliseconds, share", [(1, 1), (5, 1), (7.5, 0.5), (10, 0.1), (99, 0.1)])
def test_the_allowance_shrinks_as_latency_nears_its_target(bundle, milliseconds, share):
    controller = Controller(bundle.manifest, Budget(latency_ms=10, learner_macs_per_second=1000))
    controller.record(1, milliseconds / 1000)
    assert controller.learner_allowance() == pytest.approx(1000 * share)


@given(st.integers(10, 5000))
def test_the_learner_spends_its_allowance_and_no_more(bundle, job):
    controller = Controller(bundle.manifest, Budget(learner_macs_per_second=100))
    spent = 0
    for tick in range(2001):
        if controller.learner_may_work(tick / 20):
            controller.charge_learner(job)
            spent += job
    assert 10_000 <= spent <= 10_000 + job


def test_cameras_past_the_limit_are_answered_but_displace_only_the_idle(bundle, field):
    replay = Replay(bundle, Config(learning=FROZEN, serving=Serving(max_cameras=2)))
    assert {replay.step(field.images[0], f"camera{n}").class_id for n in range(5)} == {field.labels[0]}
    status = replay.pipeline.status()
    assert (list(status["cameras"]), status["untracked_frames"]) == (["camera0", "camera1"], 3)
    cameras = Cameras(1, 10)
    assert [cameras.get(*seen).tracked for seen in [("a", 0), ("b", 1), ("b", IDLE_SECONDS + 1)]] == [True, False, True]
