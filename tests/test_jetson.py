"""The CUDA paths under a simulated GPU, and a first run on a board."""

import os
import platform
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
import torch._dynamo  # the optimisers load it, and it must not meet the stand-ins

from edgetailor.config import Config, Serving
from edgetailor.control.telemetry import read_sysfs
from edgetailor.evaluating.replay import Replay, columns
from edgetailor.learning.learner import Learner
from edgetailor.learning.trial import try_learning
from edgetailor.method import Method
from edgetailor.serving.engines import engine, torch_engine
from edgetailor.serving.pipeline import Job, Pipeline
from edgetailor_client.publisher import sources
from edgetailor_models.bundle import classifier_names, threshold_name
from edgetailor_models.data.preprocess import Framing
from edgetailor_models.data.splits import hold_out
from edgetailor_models.export.calibration import NEVER
from edgetailor_models.training.building import train_bundle
from edgetailor_models.training.recipe import Recipe
from simulated_gpu import simulated_gpu
from support import ROOT, filmed

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="there is a real GPU")
CUDA = Config(serving=Serving(engine="cuda"))
STALLING_CAMERA = """#!/bin/bash
for last; do :; done
echo "GST_ARGUS: Creating output stream"
exec {python} -c "
import os, time
os.write(${{last#fd=}}, b'YUV4MPEG2 W64 H64 F30:1 C420jpeg\\n' + (b'FRAME\\n' + bytes(6144)) * 20)
time.sleep(600)"
"""


@pytest.fixture
def gpu():
    torch_engine._side_stream.cache_clear()
    with simulated_gpu() as simulated:
        yield simulated


def test_the_simulation_refuses_what_a_jetson_would(gpu):
    there = torch.eye(3).to("cuda")
    for breach in (lambda: there + torch.ones(3), (2 * there).numpy, lambda: torch.linalg.inv(there)):
        with pytest.raises((RuntimeError, TypeError)):
            breach()
    assert (there @ there).cpu().numpy().trace() == 3


def test_photos_train_on_it_and_every_stage_runs_with_the_teacher(gpu, lab, tmp_path):
    recipe = Recipe("mafdnet-photo", 1, 64, "crops and camera faults", pretrained="hub", teacher="hub")
    data = lab.subset(np.concatenate([np.flatnonzero(lab.labels == label)[:5] for label in (0, 1)]))
    data = type(data)(data.images.repeat(2, 1).repeat(2, 2), data.labels, ["0", "1"])
    trained = train_bundle(hold_out(data), Framing.rgb(64), recipe, tmp_path / "bundle", lambda *_: None)
    before = gpu.operations
    assert before and try_learning(trained, cuda=True).has_stepped and gpu.operations > before


def test_a_network_trains_from_scratch_on_it(gpu, lab, tmp_path):
    splits = hold_out(lab.balanced_sample(60))
    assert train_bundle(splits, Framing.rgb(32), Recipe("mafdnet-tiny", 1), tmp_path / "bundle", lambda *_: None)
    assert gpu.operations


@pytest.mark.parametrize("method", [Method.DEFAULT, Method.PAPER])
def test_the_engine_serves_what_the_learner_learns_on_it(gpu, bundle, field, method):
    frames, labels = filmed(field, "fog", 110)
    replay = Replay(bundle, CUDA, learner=Learner.for_method(method, bundle, cuda=True))
    answers = columns(map(replay.step, frames))
    assert answers["model_version"][-1] and gpu.replays > len(frames) and gpu.streams == 1
    assert method is Method.PAPER or np.mean((answers["class_id"] == labels)[-40:]) > 0.7


def test_cameras_with_their_own_heads_share_its_batch_and_unchanged_frames_skip_it(gpu, bundle, field):
    pipeline = Replay(
        bundle, CUDA.model_copy(update={"learning": Config(learning={"method": "frozen"}).learning})
    ).pipeline
    names = [name for exit in range(3) for name in classifier_names(exit)]
    pipeline.registry.add("turned", {name: np.roll(bundle.weights[name], 1, 0) for name in names}, "")
    jobs, before = [Job(field.images[0], camera, 0.0) for camera in ("plain", "turned")], gpu.replays
    plain, turned = (result for _, result, _ in sorted(pipeline.answer(jobs, 0.0)))
    assert (plain.class_id, turned.class_id) == (field.labels[0], (field.labels[0] + 1) % 10)
    assert gpu.replays - before == plain.exit
    assert all(result.reused for _, result, _ in pipeline.answer(jobs, 0.0)) and gpu.replays - before == plain.exit


