"""State, faults and operators' commands, on the real daemon."""

import os
import shutil
import signal
import stat
import threading

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgetailor.launch import running_daemon
from edgetailor.state.labels import Label, LabelStore
from edgetailor.state.records import pack_record, unpack_record
from edgetailor_client import Client, Refused, Result
from edgetailor_models.bundle import Bundle
from edgetailor_models.data.preprocess import InputSpec
from edgetailor_models.data.splits import Splits
from edgetailor_models.export.packing import pack
from edgetailor_models.networks.architectures import build_network
from support import FROZEN, adapt, assert_refused, edgetailor, eventually, filmed, problems


@pytest.fixture(scope="module")
def fog(field):
    return filmed(field, "fog", 200)[0]


@pytest.fixture(scope="module")
def other_bundle(lab, tmp_path_factory):
    """Another size of input, and the same classes in another order."""
    spec, data = InputSpec(height=16, width=16, mean=(0.5,) * 3, std=(0.3,) * 3), lab.balanced_sample(40)
    small = type(data)(data.images[:, ::2, ::2].copy(), 9 - data.labels, data.classes[::-1])
    out = tmp_path_factory.mktemp("other") / "bundle"
    return pack(build_network("resnet20", 10, spec, False), "resnet20", spec, Splits(small, small), out)


@pytest.fixture(scope="module")
def adapted_state(bundle, fog, tmp_path_factory):
    """A paused daemon's state, with two or more versions and one label, and its answer to the first frame."""
    state = tmp_path_factory.mktemp("adapted") / "state"
    with running_daemon(bundle.path, "--state", str(state)) as client:
        adapt(client, fog, updates=2)
        assert "paused" in edgetailor("pause", "--endpoint", client.endpoint).stdout
        answer = client.classify(fog[0], "gate")
        client.correct(answer.frame_id, answer.label)
    return state, answer


@pytest.fixture
def state(adapted_state, tmp_path):
    return shutil.copytree(adapted_state[0], tmp_path / "state")


def gate(client):
    return client.status()["cameras"]["gate"]


@given(st.integers(0, 400), st.booleans())
def test_a_record_reads_back_whole_or_not_at_all(place, truncate):
    record = bytearray(pack_record({"weights": np.eye(6, dtype=np.float32), "name": "狐", "count": np.int64(3)}))
    np.testing.assert_equal(unpack_record(bytes(record)), {"weights": np.eye(6), "name": "狐", "count": 3})
    record[place % len(record) :] = (
        b"" if truncate else bytes([record[place % len(record)] ^ 1]) + record[place % len(record) + 1 :]
    )
    with pytest.raises(ValueError, match=r"damaged|later release"):
        unpack_record(bytes(record))


def test_a_full_label_store_refuses_and_loses_nothing(field, tmp_path):
    store = LabelStore(tmp_path)
    with pytest.raises(Refused, match="max_labels_mb"):
        for frame_id in range(9):
            store.save(Label(frame_id, "gate", "3", "3", field.images[0], 0), most_bytes=10_000)
    assert [label.frame_id for label in LabelStore(tmp_path).newest_first()] == [2, 1, 0]


def test_a_restart_keeps_everything_and_the_operator_can_undo_it(bundle, adapted_state, state, fog, tmp_path):
    assert {stat.S_IMODE(file.stat().st_mode) & 0o077 for file in adapted_state[0].rglob("*")} == {0}
    with running_daemon(bundle.path, "--state", str(state)) as client:
        at = ("--endpoint", client.endpoint)
        assert client.classify(fog[0], "gate")[1:6] == adapted_state[1][1:6] and client.status()["learner"]["paused"]
        camera = eventually(lambda: gate(client).get("corrections") and gate(client))
        assert camera["condition"].startswith("drift") and sum(camera["buffer"]) > 20

        assert edgetailor("export", bundle.path, "--adapted", tmp_path / "seed", *at).returncode == 0
        with running_daemon(tmp_path / "seed", *FROZEN) as elsewhere:
            assert elsewhere.classify(fog[0], "new").confidence == adapted_state[1].confidence

        earlier = camera["versions"][-2]["version"]
        assert edgetailor("rollback", *at).stdout == f"gate: version {earlier}\n"
        assert {result.model_version for result in client.stream(fog, "gate")} == {earlier}
        assert_refused(edgetailor("rollback", "--camera", "door", *at), "no camera")
        assert edgetailor("reset", "--camera", "gate", *at).stdout == "gate: version 0\n"
        eventually(lambda: gate(client)["condition"] == "source" and gate(client)["corrections"] == 1)
        assert_refused(edgetailor("rollback", *at), "no earlier version")

        assert edgetailor("resume", *at).returncode == 0
        adapt(client, fog)
        assert gate(client)["model_version"] > adapted_state[1].model_version
        client.command("pause")
        assert "1 labelled" in edgetailor("purge", *at).stdout and not [
            *state.rglob("*.memory*"),
            *state.rglob("*.frames*"),
        ]
        assert client.command("purge", labels=True) == {"labels": 0} and not [*state.rglob("*.label")]
        assert client.classify(fog[0], "gate").model_version > 0


