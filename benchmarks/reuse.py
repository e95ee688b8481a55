"""Whether reused answers are the ones that the network would give, and whether a small, brief visitor is noticed."""

import argparse
from pathlib import Path

import numpy as np

from edgetailor.config import Config, Learning, Serving
from edgetailor.evaluating.replay import Replay, columns
from edgetailor_models.bundle import Bundle
from photo_speed import video_frames
from tables import print_markdown

VISITOR_SIDE = 0.1  # of each side, so a hundredth of the area
VISIT_EVERY = 10


def answers(bundle: Bundle, frames: list[np.ndarray], reuse: bool) -> dict[str, np.ndarray]:
    config = Config(serving=Serving(reuse=reuse), learning=Learning(method="frozen"))
    return columns(map(Replay(bundle, config).step, frames))


def with_visitors(frames: list[np.ndarray], visitors: np.ndarray) -> tuple[list[np.ndarray], range]:
    """Each is the middle of a photo, and stays for two frames."""
    frames, rng, starts = list(frames), np.random.default_rng(0), range(VISIT_EVERY, len(frames) - 2, VISIT_EVERY)
    height, width = (round(VISITOR_SIDE * side) for side in frames[0].shape[:2])
    for start in starts:
        top, left = rng.integers(np.subtract(frames[0].shape[:2], (height, width)))
        visitor = np.roll(rng.choice(visitors), (height // 2 - 80, width // 2 - 80), (0, 1))[:height, :width]
        for index in (start, start + 1):
            frames[index] = frames[index].copy()
            frames[index][top : top + height, left : left + width] = visitor
    return frames, starts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("stream", type=Path, help="160 px photos, to paste in")
    parser.add_argument("videos", type=Path, nargs="+")
    options, rows = parser.parse_args(), []
    bundle, visitors = Bundle.open(options.bundle), np.load(options.stream)["images"]
    for file in options.videos:
        frames = video_frames(file)
        reusing, computing = (answers(bundle, frames, reuse) for reuse in (True, False))
        visited, starts = with_visitors(frames, visitors)
        missed = answers(bundle, visited, True)["reused"][starts].sum()
        same = np.mean(reusing["class_id"] == computing["class_id"])
        rows.append([f"`{file.name}`", f"{reusing['reused'].mean():.0%}", f"{same:.2%}", f"{missed} of {len(starts)}"])
    print_markdown("Reuse", ["Video", "Frames reused", "Same label as computed", "Visits missed"], rows)


if __name__ == "__main__":
    main()
