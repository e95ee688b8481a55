"""One replay of one stream. Results are cached by the content of the code, the bundle and the stream."""

import hashlib
import inspect
import pickle
import sqlite3
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import edgetailor
import edgetailor_client
import edgetailor_models
from edgetailor.config import Config, Learning
from edgetailor.evaluating.replay import DEFAULT_FPS, Replay, columns, read_stream
from edgetailor.method import Method
from edgetailor_models.bundle import MANIFEST, Bundle
from edgetailor_models.runtime.allocator import keep_freed_memory
from edgetailor_models.runtime.scores import Scores, score

LABELLED_SHARE = 0.01


@dataclass(frozen=True)
class Trial:
    bundle: Path
    stream: Path
    method: Method = Method.DEFAULT
    fps: float = DEFAULT_FPS
    without: tuple[str, ...] = ()  # stages by name, or "teacher"
    settings: tuple[tuple[str, object], ...] = ()  # changes to the method's settings
    wrong_labels: float | None = None  # if set, the operator labels 1% of frames, and this share of them wrongly

    @property
    def key(self) -> str:
        contents = code_digest(), file_digest(self.bundle / MANIFEST), file_digest(self.stream)
        return hashlib.sha256(repr((contents, replace(self, bundle=None, stream=None))).encode()).hexdigest()[:20]


@dataclass(frozen=True)
class Outcome:
    answers: dict[str, np.ndarray]
    labels: np.ndarray
    condition: np.ndarray
    macs: np.ndarray  # serving cost of each frame
    listed: np.ndarray  # whether the camera was under `problems` at each frame
    learning_passes: float  # a frame
    decisions: list[dict]

    def scores(self, answer: str = "class_id") -> Scores:
        return score(self.answers[answer], self.labels)

    @property
    def right(self) -> np.ndarray:
        return self.answers["class_id"] == self.labels

    def by_condition(self) -> np.ndarray:
        return np.array([100 * self.right[self.condition == each].mean() for each in np.unique(self.condition)])

    def second_half(self, condition: int = 0) -> "Outcome":
        during = np.flatnonzero(self.condition == condition)
        late = during[len(during) // 2 :]
        cut = {name: getattr(self, name)[late] for name in ("labels", "condition", "macs", "listed")}
        return replace(self, answers={name: values[late] for name, values in self.answers.items()}, **cut)


@cache
def file_digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


@cache
def code_digest() -> str:
    packages = (edgetailor, edgetailor_client, edgetailor_models)
    files = [file for package in packages for file in sorted(Path(package.__file__).parent.rglob("*.py"))]
    return hashlib.sha256("".join(map(file_digest, [*files, Path(__file__)])).encode()).hexdigest()


def remember_teacher(folder: Path) -> None:
    """Seeds of a real shift hold the same frames. The teacher's work is still counted in full."""
    from edgetailor_models.networks import pyramid, teacher

    code = hashlib.sha256((inspect.getsource(teacher) + inspect.getsource(pyramid)).encode()).hexdigest()[:12]
    database, embed = sqlite3.connect(folder / f"teacher-{code}.db", timeout=120), teacher.Teacher.embed
    database.executescript("pragma journal_mode=wal; create table if not exists f(k blob primary key, v blob)")

    def remembered(self: teacher.Teacher, frames: np.ndarray) -> np.ndarray:
        keys = [hashlib.sha1(frame.tobytes() + bytes([self.size])).digest() for frame in frames]
        found = {key: row[0] for key in keys for row in database.execute("select v from f where k = ?", [key])}
        if new := [index for index, key in enumerate(keys) if key not in found]:
            made = {keys[index]: each.tobytes() for index, each in zip(new, embed(self, frames[new]), strict=True)}
            with database:
                database.executemany("insert or replace into f values (?, ?)", made.items())
            found |= made
        return np.stack([np.frombuffer(found[key], np.float32) for key in keys])

    teacher.Teacher.embed = remembered


def start_replay(
    bundle: Bundle, method: Method = Method.DEFAULT, fps: float = DEFAULT_FPS, without: tuple = (), settings: tuple = ()
) -> Replay:
    config = Config(learning=Learning(method=method))
    if method is not Method.DEFAULT:
        return Replay(bundle, config, fps)
    from edgetailor.learning.default import DefaultMethod
    from edgetailor.learning.learner import Learner
    from edgetailor.learning.metered import MeteredModel
    from edgetailor.learning.settings import Settings
    from edgetailor.learning.stages.order import STAGES

    if strangers := set(without) - {"teacher", *(stage.__name__ for stage in STAGES)}:
        raise ValueError(f"there is no stage {min(strangers)}")
    if "teacher" in without:
        bundle = Bundle(bundle.path, bundle.manifest.model_copy(update={"teacher": None}))
    model, stages = MeteredModel(bundle), [stage for stage in STAGES if stage.__name__ not in without]
    return Replay(bundle, config, fps, Learner(model, DefaultMethod(model, Settings(**dict(settings)), stages)))


def run_trial(trial: Trial) -> Outcome:
    bundle = Bundle.open(trial.bundle)
    manifest = bundle.manifest
    stream = read_stream(trial.stream, manifest.classes)
    replay = start_replay(bundle, trial.method, trial.fps, trial.without, trial.settings)
    chosen, slips, offsets = np.random.default_rng(0).random((3, len(stream.images)))
    results, listed = [], []
    for index, frame in enumerate(stream.images):
        results.append(replay.step(frame))
        listed.append(bool(replay.exchange.problems()))
        if trial.wrong_labels is not None and chosen[index] < LABELLED_SHARE:
            slip = 1 + int(offsets[index] * (len(manifest.classes) - 1)) if slips[index] < trial.wrong_labels else 0
            label = manifest.classes[(stream.labels[index] + slip) % len(manifest.classes)]
            replay.correct(results[-1].frame_id, label)
    answers = columns(results)
    return Outcome(
        {name: answers[name] for name in ("class_id", "steady_class_id", "unknown", "confidence", "model_version")},
        stream.labels,
        stream.condition,
        np.take([stage.macs for stage in manifest.stages], answers["exit"] - 1),
        np.array(listed),
        replay.status()["learner"]["macs"] / manifest.full_macs / len(results),
        replay.decisions,
    )


def prepare_worker(folder: Path) -> None:
    keep_freed_memory()
    remember_teacher(folder)


def run_all(trials: list[Trial], folder: Path, jobs: int) -> dict[Trial, Outcome]:
    folder.mkdir(parents=True, exist_ok=True)
    files = {trial: folder / f"{trial.key}.pickle" for trial in trials}
    missing = {file: trial for trial, file in files.items() if not file.exists()}
    with ProcessPoolExecutor(jobs, get_context("spawn"), prepare_worker, (folder,)) as pool:
        for file, outcome in zip(missing, pool.map(run_trial, missing.values()), strict=True):
            file.write_bytes(pickle.dumps(outcome))
    return {trial: pickle.loads(file.read_bytes()) for trial, file in files.items()}