def test_damaged_state_a_full_or_blocked_disk_and_a_hung_learner_leave_it_serving(bundle, state, fog):
    for file in [*state.rglob("*.versions"), *state.rglob("*.memory")]:
        shutil.copy(file, f"{file}.previous")
        file.write_bytes(file.read_bytes()[:200])
    with running_daemon(bundle.path, "--state", str(state), settings="[learning]\nstall_seconds = 3") as client:
        daemon, answer = psutil.Process(client.status()["pid"]), client.classify(fog[0], "gate")
        assert answer.model_version > 0 and "last good state" in problems(client)
        assert len([*state.rglob("*.damaged")]) == 2

        daemon.rlimit(psutil.RLIMIT_FSIZE, (1, psutil.RLIM_INFINITY))
        with pytest.raises(Refused, match="not taken"):
            client.correct(answer.frame_id, "3")
        assert client.command("rollback")["unsaved"]
        assert "labels cannot be saved" in problems(client) and "state cannot be saved" in problems(client)
        daemon.rlimit(psutil.RLIMIT_FSIZE, (psutil.RLIM_INFINITY,) * 2)
        client.correct(answer.frame_id, "3")
        eventually(lambda: "cannot be saved" not in problems(client))

        (versions,) = state.rglob("*.versions")
        os.mkfifo(blocked := f"{versions}.partial")
        client.command("resume")
        eventually(lambda: [*client.stream(fog // 2, "gate")] and "disk has been blocked" in problems(client))
        os.close(os.open(blocked, os.O_RDONLY | os.O_NONBLOCK))

        os.kill(hung := client.status()["learner"]["pid"], signal.SIGSTOP)
        eventually(lambda: client.classify(fog[0], "gate") and "it hung" in problems(client))
        eventually(lambda: client.status()["learner"]["pid"] not in (None, hung))
        client.command("budget", set={"memory_mb": 100})
        eventually(lambda: "over memory_mb" in problems(client))
        assert client.classify(fog[0], "gate").model_version == 0


def test_a_reload_drops_no_frame_and_a_bad_one_changes_nothing(
    bundle, other_bundle, adapted_state, state, fog, tmp_path
):
    (config := tmp_path / "config.toml").write_text("")
    outcomes, stop, large = [], threading.Event(), fog.repeat(8, 1)
    with running_daemon(bundle.path, "--state", str(state), "--config", str(config)) as client:

        def camera():
            with Client(client.endpoint) as own:
                while not stop.wait(0.01):
                    outcomes.extend(own.stream(large[:4], "door"))

        (thread := threading.Thread(target=camera)).start()
        try:
            at, broken = ("--endpoint", client.endpoint), shutil.copytree(other_bundle.path, tmp_path / "broken")
            (broken / "weights.safetensors").write_bytes(b"")
            assert_refused(edgetailor("reload", broken, *at), "damaged")
            for text, cause in [("[budget]\nlatancy_ms = 9", "latancy_ms"), ('[access]\nkeys = "x"', "restart")]:
                config.write_text(text)
                assert_refused(edgetailor("reload", *at), cause)
            assert "reload was refused" in problems(client) and client.classify(fog[0], "gate").model_version > 0

            config.write_text("[budget]\nlatency_ms = 9000")
            os.kill(client.status()["pid"], signal.SIGHUP)
            eventually(lambda: client.status()["budget"]["latency_ms"] == 9000 and not problems(client))

            assert edgetailor("reload", other_bundle.path, *at).returncode == 0
            assert client.classify(fog[0], "gate").model_version == 0 and client.status()["model"]["arch"] == "resnet20"
            assert eventually(lambda: gate(client).get("corrections")) == 1
            client.command("reload", bundle=str(bundle.path))
            assert client.classify(fog[0], "gate")[1:6] == adapted_state[1][1:6]
        finally:
            stop.set()
            thread.join()
    assert len(outcomes) > 100 and {type(outcome) for outcome in outcomes} == {Result}
    assert Bundle.open(bundle.path) == bundle


def test_with_keep_frames_off_no_frame_reaches_the_disk(bundle, fog, tmp_path):
    with running_daemon(bundle.path, "--state", str(tmp_path), settings="[state]\nkeep_frames = false") as client:
        adapt(client, fog)
        with pytest.raises(Refused, match="keep_frames"):
            client.correct(client.classify(fog[0], "gate").frame_id, "3")
    stored = b"".join(file.read_bytes() for file in tmp_path.rglob("*.*"))
    assert [*tmp_path.rglob("*.memory")] and not any(frame.tobytes() in stored for frame in fog)
