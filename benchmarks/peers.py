"""The servers to beat. Each runs the whole network on one thread."""

import http.client
import multiprocessing
import os
import socket
import struct
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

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


class Model(NamedTuple):
    graph: Path
    spec: InputSpec
    engine: str = "onnxruntime"  # in float32; or OpenVINO, as "bf16" or "f32"


def open_openvino(graph: Path | bytes, shape: tuple[int, int, int], precision: str, batch: int = 1) -> Callable:
    sys.modules["openvino_telemetry"] = None  # importing OpenVINO would send a usage report through it
    import openvino

    model = (core := openvino.Core()).read_model(graph)
    model.reshape([batch, shape[2], *shape[:2]])
    options = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": precision, "ENABLE_CPU_PINNING": False}
    request = core.compile_model(model, "CPU", options).create_infer_request()
    return lambda images: request.infer([images], share_inputs=True, share_outputs=True)[0]


def median_ms(run: Callable[[], object], times: int = 100) -> float:
    return 1000 * float(np.median(timeit.repeat(run, number=1, repeat=times)))


def on_best_engine(graph: Path, spec: InputSpec) -> Model:
    models, frames = [Model(graph, spec, each) for each in ("onnxruntime", "bf16", "f32")], [np.zeros(spec.shape, "u1")]
    return min(models, key=lambda model: median_ms(partial(Network(model).answer, frames)))


class Network:
    def __init__(self, model: Model) -> None:
        import onnxruntime  # after `sessions` has switched its telemetry off

        cv2.setNumThreads(1)
        self.spec = model.spec
        if model.engine == "onnxruntime":
            session = onnxruntime.InferenceSession(model.graph, single_threaded())
            self.run = lambda images: session.run(None, {"image": images})[0]
        else:
            compiled = cache(partial(open_openvino, model.graph, model.spec.shape, model.engine))
            self.run = lambda images: compiled(len(images))(images)

    def answer(self, frames: list) -> list[bytes]:
        sized = self.sized(frames[0])[None] if len(frames) == 1 else np.array([*map(self.sized, frames)])
        return [b"%d" % answer for answer in self.run(self.spec.normalise(sized)).argmax(1)]

    def sized(self, frame: np.ndarray) -> np.ndarray:
        if frame.ndim == 1:
            frame = cv2.imdecode(frame, cv2.IMREAD_COLOR_RGB)
        size = self.spec.width, self.spec.height
        return frame if frame.shape == self.spec.shape else cv2.resize(frame, size, interpolation=cv2.INTER_AREA)


def connect_edgetailor(endpoint: str, camera: str | None = None) -> Classify:
    client, camera = Client(endpoint), camera or f"camera {os.getpid()}"
    return lambda frame: client.classify(frame, camera).class_id


def start_hub(stack: ExitStack, model: Model | None, encoded: bool = False) -> Connect:
    """Without a model, it answers at once."""
    endpoint = f"ipc://{stack.enter_context(tempfile.TemporaryDirectory())}/hub.sock"
    _start(stack, _run_hub, endpoint, model, encoded)
    return partial(_connect_hub, endpoint, encoded)


def start_mosec(stack: ExitStack, model: Model, batch: int) -> Connect:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    _start(stack, _run_mosec, port, model, batch)
    for _ in range(300):
        try:
            _connect_mosec(port)(np.zeros(model.spec.shape, np.uint8))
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


def _run_hub(endpoint: str, model: Model | None, encoded: bool) -> None:
    network, hub = model and Network(model), imagezmq.ImageHub(endpoint)
    while True:
        frame = np.frombuffer(hub.recv_jpg(copy=False)[1], np.uint8) if encoded else hub.recv_image(copy=False)[1]
        hub.send_reply(network.answer([frame])[0] if network else b"0")


def _connect_hub(endpoint: str, encoded: bool) -> Classify:
    SENDERS.append(sender := imagezmq.ImageSender(endpoint))
    send = sender.send_jpg if encoded else sender.send_image
    return lambda frame: int(send("camera", frame))


class MosecWorker(mosec.Worker):
    def __init__(self) -> None:
        self.network = Network(
            Model(Path(os.environ["GRAPH"]), InputSpec.model_validate_json(os.environ["SPEC"]), os.environ["ENGINE"])
        )

    def deserialize(self, data: bytes) -> np.ndarray:
        height, width = struct.unpack_from("II", data)
        values = np.frombuffer(data, np.uint8, offset=8)
        return values.reshape(height, width, 3) if height else values

    def serialize(self, data: bytes) -> bytes:
        return data

    def forward(self, data):
        return self.network.answer(data) if isinstance(data, list) else self.network.answer([data])[0]


def _run_mosec(port: int, model: Model, batch: int) -> None:
    sys.argv[1:] = ["--address", "127.0.0.1", "--port", str(port), "--log-level", "error"]
    server, environment = (
        mosec.Server(),
        [{"GRAPH": str(model.graph), "SPEC": model.spec.model_dump_json(), "ENGINE": model.engine}],
    )
    server.append_worker(MosecWorker, max_batch_size=batch, max_wait_time=1, env=environment)
    server.run()


def _connect_mosec(port: int) -> Classify:
    connection = http.client.HTTPConnection("127.0.0.1", port)

    def classify(frame: np.ndarray | bytes) -> int:
        body = bytes(8) + frame if isinstance(frame, bytes) else struct.pack("II", *frame.shape[:2]) + frame.data
        connection.request("POST", "/inference", body)
        return int(connection.getresponse().read())

    return classify
