"""What a year unattended may bring: kills, a long run, endless swaps, garbage and a stalled disk."""

import argparse
import io
import itertools
import os
import subprocess
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import msgpack
import numpy as np
import psutil
import zmq
from PIL import Image

from budgets import round_trips
from edgetailor.evaluating.replay import Stream, read_stream
from edgetailor.launch import paced, running_daemon
from edgetailor.state.labels import LabelStore
from edgetailor_client import Client, EdgetailorError, Result, Timeout
from edgetailor_models.bundle import Bundle
from tables import print_markdown

KILLS = 200
LONG_LIFE_EVERY = 40  # lives long enough for the learner to make new versions
SOAK_FRAMES = 1_000_000
SWAPS = 200
MALFORMED = 100_000
MEMORY_CAP_MB = 500  # of address space, over what the daemon has mapped when it starts


def usage(status: dict) -> list[object]:
    daemon = psutil.Process(status["pid"])
    family = [daemon, *daemon.children()]
    return [
        *map(round, status["memory_mb"].values()),
        sum(each.num_fds() for each in family),
        sum(each.num_threads() for each in family),
    ]


USAGE = ["Serving, MB", "Learner, MB", "Descriptors", "Threads"]


def adapt(endpoint: str, frames: np.ndarray) -> None:
    """Until the camera has had two more versions."""
    with Client(endpoint) as client:
        seen = set()
        for frame in paced(frames, 100):
            seen.add(client.classify(frame).model_version)
            if len(seen - {0}) > 2:
                return


