"""The ways that frames get in and results get out: `publish`, imagezmq, asyncio and the feed."""

import asyncio
import json
import os
import signal
import subprocess
import sys

import av
import imagezmq
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgetailor.launch import running_daemon
from edgetailor_client import BadFrame, Timeout
from edgetailor_client.aio import AsyncClient
from edgetailor_client.publisher.newest import Newest
from edgetailor_client.publisher.sources import Source, without_secrets
from rtsp_server import RtspServer
from support import FROZEN, assert_refused, edgetailor, encoded, eventually, free_port

HELD_FRAMES = 5


def enlarged(frame):
    return frame.repeat(4, 0).repeat(4, 1)


@pytest.fixture(scope="module")
def digits(frozen, field):
    """Eight frames, each of another class, that the model is sure of."""
    sure = {
        r.class_id: frame
        for frame, r in zip(field.images, frozen.stream(field.images), strict=True)
        if r.confidence > 0.95
    }
    return np.array([*sure.values()][:8]), [*sure][:8]


@pytest.fixture(scope="module")
def video(digits, tmp_path_factory):
    """Each digit is on the right, beside an empty left half."""
    file = tmp_path_factory.mktemp("video") / "a: clip.mp4"
    with av.open(str(file), "w") as container:
        stream = container.add_stream("libx264", 25, {"crf": "12"}, width=256, height=128)
        for frame in digits[0].repeat(HELD_FRAMES, 0):
            container.mux(
                stream.encode(av.VideoFrame.from_ndarray(np.pad(enlarged(frame), [(0, 0), (128, 0), (0, 0)]), "rgb24"))
            )
        container.mux(stream.encode())
    return file


def test_a_video_runs_through_publish(frozen, digits, video):
    common = ["publish", video, "--endpoint", frozen.endpoint, "--roi"]
    lines = edgetailor(*common, "128,0,128,128", "--json", "--every-frame").stdout.splitlines()
    assert [json.loads(line)["class_id"] for line in lines] == np.repeat(digits[1], HELD_FRAMES).tolist()
    assert 1 < len(edgetailor(*common, "128,0,128,128", "--fps", 4).stdout.splitlines()) < 12
    assert_refused(edgetailor(*common, "200,0,128,128"), "256x128")
    assert_refused(edgetailor("publish", __file__, "--endpoint", frozen.endpoint), "test_publishing.py")


def test_a_slow_reader_gets_the_newest_frame(video):
    shots = Newest(Source(str(video), print), lambda trouble: None)
    next(shots)
    eventually(lambda: shots._ending)
    assert [shot.name for shot in shots] == [pytest.approx(39 / 25)]


def test_a_folder_is_published_whole_and_a_bad_file_is_named(frozen, folder):
    (folder / "0" / "bad\x1b.bmp").write_text("x")
    outcome = edgetailor("publish", folder, "--endpoint", frozen.endpoint, "--json")
    results = list(map(json.loads, outcome.stdout.splitlines()))
    assert len(results) == 120 and np.mean([each["file"].split("/")[-2] == each["label"] for each in results]) > 0.9
    assert outcome.returncode == 1 and "bad\\x1b.bmp" in outcome.stderr


def test_rtsp_recovers_after_its_server_restarts_and_shows_no_password(frozen, digits, tmp_path):
    port, log = free_port(), tmp_path / "log"
    command = [sys.executable, "-m", "edgetailor_client", "--endpoint", frozen.endpoint, "--json"]
    environment = os.environ | {"EDGETAILOR_SOURCE": f"rtsp://ana:hunter2@127.0.0.1:{port}/live?key=hunter2"}
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file, env=environment) as publisher:
        try:
            with RtspServer(port, "ana:other", enlarged(digits[0][0])):
                eventually(lambda: "401" in log.read_text())
            for frame, class_id in zip(digits[0][:2], digits[1], strict=False):
                with RtspServer(port, "ana:hunter2", enlarged(frame)):
                    eventually(lambda class_id=class_id: f'"class_id": {class_id}' in log.read_text())
        finally:
            publisher.kill()
    assert log.read_text().count("is back") == 2 and "hunter2" not in log.read_text()


@given(
    st.text("@:/?#%x", max_size=5),
    st.sampled_from(["rtsp://a:{}@cam/x", "http://cam/x?pw={}", "rtsp://cam:554/pw={}", "a:{}@cam/x"]),
)
def test_no_password_survives_in_an_address(awkward, form):
    assert "SECRET" not in without_secrets(form.format(f"SECRET{awkward}SECRET"))


