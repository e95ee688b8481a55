import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from edgetailor.config import Config, load_config
from edgetailor_models.bundle import Bundle
from edgetailor_models.networks.architectures import network_of
from edgetailor_models.networks.evaluation import run_all_exits
from support import ROOT, assert_refused, edgetailor, filmed


def test_train_makes_a_bundle_and_never_overwrites_one(folder, tmp_path):
    (folder / ".DS_Store").write_text("x")
    (folder / "3" / "notes.txt").write_text("x")
    (folder / "3" / "._0.png").write_text("x")
    (folder / "7").rename(folder / "狐狸")
    arguments = ["train", folder, "--out", tmp_path / "out", "--arch", "mafdnet-tiny", "--epochs", 1, "--no-teacher"]
    assert edgetailor(*arguments).returncode == 0
    assert Bundle.open(tmp_path / "out").manifest.classes == [*"012345689", "狐狸"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "out"]
    assert_refused(edgetailor(*arguments), "already exists")


def test_exported_weights_import_and_score_the_same(bundle, folder, field, tmp_path):
    onnx, weights, spec = tmp_path / "net.onnx", tmp_path / "net.safetensors", bundle.manifest.input
    scaling = edgetailor("export", bundle.path, "--onnx", onnx, "--weights", weights).stdout.split()[-4:]
    logits = onnxruntime.InferenceSession(onnx).run(None, {"image": spec.normalise(field.images[:5])})[0]
    np.testing.assert_allclose(
        logits, run_all_exits(network_of(bundle), spec, field.subset(np.arange(5))).logits[-1], atol=1e-3
    )

    common = ["import", weights, "--data", folder, *scaling, "--out", tmp_path / "again", "--no-teacher"]
    assert_refused(edgetailor(*common, "--arch", "resnet20"), "--arch")
    assert edgetailor(*common, "--arch", "mafdnet-tiny").returncode == 0
    reports = [
        edgetailor("evaluate", path, folder, "--report", tmp_path / "report").stdout
        for path in (bundle.path, tmp_path / "again")
    ]
    first, second = (float(re.search(r"exit 3\s+([\d.]+)", report)[1]) for report in reports)
    assert first == pytest.approx(second, abs=1) and first > 90
    found = json.loads((tmp_path / "report/report.json").read_text())
    assert np.sum(found["confusion"]) == 120 and found["exits"][0]["mean_ms"] < found["exits"][2]["mean_ms"]
    np.testing.assert_allclose(found["ladder"][0]["recall"], np.diagonal(found["confusion"]) / 12 * 100)
    assert {file.stem for file in (tmp_path / "report").glob("*.png")} == {"cost", "recall", "confusion"}


def test_replay_is_repeatable_and_blind_to_labels(bundle, field, tmp_path):
    frames, labels = filmed(field, "fog", 500)
    np.savez(tmp_path / "scored.npz", images=frames, labels=9 - labels, classes=field.classes[::-1])
    np.savez(tmp_path / "bare.npz", images=frames)
    reports = [
        edgetailor("replay", bundle.path, tmp_path / f"{name}.npz", "--predictions", tmp_path / name).stdout
        for name in ("scored", "bare")
    ]
    scored, bare = (dict(np.load(tmp_path / name)) for name in ("scored", "bare"))
    np.testing.assert_equal(scored, bare)
    accuracy = 100 * np.mean(scored["class_id"] == labels)
    assert accuracy > 60 and f"{accuracy:.1f}" in reports[0] and len(scored["steady_class_id"]) == 500
    np.savez(tmp_path / "floats.npz", images=frames / 1)
    assert_refused(edgetailor("replay", bundle.path, tmp_path / "floats.npz"), "uint8")
    (tmp_path / "floats.npz").write_text("x")
    assert_refused(edgetailor("replay", bundle.path, tmp_path / "floats.npz"), "numpy.savez")


@pytest.mark.parametrize(
    "name, change, message",
    [
        ("weights.safetensors", lambda content: content[:-1], "damaged"),
        ("stage2.onnx", lambda content: b"", "damaged"),
        ("manifest.json", lambda content: content[:50], "not valid JSON"),
        ("manifest.json", lambda content: json.dumps(json.loads(content) | {"format": 3}).encode(), "upgrade"),
        ("manifest.json", lambda content: json.dumps(json.loads(content) | {"stages": []}).encode(), "stages"),
    ],
)
def test_a_bad_bundle_is_named(bundle, tmp_path, name, change, message):
    copy = shutil.copytree(bundle.path, tmp_path / "copy")
    (copy / name).write_bytes(change((copy / name).read_bytes()))
    assert_refused(edgetailor("serve", copy, "--endpoint", f"ipc://{tmp_path}/s"), message)


@pytest.mark.parametrize(
    "text, words",
    [
        ("[budget]\nlatency = 5", ["latency", "latency_ms"]),
        ("method = 'paper'", ["method", "[learning]"]),
        ("[budget]\nlatency_ms = -1", ["latency_ms", "greater than 0"]),
        ("[learning]\nmethod = 'tent'", ["method", "'paper'"]),
        ("[budget", ["line 1"]),
        ("[budget]\nmean_macs = 100", ["mean_macs", "raise it"]),
    ],
)
def test_a_bad_config_names_the_fix(bundle, tmp_path, text, words):
    (file := tmp_path / "config.toml").write_text(text + "\n")
    assert_refused(edgetailor("serve", bundle.path, "--config", file, "--endpoint", f"ipc://{tmp_path}/s"), *words)


def test_a_config_saved_on_windows_reads_the_same(tmp_path):
    (file := tmp_path / "config.toml").write_bytes(b"\xef\xbb\xbf [ budget ]\r\n\r\n\tmean_macs=30_000_000  \r\n")
    assert load_config(file).budget.mean_macs == 30e6


def test_the_documented_config_is_the_default(tmp_path):
    (file := tmp_path / "config.toml").write_text(
        (ROOT / "docs/configuration.md").read_text().split("```toml")[1].split("```")[0]
    )
    assert load_config(file) == Config()


def test_serve_refuses_an_open_network_and_a_path_in_use(bundle, tmp_path):
    assert_refused(edgetailor("serve", bundle.path, "--endpoint", "tcp://*:5999"), "allow_unauthenticated_network")
    assert_refused(edgetailor("serve", bundle.path, "--endpoint", "frames"), "ipc://")
    (document := tmp_path / "a").write_text("mine")
    assert_refused(edgetailor("serve", bundle.path, "--endpoint", f"ipc://{document}"), "not a socket")
    assert document.read_text() == "mine"


def test_status_says_when_no_daemon_answers(tmp_path):
    assert_refused(edgetailor("status", "--endpoint", f"ipc://{tmp_path}/s"), "edgetailor serve")


def test_the_demo_shows_a_gain():
    report = subprocess.check_output([Path(sys.executable).with_name("edgetailor"), "demo"], text=True)
    for row in ("fog", "night", "static", "whole feed"):
        frozen, adapting = map(float, re.search(rf"{row}, top-1 %\s+([\d.]+)\s+([\d.]+)", report).groups())
        assert adapting > frozen + 10, report
