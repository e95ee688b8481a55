"""Round trips through the SDK, beside an imagezmq hub that runs the same whole network on ONNX Runtime."""

import argparse
import io
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import cv2
import imagezmq
import numpy as np
import onnxruntime
from PIL import Image

from edgetailor.launch import running_daemon
from edgetailor.replay import read_stream
from edgetailor.serving.engine import single_threaded
from edgetailor_models.architectures import network_of
from edgetailor_models.bundle import Bundle
from edgetailor_models.graphs import export_whole
from edgetailor_models.preprocess import InputSpec
from trials import print_markdown

TURNS = 10  # the two servers take turns, so that a slow spell of the machine falls on both
LARGE_FRAMES = 60


def run_hub(endpoint: str, graph: bytes, spec: InputSpec, encoded: bool) -> None:
    session = onnxruntime.InferenceSession(graph, single_threaded())
    hub = imagezmq.ImageHub(endpoint)
    while True:
        _, frame = hub.recv_jpg() if encoded else hub.recv_image()
        if encoded:
            frame = cv2.imdecode(np.frombuffer(frame, np.uint8), cv2.IMREAD_COLOR_RGB)
        if frame.shape[:2] != (spec.size, spec.size):
            frame = cv2.resize(frame, (spec.size, spec.size), interpolation=cv2.INTER_AREA)
        hub.send_reply(b"%d" % session.run(None, {"image": spec.normalise(frame[None])})[0].argmax())


def start_hub(stack: ExitStack, graph: bytes, spec: InputSpec, encoded: bool) -> Callable[[object], int]:
    endpoint = f"ipc://{stack.enter_context(tempfile.TemporaryDirectory())}/hub.sock"
    process = multiprocessing.get_context("spawn").Process(target=run_hub, args=(endpoint, graph, spec, encoded))
    process.start()
    stack.callback(process.kill)
    sender = stack.enter_context(imagezmq.ImageSender(endpoint))
    send = sender.send_jpg if encoded else sender.send_image
    return lambda frame: int(send("camera", frame))


def race(servers: list[Callable[[object], int]], frames: list, labels: np.ndarray) -> list[object]:
    timings: list[list[tuple[float, int]]] = [[] for _ in servers]
    for classify in servers:
        classify(frames[0])
    for turn in np.array_split(np.arange(len(frames)), TURNS):
        for classify, record in zip(servers, timings, strict=True):
            for index in turn:
                sent = time.perf_counter()
                answer = classify(frames[index])
                record.append((1000 * (time.perf_counter() - sent), answer))
    (ours, our_answers), (peer, peer_answers) = (np.array(record).T for record in timings)
    times = [f"{each.mean():.3f} ({np.quantile(each, 0.99):.2f})" for each in (ours, peer)]
    accuracy = f"{np.mean(our_answers == labels):.1%}, {np.mean(peer_answers == labels):.1%}"
    return [*times, f"{ours.mean() / peer.mean():.2f}", accuracy]


def as_jpeg(frame: np.ndarray) -> bytes:
    Image.fromarray(frame).save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stream", type=Path)
    parser.add_argument("bundles", type=Path, nargs="+")
    options = parser.parse_args()
    rows = []
    for bundle in map(Bundle.open, options.bundles):
        spec = bundle.manifest.input
        stream = read_stream(options.stream, bundle.manifest.classes)
        graph = export_whole(network_of(bundle), spec.size)
        large = [cv2.resize(x, (1920, 1080), interpolation=cv2.INTER_CUBIC) for x in stream.images[:LARGE_FRAMES]]
        inputs = {"32 px": list(stream.images), "1080p raw": large, "1080p JPEG": [*map(as_jpeg, large)]}
        for name, frames in inputs.items():
            with ExitStack() as stack:
                client = stack.enter_context(running_daemon(bundle.path))
                hub = start_hub(stack, graph, spec, encoded=isinstance(frames[0], bytes))
                servers = [lambda frame, client=client: client.classify(frame).class_id, hub]
                rows.append([bundle.manifest.arch, name, *race(servers, frames, stream.labels[: len(frames)])])
    header = ["Model", "Frames", "edgetailor", "imagezmq hub", "Ratio", "Top-1 of each"]
    print_markdown("Round trip in ms, mean (p99), with learning on", header, rows)


if __name__ == "__main__":
    main()
