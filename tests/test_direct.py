"""The short cut that a blocking client takes to a daemon on its own machine."""

import multiprocessing
import socket
from contextlib import ExitStack
from pathlib import Path

import msgpack
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgetailor.serving.transport.direct import MOST_CONNECTIONS
from edgetailor_client import BadFrame, Client
from edgetailor_client.endpoints import direct_path
from edgetailor_client.protocol import LARGEST_DIRECT
from support import GOOD, encoded, eventually


def message(header, payload):
    return len(packed := msgpack.packb(header)).to_bytes(2, "little") + packed + payload


def connect(daemon):
    line = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    line.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, LARGEST_DIRECT)
    line.connect(direct_path(daemon.endpoint))
    line.settimeout(10)
    return line


def ask(line, sent):
    line.send(sent)
    return msgpack.unpackb(line.recv(2**16))


def only(suffix, daemon, folder):
    """An endpoint at which just one of the daemon's sockets can be reached, as in a container."""
    Path(f"{folder}/frames{suffix}").symlink_to(daemon.endpoint.removeprefix("ipc://") + suffix)
    return f"ipc://{folder}/frames"


@pytest.mark.parametrize("suffix", ["", ".direct"])
def test_either_socket_alone_gives_the_same_answers_and_errors(frozen, field, short_path, suffix):
    frames = [*field.images[:20], encoded(field.images[20]), field.images[21].repeat(8, 0).repeat(8, 1)]
    expected = [result.confidence for result in frozen.stream(frames)]
    with Client(only(suffix, frozen, short_path)) as client:
        with pytest.raises(BadFrame, match="shape"):
            client.classify(field.images[0].T)
        assert [client.classify(frame).confidence for frame in frames] == pytest.approx(expected, abs=1e-4)


def test_a_frame_never_overtakes_those_submitted_before_it(frozen, field):
    slow = encoded(field.images[0].repeat(20, 0).repeat(20, 1), "BMP")
    for _ in range(5):
        earlier = [frozen.submit(slow, "order") for _ in range(6)]
        assert frozen.classify(field.images[1], "order").frame_id > max(each.result().frame_id for each in earlier)


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_forked_child_and_its_parent_each_get_their_own_answers(frozen, sure):
    with Client(frozen.endpoint) as client:

        def check(label):
            assert {client.classify(sure[label], f"fork{label}").class_id for _ in range(300)} == {label}

        check(0)
        (child := multiprocessing.get_context("fork").Process(target=check, args=[1])).start()
        check(2)
        child.join()
    assert child.exitcode == 0


@given(st.binary(min_size=1, max_size=200), st.integers(0, 60))
def test_any_bytes_get_one_typed_error(frozen, junk, kept):
    with connect(frozen) as line:
        assert ask(line, message(GOOD, b"")[:kept] + junk + bytes(13))["error"]["code"] != "internal"
        assert ask(line, message(GOOD, bytes(12)))["result"]["exit"] >= 1


def test_an_oversize_message_is_refused_by_name(frozen):
    with connect(frozen) as line:
        reply = ask(line, message(GOOD | {"format": "encoded"}, bytes(LARGEST_DIRECT)))
    assert (reply["id"], reply["error"]["code"]) == (7, "too_large")


def test_clients_that_never_read_or_never_leave_block_nobody_and_leak_nothing(frozen, field):
    daemon = psutil.Process(frozen.status()["pid"])
    before = daemon.num_fds()
    with ExitStack() as stack:
        deaf, *_, last = (stack.enter_context(connect(frozen)) for _ in range(MOST_CONNECTIONS + 1))
        for _ in range(3000):
            deaf.send(b"?")
        assert last.recv(1) == b""
        with Client(frozen.endpoint) as client:
            assert client.classify(field.images[0]).class_id == field.labels[0]
    eventually(lambda: daemon.num_fds() <= before)
