import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from edgetailor.serving.cascade import run_cascade
from edgetailor.serving.engine import OnnxEngine
from edgetailor_models.architectures import ARCHITECTURES, build_network, load_weights, network_of, weights_of
from edgetailor_models.calibration import NEVER, exit_shares, exits_taken, fit_ladder, thresholds_for
from edgetailor_models.errors import UserError
from edgetailor_models.evaluation import run_all_exits
from edgetailor_models.losses import content_loss, exits_cross_entropy, fusion_loss
from edgetailor_models.packing import pack
from edgetailor_models.preprocess import InputSpec
from edgetailor_models.staged import IMAGE
from edgetailor_models.training import Recipe, Trainer


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_the_engine_matches_torch_at_every_exit_with_patched_weights(arch, lab, tmp_path):
    torch.manual_seed(0)
    network, spec = build_network(arch, 10), InputSpec.fitted_to(lab.images)
    bundle = pack(network, arch, spec, *lab.balanced_sample(60).hold_out(), tmp_path / "bundle")
    rng = np.random.default_rng(0)
    changes = {name: w * rng.uniform(1, 2, w.shape).astype(np.float32) for name, w in bundle.weights.items()}
    load_weights(network, changes)
    carry = {IMAGE: spec.normalise(lab.images[:3])}
    served = [stage(carry)[0] for stage in OnnxEngine(bundle).compile(changes)]
    np.testing.assert_allclose(served, run_all_exits(network, spec, lab.images[:3]).logits, rtol=1e-3, atol=1e-4)
    millions = [round(stage.macs / 1e6) for stage in bundle.manifest.stages]
    assert millions == {"mafdnet": [13, 29, 42, 47, 56, 59], "mafdnet-tiny": [6, 8, 10], "resnet20": [41]}[arch]


def test_a_confident_frame_never_reaches_later_stages(bundle, field):
    first = OnnxEngine(bundle).compile({})[0]
    image = bundle.manifest.input.normalise(field.images[:1])
    assert run_cascade([first, None, None], image, [0.2, 0, 0]).exit == 0
    with pytest.raises(TypeError):
        run_cascade([first, None, None], image, [NEVER, 0, 0])


def test_the_three_losses_reach_every_weight_of_mafdnet():
    network = build_network("mafdnet", 10).train()
    carry = {IMAGE: torch.randn(4, 3, 32, 32, generator=torch.Generator().manual_seed(0))}
    (exits_cross_entropy(list(network.exits(carry)), torch.arange(4)) + network.auxiliary_loss(carry)).backward()
    assert [name for name, weight in network.named_parameters() if weight.grad is None] == []


@pytest.mark.parametrize("difference, loss", [(0.05, 0), (-0.5, 0.125), (3, 2.5)])
def test_fusion_loss_has_a_dead_zone_then_a_square_then_a_line(difference, loss):
    assert fusion_loss(torch.zeros(2), torch.full((2,), float(difference))).item() == pytest.approx(loss)


def test_content_loss_compares_each_scale_with_the_shrunken_image():
    images = torch.arange(16.0).reshape(1, 1, 4, 4)
    assert content_loss([images + 2, torch.tensor([[[[7.5]]]])], images).item() == pytest.approx(4)


@given(st.floats(0.05, 4), st.integers(2, 6), st.integers(0, 99))
def test_thresholds_give_each_exit_its_geometric_share(rate, exits, seed):
    confidence = np.random.default_rng(seed).random((exits, 1000))
    shares = exit_shares(rate, exits)
    taken = exits_taken(thresholds_for(shares, confidence), confidence)
    np.testing.assert_allclose(np.bincount(taken, minlength=exits) / 1000, shares, atol=0.003)


@given(st.integers(0, 20))
def test_default_thresholds_lose_at_most_half_a_point(seed):
    rng = np.random.default_rng(seed)
    confidence = 1 - rng.random(3000) ** 4 * np.array([[0.5], [0.4], [0.3]])
    correct = rng.random(3000) < confidence
    ladder = fit_ladder(confidence, correct, [1, 2, 3])
    assert ladder[0].accuracy >= correct[-1].mean() - 0.005
    assert ladder[0].mean_macs < 3
    assert ladder[-1].mean_macs == 1


def test_the_trained_model_is_accurate_on_new_images(bundle, field):
    outputs = run_all_exits(network_of(bundle), bundle.manifest.input, field.images)
    assert (outputs.predictions == field.labels).mean(1).min() > 0.85


def test_a_resumed_run_equals_an_unbroken_one(lab, tmp_path):
    data = lab.balanced_sample(40)

    def train(checkpoint, on_step=lambda *_: None, epochs=2):
        torch.manual_seed(0)
        network = build_network("mafdnet-tiny", 10)
        Trainer(network, data, InputSpec.fitted_to(data.images), Recipe(epochs)).run(tmp_path / checkpoint, on_step)
        return weights_of(network)

    def interrupt(epochs_done, loss):
        if epochs_done > 1.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train("broken", interrupt)
    progress = []
    np.testing.assert_equal(train("broken", lambda done, _: progress.append(done)), train("whole"))
    assert min(progress) > 1
    with pytest.raises(UserError, match="other data or options"):
        train("broken", epochs=3)
