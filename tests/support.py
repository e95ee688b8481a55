import io
import socket
import subprocess
import sys
import time
from pathlib import Path

import av
import numpy as np
from PIL import Image

from edgetailor.demo_feed import CONDITIONS
from edgetailor.launch import paced

ROOT = Path(__file__).parent.parent
FROZEN = ("--method", "frozen")
GOOD = {"v": 1, "id": 7, "op": "classify", "format": "rgb", "shape": [2, 2, 3], "dtype": "uint8"}


def encoded(pixels, kind="PNG", **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def filmed(field, condition, count, seed=0):
    """Frames and labels: the field's images over and over, in one of the demo's conditions."""
    order = np.arange(seed * 100, seed * 100 + count) % len(field.labels)
    frames = CONDITIONS[condition](field.images[order].astype(float), np.random.default_rng(seed))
    return frames.clip(0, 255).round().astype(np.uint8), field.labels[order]


def edgetailor(*arguments):
    command = [sys.executable, "-m", "edgetailor", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def assert_refused(outcome, *words):
    assert outcome.returncode == 1, outcome
    (line,) = outcome.stderr.splitlines()
    assert all(word in line for word in words), line


def eventually(check, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return result


def free_port():
    """With the next one free too, for the control socket."""
    while True:
        with socket.create_server(("127.0.0.1", 0)) as first, socket.socket() as second:
            port = first.getsockname()[1]
            try:
                second.bind(("127.0.0.1", port + 1))
                return port
            except OSError:
                continue


def adapt(client, frames, camera="gate", updates=1):
    """Streams until the camera has had this many versions."""

    def versions():
        list(client.stream(paced(frames[:200], 400), camera))
        return [each for each in client.status()["cameras"][camera]["versions"] if each["version"]]

    eventually(lambda: len(versions()) >= updates)


def problems(client):
    return "; ".join(client.status()["problems"])


def stay(client, frame, camera, start, frames=30):
    """One picture for a while, at ten frames a second by the camera's clock. Returns when it ended."""
    for number in range(frames):
        client.classify(frame, camera, captured=start + number / 10)
    return start + frames / 10


def write_video(file, frames, codec="libx264", first=0, **options):
    """At ten frames a second."""
    with av.open(str(file), "w", options=options) as container:
        stream = container.add_stream(codec, 10, {"crf": "14", "preset": "ultrafast"} if codec == "libx264" else {})
        stream.height, stream.width, stream.pix_fmt = *frames[0].shape[:2], "yuv420p"
        for number, pixels in enumerate(frames, first):
            (frame := av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")).pts = number
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file


def stripes(count, seed):
    """Pictures that are like no digit."""
    rng = np.random.default_rng(seed)
    bars = (np.arange(32) + rng.integers(2, size=(count, 1))) % 8 < 4
    frames = bars[:, :, None, None] * rng.uniform(180, 250, (count, 1, 1, 1)) + rng.normal(0, 4, (count, 32, 32, 1))
    return frames.clip(0, 255).astype(np.uint8).repeat(3, 3)
