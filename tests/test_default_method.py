"""The default method's promises, through the daemon's own pipeline."""

import numpy as np
import pytest

from edgetailor.config import Config, Learning
from edgetailor.evaluating.replay import Replay, columns
from edgetailor.learning.conditions import Condition
from edgetailor.learning.default import DefaultMethod
from edgetailor.learning.guard import Evidence, Guard, Reader
from edgetailor.learning.metered import MeteredModel
from edgetailor.learning.tailor import Parts
from edgetailor.messages import Correction
from support import filmed

FROZEN = Config(learning=Learning(method="frozen"))
CLASSIFIER_BIAS = "stages.2.classifier.bias"


@pytest.fixture
def replay(bundle):
    return Replay(bundle, Config())


def play(replay, frames, camera="gate"):
    return columns(replay.step(frame, camera) for frame in frames)


def accuracy(answers, labels, last=300):
    return np.mean((answers["class_id"] == labels)[-last:])


def learner(replay):
    return replay.status()["learner"]


def as_bytes(frames):
    return frames.clip(0, 255).round().astype(np.uint8)


def test_a_steady_scene_changes_nothing_and_costs_almost_nothing(replay, bundle, field):
    by_class = field.images[np.argsort(field.labels, kind="stable")]
    assert not play(replay, [*field.images, *by_class])["model_version"].any()
    assert learner(replay)["macs"] < 0.1 * bundle.manifest.full_macs * 2 * len(by_class)


@pytest.mark.parametrize("condition", ["fog", "night", "static"])
def test_it_recovers_from_a_shift(replay, bundle, field, condition):
    frames, labels = filmed(field, condition, 1200)
    frozen = play(Replay(bundle, FROZEN), frames)
    assert accuracy(play(replay, frames), labels) > max(0.8, accuracy(frozen, labels) + 0.2)


def test_a_shift_that_opens_on_one_class_does_not_lock_in(replay, field):
    frames, labels = filmed(field, "fog", 2400)
    play(replay, frames[labels == 1])
    assert accuracy(play(replay, frames), labels) > 0.85


def test_it_returns_to_frozen_by_day_and_recalls_last_night(replay, field):
    play(replay, filmed(field, "night", 1500)[0])
    assert not play(replay, field.images)["model_version"][50:].any()
    updates = learner(replay)["event_counts"]["updated"]
    frames, labels = filmed(field, "night", 200, seed=1)
    assert accuracy(play(replay, frames), labels, last=150) > 0.8
    assert learner(replay)["event_counts"]["updated"] == updates
    assert learner(replay)["events"][-1]["kind"] == "restored"


def test_each_camera_adapts_on_its_own(replay, field):
    frames, labels = filmed(field, "fog", 700)
    pairs = [(replay.step(a, "foggy"), replay.step(b, "clear")) for a, b in zip(frames, field.images, strict=False)]
    foggy, clear = map(columns, zip(*pairs, strict=True))
    assert accuracy(foggy, labels) > 0.85 and not clear["model_version"].any()


@pytest.mark.parametrize("fault", ["covered lens", "light leak", "noise", "frozen picture"])
def test_a_faulty_camera_teaches_nothing(replay, field, fault):
    noise = np.random.default_rng(0).normal(size=(900, 32, 32, 3))
    frames = {
        "covered lens": 8 + 2 * noise,
        "light leak": np.linspace(5, 90, 32)[:, None] + 3 * noise,
        "noise": 128 + 60 * noise,
        "frozen picture": filmed(field, "fog", 1)[0].repeat(900, 0),
    }[fault]
    assert not play(replay, as_bytes(frames))["model_version"].any()


def test_noise_is_unknown_and_digits_are_not(replay, field):
    noise = np.random.default_rng(0).integers(256, size=(100, 32, 32, 3), dtype=np.uint8)
    assert play(replay, field.images)["unknown"].mean() < 0.1 < 0.6 < play(replay, noise)["unknown"].mean()


def test_a_fixed_camera_buffers_its_visitors_and_keeps_its_scene(replay, bundle, field):
    order = np.concatenate([[0] * 28 + [visitor] * 2 for visitor in range(1, 161)])
    light = np.linspace(1, 0.12, len(order))[:, None, None, None]
    noise = np.random.default_rng(0).normal(6, 2, (len(order), 32, 32, 3))
    frames = as_bytes(field.images[order] * light + noise)
    right, frozen = (play(run, frames)["class_id"] == field.labels[order] for run in (replay, Replay(bundle, FROZEN)))
    buffer = learner(replay)["buffer"]
    assert max(buffer) < 0.4 * sum(buffer)
    assert right[order == 0].mean() > 0.97 and right[order > 0][-100:].mean() > frozen[order > 0][-100:].mean() + 0.2


def test_weights_for_a_condition_that_has_ended_are_withdrawn_with_a_reason(replay, field):
    play(replay, filmed(field, "fog", 600)[0])
    assert play(replay, field.images[:60])["model_version"][[0, -1]].astype(bool).tolist() == [True, False]
    assert "source" in learner(replay)["events"][-1]["reason"]


def test_a_fixed_camera_goes_back_to_frozen_when_the_lights_come_on(replay, field):
    order = np.concatenate([[0] * 18 + [visitor] * 2 for visitor in range(1, 81)])
    noise = np.random.default_rng(0).normal(6, 2, (len(order), 32, 32, 3))
    assert play(replay, as_bytes(0.15 * field.images[order] + noise))["model_version"][-1] > 0
    assert play(replay, as_bytes(field.images[0] + noise[:20]))["model_version"][-1] == 0


