"""The real daemon, over real sockets."""

import os
import signal
import stat
import struct
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgpack
import numpy as np
import psutil
import pytest
import zmq

import edgetailor_client as sdk
from edgetailor.launch import paced, running_daemon
from edgetailor_client import Client
from edgetailor_models.export.calibration import exits_taken
from edgetailor_models.networks.architectures import network_of
from edgetailor_models.networks.evaluation import run_all_exits
from support import GOOD, assert_refused, edgetailor, encoded, eventually, filmed


def png_claiming(width, height):
    file = bytearray(encoded(np.zeros((4, 4), np.uint8)))
    file[16:24] = struct.pack(">II", width, height)
    file[29:33] = struct.pack(">I", zlib.crc32(file[12:29]))
    return bytes(file)


@pytest.fixture
def dealer(frozen):
    with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.linger, socket.rcvtimeo = 0, 10_000
        socket.connect(frozen.endpoint)
        yield socket


def test_served_answers_match_pytorch(frozen, bundle, field):
    outputs = run_all_exits(network_of(bundle), bundle.manifest.input, field)
    taken = exits_taken(bundle.manifest.ladder[0].thresholds, outputs.confidence)
    results = list(frozen.stream(field.images))
    chosen = taken, np.arange(len(taken))
    assert len(set(taken)) > 1
    assert [result.exit - 1 for result in results] == taken.tolist()
    assert [result.label for result in results] == [field.classes[c] for c in outputs.predictions[chosen]]
    np.testing.assert_allclose([result.confidence for result in results], outputs.confidence[chosen], atol=1e-4)


def test_cameras_at_once_each_get_their_own_answers(frozen, field):
    expected = [result.class_id for result in frozen.stream(field.images[:400])]

    def camera(number):
        with Client(frozen.endpoint) as client:
            return [result.class_id for result in client.stream(field.images[number:400:4], f"side{number}")]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(camera, range(4))) == [expected[number::4] for number in range(4)]
    assert [frozen.status()["cameras"][f"side{number}"]["frames"] for number in range(4)] == [100] * 4


def test_a_buffer_may_be_reused_as_soon_as_it_is_submitted(frozen, field):
    large = field.images[:20].repeat(8, 1).repeat(8, 2)
    buffer, pending = np.empty_like(large[0]), []
    for frame in large:
        buffer[:] = frame
        pending.append(frozen.submit(buffer))
    expected = [frozen.classify(frame).confidence for frame in large]
    assert [each.result().confidence for each in pending[::-1]] == pytest.approx(expected[::-1], abs=1e-4)


