"""The servers to beat. Each runs the whole network on ONNX Runtime, in float32, on one thread."""

import http.client
import multiprocessing
import os
import socket
import struct
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import cv2
import imagezmq
import mosec
import numpy as np

from edgetailor_client import Client
from edgetailor_models.data.preprocess import InputSpec
from edgetailor_models.runtime.sessions import single_threaded

PROCESSES = multiprocessing.get_context("spawn")
SENDERS: list[imagezmq.ImageSender] = []  # collecting one can hang in its context's destructor

Classify = Callable[[np.ndarray | bytes], int]
Connect = Callable[[], Classify]  # it can be sent to another process


class Network:
    def __init__(self, graph: Path, spec: InputSpec) -> None:
        import onnxruntime  # after `sessions` has switched its telemetry off

        self.session, self.spec = onnxruntime.InferenceSession(graph, single_threaded()), spec

    def answer(self, frames: list) -> list[bytes]:
        images = self.spec.normalise(
            self.sized(frames[0])[None] if len(frames) == 1 else np.array([*map(self.sized, frames)])
        )
        return [b"%d" % answer for answer in self.session.run(None, {"image": images})[0].argmax(1)]

    def sized(self, frame: np.ndarray) -> np.ndarray:
        if frame.ndim == 1:
            frame = cv2.imdecode(frame, cv2.IMREAD_COLOR_RGB)
        size = self.spec.width, self.spec.height
        return frame if frame.shape == self.spec.shape else cv2.resize(frame, size, interpolation=cv2.INTER_AREA)


def connect_edgetailor(endpoint: str) -> Classify:
    client, camera = Client(endpoint), f"camera {os.getpid()}"
    return lambda frame: client.classify(frame, camera).class_id


def start_hub(stack: ExitStack, graph: Path | None, spec: InputSpec, encoded: bool = False) -> Connect:
    """Without a graph, it answers at once."""
    endpoint = f"ipc://{stack.enter_context(tempfile.TemporaryDirectory())}/hub.sock"
    _start(stack, _run_hub, endpoint, graph, spec, encoded)
    return partial(_connect_hub, endpoint, encoded)


def start_mosec(stack: ExitStack, graph: Path, spec: InputSpec, batch: int) -> Connect:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    _start(stack, _run_mosec, port, graph, spec, batch)
    for _ in range(300):
        try:
            _connect_mosec(port)(np.zeros(spec.shape, np.uint8))
            break
        except (OSError, ValueError):
            time.sleep(0.1)
    return partial(_connect_mosec, port)


def _start(stack: ExitStack, target: Callable, *arguments: object) -> None:
    process = PROCESSES.Process(target=target, args=arguments)
    process.start()
    stack.callback(process.kill)
    stack.callback(process.join, 3)
    stack.callback(process.terminate)


def _run_hub(endpoint: str, graph: Path | None, spec: InputSpec, encoded: bool) -> None:
    network, hub = graph and Network(graph, spec), imagezmq.ImageHub(endpoint)
    while True:
        frame = np.frombuffer(hub.recv_jpg(copy=False)[1], np.uint8) if encoded else hub.recv_image(copy=False)[1]
        hub.send_reply(network.answer([frame])[0] if network else b"0")


def _connect_hub(endpoint: str, encoded: bool) -> Classify:
    SENDERS.append(sender := imagezmq.ImageSender(endpoint))
    send = sender.send_jpg if encoded else sender.send_image
    return lambda frame: int(send("camera", frame))


class MosecWorker(mosec.Worker):
    def __init__(self) -> None:
        self.network = Network(Path(os.environ["GRAPH"]), InputSpec.model_validate_json(os.environ["SPEC"]))

    def deserialize(self, data: bytes) -> np.ndarray:
        height, width = struct.unpack_from("II", data)
        values = np.frombuffer(data, np.uint8, offset=8)
        return values.reshape(height, width, 3) if height else values

    def serialize(self, data: bytes) -> bytes:
        return data

    def forward(self, data):
        return self.network.answer(data) if isinstance(data, list) else self.network.answer([data])[0]


def _run_mosec(port: int, graph: Path, spec: InputSpec, batch: int) -> None:
    sys.argv[1:] = ["--address", "127.0.0.1", "--port", str(port), "--log-level", "error"]
    server, environment = mosec.Server(), [{"GRAPH": str(graph), "SPEC": spec.model_dump_json()}]
    server.append_worker(MosecWorker, max_batch_size=batch, max_wait_time=1, env=environment)
    server.run()


def _connect_mosec(port: int) -> Classify:
    connection = http.client.HTTPConnection("127.0.0.1", port)

    def classify(frame: np.ndarray | bytes) -> int:
        body = bytes(8) + frame if isinstance(frame, bytes) else struct.pack("II", *frame.shape[:2]) + frame.data
        connection.request("POST", "/inference", body)
        return int(connection.getresponse().read())

    return classify
