"""Labels chosen by the review page's ranking against labels chosen at random. Both rows use true labels."""

import argparse
from pathlib import Path

import numpy as np

from edgetailor.replay import Stream, read_stream
from edgetailor_models.bundle import Bundle
from edgetailor_models.scores import score
from tables import print_markdown
from trials import start_replay

SITTINGS = 5
LABELS_A_SITTING = 10
SHORTLIST_DELAY = 60  # frames that may pass while the learner is asked for its shortlist


def run(bundle: Bundle, stream: Stream, choice: str) -> np.ndarray:
    """An operator sits down at even intervals. Top-1 and mean recall are over the whole stream."""
    replay, rng, answers = start_replay(bundle), np.random.default_rng(0), []
    exchange, count = replay.exchange, len(stream.images)
    exchange.gallery_camera = "replay"
    sittings = {round(count * (number + 0.25) / SITTINGS) for number in range(SITTINGS)}
    for index, frame in enumerate(stream.images):
        answers.append(replay.step(frame).class_id)
        if index + SHORTLIST_DELAY in sittings:
            exchange.gallery_is_fresh.clear()
        if index in sittings and choice != "none":
            ranked = [each.sighting.frame_id for each in exchange.gallery if each.worth is not None]
            earliest = max([0, *(each for each in sittings if each < index)])
            drawn = rng.permutation(np.arange(earliest, index)).tolist()
            exchange.show([each.sighting for each in exchange.gallery])
            for frame_id in (ranked if choice == "ranked" else drawn)[:LABELS_A_SITTING]:
                replay.correct(frame_id, bundle.manifest.classes[stream.labels[frame_id]])
    return np.array(score(np.array(answers), stream.labels)[:2])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("streams", type=Path, nargs="+")
    parser.add_argument("--choices", nargs="+", default=["none", "random", "ranked"])
    options = parser.parse_args()
    bundle, rows = Bundle.open(options.bundle), []
    for choice in options.choices:
        found = np.array([run(bundle, read_stream(file, bundle.manifest.classes), choice) for file in options.streams])
        rows.append([choice, *found.mean(0).tolist(), ", ".join(f"{each:.1f}" for each in found[:, 0])])
    print_markdown(f"{SITTINGS * LABELS_A_SITTING} labels", ["Chosen", "Top-1", "Mean recall", "Top-1 by stream"], rows)


if __name__ == "__main__":
    main()
