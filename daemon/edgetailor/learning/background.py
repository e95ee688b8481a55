"""A fixed camera's usual scene keeps the answer that it got when it was seen best, while only its light changes."""

import numpy as np

from edgetailor.learning.buffers import Picture, frames_of
from edgetailor.learning.detect.duplicates import Deduplicator
from edgetailor.learning.guard import read
from edgetailor.learning.jobs import Steps, compute
from edgetailor.learning.metered import MeteredModel
from edgetailor.learning.settings import Settings
from edgetailor_models.bundle import Weights, split_weights


def look_at_background(scenes: Deduplicator, model: MeteredModel, live: Weights, settings: Settings) -> Steps[None]:
    if (scene := scenes.background) is None:
        return
    frames = frames_of(list(scene.frames))
    # Weights that were taught a view would only confirm it, so to replace one they must see clearly better.
    handicap = 0.0 if scene.forget_if_changed() else settings.clearer_by
    for weights, margin in [({}, 0.0), *([(live, handicap)] if live else [])]:
        backbone, heads = split_weights(weights)
        reading = read(model, heads, (yield from compute(model.features, backbone, frames)))
        if not reading.unknown.all():
            scene.remember(float(reading.proxy_score.mean()) - margin, int(np.bincount(reading.answers).argmax()))


def scene_pictures(scenes: Deduplicator) -> list[Picture]:
    """Its latest frames, labelled with that answer."""
    scene = scenes.background
    if not (scene and scene.clearest):
        return []
    return [Picture(each.frame, scene.clearest.class_id, each.frame_id) for each in scene.frames]
