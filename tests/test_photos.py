"""The path that users take: photos, `train` with no flags, and a teacher. It downloads two small models."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from scipy.signal import lfilter

from edgetailor.config import Config, Learning, Serving
from edgetailor.evaluating.replay import Replay, columns
from edgetailor.launch import running_daemon
from edgetailor.learning.metered import MeteredModel
from edgetailor.serving.engines.onnx_engine import OnnxEngine
from edgetailor_models.bundle import Bundle
from edgetailor_models.data.augmentation import with_faults
from edgetailor_models.data.labelled import Labelled
from edgetailor_models.data.splits import hold_out
from edgetailor_models.export.calibration import NEVER, fit_ladder
from support import assert_refused, edgetailor, eventually

# The first two differ only in colour.
CLASSES = {"green disc": (40, 190, 50), "red disc": (210, 50, 40), "star": None, "triangle": None}
SIDE = 64


def photos(count, seed):
    rng, frames = np.random.default_rng(seed), []
    labels = rng.permutation(np.arange(count) % len(CLASSES))
    for name, colour in (list(CLASSES.items())[label] for label in labels):
        image = Image.fromarray(rng.integers(90, 170, (6, 6, 3), np.uint8)).resize((SIDE, SIDE), Image.BICUBIC)
        draw, circle = ImageDraw.Draw(image), (*rng.uniform(24, 40, 2).tolist(), float(rng.uniform(14, 22)))
        fill, turn = colour or tuple(rng.choice([20, 235], 3).tolist()), int(rng.integers(120))
        for sides, extra in {"star": [(3, 0), (3, 60)], "triangle": [(3, 0)]}.get(name, [(24, 0)]):
            draw.regular_polygon(circle, sides, turn + extra, fill)
        frames.append(np.asarray(image))
    return np.stack(frames), labels


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    for number, (frame, label) in enumerate(zip(*photos(64, 0), strict=True)):
        (root / list(CLASSES)[label]).mkdir(exist_ok=True)
        Image.fromarray(frame).save(root / list(CLASSES)[label] / f"{number}.png")
    return root


@pytest.fixture(scope="module")
def trained(folder, tmp_path_factory):
    out = tmp_path_factory.mktemp("trained") / "bundle"
    outcome = edgetailor("train", folder, "--out", out)
    assert "of which there are 8," in outcome.stdout and "rough figure" in outcome.stdout, outcome
    return Bundle.open(out)


def play(bundle, frames, method="default"):
    replay = Replay(bundle, Config(learning=Learning(method=method)), fps=5)
    return columns(replay.step(frame, "gate") for frame in frames), replay


def test_it_tells_classes_by_colour_in_spite_of_grey_copies_and_serves_as_torch_would(trained):
    frames, labels = photos(80, 1)
    assert np.mean((play(trained, frames, "frozen")[0]["class_id"] == labels)[labels < 2]) > 0.94
    assert trained.manifest.arch == "mafdnet-photo" and trained.manifest.ladder[0].thresholds[0] == NEVER
    resized = np.stack([trained.manifest.input.from_array(frame) for frame in frames[:3]])
    carry = {"image": trained.manifest.input.normalise(resized)}
    for stage, exit in zip(OnnxEngine(trained).compile({}), MeteredModel(trained).forward(resized), strict=True):
        np.testing.assert_allclose(stage(carry)[0], exit.logits, atol=2e-3)


def test_the_teacher_adapts_it_to_a_new_camera_and_is_paid_for(trained):
    """A wall hides more than half of its view."""
    frames, labels = photos(200, 2)
    frames = np.pad(frames, [(0, 0), (0, 0), (0, 88), (0, 0)])
    (adapted, replay), (frozen, _) = (play(trained, frames, method) for method in ("default", "frozen"))
    right, was_right = ((each["class_id"] == labels)[100:] for each in (adapted, frozen))
    assert right.mean() > was_right.mean() + 0.05
    assert adapted["unknown"][100:][right].mean() < 0.3 < 0.5 < frozen["unknown"].mean()
    status = replay.status()
    assert status["cameras"]["gate"]["trusted"] and not replay.exchange.problems()
    assert status["learner"]["macs"] > 40 * trained.manifest.teacher.macs  # it sees only the varied frames


def test_a_camera_opens_the_exit_that_so_few_held_out_photos_could_not(trained):
    frames, labels = photos(160, 6)
    answers = columns(map(Replay(trained, Config(serving=Serving(reuse=False)), fps=5).step, frames))
    early = answers["exit"] == 1
    assert not early[:30].any() and early[-40:].mean() > 0.4 and np.mean((answers["class_id"] == labels)[early]) > 0.94


def test_a_camera_that_neither_model_understands_is_left_frozen_and_listed(trained):
    rng = np.random.default_rng(0)
    shapeless = [Image.fromarray(rng.integers(256, size=(9, 9), dtype=np.uint8)) for _ in range(120)]
    answers, replay = play(trained, [np.asarray(each.resize((SIDE, SIDE), Image.NEAREST)) for each in shapeless])
    assert "can't be trusted" in replay.exchange.problems()[0] and not answers["model_version"][-1]


def test_a_new_camera_gets_a_round_without_drift_and_serving_loads_no_teacher(trained):
    with running_daemon(trained.path) as client:
        list(client.stream(photos(40, 3)[0], "gate"))
        assert eventually(lambda: client.status()["cameras"]["gate"].get("trusted"))
        status = client.status()
        assert status["cameras"]["gate"]["condition"] == "source" and status["memory_mb"]["serving"] < 200
        assert "gate: adapting" in edgetailor("status", "--endpoint", client.endpoint).stdout


def test_without_a_download_train_names_the_way_out(folder, tmp_path):
    command = [sys.executable, "-m", "edgetailor", "train", folder, "--out", tmp_path / "out"]
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
    assert_refused(subprocess.run(command, env=offline, capture_output=True, text=True), "--no-teacher")


def test_near_copies_are_never_held_out():
    frames, labels = photos(120, 4)
    noise = np.random.default_rng(0).normal(0, 3, (600, SIDE, SIDE, 3))
    bursts = Labelled((frames.repeat(5, 0) + noise).clip(0, 255).astype(np.uint8), labels.repeat(5), list(CLASSES))
    for data, shots in [(bursts, np.arange(600) // 5), (bursts.subset(order := np.r_[:600:2, 1:600:2]), order // 5)]:
        kept, held_out = hold_out(Labelled(data.images, data.labels, data.classes))
        assert not set(shots[kept.rows]) & set(shots[held_out.rows]) and len(kept.rows) + len(held_out.rows) == 600
    assert len(hold_out(bursts).held_out.labels) == 60


def test_files_in_order_of_time_are_held_out_in_stretches_and_others_at_random():
    rng = np.random.default_rng(0)
    steps = rng.normal(0, 30, (400, 16, 16, 3))
    for frames, stretches in [(lfilter([1], [1, -0.7], steps, 0), range(2, 3)), (steps, range(25, 41))]:
        data = Labelled((128 + frames).clip(0, 255).astype(np.uint8), np.arange(400) // 200, ["a", "b"])
        held = np.sort(hold_out(data).held_out.rows)
        assert len(held) == 40 and 1 + np.sum(np.diff(held) > 1) in stretches


def test_a_model_from_scratch_rehearses_before_its_teacher_gives_an_opinion(trained):
    manifest = trained.manifest.model_copy(update={"pretrained": False, "hardened": False})
    replay, frames = Replay(Bundle(trained.path, manifest), Config(), fps=5), photos(120, 7)[0]
    for frame in frames[:60]:
        replay.step(frame)
    assert replay.status()["learner"]["macs"] < manifest.teacher.macs
    for frame in frames[60:]:
        replay.step(frame)
    assert replay.status()["cameras"]["replay"]["trusted"]


def test_a_few_held_out_images_open_no_exit():
    confidence, correct = np.full((2, 14), 0.999), np.ones((2, 14), bool)
    assert fit_ladder(confidence, correct, [70, 113], unseen=14)[0].mean_macs == 113


def test_faults_are_repeatable_and_leave_the_random_state_alone():
    frames, state = photos(40, 5)[0], torch.get_rng_state()
    spoilt = with_faults(frames, np.arange(40) < 30)
    np.testing.assert_array_equal(spoilt, with_faults(frames, np.arange(40) < 30))
    assert (spoilt != frames).any((1, 2, 3)).tolist() == [True] * 30 + [False] * 10
    assert 0 < np.mean(np.ptp(spoilt[:30], axis=3).max((1, 2)) == 0) < 0.7 and torch.equal(state, torch.get_rng_state())
