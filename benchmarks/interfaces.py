"""Milliseconds a frame through each form of the SDK, the bare socket and `publish`, on small and large frames."""

import argparse
import asyncio
import gc
import subprocess
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import av
import msgpack
import numpy as np
import zmq
from PIL import Image

from edgetailor.evaluating.replay import read_stream
from edgetailor.launch import running_daemon
from edgetailor_client import Client
from edgetailor_client.aio import AsyncClient
from edgetailor_models.bundle import Bundle
from feeds import as_jpeg, enlarged
from tables import print_markdown

WINDOW = 8
KINDS = {
    "a PIL image": Image.fromarray,
    "a BGR view": lambda frame: frame[..., ::-1],
    "a crop": lambda frame: frame[2:-2, 2:-2],
}


def forms(client: Client, socket: zmq.Socket) -> dict[str, Callable[[list], object]]:
    async def awaited(frames: list, window: int) -> None:
        async with AsyncClient(client.endpoint) as own:
            await own.classify(frames[0])
            for start in range(1, len(frames), window):
                await asyncio.gather(*map(own.classify, frames[start : start + window]))

    def bare(frame: np.ndarray | bytes) -> None:
        form = (
            {"format": "encoded"}
            if isinstance(frame, bytes)
            else {"format": "rgb", "shape": frame.shape, "dtype": "uint8"}
        )
        socket.send_multipart([msgpack.packb({"v": 1, "id": 1, "op": "classify", **form}), frame], copy=False)
        assert "result" in msgpack.unpackb(socket.recv())

    return {
        "`classify`": lambda frames: list(map(client.classify, frames)),
        "`stream`": lambda frames: list(client.stream(frames, window=WINDOW)),
        "asyncio, one at a time": lambda frames: asyncio.run(awaited(frames, 1)),
        "asyncio, eight at a time": lambda frames: asyncio.run(awaited(frames, WINDOW)),
        "bare socket": lambda frames: list(map(bare, frames)),
    }


def best_of_three(runs: dict[str, Callable[[], object]], frames: int) -> dict[str, str]:
    """They take turns, or the first would meet a camera that has not yet adapted."""
    seconds = [{name: timeit.timeit(run, gc.enable, number=1) for name, run in runs.items()} for _ in range(3)]
    return {name: f"{1000 * min(turn[name] for turn in seconds) / frames:.2f}" for name in runs}


def published(endpoint: str, frames: list) -> str:
    """Arrays go as an H.264 video, and JPEGs as a folder. Start-up is left out."""
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder) if isinstance(frames[0], bytes) else Path(folder, "video.mp4")
        if source.is_dir():
            for number, frame in enumerate(frames):
                (source / f"{number}.jpg").write_bytes(frame)
        else:
            with av.open(str(source), "w") as container:
                stream = container.add_stream(
                    "libx264", 25, {"preset": "veryfast"}, width=frames[0].shape[1], height=len(frames[0])
                )
                for frame in frames:
                    container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
                container.mux(stream.encode())
        command = ["edgetailor", "publish", source, "--endpoint", endpoint, "--every-frame"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as publisher:
            moments = [time.perf_counter() for _ in publisher.stdout]
    return f"{1000 * np.diff(moments).mean():.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stream", type=Path)
    parser.add_argument("bundle", type=Path)
    options = parser.parse_args()
    images = read_stream(options.stream, Bundle.open(options.bundle).manifest.classes).images
    large = enlarged(images[:16]) * 4
    inputs = {"Its own size": list(images[:1000]), "1080p raw": large, "1080p JPEG": [*map(as_jpeg, large)]}
    with running_daemon(options.bundle) as client, zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.connect(client.endpoint)
        columns = []
        for frames in inputs.values():
            runs = {name: partial(form, frames) for name, form in forms(client, socket).items()}
            for name, kind in {} if isinstance(frames[0], bytes) else KINDS.items():
                runs[f"`classify`, {name}"] = partial(runs["`classify`"].func, [*map(kind, frames)])
            columns.append(best_of_three(runs, len(frames)) | {"`publish`": published(client.endpoint, frames)})
    rows = [[name, *(column.get(name, "") for column in columns)] for name in columns[0]]
    print_markdown("Milliseconds a frame", ["", *inputs], rows)


if __name__ == "__main__":
    main()
