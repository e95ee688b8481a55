"""What a release stored, and the programs written for it, go on working. tests/releases/record.py made the files."""

import json
import os
import subprocess
import sys
import tarfile

import msgpack
import numpy as np
import pytest
import zmq

from edgetailor.launch import paced, running_daemon
from support import FROZEN, ROOT, eventually, filmed

EXACT = '[serving]\nengine = "float32"'
OLD_PROGRAM = """
import asyncio, sys, numpy, edgetailor_client
from edgetailor_client.aio import AsyncClient
assert "/sdk/" in edgetailor_client.__file__
frame = numpy.load(sys.argv[2])
with edgetailor_client.Client(sys.argv[1]) as client, client.subscribe("old") as feed:
    result = client.classify(frame, "old")
    assert feed.get(10).result == result
    client.correct(result.frame_id, "3")
    assert client.status()["state"]["labels"] == 1
    assert [each.label for each in client.stream([frame.repeat(9, 0)] * 9)] == [result.label] * 9
async def ask():
    async with AsyncClient(sys.argv[1]) as client:
        print((await client.classify(frame)).label)
asyncio.run(ask())
"""


@pytest.fixture
def release(tmp_path):
    with tarfile.open(ROOT / "tests/releases/57b4f20.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def recorded(release, method):
    return json.loads((release / "facts.json").read_text())[method]


def assert_same_answer(result, then):
    assert (result.label, result.exit) == (then["label"], then["exit"])
    assert result.confidence == pytest.approx(then["confidence"], abs=1e-3)


def test_its_state_opens_whole_and_again_once_rewritten(release, field):
    then, frame = recorded(release, "default"), np.load(release / "frame.npy")
    gate = then["status"]["cameras"]["gate"]
    night, labels = filmed(field, "night", 200)
    for rewritten in (False, True):
        with running_daemon(release / "bundle", "--state", str(release / "state"), settings=EXACT) as client:
            assert_same_answer(client.classify(frame, "gate"), then["answer"])
            now = eventually(lambda: (camera := client.status()["cameras"]["gate"]).get("corrections") and camera)
            assert (now["versions"], now["condition"], now["corrections"]) == (gate["versions"], gate["condition"], 5)
            assert min(np.subtract(now["buffer"], gate["buffer"])) >= 0 and not client.status()["problems"]
            assert len(client.command("labels")["labels"]) == 5
            if rewritten:
                client.command("resume")
                answers = [result.class_id for result in client.stream(paced(night, 100), "gate")]
                assert np.mean((answers == labels)[100:]) > 0.7
                assert "restored" in client.status()["learner"]["event_counts"]
    assert b"edgetailor state 2" in {file.read_bytes()[:18] for file in release.rglob("default/*.memory")}


def test_its_paper_state_and_its_export_serve_as_they_did(release):
    frame = np.load(release / "frame.npy")
    with running_daemon(
        release / "bundle", "--method=paper", "--state", str(release / "state"), settings=EXACT
    ) as client:
        assert_same_answer(client.classify(frame, "gate"), (then := recorded(release, "paper"))["answer"])
        assert eventually(lambda: client.status()["learner"].get("buffer")) == then["status"]["learner"]["buffer"]
    with running_daemon(release / "exported", settings=EXACT) as client:
        assert_same_answer(client.classify(frame, "gate"), recorded(release, "default")["answer"])


def test_its_messages_and_its_sdk_get_the_answers_they_did(release):
    with running_daemon(release / "bundle", *FROZEN, settings=EXACT) as client:
        with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
            socket.rcvtimeo = 10_000
            socket.connect(client.endpoint)
            for request, reply in msgpack.unpackb((release / "messages").read_bytes()):
                socket.send_multipart(request)
                then, now = msgpack.unpackb(reply), msgpack.unpackb(socket.recv())
                assert now.keys() == then.keys() and now.get("error") == then.get("error")
                fields = {
                    key: value for key, value in then.get("result", {}).items() if key not in ("frame_id", "shrink_to")
                }
                assert {key: now["result"][key] for key in fields} == pytest.approx(fields, abs=1e-3)
        command = [sys.executable, "-c", OLD_PROGRAM, client.endpoint, release / "frame.npy"]
        printed = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(release / "sdk")}, text=True)
        assert printed.strip() == client.classify(np.load(release / "frame.npy")).label
