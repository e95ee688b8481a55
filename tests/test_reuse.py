"""Work that serving spares itself: unchanged frames, shared backbones, and exits set for one camera."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from edgetailor.config import Config, Learning, Serving
from edgetailor.evaluating.replay import Replay
from edgetailor.serving import reuse
from edgetailor.serving.thinning import BURST, VIDEO_RATE, Thinning
from edgetailor_client.shrinking import resize, window_sums
from edgetailor_models.bundle import threshold_name
from edgetailor_models.export.calibration import NEVER, exits_taken, lowest_safe_thresholds
from support import filmed

SURE = np.array([1, 0.01])
SCENE = ndimage.gaussian_filter(np.random.default_rng(0).normal(128, 400, (160, 160, 3)), (3, 3, 0)).clip(30, 225)
FROZEN = Learning(method="frozen")


def is_unchanged(frame, before, odds):
    return reuse.is_unchanged(reuse.Sketch(frame), reuse.Sketch(before), odds)


def shot(scene, seed, noise=1.0):
    return (scene + np.random.default_rng(seed).normal(0, noise, scene.shape)).round().clip(0, 255).astype(np.uint8)


@given(st.integers(0, 144), st.integers(0, 144), st.sampled_from([1, 0.1]), st.integers(0, 2))
def test_noise_is_no_change_but_a_small_visitor_is_even_in_the_dark(top, left, light, channel):
    before, visited = shot(light * SCENE, 0, light), SCENE.copy()
    visited[top : top + 16, left : left + 16, channel] += 25
    assert is_unchanged(shot(light * SCENE, 1, light), before, SURE)
    assert not is_unchanged(shot(light * visited, 1, light), before, SURE)


def test_a_change_of_light_or_any_change_to_a_doubtful_frame_counts():
    before = shot(SCENE, 0)
    assert not is_unchanged(shot(SCENE + 3, 1), before, SURE)
    assert not is_unchanged(shot(SCENE, 1), before, np.array([1, 0.98]))
    assert not is_unchanged(np.full((1, 64, 2), 1e-3, "f4"), np.zeros((1, 64, 2), "f4"), SURE)


def test_a_slow_visitor_a_new_version_and_another_camera_get_fresh_answers(bundle, field):
    replay, (first, second) = Replay(bundle, Config(learning=FROZEN)), field.images[:2]
    assert [replay.step(first, camera).reused for camera in "aab"] == [False, True, False]
    replay.pipeline.registry.add("a", {"stages.2.classifier.bias": bundle.weights["stages.2.classifier.bias"]}, "")
    assert not replay.step(first, "a").reused
    fading = [
        replay.step((first + share * (second - first.astype(float))).round().astype("u1"), "a")
        for share in np.linspace(0, 1, 300)
    ]
    assert fading[-1].class_id == field.labels[1] and 0.3 < np.mean([each.reused for each in fading]) < 0.97
    status = replay.status()
    assert status["mean_macs"] < 0.7 * bundle.manifest.stages[0].macs and status["reused_frames"] > 90
    plain = Replay(bundle, Config(serving=Serving(reuse=False), learning=FROZEN))
    assert not any(plain.step(first).reused for _ in range(3))


def test_versions_share_a_backbone_and_bring_their_own_thresholds(bundle, field):
    replay = Replay(bundle, Config(learning=FROZEN))
    registry, variance = replay.pipeline.registry, next(name for name in bundle.weights if name.endswith("running_var"))
    for camera, first in [("deep", NEVER), ("quick", 0.0)]:
        thresholds = {threshold_name(exit): np.array([value]) for exit, value in enumerate([first, NEVER, 0])}
        registry.add(camera, thresholds, "")
        registry.add(f"other {camera}", thresholds | {variance: 1.1 * bundle.weights[variance]}, "")
    assert [replay.step(field.images[0], camera).exit for camera in ("deep", "quick")] == [3, 1]
    deep, quick, other, another = (
        registry.newest(name).backbone for name in ("deep", "quick", "other deep", "other quick")
    )
    assert deep is quick is registry.initial.backbone is not other is another


def test_thresholds_keep_the_promise_for_a_rare_class_too():
    rng = np.random.default_rng(0)
    confidence, is_rare = np.array([rng.uniform(0.6, 1, 2000), np.ones(2000)]), np.arange(2000) < 20
    lost = np.array([is_rare & (confidence[0] < 0.85), np.zeros(2000)])
    by_frame, by_class = np.ones(2000), np.where(is_rare, 5, 1)
    loose, strict = (
        lowest_safe_thresholds(confidence, lost, np.array(each)) for each in ([by_frame], [by_frame, by_class])
    )
    assert loose[0] < strict[0] < 0.9
    assert np.average(lost[exits_taken(strict, confidence), np.arange(2000)], weights=by_class) <= 0.005
    assert lowest_safe_thresholds(confidence[:, -30:], lost[:, -30:], by_frame[None, -30:])[0] == NEVER


def test_short_of_memory_the_learner_gives_up_old_conditions_and_keeps_the_live_one(bundle, field):
    replay = Replay(bundle, Config())
    for condition in ("fog", "night"):
        frames = filmed(field, condition, 160)[0]
        version = [replay.step(frame) for frame in frames][-1].model_version
    held = sum(replay.status()["learner"]["buffer"])
    for frame in frames[:8]:
        replay.exchange.short_of_memory = True
        assert replay.step(frame).model_version >= version > 0
    learner = replay.status()["learner"]
    assert learner["event_counts"]["forgot"] == 1 and sum(learner["buffer"]) <= 32 < held


def test_the_learner_sees_all_of_a_camera_and_the_newest_of_a_flood():
    thinning, seen = Thinning(160 * 160 * 3), []
    for second in range(20):
        served = [(second * 400 + n, "flood") for n in range(400)] + [(n, "camera") for n in range(VIDEO_RATE)]
        seen.append(thinning.choose(served, 1.0))
        assert seen[-1] == served[-len(seen[-1]) :]
    assert list(map(len, seen)) == [BURST + VIDEO_RATE] + [2 * VIDEO_RATE] * 19


def test_the_learner_sees_as_much_of_each_zone_when_there_are_too_many_frames():
    thinning, served = Thinning(160 * 160 * 3), [(number, f"zone {number}") for number in range(32)]
    seen = Counter(camera for _ in range(500) for _, camera in thinning.choose(served, 0.04))
    assert len(seen) == 32 and max(seen.values()) < min(500, 1.5 * min(seen.values()))


@given(st.integers(1, 40), st.integers(1, 3))
def test_window_sums_are_sums(count, step):
    values = np.random.default_rng(count).integers(256, size=200)
    assert window_sums(values, count, step)[:50].tolist() == [values[at::step][:count].sum() for at in range(50)]


@pytest.mark.parametrize("shape", [(432, 768), (1080, 1920), (240, 320), (333, 100)])
def test_resizing_leaves_out_no_pixel(shape):
    for row, column in np.random.default_rng(0).integers(shape, size=(20, 2)):
        (frame := np.zeros(shape, np.uint8))[row, column] = 255
        assert resize(frame, (160, 160)).any()
