import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.special import softmax
from torch.utils.flop_counter import FlopCounterMode

from edgetailor.learning.buffers import Picture, TailBuffer, classes_of, frames_of
from edgetailor.learning.detect.spectra import Spectra
from edgetailor.learning.learner import Learner
from edgetailor.learning.metered import MeteredModel
from edgetailor.learning.objectives import balanced_focal_loss, class_balance, mmd
from edgetailor.learning.settings import Settings
from edgetailor.learning.smote import balanced_batch
from edgetailor.learning.stages.calibration import best_scale
from edgetailor.learning.stages.corruption import CorruptionFitter
from edgetailor.learning.stages.labelling import _lesson_of_labels, balanced, neighbour_votes
from edgetailor.learning.stages.rehearsal import ridge_fit
from edgetailor.learning.stages.selection import sees_more_clearly
from edgetailor.learning.stages.statistics import estimate_mix, expected_moments, matched_statistics, matching
from edgetailor.messages import Sample
from edgetailor.method import Method
from edgetailor.serving.steady import SteadyFilter
from edgetailor_models.data.preprocess import Framing
from edgetailor_models.networks.linear import cross_entropy, fit_linear
from edgetailor_models.runtime.ood import ClassGeometry
from support import filmed

seeds = st.integers(0, 999)


