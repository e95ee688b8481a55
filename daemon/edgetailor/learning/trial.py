"""One small round on the bundle's own images, through every stage, to show that this machine's libraries can learn."""

from dataclasses import replace

import numpy as np

from edgetailor.learning.buffers import Picture
from edgetailor.learning.detect.spectra import Spectra
from edgetailor.learning.guard import Guard
from edgetailor.learning.jobs import Job
from edgetailor.learning.metered import MeteredModel
from edgetailor.learning.settings import Rehearsal, Settings
from edgetailor.learning.stages.contract import Candidate, Round, Source
from edgetailor.learning.stages.order import STAGES
from edgetailor.learning.teaching import show_teacher
from edgetailor_models.bundle import Bundle

PICTURES, HELD_BACK, LABELLED = 24, 8, 4


def try_learning(bundle: Bundle, cuda: bool) -> Candidate:
    model, settings = MeteredModel(bundle, cuda), replace(Settings(), replay_images=PICTURES)
    source = Source(model, Spectra(bundle.manifest.input), settings)
    data = source.images(range(PICTURES + HELD_BACK + LABELLED))
    pictures = list(map(Picture, data.images, data.labels.tolist(), range(len(data.labels))))
    teaching = Job(show_teacher(model, pictures))
    while teaching.advance():
        teaching.run_task()
    learned, held_back, labelled = pictures[:PICTURES], pictures[PICTURES:-LABELLED], pictures[-LABELLED:]
    guard, candidate = Guard(model, settings, held_back, labelled, 0), Candidate()
    rehearsal = None if bundle.manifest.is_opaque else Rehearsal(PICTURES, range(PICTURES), 1.0, 0.25)
    counts, rng = np.zeros(model.classes), np.random.default_rng(0)
    round = Round(source, candidate, True, rehearsal, learned, guard, learned, guard, labelled, counts, rng)
    for stage in STAGES:
        candidate = stage(candidate, round)
    guard.validate(candidate.weights)
    return candidate
