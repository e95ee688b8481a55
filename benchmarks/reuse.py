"""Whether reused and cached answers are those that a frame gets alone, and whether a small, brief visitor is seen."""

import argparse
import time
from pathlib import Path

import numpy as np

from edgetailor.config import Config, Serving
from edgetailor.evaluating.replay import columns
from edgetailor.serving.pipeline import Job, Pipeline
from edgetailor_models.bundle import Bundle
from photo_speed import video_frames
from tables import print_markdown

VISITOR_SIDE = 0.1  # of each side, so a hundredth of the area
VISIT_EVERY = 10


def answers(bundle: Bundle, frames: list[np.ndarray], reuse: bool) -> dict[str, np.ndarray]:
    """With no learner, so that both runs have the same weights."""
    pipeline = Pipeline(bundle, Config(serving=Serving(reuse=reuse)))
    jobs = (Job(pipeline.spec.from_array(frame), "video", time.perf_counter()) for frame in frames)
    return columns(result for job in jobs for _, result, _ in pipeline.answer([job], job.arrived))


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
        same, reused = reusing["class_id"] == computing["class_id"], reusing["reused"]
        shares = (f"{each.mean():.0%}" for each in (reused, reusing["exit"][~reused] < computing["exit"][~reused]))
        rows.append([f"`{file.name}`", *shares, f"{same.mean():.2%}", f"{missed} of {len(starts)}"])
    print_markdown(
        "Reuse", ["Video", "Reused", "Of the rest, left early", "Same label as alone", "Visits missed"], rows
    )


if __name__ == "__main__":
    main()
