"""Records what a release stores and says, for tests/test_releases.py. Run it with that release installed:

python tests/releases/record.py tests/releases/COMMIT.tar.xz
"""

import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import msgpack
import numpy as np
import zmq
from edgetailor_models.building import train_bundle
from edgetailor_models.preprocess import Framing
from edgetailor_models.recipe import Recipe

import edgetailor_client
from edgetailor.demo_feed import CONDITIONS, digits
from edgetailor.launch import paced, running_daemon

EXACT = '[serving]\nengine = "float32"'


def exchange_messages(endpoint, frame):
    """Pairs of a request's parts and its reply."""
    good = {
        "v": 1,
        "id": 7,
        "op": "classify",
        "camera": "wire",
        "format": "rgb",
        "shape": frame.shape,
        "dtype": "uint8",
    }
    headers = [good, good | {"format": "bgr"}, good | {"v": 2}, good | {"shape": [3, 3]}, good | {"op": "status"}]
    with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.connect(endpoint)
        for header in headers:
            socket.send_multipart(request := [msgpack.packb(header), frame.tobytes()])
            yield request, socket.recv()


def record(out):
    lab, field = digits(32)
    bundle, rng = out / "bundle", np.random.default_rng(0)
    train_bundle(lab.balanced_sample(400).hold_out(), Framing.rgb(32), Recipe("mafdnet-tiny", 20), bundle, lambda *_: 0)
    films = {
        name: CONDITIONS[name](field.images.astype(float), rng).clip(0, 255).round().astype(np.uint8)
        for name in ("night", "fog")
    }
    facts = {}
    for method in ("default", "paper"):
        options = ("--method", method, "--state", str(out / "state"))
        with running_daemon(bundle, *options, settings=EXACT) as client:
            for frames in films.values():
                results = list(client.stream(paced(frames, 40), "gate"))
            if method == "default":
                for result, label in zip(results[-5:], field.labels[-5:], strict=True):
                    client.correct(result.frame_id, str(label))
                time.sleep(3)
            client.command("pause")
            facts[method] = {"answer": client.classify(films["fog"][0], "gate")._asdict(), "status": client.status()}
            if method == "default":
                export = ["export", bundle, "--adapted", out / "exported", "--endpoint", client.endpoint]
                subprocess.run([sys.executable, "-m", "edgetailor", *export], check=True)
                (out / "messages").write_bytes(msgpack.packb(list(exchange_messages(client.endpoint, field.images[0]))))
                client.command("resume")
    (out / "facts.json").write_text(json.dumps(facts).replace(str(out), ""))
    np.save(out / "frame.npy", films["fog"][0])
    sdk = Path(edgetailor_client.__file__).parent
    shutil.copytree(sdk, out / "sdk" / sdk.name, ignore=shutil.ignore_patterns("__pycache__"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, tarfile.open(sys.argv[1], "w:xz") as archive:
        record(Path(folder))
        archive.add(folder, ".")
