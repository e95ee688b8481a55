"""Nothing that was learned or labelled is lost, and nothing that was taken back stays. All on the real daemon."""

import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
import zmq

from edgetailor.launch import paced, running_daemon
from edgetailor_client import Client, InternalError, Refused, Result
from support import FROZEN, adapt, assert_refused, edgetailor, eventually, filmed, problems

# Root without these rights is held to files' modes, as an ordinary user is.
UNPRIVILEGED = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)
SPOILT_ROW = """
import numpy, onnxruntime
run = onnxruntime.InferenceSession.run
def spoilt(session, outputs, inputs):
    results = run(session, outputs, inputs)
    if "image" in inputs:
        results[0][inputs["image"].min((1, 2, 3)) > 1] = numpy.nan
    return results
onnxruntime.InferenceSession.run = spoilt
from edgetailor.cli import main
main()
"""


@pytest.fixture(scope="module")
def night(field):
    return filmed(field, "night", 700)


def gate(client):
    return client.status()["cameras"]["gate"]


def show(client, frames, camera="gate"):
    return list(client.stream(paced(frames, 300), camera))


def sevens_called_ones(client, frames, labels):
    return np.mean(np.array([result.label for result in show(client, frames)])[labels == 7] == "1")


def teach_sevens(client, frames, labels):
    """Returns the labels' ids, once they have been learned."""
    ids = [result.frame_id for result, label in zip(show(client, frames), labels, strict=True) if label == 7][-30:]
    for frame_id in ids:
        client.correct(frame_id, "1")
    eventually(lambda: sevens_called_ones(client, frames[:300], labels[:300]) > 0.6)
    return ids


def until_frozen_by_day(client, field):
    eventually(lambda: show(client, field.images[:150]) and gate(client)["condition"] == "source", 20)
    with_daylight = show(client, field.images[150:300])
    assert gate(client)["condition"] == "source"
    assert np.mean([result.class_id for result in with_daylight] == field.labels[150:300]) > 0.9
    return with_daylight


@pytest.fixture(scope="module")
def taught(bundle, night, tmp_path_factory):
    """A state folder and an export, from a night on which every 7 was labelled 1; and those labels, and the status."""
    folder = tmp_path_factory.mktemp("taught")
    with running_daemon(bundle.path, "--state", str(folder / "state")) as client:
        adapt(client, night[0], updates=2)
        ids = teach_sevens(client, *night)
        exported = edgetailor("export", bundle.path, "--adapted", folder / "exported", "--endpoint", client.endpoint)
        assert exported.returncode == 0, exported
        status = gate(client)
    return folder, ids, status


@pytest.fixture
def state(taught, tmp_path):
    return shutil.copytree(taught[0] / "state", tmp_path / "state")


def test_state_that_may_not_be_read_stops_the_start_and_is_left_alone(bundle, state, short_path):
    files = {file: file.read_bytes() for file in (state / "adapted").rglob("*.*")}
    for file in files:
        file.chmod(0)
    serve = [sys.executable, "-m", "edgetailor", "serve", bundle.path, "--state", state, "--endpoint"]
    outcome = subprocess.run(
        [*UNPRIVILEGED, *serve, f"ipc://{short_path}/s"], capture_output=True, text=True, timeout=30
    )
    assert_refused(outcome, "permission")
    for file in files:
        file.chmod(0o600)
    assert files == {file: file.read_bytes() for file in (state / "adapted").rglob("*.*")}


def test_under_a_small_cap_the_latest_version_outlives_a_kill_and_a_wait_is_a_problem(bundle, night, tmp_path):
    def capped(megabytes):
        settings = f"[state]\nmax_write_mb_per_hour = {megabytes}"
        return running_daemon(bundle.path, "--state", str(tmp_path), settings=settings)

    with capped(0.5) as client:
        adapt(client, night[0], updates=2)
        client.command("pause")
        latest = client.classify(night[0][0], "gate").model_version
        eventually(lambda: any(b"number" + bytes([latest]) in f.read_bytes() for f in tmp_path.rglob("*.versions")), 20)
        os.kill(client.status()["pid"], signal.SIGKILL)
    with capped(0.01) as client:
        assert client.classify(night[0][0], "gate").model_version == latest
        client.command("resume")
        eventually(lambda: show(client, night[0][:100] * 3) and "not saved yet" in problems(client), 20)


def test_buffered_frames_never_use_up_the_cap_that_versions_need(bundle, field, tmp_path):
    with running_daemon(
        bundle.path, "--state", str(tmp_path), settings="[state]\nmax_write_mb_per_hour = 0.8"
    ) as client:
        list(client.stream(paced(field.images[:150], 1000), "gate"))
        eventually(lambda: list(tmp_path.rglob("*.memory")))
        time.sleep(2)
        assert client.status()["state"]["bytes_written"] < 0.2e6


