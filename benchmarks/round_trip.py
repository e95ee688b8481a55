"""Round trips and frames a second through the SDK, with learning on, beside an imagezmq hub and mosec."""

import argparse
import subprocess
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

from edgetailor.evaluating.replay import read_stream
from edgetailor.launch import running_daemon
from edgetailor.serving.engines.engine import open_engine
from edgetailor_models.bundle import Bundle
from feeds import as_jpeg, enlarged
from peers import PROCESSES, Classify, Connect, Model, connect_edgetailor, start_hub, start_mosec
from tables import print_markdown

TURNS = 10  # the servers take turns, so that a slow spell of the machine falls on all
CLIENTS = 4
LARGE_FRAMES = 60


def timed(classify: Classify, frames: list) -> np.ndarray:
    """Milliseconds and the answer, for each frame."""
    record = []
    for frame in frames:
        sent = time.perf_counter()
        answer = classify(frame)
        record.append((1000 * (time.perf_counter() - sent), answer))
    return np.array(record)


def race(servers: dict[str, Connect], frames: list) -> dict[str, np.ndarray]:
    connected, size = {name: connect() for name, connect in servers.items()}, -(-len(frames) // TURNS)
    for classify in connected.values():
        timed(classify, frames[:2])
    turns = [
        {name: timed(each, frames[start : start + size]) for name, each in connected.items()}
        for start in range(0, len(frames), size)
    ]
    return {name: np.concatenate([turn[name] for turn in turns]).T for name in servers}


def network_alone(bundle: Bundle) -> Classify:
    """The first stage in this process, on the engine that serves."""
    stage, spec = open_engine("auto", bundle).compile({})[0], bundle.manifest.input
    image = spec.normalise(bundle.samples("check").images[:1])
    return lambda frame: len(stage({"image": image}))


def one_of_several(connect: Connect, frames: list, start: float) -> tuple[float, np.ndarray]:
    classify = connect()
    classify(frames[0])
    time.sleep(max(0, start - time.monotonic()))
    return timed(classify, frames)[:, 1], time.monotonic()


def crowd(servers: dict[str, Connect], frames: list, labels: np.ndarray) -> dict[str, tuple[float, float]]:
    """Frames a second and top-1, with each client in a process of its own."""
    seconds, right = dict.fromkeys(servers, 0.0), dict.fromkeys(servers, 0)
    with PROCESSES.Pool(CLIENTS) as pool:
        pool.map(time.sleep, [3] * CLIENTS)  # so that all have started
        for turn in np.array_split(np.arange(len(frames)), TURNS // 3):
            for name, connect in servers.items():
                shares, start = np.array_split(turn, CLIENTS), time.monotonic() + 0.2
                runs = list(
                    pool.map(
                        partial(one_of_several, connect, start=start), [[frames[i] for i in share] for share in shares]
                    )
                )
                seconds[name] += max(end for _, end in runs) - start
                right[name] += np.sum(np.concatenate([answers for answers, _ in runs]) == labels[turn])
    return {name: (len(frames) / seconds[name], 100 * right[name] / len(frames)) for name in servers}


def measure(bundle: Bundle, graph: Path, name: str, frames: list, labels: np.ndarray, rows: dict[str, list]) -> None:
    model, small = Model(graph, bundle.manifest.input), not name.startswith("1080p")
    with ExitStack() as stack:
        client = stack.enter_context(running_daemon(bundle.path))
        servers = {
            "edgetailor": partial(connect_edgetailor, client.endpoint),
            "hub": start_hub(stack, model, isinstance(frames[0], bytes)),
            "mosec": start_mosec(stack, model, batch=1),
        }
        baselines = {"empty": start_hub(stack, None), "network": partial(network_alone, bundle)}
        results = race(servers | (baselines if small else {}), frames)
        status, mean = client.status(), {server: times.mean() for server, (times, _) in results.items()}
        label = [f"{bundle.manifest.arch}, {status['model']['engine']}", name]
        times = [f"{mean[server]:.2f} ({np.quantile(results[server][0], 0.99):.2f})" for server in servers]
        top1 = ", ".join(f"{100 * np.mean(results[server][1] == labels):.1f}" for server in ("edgetailor", "hub"))
        ratio = mean["edgetailor"] / min(mean["hub"], mean["mosec"])
        rows["trip"].append([*label, *times, f"{ratio:.2f}", top1, status["learner"]["steps"]])
        if not small:
            return
        if len(bundle.manifest.stages) == 1:
            whole, network, empty = (np.median(results[each][0]) for each in ("edgetailor", "network", "empty"))
            rows["overhead"].append(
                [*label, *(f"{each:.2f}" for each in (whole, network, empty, whole - network - empty))]
            )
        found = crowd(servers | {"batching": start_mosec(stack, model, CLIENTS)}, frames, labels)
        ours, *peers = (rate for rate, _ in found.values())
        top1, steps = (
            f"{found['edgetailor'][1]:.1f}, {found['hub'][1]:.1f}",
            client.status()["learner"]["steps"] - status["learner"]["steps"],
        )
        rows["crowd"].append([*label, *map(round, (ours, *peers)), f"{ours / max(peers):.2f}", top1, steps])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundles", type=Path, nargs="+")
    parser.add_argument("--streams", type=Path, nargs="+", required=True, help="the first is also enlarged to 1080p")
    parser.add_argument("--frames", type=int, default=6000)
    parser.add_argument("--skip-large", action="store_true")
    options = parser.parse_args()
    rows: dict[str, list] = {"trip": [], "crowd": [], "overhead": []}
    for bundle in map(Bundle.open, options.bundles):
        streams = {file.stem: read_stream(file, bundle.manifest.classes) for file in options.streams}
        inputs = {name: (list(each.images[: options.frames]), each.labels) for name, each in streams.items()}
        if not options.skip_large:
            first = next(iter(streams.values()))
            large = enlarged(first.images[:LARGE_FRAMES])
            inputs |= {"1080p raw": (large, first.labels), "1080p JPEG": ([*map(as_jpeg, large)], first.labels)}
        with tempfile.NamedTemporaryFile(suffix=".onnx") as graph:
            subprocess.run(["edgetailor", "export", bundle.path, "--onnx", graph.name], check=True, capture_output=True)
            for name, (frames, labels) in inputs.items():
                measure(bundle, Path(graph.name), name, frames, labels[: len(frames)], rows)
    outcome = ["Ratio to the best", "Top-1: ours, theirs", "Steps"]
    print_markdown(
        "Round trip in ms, mean (p99)", ["Model", "Frames", "edgetailor", "hub", "mosec", *outcome], rows["trip"]
    )
    print_markdown(
        "Frames a second, four clients",
        ["Model", "Frames", "edgetailor", "hub", "mosec", "mosec, batching", *outcome],
        rows["crowd"],
    )
    header = [
        "Model",
        "Frames",
        "Round trip",
        "Network alone",
        "Empty imagezmq trip",
        "The rest",
    ]
    print_markdown("Medians in ms", header, rows["overhead"])


if __name__ == "__main__":
    main()