def kills(bundle: Bundle, stream: Stream) -> None:
    """An operator labels without pause, and now and then rolls back, which writes the versions at once."""
    rng, acknowledged, counts = np.random.default_rng(0), {}, Counter()
    frames = iter(itertools.cycle(stream.images))
    with tempfile.TemporaryDirectory() as folder:
        state, endpoint = Path(folder, "state"), f"ipc://{folder}/s"
        for life in range(KILLS + 1):
            command = ["edgetailor", "serve", bundle.path, "--endpoint", endpoint, "--state", state]
            with psutil.Popen(command, stderr=subprocess.DEVNULL, start_new_session=True) as daemon:
                with Client(endpoint, timeout=30) as client:
                    status, version = client.status(), client.classify(next(frames)).model_version
                counts["unsound"] += bool(status["problems"]) or status["state"]["labels"] < len(acknowledged)
                counts["adapted"] += version > 0
                if long_life := life % LONG_LIFE_EVERY == 0:
                    adapt(endpoint, stream.images[stream.condition == life // LONG_LIFE_EVERY % 8])
                threading.Timer(rng.uniform(0, 2 if long_life else 0.25), os.killpg, (daemon.pid, 9)).start()
                with suppress(Timeout), Client(endpoint, timeout=0.3) as client:
                    for frame in frames:
                        result = client.classify(frame, "labelled")
                        client.correct(result.frame_id, result.label)
                        acknowledged[result.frame_id] = result.label
                        if version and rng.random() < 0.003:
                            client.command("rollback", camera="default")
                            version = 0
            partial = [*state.rglob("*.partial")]
            counts["writing"] += bool(partial)
            for file in partial:
                file.unlink()
        stored = {label.frame_id: label.label for label in LabelStore(state / "labels").newest_first()}
    row = [
        KILLS,
        counts["writing"],
        counts["adapted"],
        counts["unsound"],
        len(acknowledged),
        len(acknowledged.items() - stored.items()),
    ]
    print_markdown(
        "Kills",
        ["Kills", "Mid-write", "Restarts with adapted weights", "Unsound restarts", "Labels acknowledged", "Lost"],
        [row],
    )


def soak(bundle: Bundle, stream: Stream) -> None:
    rows, frames = [], itertools.cycle(stream.images)
    with running_daemon(bundle.path) as client:
        for tenth in range(1, 11):
            answered = sum(
                isinstance(each, Result) for each in client.stream(itertools.islice(frames, SOAK_FRAMES // 10))
            )
            status = client.status()
            rows.append(
                [
                    f"{tenth * SOAK_FRAMES // 10:,}",
                    answered,
                    sum(
                        status["learner"]["event_counts"].get(kind, 0)
                        for kind in ("updated", "restored", "rolled back")
                    ),
                    *usage(status),
                ]
            )
    print_markdown("Soak", ["Frames", "Answered of these", "Swaps", *USAGE], rows)


def reloads(bundle: Bundle, stream: Stream) -> None:
    """The bundle and a copy take turns. Every fourth is refused."""
    rows = []
    with running_daemon(bundle.path, "--method", "frozen") as client, tempfile.TemporaryDirectory() as folder:
        paths, refused = [bundle.copy_with_seed({}, Path(folder, "copy")).path, bundle.path.absolute()], 0
        for number in range(1, SWAPS + 1):
            try:
                client.command("reload", bundle=str(folder if number % 4 == 0 else paths[(number - refused) % 2]))
            except EdgetailorError:
                refused += 1
            list(client.stream(stream.images[:20]))
            if number in (10, SWAPS // 2, SWAPS):
                rows.append([number, refused, *usage(client.status())])
    print_markdown("Reloads", ["Reloads", "Refused", *USAGE], rows)


def malformed_message(rng: np.random.Generator, files: list[bytes]) -> list[bytes]:
    odd = [
        None,
        True,
        -1,
        0,
        2**63,
        1.5,
        float("nan"),
        "",
        "x" * 300,
        b"\xff",
        [],
        [0],
        [2**40] * 3,
        [1, 1],
        [[]],
        {},
        {"a": 1},
    ]
    header = {"v": 1, "id": 1, "op": "classify", "format": "rgb", "shape": [4, 4, 3], "dtype": "uint8"}
    payloads, kind = [bytes(48)], rng.integers(5)
    if kind == 0:
        return [rng.bytes(rng.integers(80)) for _ in range(rng.integers(1, 4))]
    if kind == 1:
        header[str(rng.choice([*header, "camera", "captured", "deadline_ms", "resized"]))] = odd[rng.integers(len(odd))]
    elif kind == 2:
        payloads = [rng.bytes(rng.integers(99)) for _ in range(rng.integers(9))]
    elif kind == 3:
        header["format"], payloads = "encoded", [damaged(rng, files[rng.integers(len(files))])]
    packed = msgpack.packb(header)
    return [damaged(rng, packed) if kind == 4 else packed, *payloads]


def damaged(rng: np.random.Generator, content: bytes) -> bytes:
    spoilt = np.frombuffer(content, np.uint8).copy()
    spoilt[rng.integers(len(spoilt), size=3)] = rng.integers(256, size=3)
    return spoilt[: rng.integers(len(spoilt) // 2, 2 * len(spoilt))].tobytes()


def as_file(image: Image.Image, kind: str) -> bytes:
    image.save(file := io.BytesIO(), kind)
    return file.getvalue()


def garbage(bundle: Bundle, stream: Stream) -> None:
    rng, outcomes, slowest, rows = np.random.default_rng(0), Counter(), 0.0, []
    files = [as_file(Image.fromarray(stream.images[0]), kind) for kind in ("PNG", "JPEG")]
    with (
        running_daemon(bundle.path, "--method", "frozen") as client,
        zmq.Context() as context,
        context.socket(zmq.DEALER) as socket,
    ):
        daemon, expected = psutil.Process(client.status()["pid"]), client.classify(stream.images[0]).confidence
        daemon.rlimit(psutil.RLIMIT_AS, (daemon.memory_info().vms + MEMORY_CAP_MB * 10**6,) * 2)
        socket.rcvtimeo, socket.linger = 10_000, 0
        socket.connect(client.endpoint)
        for _ in range(MALFORMED):
            sent = time.perf_counter()
            socket.send_multipart(malformed_message(rng, files))
            outcomes[msgpack.unpackb(socket.recv()).get("error", {"code": "answered"})["code"]] += 1
            slowest = max(slowest, time.perf_counter() - sent)
        rows.append(
            [
                f"{MALFORMED:,} malformed",
                ", ".join(f"{code} {count:,}" for code, count in outcomes.most_common()),
                1000 * slowest,
            ]
        )
        for mode, side in [("1", 30_000), ("RGBA", 7990), ("RGBA", 5990)]:
            bomb, sent = as_file(Image.new(mode, (side, side)), "PNG"), time.perf_counter()
            outcome = client.submit(bomb).outcome()
            rows.append(
                [
                    f"a {len(bomb) // 1000} kB PNG of {side} px",
                    getattr(outcome, "code", "answered"),
                    1000 * (time.perf_counter() - sent),
                ]
            )
        rows.append(
            [
                "then a frame",
                "the same answer" if client.classify(stream.images[0]).confidence == expected else "ANOTHER ANSWER",
                "",
            ]
        )
    print_markdown("Garbage", ["Sent", "Replies", "Slowest, ms"], rows)


def stalled_disk(bundle: Bundle, stream: Stream) -> None:
    """A label's file is made a pipe with no reader, so the write to it never returns."""
    times: dict[str, list] = {"working": [], "blocked": []}
    with running_daemon(bundle.path, "--method", "frozen") as client, Client(client.endpoint, timeout=0.2) as operator:
        client.correct(client.classify(stream.images[0]).frame_id, bundle.manifest.classes[0])
        for _ in range(5):
            times["working"].extend(round_trips(client, stream.images[:300])[0])
            result = client.classify(stream.images[0])
            os.mkfifo(pipe := Path(client.status()["state"]["folder"], f"labels/{result.frame_id:020}.label.partial"))
            with suppress(Timeout):
                operator.correct(result.frame_id, result.label)
            times["blocked"].extend(round_trips(client, stream.images[:300])[0])
            pipe.read_bytes()
    print_markdown(
        "Round trip in ms",
        ["Disk", "p50", "p99"],
        [[name, *(f"{np.quantile(each, q):.2f}" for q in (0.5, 0.99))] for name, each in times.items()],
    )


def main() -> None:
    checks = {check.__name__: check for check in (kills, soak, reloads, garbage, stalled_disk)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=checks)
    parser.add_argument("stream", type=Path)
    parser.add_argument("bundle", type=Path)
    options = parser.parse_args()
    bundle = Bundle.open(options.bundle)
    checks[options.check](bundle, read_stream(options.stream, bundle.manifest.classes))


if __name__ == "__main__":
    main()