def test_an_audit_rolls_back_weights_that_have_turned_bad(replay, field):
    frames = filmed(field, "static", 2500)[0]
    play(replay, frames[:1400])
    for name, value in replay._learner._adaptation._coaches["gate"]._live.items():
        value += 2 * name.endswith("running_mean")
    play(replay, frames[1400:])
    assert any(e["kind"] == "rolled back" and "held-back" in e["reason"] for e in learner(replay)["events"])


def test_labels_teach_what_statistics_cannot(bundle, field):
    """In this condition the operator wants every 7 called a 1. One label in ten is wrong."""
    frames, labels = filmed(field, "night", 2500)
    wanted = np.where(labels == 7, 1, labels)
    replay, rng = Replay(bundle, Config()), np.random.default_rng(0)
    answers = []
    for frame, label, was in zip(frames, wanted, labels, strict=True):
        answers.append(result := replay.step(frame, "gate"))
        if rng.random() < (0.3 if was == 7 else 0.02):
            replay.correct(result.frame_id, str(rng.integers(10) if rng.random() < 0.1 else label))
    called = columns(answers)["class_id"][-700:]
    assert np.mean(called[labels[-700:] == 7] == 1) > 0.5 and np.mean(called == wanted[-700:]) > 0.8
    camera = replay.status()["cameras"]["gate"]
    assert camera["adapted_accuracy"] > camera["frozen_accuracy"] and camera["disagreement"] > 0.5


def test_the_guard_names_what_is_wrong_with_an_update(bundle, field):
    model = MeteredModel(bundle)
    guard = Guard(Reader(model), Evidence(field.images[:32], field.images[32:40], field.labels[32:40]))
    unlabelled = Guard(Reader(model), Evidence(field.images[:32], field.images[:0], field.labels[:0]))
    collapsed = {CLASSIFIER_BIAS: np.eye(10, dtype=np.float32)[0] * 99}
    blurred = {name: 9 * value for name, value in bundle.weights.items() if name.endswith("scales.0.1.running_var")}
    assert "not finite" in guard.judge({CLASSIFIER_BIAS: np.full(10, np.nan, np.float32)}).objection
    assert "labelled frames" in guard.judge(collapsed).objection
    assert "held-back" in unlabelled.judge(blurred, live=True).objection
    assert unlabelled.judge({}).objection and not unlabelled.judge({}, live=True).objection
    tailor = DefaultMethod(model, Parts())._tailor
    assert [tailor.has_collapsed(Condition("", None), weights) for weights in (collapsed, {})] == [True, False]


def test_a_label_that_is_taken_back_leaves_no_trace(replay, field):
    frames, labels = filmed(field, "night", 1300)
    sevens = play(replay, frames[:900])["frame_id"][labels[:900] == 7][-25:]
    for frame_id in sevens:
        replay.correct(frame_id, "1")
    rest, was_seven = frames[900:], labels[900:] == 7
    assert np.mean(play(replay, rest)["class_id"][was_seven] == 1) > 0.5
    replay.exchange.corrections.extend(Correction(frame_id, "gate", field.images[0], None) for frame_id in sevens)
    assert np.mean(play(replay, rest)["class_id"][was_seven] == 7) > 0.75


def test_a_new_learner_recalls_each_condition_from_its_memory(replay, bundle, field):
    night, labels = filmed(field, "night", 1200)
    play(replay, [*night, *field.images[:200]])
    replay.exchange.wanted_memories.append("gate")
    play(replay, field.images[200:220])
    again = Replay(bundle, Config())
    again._learner.recall(replay.exchange.memories["gate"])
    assert accuracy(play(again, night[:200]), labels[:200], last=150) > 0.8
    assert "updated" not in learner(again)["event_counts"]


def test_a_seeded_bundle_starts_adapted_and_can_still_go_back(replay, bundle, field, tmp_path):
    frames, labels = filmed(field, "fog", 700)
    play(replay, frames)
    seeded = bundle.copy_with_seed(
        replay.pipeline.cameras.by_name["gate"].lineage.model.version.weights, tmp_path / "b"
    )
    assert accuracy(play(Replay(seeded, FROZEN), frames[:100]), labels[:100]) > 0.8
    fresh = Replay(seeded, Config())
    assert accuracy(play(fresh, frames[:100]), labels[:100]) > 0.8
    clear, frozen = (play(run, field.images[:300], "clear") for run in (fresh, Replay(bundle, FROZEN)))
    np.testing.assert_array_equal(clear["confidence"][-200:], frozen["confidence"][-200:])


def test_labels_given_by_day_teach_when_night_returns(replay, field):
    frames, labels = filmed(field, "night", 1500)
    sevens = play(replay, frames[:1000])["frame_id"][labels[:1000] == 7]
    play(replay, field.images[:150])
    for frame_id in sevens[-25:]:
        replay.correct(frame_id, "1")
    assert np.mean(play(replay, field.images[150:400])["class_id"][field.labels[150:400] == 7] == 7) > 0.85
    assert np.mean(play(replay, frames[1000:])["class_id"][labels[1000:] == 7] == 1) > 0.5
