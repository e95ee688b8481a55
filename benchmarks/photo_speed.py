"""The default model for photos, with learning on, beside peers that run MobileNetV3 on their best engine."""

import argparse
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import av
import numpy as np

from edgetailor.launch import paced, running_daemon
from edgetailor_client import Client
from edgetailor_models.bundle import Bundle
from edgetailor_models.export.graphs import export_whole
from edgetailor_models.networks.architectures import network_of
from edgetailor_models.networks.pretrained import pretrained_network
from peers import PROCESSES, Connect, connect_edgetailor, on_best_engine, start_hub, start_mosec
from round_trip import one_of_several, race
from tables import print_markdown

FPS = 5
SEEN_FRAMES = 60 * FPS
CAMERAS = 8
MANY_CAMERAS = 32
ROUNDS = 3


def start_peers(stack: ExitStack, bundle: Bundle, batch: int = 0) -> dict[str, Connect]:
    spec, folder = bundle.manifest.input, Path(stack.enter_context(tempfile.TemporaryDirectory()))
    networks = {"theirs": pretrained_network("mobilenetv3", 10, spec, False, "hub"), "ours": network_of(bundle)}
    for name, network in networks.items():
        (folder / f"{name}.onnx").write_bytes(export_whole(network, spec))
    theirs, ours = (on_best_engine(folder / f"{name}.onnx", spec) for name in networks)
    print(f"The peers' engines: {theirs.engine} for MobileNetV3, and {ours.engine} for our network.")
    peers = {"hub": start_hub(stack, theirs), "mosec": start_mosec(stack, theirs, 1), "ours": start_hub(stack, ours)}
    return peers | ({"batching": start_mosec(stack, theirs, batch)} if batch else {})


def video_frames(file: Path) -> list[np.ndarray]:
    with av.open(file) as video:
        return [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]


def round_trips(bundle: Bundle, inputs: dict[str, tuple[list, np.ndarray | None]]) -> None:
    rows = []
    with ExitStack() as stack:
        client, peers = stack.enter_context(running_daemon(bundle.path)), start_peers(stack, bundle)
        for index in paced(range(SEEN_FRAMES), FPS):
            for name, (frames, labels) in inputs.items():
                client.classify(frames[index if labels is not None else index * len(frames) // SEEN_FRAMES], name)
        for name, (frames, labels) in inputs.items():
            start, before = 0 if labels is None else SEEN_FRAMES, client.status()
            results = race({"edgetailor": partial(connect_edgetailor, client.endpoint, name)} | peers, frames[start:])
            after, mean = client.status(), {server: times.mean() for server, (times, _) in results.items()}
            count = after["frames"] - before["frames"]
            early, reused = after["exits"][0] - before["exits"][0], after["reused_frames"] - before["reused_frames"]
            top1 = "" if labels is None else 100 * np.mean(results["edgetailor"][1] == labels[start:])
            ratios = mean["edgetailor"] / min(mean["hub"], mean["mosec"]), mean["edgetailor"] / mean["ours"]
            figures = (f"{each:.2f}" for each in (*mean.values(), *ratios))
            rows.append([f"`{name}`", *figures, f"{early / count:.0%}", f"{reused / count:.0%}", top1])
    header = ["Frames", "edgetailor", "hub", "mosec", "hub, our network", "Ratio", "Ratio, same network"]
    print_markdown("Mean round trip in ms", [*header, "First exit", "Reused", "Top-1"], rows)


def adapt_cameras(client: Client, frames: np.ndarray, count: int) -> list[str]:
    """Each sees a minute's frames, in an order of its own, and the learner is left to catch up."""
    names = [f"camera {number}" for number in range(count)]
    for number, name in enumerate(names):
        for frame in paced(np.random.default_rng(number).permutation(frames)[:SEEN_FRAMES], 6 * FPS):
            client.classify(frame, name)
    spent = None
    while spent != (spent := client.status()["learner"]["macs"]):
        time.sleep(2)
    return names


def throughput(bundle: Bundle, frames: np.ndarray) -> None:
    seen, fresh = np.split(frames, 2)
    with ExitStack() as stack:
        client, peers = stack.enter_context(running_daemon(bundle.path)), start_peers(stack, bundle, CAMERAS)
        names = adapt_cameras(client, seen, CAMERAS)
        servers = {"edgetailor": [partial(connect_edgetailor, client.endpoint, name) for name in names]}
        servers |= {name: [connect] * CAMERAS for name, connect in peers.items()}
        seconds, pool = dict.fromkeys(servers, 0.0), stack.enter_context(PROCESSES.Pool(CAMERAS))
        pool.starmap(one_of_several, [(peers["hub"], fresh[:1], time.monotonic() + 10)] * CAMERAS, 1)
        for part in np.array_split(fresh, ROUNDS):
            for name, connects in servers.items():
                start = time.monotonic() + 1
                runs = pool.starmap(one_of_several, [(connect, part, start) for connect in connects], 1)
                seconds[name] += max(end for _, end in runs) - start
        adapted = sum(each["model_version"] > 0 for each in client.status()["cameras"].values())
    rates = {name: round(CAMERAS * len(fresh) / spent) for name, spent in seconds.items()}
    best = max(rates[name] for name in ("hub", "mosec", "batching"))
    header = ["edgetailor", "hub", "mosec", "hub, our network", "mosec, batching", "Ratio", "Adapted cameras"]
    print_markdown("Frames a second", header, [[*rates.values(), f"{rates['edgetailor'] / best:.2f}", adapted]])


def memory(bundle: Bundle, frames: np.ndarray) -> None:
    with running_daemon(bundle.path) as client:
        adapt_cameras(client, frames, MANY_CAMERAS)
        status = client.status()
    adapted = sum(each["model_version"] > 0 for each in status["cameras"].values())
    row = [adapted, *map(round, status["memory_mb"].values()), round(sum(status["memory_mb"].values()))]
    print_markdown("Private memory in MB", ["Adapted cameras", "Serving", "Learner", "Both"], [row])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["stream", "videos", "throughput", "memory"])
    parser.add_argument("bundle", type=Path)
    parser.add_argument("inputs", type=Path, nargs="+", help="a stream, or videos")
    options = parser.parse_args()
    bundle = Bundle.open(options.bundle)
    if options.check == "videos":
        return round_trips(bundle, {file.name: (video_frames(file), None) for file in options.inputs})
    stream = dict(np.load(options.inputs[0]))
    if options.check == "stream":
        return round_trips(bundle, {options.inputs[0].stem: (list(stream["images"]), stream["labels"])})
    {"throughput": throughput, "memory": memory}[options.check](bundle, stream["images"])


if __name__ == "__main__":
    main()
