"""The EdgeTailor paper's protocol: adapt to each domain in turn, then score the final model on all of them."""

import argparse
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional as F

from edgetailor.evaluating.replay import read_stream
from edgetailor.learning.buffers import classes_of, frames_of
from edgetailor.learning.jobs import Job
from edgetailor.learning.metered import MeteredModel
from edgetailor.learning.objectives import class_balance
from edgetailor.learning.paper import BATCH, PaperMethod
from edgetailor.messages import Sample
from edgetailor_models.bundle import Bundle
from tables import print_markdown
from trials import start_replay

TEST_SHARE = 0.2

Domain = tuple[np.ndarray, np.ndarray]


class SmoteAlone(PaperMethod):
    def _class_loss(self, logits, labels, counts):
        return F.cross_entropy(logits, labels)


class Cua(SmoteAlone):
    def _target_batch(self, pictures):
        return frames_of(pictures[:BATCH]), classes_of(pictures[:BATCH])


class ClassBalanced(Cua):
    def _class_loss(self, logits, labels, counts):
        return (class_balance(counts)[labels] * F.cross_entropy(logits, labels, reduction="none")).mean()


class LogitAdjusted(Cua):
    def _class_loss(self, logits, labels, counts):
        return F.cross_entropy(logits + counts.log(), labels)


METHODS = {
    "frozen": None,
    "CUA alone": Cua,
    "class-balanced loss alone": ClassBalanced,
    "logit adjustment": LogitAdjusted,
    "SMOTE alone": SmoteAlone,
    "EdgeTailor": PaperMethod,
    "EdgeTailor, TRUE LABELS": PaperMethod,
}


def read_domains(files: list[Path], classes: list[str], most: int) -> tuple[list[Domain], list[Domain]]:
    """The end of each domain is never learned from."""
    taught, tested = [], []
    for stream in (read_stream(file, classes) for file in files):
        for condition in np.unique(stream.condition):
            rows = np.flatnonzero(stream.condition == condition)
            early, late = np.split(rows, [round((1 - TEST_SHARE) * len(rows))])
            taught.append((stream.images[early[:most]], stream.labels[early[:most]]))
            tested.append((stream.images[late], stream.labels[late]))
    return taught, tested


@torch.no_grad()
def answers(model: MeteredModel, frames: np.ndarray) -> np.ndarray:
    spent = model.macs
    found = [
        model.forward(frames[start : start + BATCH])[-1].logits.argmax(1) for start in range(0, len(frames), BATCH)
    ]
    model.macs = spent
    return np.concatenate(found)


def run(bundle: Bundle, name: str, taught: list[Domain], tested: list[Domain]) -> list[object]:
    """Mean top-1 after the last domain, and just after each; then G multiply-adds a step."""
    model, steps, fresh = MeteredModel(bundle), 0, []
    method = METHODS[name] and METHODS[name](model)
    model.macs = 0
    for (frames, labels), (test_frames, test_labels) in zip(taught, tested, strict=True):
        for start in range(0, len(frames) - BATCH + 1, BATCH) if method else ():
            batch = frames[start : start + BATCH]
            classes = labels[start : start + BATCH] if "TRUE" in name else answers(model, batch)
            method.observe([Sample(0, "", frame, each) for frame, each in zip(batch, classes, strict=True)], 0)
            job = Job(method._learn())  # at every batch, as the paper does
            while job.advance():
                job.run_task()
            method.decisions.clear()
            steps += 1
        fresh.append(np.mean(answers(model, test_frames) == test_labels))
    final = [np.mean(answers(model, frames) == labels) for frames, labels in tested]
    return [100 * np.mean(final), 100 * np.mean(fresh), f"{model.macs / max(1, steps) / 1e9:.2f}"]


def run_default(bundle: Bundle, taught: list[Domain], tested: list[Domain]) -> list[object]:
    """It has no one final model. It is scored as the test frames stream past, recalling each domain as it may."""
    replay = start_replay(bundle)
    for frames, _ in taught:
        list(map(replay.step, frames))
    cost = replay.status()["learner"]["macs"] / (sum(len(frames) for frames, _ in taught) / BATCH)
    final = [np.mean([replay.step(frame).class_id for frame in frames] == labels) for frames, labels in tested]
    return [100 * np.mean(final), "", f"{cost / 1e9:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("streams", type=Path, nargs="+", help="each condition of each is a domain")
    parser.add_argument("--frames", type=int, default=5000, help="the most to learn from in each domain")
    options = parser.parse_args()
    bundle = Bundle.open(options.bundle)
    domains = read_domains(options.streams, bundle.manifest.classes, options.frames)
    rows = [[name, *run(bundle, name, *domains)] for name in METHODS] + [
        ["default, online", *run_default(bundle, *domains)]
    ]
    print_markdown("Mean top-1 over domains", ["Method", "After the last", "Just after each", "G a step"], rows)


if __name__ == "__main__":
    main()