def normal(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


@given(seeds)
def test_mmd_is_zero_for_one_set_symmetric_and_grows_with_a_shift(seed):
    a, b = normal(seed, 2, 24, 6)
    assert mmd(a, a).item() == pytest.approx(0, abs=1e-5)
    assert mmd(a, b).item() == pytest.approx(mmd(b, a).item(), abs=1e-5)
    assert 0 < mmd(a, b) < mmd(a, b + 2)


@given(st.lists(st.integers(1, 5000), min_size=2, max_size=8))
def test_class_factors_follow_the_effective_number_of_samples(counts):
    weighted = class_balance(torch.tensor(counts)).numpy() * (1 - 0.999 ** np.array(counts))
    np.testing.assert_allclose(weighted, weighted[0], rtol=1e-4)


def test_focal_loss_is_equation_one():
    loss = balanced_focal_loss(torch.tensor([[0.8, 0.2]]).log(), torch.tensor([1]), torch.tensor([5, 5]))
    assert loss.item() == pytest.approx(-(0.8**2) * np.log(0.2))


@given(st.lists(st.integers(0, 4), min_size=1, max_size=40), seeds)
def test_smote_balances_any_batch_within_each_class(labels, seed):
    rng, labels = np.random.default_rng(seed), np.array(labels)
    frames = rng.random((len(labels), 2, 3)).astype(np.float32)
    batch, classes = balanced_batch(frames, labels, 32, rng)
    assert batch.shape == (32, 2, 3) and np.ptp(np.bincount(classes)[np.unique(labels)]) <= 1
    for frame, label in zip(batch, classes, strict=True):
        own = frames[labels == label]
        assert np.all(own.min(0) - 1e-6 <= frame) and np.all(frame <= own.max(0) + 1e-6)


def test_smote_invents_samples_on_a_class_border():
    frames = np.r_[np.arange(20.0), 5.1, 5.2, 5.3, 5.4][:, None]
    batch, classes = balanced_batch(frames, np.r_[[0] * 20, [1] * 4], 32, np.random.default_rng(0))
    assert len(np.unique(batch[classes == 1])) > 4


@given(st.lists(st.integers(0, 3), max_size=200))
def test_the_buffer_is_bounded_and_keeps_rare_classes(labels):
    buffer = TailBuffer(12, 5)
    for label in [4, 4, *labels]:
        buffer.add(Picture(np.array([label]), label))
    frames, classes = frames_of(buffer.pictures()), classes_of(buffer.pictures())
    assert len(buffer) == len(frames) == min(12, len(labels) + 2)
    assert buffer.counts()[4] == 2 and frames.ravel().tolist() == classes.tolist()


@given(seeds, st.floats(0.1, 10), st.floats(-5, 5))
def test_matched_statistics_undo_a_gain_and_an_offset(seed, gain, offset):
    source, expected = ((mean, deviation**2 + 0.1) for mean, deviation in normal(seed, 2, 2, 5))
    mean, variance = matched_statistics(source, expected, (gain * expected[0] + offset, gain**2 * expected[1]), 0)
    x = normal(seed + 1, 5)
    torch.testing.assert_close(
        (gain * x + offset - mean) / variance.sqrt(), (x - source[0]) / source[1].sqrt(), atol=1e-3, rtol=1e-3
    )


def test_mix_aware_statistics_do_not_mistake_one_class_for_drift(bundle, field):
    model, frames = MeteredModel(bundle), field.images[field.labels == 4]

    def accuracy_after(mix):
        model.load({})
        with matching(model, expected_moments(model, mix)):
            return np.mean(model.forward(frames)[-1].logits.argmax(1).numpy() == 4)

    mix = estimate_mix(model.forward(frames)[-1].logits.softmax(1).numpy())
    assert accuracy_after(mix) > 0.9 > 0.5 > accuracy_after(np.full(10, 0.1))


@given(seeds)
def test_ridge_fit_runs_from_the_data_to_the_prior(seed):
    inputs, (true, prior) = normal(seed, 200, 6), normal(seed + 1, 2, 3, 6)
    for strength, expected in [(1e-8, true), (1e8, prior)]:
        torch.testing.assert_close(ridge_fit(inputs, inputs @ true.T + 5, prior, strength), expected, atol=1e-3, rtol=0)


@given(seeds)
def test_the_spectrum_inverts(seed):
    frames, spectra = (
        np.random.default_rng(seed).integers(256, size=(2, 32, 32, 3), dtype=np.uint8),
        Spectra(Framing.rgb(32)),
    )
    np.testing.assert_allclose(spectra.invert(spectra.transform(frames)), frames, atol=1e-2)


@pytest.mark.parametrize("gain, noise", [(1, 0), (0.3, 0), (1, 15), (0.4, 8)])
def test_the_corruption_model_tells_gain_from_noise_without_pairs(gain, noise):
    rng, spectra = np.random.default_rng(0), Spectra(Framing.rgb(32))
    texture = sum(
        ndimage.gaussian_filter(rng.normal(size=(500, 32, 32, 3)), (0, s, s, 0)) * s**1.5 for s in (0.5, 1, 3)
    )
    source, others = np.split(128 + 12 * texture * rng.lognormal(0, 0.5, (500, 1, 1, 1)), [300])
    target = gain * others + rng.normal(0, noise, others.shape)
    fitted = CorruptionFitter(spectra, spectra.transform(source)).fit(spectra.transform(target))
    assert np.median(fitted.gain[0, spectra.is_outline]) == pytest.approx(gain, rel=0.2)
    assert np.median(fitted.noise[0]) == pytest.approx(noise, abs=0.15 * noise + 0.5)


def test_the_steady_filter_mends_runs_and_leaves_shuffled_frames_alone():
    rng = np.random.default_rng(0)
    labels = rng.integers(10, size=150).repeat(20)
    odds = np.exp(2 * rng.normal(size=(3000, 10)) + 4 * np.eye(10)[labels])
    odds, alone = odds / odds.max(1, keepdims=True), np.mean(odds.argmax(1) == labels)
    for order, least in [(np.arange(3000), alone + 0.2), (rng.permutation(3000), alone - 0.02)]:
        steady = SteadyFilter(10)
        assert np.mean([steady.update(each) for each in odds[order]] == labels[order]) > least


@given(seeds)
def test_the_serving_shortcut_for_unknown_agrees_with_the_distance(seed):
    rng, labels = np.random.default_rng(seed), np.arange(200) % 4
    features = (3 * np.eye(8)[labels] + rng.random((200, 8))).astype(np.float32)
    geometry = ClassGeometry.fit(features[:100], labels[:100], features[100:], labels[100:])
    claimed = np.r_[labels[:50], labels[:50] ^ 1]
    flags = [geometry.is_unknown(*pair) for pair in zip(features[:100], claimed, strict=True)]
    assert flags == (geometry.distance(features[:100], claimed) > geometry.unknown_beyond).tolist()
    assert all(flags[50:]) and np.mean(flags[:50]) < 0.2


@given(seeds)
def test_the_probe_marks_strange_frames_only_if_they_are_alike(seed):
    rng, labels = np.random.default_rng(seed), np.arange(400) % 8
    features = (4 * np.eye(40)[labels] + rng.normal(1, 0.5, (400, 40))).astype(np.float32)
    lenient = ClassGeometry(np.zeros((40, 1)), np.zeros((8, 1)), np.ones(1))
    for strange, expected in [(labels == 7, labels == 7), (rng.random(400) < 0.125, labels < 0)]:
        stored = lenient.with_probe(features[:300], strange[:300]).to_statistics(0)
        marked = [ClassGeometry.stored(stored, 0).is_unknown(each, 0) for each in features[300:]]
        assert np.mean(marked == expected[300:]) > 0.95


def test_the_meter_agrees_with_torchs_flop_counter(bundle, field):
    samples = [Sample(number, "gate", frame, 0) for number, frame in enumerate(filmed(field, "fog", 230)[0])]
    for method in (Method.DEFAULT, Method.PAPER):
        learner = Learner.for_method(method, bundle)
        learner.adaptation.observe(samples, 0)
        learner.model.macs = 0
        with FlopCounterMode(display=False) as counter:
            while job := learner.next_job():
                job.run_task()
                learner.advance(job)
        assert learner.report().status["steps"]
        assert 0.98 < learner.model.macs / (counter.get_total_flops() / 2) < 1.15


def test_only_a_clearer_view_counts():
    logits = np.random.default_rng(0).normal(size=(500, 5))
    assert sees_more_clearly(softmax(2 * logits, 1), softmax(logits, 1))
    assert not sees_more_clearly(softmax(np.roll(logits, 1, 1), 1), softmax(logits, 1))


@given(seeds)
def test_balancing_undoes_a_bias_and_leaves_sure_frames_alone(seed):
    rng, labels = np.random.default_rng(seed), np.arange(400) % 4
    logits = 3 * np.eye(4)[labels] + rng.normal(size=(400, 4))
    biased, skewed = logits + np.array([3, 0, 0, -1]), 20 * np.eye(4)[labels // 3]
    assert np.mean(balanced(biased, 2).argmax(1) == labels) > np.mean(biased.argmax(1) == labels) + 0.15
    np.testing.assert_array_equal(balanced(skewed, 2).argmax(1), labels // 3)


@given(seeds)
def test_neighbours_mend_scattered_errors_and_nobody_votes_for_itself(seed):
    rng, labels = np.random.default_rng(seed), np.arange(120) % 3
    places = rng.normal(size=(3, 40))[labels] + 0.7 * rng.normal(size=(120, 40))
    places -= places.mean(0)
    votes = neighbour_votes(places / np.linalg.norm(places, axis=1, keepdims=True), Settings())
    noisy = np.where(rng.random(120) < 0.3, rng.integers(3, size=120), labels)
    assert np.mean((votes @ np.eye(3)[noisy]).argmax(1) == labels) > 0.93 and np.abs(votes.diagonal()).max() < 0.1


@given(seeds, st.floats(0.5, 2))
def test_temperature_scaling_finds_the_scale_that_made_the_targets(seed, scale):
    logits = 2 * np.random.default_rng(seed).normal(size=(2000, 5))
    assert best_scale(logits, softmax(scale * logits, 1)) == pytest.approx(scale, rel=0.06)


@given(seeds, st.floats(0.01, 100))
def test_a_linear_fit_does_not_depend_on_the_features_units(seed, unit):
    features, labels = normal(seed, 60, 5), normal(seed + 1, 60, 3).argmax(1)
    logits = []
    for inputs in (features, unit * (features + 3)):
        weight, bias = fit_linear(inputs, 3, lambda logits: cross_entropy(logits, labels).mean(), 0.01)
        logits.append(inputs @ weight.T + bias)
    torch.testing.assert_close(*logits, atol=0.02, rtol=0)


def test_labels_of_a_few_classes_favour_none_overall():
    rng = np.random.default_rng(0)
    places, logits = rng.normal(size=(200, 32)).astype("f4"), rng.normal(size=(200, 10)).astype("f4")
    lesson = _lesson_of_labels(logits, places, np.arange(8) % 2)
    assert ((logits + lesson).argmax(1)[-8:] == np.arange(8) % 2).all() and np.abs(lesson.mean(0)).max() < 1e-3
