"""Plays one recording to the frozen model and to the adapting one, side by side."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from edgetailor.config import Config
from edgetailor.evaluating.recordings import Moment
from edgetailor.evaluating.replay import Replay
from edgetailor.events.snapshots import Snapshot, snapshot_of
from edgetailor.method import Method
from edgetailor.serving.visits import Visit
from edgetailor_client.protocol import Result
from edgetailor_models.bundle import Bundle

MOST_PICTURES = 200
DISAGREEMENT_SECONDS = 2.0  # between pictures of one disagreement that goes on
STUCK_SHARE = 0.99
FEWEST_TO_BE_STUCK = 50


class Disagreement(NamedTuple):
    camera: str
    seconds: float
    results: list[Result]
    snapshot: Snapshot


class Run:
    def __init__(self, bundle: Bundle, config: Config) -> None:
        method = config.learning.method
        self.name = "frozen" if method is Method.FROZEN else "adapting"
        self.replay, self.results = Replay(bundle, config), list[Result]()
        self.visits: dict[Visit, Snapshot | None] = {}
        self.replay.pipeline.on_visit = self._note

    def _note(self, visit: Visit) -> None:
        picture, visit.picture = visit.picture, None
        self.visits.setdefault(visit, None)
        if picture and len(self.visits) <= MOST_PICTURES:
            self.visits[visit] = snapshot_of(*picture, self.replay.pipeline.spec)


class Comparison:
    def __init__(self, bundle: Bundle, config: Config) -> None:
        config = config.suited_to(bundle.manifest)
        frozen = config.model_copy(update={"learning": config.learning.model_copy(update={"method": Method.FROZEN})})
        self.runs = [Run(bundle, each) for each in ([frozen] if frozen == config else [frozen, config])]
        self.moments: list[Moment] = []  # without their pixels
        self.disagreements: list[Disagreement] = []
        self.disagreeing_frames, self._spec = 0, bundle.manifest.input
        self._shown_at: dict[tuple[str, ...], float] = {}

    def step(self, moment: Moment) -> None:
        camera, seconds, pixels = moment[:3]
        frame = self._spec.from_array(pixels)
        for run in self.runs:
            run.results.append(run.replay.step(pixels, camera, seconds))
        self.moments.append(moment._replace(pixels=np.empty(0)))
        results = [run.results[-1] for run in self.runs]
        if len({result.label for result in results}) > 1:
            self.disagreeing_frames += 1
            kind = (camera, *(result.label for result in results))
            is_fresh = seconds - self._shown_at.get(kind, -np.inf) >= DISAGREEMENT_SECONDS
            if is_fresh and len(self.disagreements) < MOST_PICTURES:
                self._shown_at[kind] = seconds
                self.disagreements.append(
                    Disagreement(camera, seconds, results, snapshot_of(frame, pixels, self._spec))
                )

    def warnings(self) -> list[str]:
        found = []
        for run in self.runs:
            answers: dict[str, Counter[str]] = {}
            for moment, result in zip(self.moments, run.results, strict=True):
                answers.setdefault(moment.camera, Counter())[result.label] += 1
            for camera, counts in answers.items():
                ((label, count),) = counts.most_common(1)
                if count >= max(FEWEST_TO_BE_STUCK, STUCK_SHARE * counts.total()):
                    found.append(
                        f"the {run.name} model may be stuck: it says {label!r} to {count:,} of {counts.total():,} "
                        f"frames of {camera}. If they show anything else, train on pictures from this camera"
                    )
        return found + self.runs[-1].replay.exchange.problems()
