"""Frames that leave at the first exit because a like one was checked at the last."""

import numpy as np
import pytest

from edgetailor.config import Config, Learning, Serving
from edgetailor.evaluating.replay import columns
from edgetailor.serving.pipeline import Job, Pipeline
from edgetailor.serving.semantic_cache import LONGEST_RUN, SemanticCache
from edgetailor_models.bundle import threshold_name
from edgetailor_models.export.calibration import NEVER

SURE, DOUBTFUL = np.array([1, 1e-3]), np.array([1, 0.9])
SHUT = {threshold_name(exit): np.array([value]) for exit, value in enumerate([NEVER, NEVER, 0])}


def at(distance):
    """Features at this cosine distance from those at 0."""
    return np.array([1 - distance, (1 - (1 - distance) ** 2) ** 0.5], np.float32)


def knowing(last_class=0, last_odds=SURE):
    cache = SemanticCache()
    cache.add(cache.look_up(at(0), 0, SURE), last_class, last_odds, False)
    return cache


def play(pipeline, frames, camera="gate"):
    return columns(result for frame in frames for _, result, _ in pipeline.answer([Job(frame, camera, 0)], 0))


def shut(bundle, config):
    pipeline = Pipeline(bundle, config, stage_seconds=[1e-4] * 3)
    pipeline.registry.add(None, SHUT, "")
    return pipeline


@pytest.fixture
def footage(field):
    """Each subject stays for 20 frames, in too much noise for an answer to be reused."""
    frames = field.images[:30].repeat(20, 0)
    return (frames + np.random.default_rng(0).normal(0, 12, frames.shape)).clip(0, 255).astype(np.uint8)


def test_only_a_near_frame_with_the_same_sure_answer_is_a_hit():
    assert knowing().look_up(at(0.02), 0, SURE).hit
    assert not knowing().look_up(at(0.2), 0, SURE).hit
    assert not knowing().look_up(at(0), 1, SURE[::-1]).hit
    assert not knowing().look_up(at(0), 0, DOUBTFUL).hit
    assert not knowing(last_class=1).look_up(at(0), 0, SURE).hit
    assert not knowing(last_odds=DOUBTFUL).look_up(at(0.02), 0, SURE).hit


def test_hits_are_audited_and_a_wrong_one_shrinks_the_radius():
    cache = knowing()
    *hits, audit = (cache.look_up(at(0.02), 0, SURE) for _ in range(LONGEST_RUN + 1))
    assert all(each.hit for each in hits) and not audit.hit
    cache.add(audit, 1, SURE[::-1], False)
    assert [bool(cache.look_up(at(distance) * [1, -1], 0, SURE).hit) for distance in (0.005, 0.015)] == [True, False]


def test_a_fixed_camera_leaves_early_with_the_answers_of_full_depth(bundle, footage):
    quick, deep = (play(shut(bundle, Config(serving=Serving(reuse=reuse))), footage) for reuse in (True, False))
    assert np.mean(quick["exit"] == 1) > 0.6 and set(deep["exit"]) == {3} and not quick["reused"].any()
    assert np.mean(quick["class_id"] == deep["class_id"]) >= 0.995
    assert np.mean(quick["unknown"] == deep["unknown"]) > 0.9


def test_it_speaks_for_no_other_camera_or_version(bundle, footage):
    pipeline = shut(bundle, Config())
    assert play(pipeline, footage[:4])["exit"].tolist() == [3, 1, 1, 1]
    assert play(pipeline, footage[4:6], "door")["exit"].tolist() == [3, 1]
    pipeline.registry.add(None, SHUT, "")
    assert play(pipeline, footage[6:8])["exit"].tolist() == [3, 1]


@pytest.mark.parametrize("learning", [Learning(method="frozen"), Learning(shadow=True)])
def test_a_frozen_model_keeps_to_its_thresholds(bundle, footage, learning):
    assert set(play(shut(bundle, Config(learning=learning)), footage[:20])["exit"]) == {3}