@pytest.mark.parametrize(
    "frame, kind, cause",
    [
        (np.zeros((3, 32, 32), np.uint8), sdk.BadFrame, "shape"),
        (np.zeros(5, np.uint8), sdk.BadFrame, "shape"),
        (np.zeros((0, 4, 3), np.uint8), sdk.BadFrame, "shape"),
        (np.zeros((8, 8, 3), np.int64), sdk.BadFrame, "int64"),
        (np.full((8, 8, 3), np.nan), sdk.BadFrame, "NaN"),
        (np.full((8, 8, 3), 200.0), sdk.BadFrame, "0 to 1"),
        ("photo.jpg", sdk.BadFrame, "str"),
        (b"not an image", sdk.UndecodableImage, "known format"),
        (encoded(np.eye(99, dtype=np.uint8) * 255, "JPEG")[:500], sdk.UndecodableImage, "truncated"),
        (png_claiming(9000, 9000), sdk.TooLarge, "9000x9000"),
        (png_claiming(60000, 60000), sdk.TooLarge, "pixels"),
        (np.broadcast_to(np.uint8(0), (8000, 8000, 3)), sdk.TooLarge, "bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_frame_gets_a_typed_error_and_disturbs_no_other(frozen, field, frame, kind, cause):
    answered = frozen.status()["frames"]
    before, error, after = frozen.stream([field.images[0], frame, field.images[0]])
    assert type(error) is kind and cause in str(error)
    assert (after.confidence, after.frame_id) == (pytest.approx(before.confidence, abs=1e-5), before.frame_id + 1)
    assert eventually(lambda: frozen.status()["frames"] == answered + 2)


@pytest.mark.parametrize(
    "parts, code, request_id",
    [
        ([b"\xc1"], "bad_message", None),
        ([b""], "bad_message", None),
        ([[1, 2]], "bad_message", None),
        ([b"x" * 5000], "bad_message", None),
        ([GOOD | {"v": 2}, bytes(12)], "unsupported_version", 7),
        ([GOOD | {"id": "a"}, bytes(12)], "bad_message", None),
        ([GOOD | {"op": "status"}], "bad_message", 7),
        ([GOOD | {"op": "correct"}], "bad_message", 7),
        ([GOOD], "bad_message", 7),
        ([GOOD, bytes(12), b"more"], "bad_message", 7),
        ([GOOD | {"camera": "x" * 129}, bytes(12)], "bad_message", 7),
        ([GOOD | {"captured": "noon"}, bytes(12)], "bad_message", 7),
        ([GOOD | {"deadline_ms": -1}, bytes(12)], "bad_message", 7),
        ([GOOD | {"op": "pause"}], "bad_message", 7),
        ([GOOD, *[b""] * 5000], "bad_message", 7),
        ([GOOD | {"resized": [9, "x"]}, bytes(12)], "bad_message", 7),
        ([GOOD | {"shrunk": [9, 2]}, bytes(12)], "stale_shrink", 7),
        ([GOOD, bytes(11)], "bad_frame", 7),
    ],
)
def test_a_malformed_message_gets_a_typed_error(dealer, parts, code, request_id):
    dealer.send_multipart([part if isinstance(part, bytes) else msgpack.packb(part) for part in parts])
    dealer.send_multipart([msgpack.packb(GOOD), bytes(12)])
    refusal, answer = sorted((msgpack.unpackb(dealer.recv()) for _ in range(2)), key=lambda reply: "result" in reply)
    assert (refusal["error"]["code"], refusal["id"]) == (code, request_id)
    assert answer["result"].keys() >= set(sdk.Result._fields)


def test_a_client_that_never_reads_blocks_nobody(frozen, dealer, field):
    for _ in range(15_000):
        dealer.send(b"\xc1")
    assert frozen.classify(field.images[0]).class_id == field.labels[0]


def test_sockets_and_state_are_private(frozen):
    path = frozen.endpoint.removeprefix("ipc://")
    assert {stat.S_IMODE(Path(path + end).stat().st_mode) & 0o077 for end in ("", ".control", ".direct", ".state")} == {
        0
    }


def test_a_second_daemon_cannot_take_the_socket_or_the_state(frozen, bundle, field):
    assert_refused(edgetailor("serve", bundle.path, "--endpoint", frozen.endpoint), "another daemon")
    state = frozen.status()["state"]["folder"]
    assert_refused(edgetailor("serve", bundle.path, "--endpoint", frozen.endpoint + "2", "--state", state), "is using")
    with Client(frozen.endpoint) as client:
        assert client.classify(field.images[0]).class_id == field.labels[0]


def test_status_keeps_a_camera_name_as_text(frozen, field):
    frozen.classify(field.images[0], camera="[bold]\x1b[2Jgate")
    shown = edgetailor("status", "--endpoint", frozen.endpoint).stdout
    assert "[bold]\\x1b[2Jgate" in shown and "\x1b" not in shown


def test_the_client_and_the_serving_process_load_no_torch(frozen):
    program = (
        "import sys, numpy; from edgetailor_client import Client\n"
        "print(Client(sys.argv[1]).classify(numpy.zeros((4, 4, 3), 'uint8')).exit)\n"
        "print({'torch', 'PIL', 'pydantic', 'edgetailor', 'edgetailor_models'} & sys.modules.keys())"
    )
    printed = subprocess.check_output([sys.executable, "-c", program, frozen.endpoint], text=True).split()
    assert int(printed[0]) >= 1 and printed[1] == "set()"
    assert "libtorch" not in Path(f"/proc/{frozen.status()['pid']}/maps").read_text()


def test_a_client_outlives_a_stall_and_a_restart(bundle, field, tmp_path_factory):
    endpoint = f"ipc://{tmp_path_factory.mktemp('s')}/frames"
    other = field.images[field.labels != field.labels[0]][0]
    with Client(endpoint, timeout=1) as client:
        with pytest.raises(sdk.Timeout, match="serve"):
            client.classify(other)
        for _ in range(2):
            with running_daemon(bundle.path, "--method", "frozen", endpoint=endpoint) as operator:
                assert client.classify(field.images[0]).class_id == field.labels[0]
                os.kill(pid := operator.status()["pid"], signal.SIGSTOP)
                try:
                    with pytest.raises(sdk.Timeout):
                        client.classify(other)
                finally:
                    os.kill(pid, signal.SIGCONT)
                assert client.classify(field.images[0]).class_id == field.labels[0]
                os.kill(pid, signal.SIGKILL)


@pytest.mark.parametrize("method", ["paper", "default"])
def test_the_live_daemon_adapts_and_outlives_its_learner(bundle, field, method):
    frames, labels = filmed(field, "fog", 400)
    with running_daemon(bundle.path, "--method", method) as client:

        def accuracy():
            return np.mean([result.class_id for result in client.stream(paced(frames, 400))] == labels)

        assert np.mean([result.class_id for result in client.stream(frames[:20])] == labels[:20]) < 0.4
        eventually(lambda: accuracy() > 0.65 and client.status()["learner"]["steps"])
        status = client.status()
        assert status["cameras"]["default"]["model_version"] > 0 and sum(status["learner"]["buffer"]) > 0
        assert "updated to version" in edgetailor("status", "--endpoint", client.endpoint).stdout

        os.kill(status["learner"]["pid"], signal.SIGKILL)
        eventually(lambda: client.classify(frames[0]).model_version == 0)
        assert "learner is not running" in "".join(client.status()["problems"])
        eventually(lambda: accuracy() > 0.65)


def test_shadow_mode_learns_but_answers_frozen(bundle, frozen, field):
    frames, _ = filmed(field, "fog", 300)
    with running_daemon(bundle.path, "--shadow", settings='[serving]\nengine = "float32"') as client:
        eventually(lambda: [*client.stream(frames)] and client.status()["cameras"]["default"].get("disagreement"))
        results = list(client.stream(frames))
    assert [r.confidence for r in results] == pytest.approx([r.confidence for r in frozen.stream(frames)], abs=1e-4)
    assert {result.model_version for result in results} == {0}


def test_a_label_is_checked_counted_and_kept_over_a_kill(bundle, field, tmp_path):
    def corrections(client):
        client.classify(field.images[1], "gate")
        return client.status()["cameras"]["gate"].get("corrections")

    with running_daemon(bundle.path, "--state", str(tmp_path)) as client:
        result = client.classify(field.images[0], "gate")
        with pytest.raises(sdk.UnknownLabel, match="fox"):
            client.correct(result.frame_id, "fox")
        with pytest.raises(sdk.FrameExpired):
            client.correct(result.frame_id - 1, "3")
        client.correct(result.frame_id, result.label)
        assert eventually(lambda: client.status()["cameras"]["gate"].get("frozen_accuracy")) == 1
        os.kill(client.status()["pid"], signal.SIGKILL)
    (tmp_path / "labels" / f"{0:020}.label").write_bytes(b"damaged")
    with running_daemon(bundle.path, "--state", str(tmp_path)) as client:
        assert eventually(lambda: corrections(client)) == 1
        assert "1 of the labels cannot be used" in client.status()["problems"][0]


def test_a_stream_of_slow_frames_loses_none_by_default(frozen, field):
    photo = encoded(field.images[0].repeat(100, 0).repeat(100, 1), compress_level=1)
    results = list(frozen.stream([photo] * 12))
    assert {(type(each), each.cut_short, each.class_id) for each in results} == {(sdk.Result, False, field.labels[0])}


def test_a_bomb_under_a_memory_cap_is_refused_and_serving_goes_on(bundle, field):
    bomb = encoded(np.zeros((5000, 5000, 4), np.uint8), compress_level=1)
    with running_daemon(bundle.path, "--method", "frozen") as client:
        daemon = psutil.Process(client.status()["pid"])
        daemon.rlimit(psutil.RLIMIT_AS, (daemon.memory_info().vms + 40_000_000,) * 2)
        with pytest.raises(sdk.TooLarge, match="memory"):
            client.classify(bomb)
        assert client.classify(field.images[0]).class_id == field.labels[0]


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="there is one core")
def test_an_idle_learner_is_kept_off_the_serving_core(bundle):
    with running_daemon(bundle.path) as client:
        status = client.status()
        eventually(
            lambda: os.sched_getaffinity(status["pid"]).isdisjoint(os.sched_getaffinity(status["learner"]["pid"]))
        )
