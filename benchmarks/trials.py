"""One replay of one stream, cached on disk so that a long benchmark can be resumed."""

import hashlib
import pickle
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from edgetailor.config import Config, Learning
from edgetailor.evaluating.replay import DEFAULT_FPS, Replay, columns, read_stream
from edgetailor.learning.learner import Learner
from edgetailor.learning.tailor import Parts
from edgetailor.method import Method
from edgetailor_models.bundle import Bundle
from edgetailor_models.runtime.scores import Scores, score

LABELLED_SHARE = 0.01


@dataclass(frozen=True)
class Trial:
    bundle: Path
    stream: Path
    method: Method = Method.DEFAULT
    without: str | None = None  # a field of Parts
    wrong_labels: float | None = None  # if set, the operator labels 1% of frames, and this share of them wrongly


@dataclass(frozen=True)
class Outcome:
    answers: dict[str, np.ndarray]
    labels: np.ndarray
    condition: np.ndarray
    macs: np.ndarray  # serving cost of each frame
    learning_passes: float  # a frame
    learning_cpu_ms: float  # a frame

    def scores(self, answer: str = "class_id") -> Scores:
        return score(self.answers[answer], self.labels)

    @property
    def right(self) -> np.ndarray:
        return self.answers["class_id"] == self.labels

    def by_condition(self) -> np.ndarray:
        return np.array([100 * self.right[self.condition == each].mean() for each in np.unique(self.condition)])


def start_replay(
    bundle: Bundle, method: Method = Method.DEFAULT, without: str | None = None, fps: float = DEFAULT_FPS
) -> Replay:
    learner = Learner.for_method(method, bundle, Parts(**{without: False})) if without else None
    return Replay(bundle, Config(learning=Learning(method=method)), fps, learner)


def run_trial(trial: Trial) -> Outcome:
    bundle = Bundle.open(trial.bundle)
    manifest = bundle.manifest
    stream = read_stream(trial.stream, manifest.classes)
    replay = start_replay(bundle, trial.method, trial.without)
    chosen, slips, offsets = np.random.default_rng(0).random((3, len(stream.images)))
    results = []
    for index, frame in enumerate(stream.images):
        results.append(replay.step(frame))
        if trial.wrong_labels is not None and chosen[index] < LABELLED_SHARE:
            slip = 1 + int(offsets[index] * (len(manifest.classes) - 1)) if slips[index] < trial.wrong_labels else 0
            replay.correct(
                results[-1].frame_id, manifest.classes[(stream.labels[index] + slip) % len(manifest.classes)]
            )
    answers = columns(results)
    learner = replay.status()["learner"]
    return Outcome(
        {name: answers[name] for name in ("class_id", "steady_class_id", "unknown")},
        stream.labels,
        stream.condition,
        np.take([stage.macs for stage in manifest.stages], answers["exit"] - 1),
        learner["macs"] / manifest.full_macs / len(results),
        1000 * learner["cpu_seconds"] / len(results),
    )


def run_all(trials: list[Trial], cache: Path, jobs: int) -> list[Outcome]:
    cache.mkdir(parents=True, exist_ok=True)
    files = {t: cache / f"{t.method.value}-{hashlib.sha256(repr(t).encode()).hexdigest()[:16]}.pickle" for t in trials}
    missing = [trial for trial in trials if not files[trial].exists()]
    with ProcessPoolExecutor(jobs, get_context("spawn")) as pool:
        for trial, outcome in zip(missing, pool.map(run_trial, missing), strict=True):
            files[trial].write_bytes(pickle.dumps(outcome))
    return [pickle.loads(files[trial].read_bytes()) for trial in trials]
