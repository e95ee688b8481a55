"""Labels chosen by the review page's ranking against labels chosen at random. Both rows use true labels."""

import argparse
import itertools
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from edgetailor.messages import GalleryQuestion
from edgetailor_models.bundle import Bundle
from field import FPS, REAL
from tables import print_markdown
from trials import prepare_worker, start_replay

LABELS = 20


def second_half(bundles: Path, file: Path, sittings: int, choice: str) -> float:
    """The sittings are spread over the first half. At each, the operator takes the top of the page, or draws lots."""
    stream = dict(np.load(file))
    bundle, labels = Bundle.open(bundles / str(stream["source"]).split("/")[0]), stream["labels"]
    replay, rng, answers, earliest = start_replay(bundle, fps=FPS), np.random.default_rng(0), [], 0
    moments = np.linspace(0, 0.4 * len(labels), sittings + 1).astype(int)[1:]
    for index, frame in enumerate(stream["images"]):
        answers.append(replay.step(frame).class_id)
        if index in moments:
            report = replay.learner.report([GalleryQuestion("replay")])
            ranked = [each.sample for each in report.answers[0] if each.worth is not None]
            replay.exchange.apply(report)
            replay.pipeline.recent.show(ranked)
            drawn, earliest = rng.permutation(np.arange(max(earliest, index - 300), index)).tolist(), index
            for frame_id in ([each.frame_id for each in ranked] if choice == "page" else drawn)[: LABELS // sittings]:
                replay.correct(frame_id, bundle.manifest.classes[labels[frame_id]])
    return 100 * float(np.mean((answers == labels)[len(labels) // 2 :]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bundles", type=Path, required=True)
    parser.add_argument("--streams", type=Path, nargs="+", required=True, help="a folder of streams for each seed")
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--jobs", type=int, default=2)
    options, rows = parser.parse_args(), []
    with ProcessPoolExecutor(options.jobs, get_context("spawn"), prepare_worker, (options.cache,)) as pool:
        for sittings, choice in [(0, "none"), *itertools.product((1, 5), ("random", "page"))]:
            runs = [
                [
                    pool.submit(second_half, options.bundles, each / f"{name}.npz", sittings, choice)
                    for each in options.streams
                ]
                for name in REAL
            ]
            means = [float(np.mean([run.result() for run in seeds])) for seeds in runs]
            rows.append([sittings, choice, float(np.mean(means)), *means])
    print_markdown(f"Top-1 on the second half, with {LABELS} labels", ["Sittings", "Chosen by", "Mean", *REAL], rows)


if __name__ == "__main__":
    main()