def test_a_familiar_frame_replays_only_the_first_graph(gpu, bundle, field):
    pipeline, frame = Pipeline(bundle, CUDA), field.images[0] // 10 * 9
    pipeline.registry.add("gate", {threshold_name(exit): np.array([NEVER * (exit < 2)]) for exit in range(3)}, "")
    before = gpu.replays
    exits = [result.exit for light in (0, 4) for _, result, _ in pipeline.answer([Job(frame + light, "gate", 0)], 0)]
    assert exits == [3, 1] and gpu.replays - before == 4


def test_frames_are_served_while_a_reload_captures_its_graphs(gpu, bundle, field):
    (stage, *_), failures, reloaded = engine.open_engine("cuda", bundle).compile({}), [], threading.Event()
    image = bundle.manifest.input.normalise(field.images[:1])

    def serve():
        while not reloaded.is_set():
            try:
                stage({"image": image})
            except RuntimeError as error:
                failures.append(error)

    (thread := threading.Thread(target=serve)).start()
    engine.open_engine("cuda", bundle)
    reloaded.set()
    thread.join()
    assert not failures and gpu.streams == 1


def test_a_jetson_serves_on_its_gpu_unless_told_otherwise(bundle, monkeypatch):
    monkeypatch.setattr(platform, "release", lambda: "5.15.148-tegra")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert engine.choose_engine("auto", bundle) == "cuda" and engine.choose_engine("cpu", bundle) in ("int8", "float32")
    monkeypatch.setattr(engine, "find_spec", lambda name: None)
    assert engine.choose_engine("cpu", bundle) == "torch"


def test_an_agx_orin_counts_each_rail_once(tmp_path):
    (folder := tmp_path / "class/hwmon/hwmon1").mkdir(parents=True)
    (folder / "name").write_text("ina3221")
    for number, rail in enumerate(["VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0", "VDDQ_VDD2_1V8AO"], 1):
        for name, value in [(f"in{number}_label", rail), (f"in{number}_input", 5000), (f"curr{number}_input", 1000)]:
            (folder / name).write_text(str(value))
    assert read_sysfs(tmp_path).power_w == 15


def test_a_csi_camera_that_chatters_and_then_stalls_is_read_and_given_up(tmp_path, monkeypatch):
    (program := tmp_path / "gst-launch-1.0").write_text(STALLING_CAMERA.format(python=sys.executable))
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(sources, "SILENCE_SECONDS", 2.0)
    shots = []
    with pytest.raises(sources.SourceError, match="csi:0"):
        shots.extend(sources.Source("csi:0", print).shots(paced=False))
    assert len(shots) > 10 and shots[0].develop().shape == (64, 64, 3)


@pytest.mark.parametrize(
    "packages, words",
    [
        ({}, "has no torch"),
        ({"torch": "2.5.0a0+nv24.08", "numpy": "1.21.5"}, "has no torchvision"),
        ({"torch": "2.3.0", "torchvision": "0.18.0", "numpy": "1.21.5"}, "too old"),
        ({"torch": "2.5.0a0+nv24.08", "torchvision": "0.20.0", "numpy": "1.21.5"}, "don't work together"),
    ],
)
def test_a_board_that_lacks_something_is_told_so_before_anything_is_made(tmp_path, packages, words):
    for name, version in packages.items():
        (tmp_path / f"{name}.py").touch()
        (tmp_path / f"{name}-{version}.dist-info").mkdir()
        (tmp_path / f"{name}-{version}.dist-info/METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    command = [sys.executable, "-S", ROOT / "deploy/environment.py", tmp_path / "venv", ROOT]
    outcome = subprocess.run(
        command, env={"SYSTEM_TORCH": "1", "PYTHONPATH": tmp_path}, capture_output=True, text=True, cwd=tmp_path
    )
    assert outcome.returncode == 1 and words in outcome.stderr and not (tmp_path / "venv").exists()
