"""The default method's promises, through the daemon's own pipeline."""

from dataclasses import replace

import numpy as np
import pytest

from edgetailor.config import Budget, Config, Learning, Serving
from edgetailor.evaluating.replay import Replay, columns
from edgetailor.learning.buffers import Picture
from edgetailor.learning.default import DefaultMethod
from edgetailor.learning.guard import Guard
from edgetailor.learning.learner import Learner
from edgetailor.learning.metered import MeteredModel
from edgetailor.learning.settings import Settings
from edgetailor.learning.stages.order import STAGES
from edgetailor.messages import Correction
from support import filmed, stripes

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


def test_a_check_that_meets_a_change_of_condition_still_recalls_the_new_one(replay, field):
    night = filmed(field, "night", 400)[0]
    play(replay, [*night[:300], *filmed(field, "fog", 300)[0]])
    camera, frames = replay.learner.adaptation._policies["gate"].camera, iter(night[300:])
    while not (camera.detector.is_identifying and len(camera.detector.recent) >= 3):
        replay.step(next(frames), "gate")
    camera.latest.extend(list(camera.detector.recent) * 6)
    camera.needs_check = True  # as after a restart, when the fog has turned to night meanwhile
    while job := replay.learner.next_job():
        job.run_task()
        replay.learner.advance(job)
    play(replay, frames)
    assert replay.status()["cameras"]["gate"]["condition"] == "drift 1"
    assert learner(replay)["events"][-1]["kind"] == "restored"


def test_a_new_class_is_learned_on_a_camera_that_is_full_of_it(replay, field):
    play(replay, field.images[:130])
    labelled = play(replay, np.insert(field.images[:30], range(0, 30, 5), stripes(6, 0), 0))["frame_id"][::6]
    play(replay, np.tile(stripes(20, 1), (5, 1, 1, 1)), "door")
    for frame_id in labelled:
        replay.correct(frame_id, "stripes", new=True)
    assert set(play(replay, stripes(60, 2), "door")["label"][-30:]) == {"stripes"}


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
    assert ("check the lens" in "".join(replay.exchange.problems())) == (fault in ("covered lens", "noise"))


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
    frames = filmed(field, "static", 3600)[0]
    play(replay, frames[:1400])
    for name, value in replay.pipeline.registry.newest("gate").version.weights.items():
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
    model, pictures = MeteredModel(bundle), list(map(Picture, field.images[:40], field.labels))
    guard, unlabelled = (Guard(model, Settings(), pictures[:32], labelled, 0) for labelled in (pictures[32:], []))
    collapsed = {CLASSIFIER_BIAS: np.eye(10, dtype=np.float32)[0] * 99}
    blurred = {name: 9 * value for name, value in bundle.weights.items() if name.endswith("scales.0.1.running_var")}
    assert "not finite" in guard.validate({CLASSIFIER_BIAS: np.full(10, np.nan, np.float32)}).objection
    assert "labelled frames" in guard.validate(collapsed).objection
    assert "source's classes side" in unlabelled.validate(collapsed).objection
    assert "less clearly" in unlabelled.validate(blurred).objection
    assert unlabelled.objection_to_backbone({}) and not unlabelled.validate({}).objection
    for picture in pictures:
        picture.teacher_logits = 5 * np.eye(10)[picture.class_id]
    model.bundle = replace(bundle, manifest=bundle.manifest.model_copy(update={"pretrained": True}))
    assert "teacher sides" in unlabelled.validate(collapsed).objection


def test_a_stage_is_a_function_in_a_list(bundle, field):
    def favour_threes(candidate, round):
        bias = round.model.classifier(candidate.heads, 2)[1] + np.eye(10, dtype=np.float32)[3] / 8
        return replace(candidate, heads=candidate.heads | {CLASSIFIER_BIAS: bias}, notes=("threes",))

    def served(stages):
        model = MeteredModel(bundle)
        replay = Replay(bundle, Config(), learner=Learner(model, DefaultMethod(model, Settings(), stages)))
        play(replay, filmed(field, "fog", 110)[0])
        return replay.pipeline.registry.newest("gate").version

    plain, extended = served(STAGES), served([*STAGES, favour_threes])
    assert (extended.weights[CLASSIFIER_BIAS] - plain.weights[CLASSIFIER_BIAS])[3] == pytest.approx(1 / 8)
    assert "threes" in extended.reason and served([]).number == 0


def test_short_conditions_one_after_another_are_each_learned(replay, field):
    for condition in ("fog", "night", "static"):
        frames, labels = filmed(field, condition, 300)
        assert accuracy(play(replay, frames), labels, last=150) > 0.75


def test_under_a_tight_allowance_weights_end_with_their_condition(replay, field):
    night = filmed(field, "night", 300)[0]
    assert play(replay, night)["model_version"][-1]
    replay.pipeline.controller.set_budget(Budget(learner_macs_per_second=3e7))
    play(replay, filmed(field, "static", 60)[0], "door")
    assert learner(replay)["events"][-1]["camera"] == "door" and play(replay, night[:30])["model_version"].all()
    assert not play(replay, filmed(field, "fog", 100)[0])["model_version"][35:].any()


def test_days_that_alternate_quickly_with_nights_are_answered_as_frozen(replay, bundle, field):
    night, days = filmed(field, "night", 900)[0], np.arange(1200) // 30 % 2 == 1
    frames = np.empty((1200, 32, 32, 3), np.uint8)
    frames[days], frames[~days] = field.images[:600], night[300:]
    play(replay, night[:300])
    versions = play(replay, frames)["model_version"].reshape(-1, 30)
    assert versions[1::2, 2:].astype(bool).mean() < 0.01 and versions[::2, -8:].astype(bool).mean() > 0.5


def test_a_camera_stuck_on_one_answer_is_a_problem_and_one_that_sees_one_class_is_not(bundle, field):
    model = MeteredModel(bundle)
    replay = Replay(bundle, Config(), learner=Learner(model, DefaultMethod(model, Settings(), stages=[])))
    faint = as_bytes(field.images[:400] * 0.02)
    assert len(set(play(replay, faint)["class_id"])) == 1
    play(replay, np.tile(field.images[field.labels == 0], (6, 1, 1, 1)), "zeros")
    (problem,) = replay.exchange.problems()
    assert "camera gate" in problem and "to every frame" in problem


def test_a_label_that_is_taken_back_leaves_no_trace(replay, field):
    frames, labels = filmed(field, "night", 1300)
    sevens = play(replay, frames[:900])["frame_id"][labels[:900] == 7][-25:]
    for frame_id in sevens:
        replay.correct(frame_id, "1")
    rest, was_seven = frames[900:], labels[900:] == 7
    assert np.mean(play(replay, rest)["class_id"][was_seven] == 1) > 0.5
    replay.exchange.corrections.extend(Correction(frame_id, "gate", field.images[0], None) for frame_id in sevens)
    assert np.mean(play(replay, rest)["class_id"][was_seven] == 7) > 0.75


def test_a_seeded_bundle_starts_adapted_and_can_still_go_back(replay, bundle, field, tmp_path):
    frames, labels = filmed(field, "fog", 700)
    play(replay, frames)
    seeded = bundle.copy_with_seed(replay.pipeline.registry.newest("gate").version.weights, tmp_path / "b")
    assert accuracy(play(Replay(seeded, FROZEN), frames[:100]), labels[:100]) > 0.8
    fresh = Replay(seeded, Config(serving=Serving(reuse=False)))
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