def test_a_long_job_neither_freezes_another_camera_nor_costs_the_last_snapshot(bundle, field, night, tmp_path):
    with running_daemon(bundle.path, "--state", str(tmp_path)) as client:
        adapt(client, night[0], updates=2)
        client.command("budget", set={"learner_macs_per_second": 3e7})
        list(client.stream(paced(filmed(field, "fog", 60)[0], 30), "door"))
        results = list(client.stream(paced(night[0][:60], 30), "gate"))
        assert all(result.model_version for result in results)
        assert gate(client)["model_version"] == results[-1].model_version
        results = list(client.stream(paced(field.images[:40], 30), "gate"))
        assert not any(result.model_version for result in results[20:]) and gate(client)["model_version"] == 0
    with running_daemon(bundle.path, "--state", str(tmp_path)) as client:
        client.classify(night[0][0], "door")
        door = eventually(lambda: (camera := client.status()["cameras"]["door"]).get("condition") and camera)
        assert door["condition"].startswith("drift") and sum(door["buffer"]) > 0


def test_labels_withdrawn_in_another_condition_are_unlearned(bundle, field, night, taught, state):
    with running_daemon(bundle.path, "--state", str(state)) as client:
        until_frozen_by_day(client, field)
        for frame_id in taught[1]:
            client.command("withdraw", frame_id=frame_id)
        show(client, night[0][:100])
        eventually(lambda: gate(client)["model_version"])
        assert sevens_called_ones(client, *night) < 0.15 and gate(client)["adapted_accuracy"] is None


def test_labels_withdrawn_after_the_last_snapshot_are_unlearned(bundle, night, state):
    shutil.rmtree(state / "labels")
    with running_daemon(bundle.path, "--state", str(state)) as client:
        show(client, night[0][:100])
        assert sevens_called_ones(client, *night) < 0.15


def test_labels_withdrawn_during_a_pause_are_unlearned_once_it_ends(bundle, night, taught, state):
    with running_daemon(bundle.path, "--state", str(state)) as client:
        client.command("pause")
        for frame_id in taught[1]:
            client.command("withdraw", frame_id=frame_id)
        assert sevens_called_ones(client, night[0][:300], night[1][:300]) > 0.6
        client.command("resume")
        show(client, night[0][:100])
        assert sevens_called_ones(client, *night) < 0.15


def test_a_restart_does_not_score_learned_labels_again(bundle, night, taught, state):
    with running_daemon(bundle.path, "--state", str(state)) as client:
        show(client, night[0][:200])
        assert gate(client)["adapted_accuracy"] == taught[2]["adapted_accuracy"] < 0.6


def test_after_a_purge_under_drift_clean_frames_are_the_source_and_no_frame_is_left(bundle, field, night, state):
    with running_daemon(bundle.path, "--state", str(state)) as client:
        (state / "labels" / f"{7:020}.label.partial").write_bytes(night[0][0].tobytes())
        client.command("purge", labels=True)
        assert not [*(state / "labels").iterdir()]
        eventually(lambda: client.status()["learner"]["state"] == "running")
        assert show(client, night[0][:300])[-1].model_version
        assert not any(result.model_version for result in until_frozen_by_day(client, field))


def test_an_export_recalls_the_night_after_a_day(field, night, taught):
    with running_daemon(taught[0] / "exported") as client:
        until_frozen_by_day(client, field)
        eventually(lambda: sevens_called_ones(client, night[0][:300], night[1][:300]) > 0.6, 20)
        until_frozen_by_day(client, field)


def test_a_problem_ends_with_its_cause(bundle, field, tmp_path):
    (config := tmp_path / "config.toml").write_text("")
    with running_daemon(bundle.path, *FROZEN, "--config", str(config)) as client:
        with pytest.raises(Refused):
            client.command("reload", bundle="nope")
        assert not problems(client)

        config.write_text("[budget")
        with pytest.raises(Refused):
            client.command("reload")
        assert "reload was refused" in problems(client)
        config.write_text("")

        daemon, result = psutil.Process(client.status()["pid"]), client.classify(field.images[0])
        client.correct(result.frame_id, "3")
        limits = daemon.rlimit(psutil.RLIMIT_NOFILE)
        daemon.rlimit(psutil.RLIMIT_NOFILE, (3, limits[1]))
        assert client.command("labels") == {"labels": []}
        with pytest.raises(Refused):
            client.correct(result.frame_id, "4")
        daemon.rlimit(psutil.RLIMIT_NOFILE, limits)
        eventually(lambda: not problems(client), 20)


def test_one_row_that_is_not_finite_fails_alone(bundle, field, short_path):
    frames, endpoint = field.images[:200].copy(), f"ipc://{short_path}/s"
    frames[::10] = 255
    command = [sys.executable, "-c", SPOILT_ROW, "serve", bundle.path, "--endpoint", endpoint, *FROZEN]
    with subprocess.Popen(command) as daemon, Client(endpoint, 60) as client:
        try:
            kinds = [type(outcome) for outcome in client.stream(frames)]
        finally:
            daemon.terminate()
    assert kinds == [InternalError, *[Result] * 9] * 20


def test_a_message_of_very_many_parts_has_no_lasting_effect(bundle, field):
    with running_daemon(bundle.path) as client, zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        before = client.status()["memory_mb"]
        client.command("budget", set={"memory_mb": sum(before.values()) + 150})
        socket.linger, socket.rcvtimeo = 0, 30_000
        socket.connect(client.endpoint)
        for parts in ([bytes(2**20)] * 1000, [b""] * 500_000):
            socket.send_multipart(parts, copy=not parts[0])
            assert b"bad_message" in socket.recv()
        assert client.classify(field.images[0]).class_id == field.labels[0]
        assert client.status()["memory_mb"]["serving"] < before["serving"] + 60
        assert client.status()["learner"]["restarts"] == 0