def test_imagezmq_senders_get_the_answers_that_the_sdk_does(bundle, field, short_path):
    tinted = (field.images[:10] * [1, 0.7, 0.2]).astype(np.uint8)
    jpegs, request, publish = (
        [encoded(frame, "JPEG") for frame in tinted],
        f"ipc://{short_path}/req",
        f"ipc://{short_path}/pub",
    )
    with (
        running_daemon(bundle.path, *FROZEN, "--imagezmq", request, "--imagezmq-publisher", publish) as client,
        imagezmq.ImageSender(request) as asking,
        imagezmq.ImageSender(publish, REQ_REP=False) as publishing,
        client.subscribe("pub") as feed,
    ):
        eventually(lambda: publishing.send_jpg("warm-up", jpegs[0]) or "warm-up" in client.status()["cameras"])
        for mode, originals, sent in [("send_image", tinted, tinted[..., ::-1]), ("send_jpg", jpegs, jpegs)]:
            for original, frame in zip(originals, sent, strict=True):
                getattr(publishing, mode)("pub", frame)
                published, asked = feed.get(10).result, json.loads(getattr(asking, mode)("req", frame))
                assert published.confidence == asked["confidence"] == client.classify(original).confidence
        assert json.loads(asking.send_jpg(7, b"junk"))["error"]["code"] == "undecodable_image"
        assert "label" in json.loads(asking.send_jpg("\ud800", jpegs[0])) and "?" in client.status()["cameras"]


def test_the_feed_filters_by_camera_change_and_rarity_and_outlives_a_restart(bundle, digits, short_path):
    (usual, visitor), endpoint = digits[0][:2], f"ipc://{short_path}/s"

    def drained(feed):
        return [notice.result.class_id for notice in iter(lambda: feed.get(0.3), None)]

    with running_daemon(bundle.path, *FROZEN, endpoint=endpoint) as client:
        whole, changes, rare = (client.subscribe("gate", **only) for only in ({}, {"changes": True}, {"rare": True}))
        client.classify(visitor, "door")
        list(client.stream([usual] * 200 + [visitor] * 3, "gate"))
        assert [len(drained(whole)), drained(changes), drained(rare)] == [203, digits[1][:2], [digits[1][1]] * 3]
    with running_daemon(bundle.path, *FROZEN, endpoint=endpoint) as client, whole, changes, rare:
        notice = eventually(lambda: client.classify(usual, "gate", captured=5) and whole.get(0.6))
        assert (notice.camera, notice.captured, notice.missed) == ("gate", 5, 0)


def test_a_subscriber_that_falls_behind_is_told_how_much_it_missed(frozen, field):
    with frozen.subscribe() as feed:
        sent = len([*frozen.stream([*field.images] * 6, "x" * 128)])
        notices = list(iter(lambda: feed.get(0.3), None))
        frozen.classify(field.images[0])
        notices.append(feed.get(10))
    assert (missed := sum(notice.missed for notice in notices)) > 0 and missed + len(notices) == sent + 1


def test_the_asyncio_client_matches_the_blocking_one_and_outlives_a_timeout(frozen, field):
    large, pid = [enlarged(enlarged(frame)) for frame in field.images[:60]], frozen.status()["pid"]
    expected = [frozen.classify(frame).confidence for frame in large]

    async def run():
        async with AsyncClient(frozen.endpoint, timeout=2) as client:
            await client.classify(large[0])
            buffer, calls = np.empty_like(large[0]), []
            for frame in large:
                buffer[:] = frame
                calls.append(client.classify(buffer))
            assert [each.confidence for each in await asyncio.gather(*calls)] == pytest.approx(expected, abs=1e-4)
            with pytest.raises(BadFrame):
                await client.classify(np.zeros(3, np.uint8))
            os.kill(pid, signal.SIGSTOP)
            try:
                with pytest.raises(Timeout):
                    await client.classify(large[1])
            finally:
                os.kill(pid, signal.SIGCONT)
            assert (await client.classify(large[2])).confidence == pytest.approx(expected[2], abs=1e-4)
            first = asyncio.ensure_future(anext(client.subscribe("async")))
            while not first.done():
                result = await client.classify(large[3], "async")
            await client.correct(first.result().result.frame_id, result.label)
            assert (await client.status())["state"]["labels"] == 1

    asyncio.run(run())
