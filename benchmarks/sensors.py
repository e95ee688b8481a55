"""Smart-watch recordings (BasicMotions, which sktime ships): trained from .npy folders, served, then made to drift."""

import argparse
import subprocess
from pathlib import Path

import numpy as np
from sktime.datasets import load_basic_motions

from edgetailor.launch import running_daemon
from edgetailor.method import Method
from edgetailor_models.bundle import Bundle
from tables import print_markdown
from trials import start_replay

WINDOW = 48  # of each recording's 100 steps
STREAM_WINDOWS = 1500

# The recordings are real. These faults are simulated.
FAULTS = {
    "none": lambda x, rng: x,
    "a quarter of the gain": lambda x, rng: x / 4,
    "an offset on each axis": lambda x, rng: x + rng.normal(0, 4, x.shape[-1]),
    "noise": lambda x, rng: x + rng.normal(0, 1.5, x.shape),
}


def windows(split: str) -> tuple[np.ndarray, np.ndarray]:
    recordings, names = load_basic_motions(split=split, return_type="numpy3D")
    cut = np.lib.stride_tricks.sliding_window_view(recordings, WINDOW, 2)[:, :, ::4].transpose(0, 2, 3, 1)
    return cut.reshape(-1, *cut.shape[2:]), np.repeat(names, cut.shape[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="for the folders and the bundle")
    work, rng = parser.parse_args().work, np.random.default_rng(1)
    if not (work / "bundle").exists():
        for number, (window, name) in enumerate(zip(*windows("train"), strict=True)):
            (work / "data" / name).mkdir(parents=True, exist_ok=True)
            np.save(work / "data" / name / f"{number}.npy", window)
        subprocess.run(["edgetailor", "train", work / "data", "--out", work / "bundle", "--epochs", "20"], check=True)
    tested, names = windows("test")
    with running_daemon(work / "bundle") as client:
        rows = [["none, live", "", 100 * np.mean([result.label for result in client.stream(tested)] == names)]]
    for fault, spoil in FAULTS.items():
        order = rng.integers(len(names), size=STREAM_WINDOWS)
        stream, replays = (
            spoil(tested[order], rng),
            (start_replay(Bundle.open(work / "bundle"), each) for each in (Method.FROZEN, Method.DEFAULT)),
        )
        rows.append(
            [
                fault,
                *(100 * np.mean([replay.step(each).label for each in stream] == names[order]) for replay in replays),
            ]
        )
    print_markdown("Top-1", ["Fault", "frozen", "default"], rows)


if __name__ == "__main__":
    main()
