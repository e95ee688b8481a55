import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from edgetailor_models.data.preprocess import Framing, InputSpec
from edgetailor_models.errors import UserError
from edgetailor_models.export.calibration import exit_shares, exits_taken, fit_ladder, thresholds_for
from edgetailor_models.networks.architectures import build_network, network_of, weights_of
from edgetailor_models.networks.evaluation import run_all_exits
from edgetailor_models.networks.losses import content_loss, distillation_loss, fusion_loss
from edgetailor_models.networks.mafdnet import Block
from edgetailor_models.networks.presets import PRESETS
from edgetailor_models.networks.staged import IMAGE, Exit
from edgetailor_models.training.loop import Objective, Trainer
from edgetailor_models.training.recipe import Recipe

FRAMING = Framing.rgb(32)


def losses_of(arch, framing=FRAMING, **switches):
    network = build_network(arch, 10, framing).train()
    images = torch.randn(2, 3, *framing.shape[:2], generator=torch.Generator().manual_seed(0))
    Objective(network, Recipe(arch, 1, **switches))(images, torch.arange(2)).backward()
    return network, [name for name, weight in network.named_parameters() if weight.grad is None]


@pytest.mark.parametrize("arch", [name for name in PRESETS if "imagenet-" not in name])
def test_the_three_losses_reach_every_weight_of_each_preset(arch):
    assert losses_of(arch, Framing.rgb(64 if "imagenet" in arch else 32))[1] == []


def test_the_ablations_remove_what_they_name():
    def parts(arch):
        blocks = [each for each in build_network(arch, 10, FRAMING).modules() if isinstance(each, Block)]
        return any(b.fuses for b in blocks), any(b.skips for b in blocks), len(blocks[-1].layers)

    assert [parts(f"mafdnet{end}") for end in ("", "-bf", "-nf", "-growing")] == [
        (True, True, 4),
        (False, True, 4),
        (True, False, 4),
        (True, True, 12),
    ]
    assert {name.split(".")[0] for name in losses_of("mafdnet-tiny", content_loss=False)[1]} == {"decoders"}
    network, carry = build_network("mafdnet-tiny", 10, FRAMING).train(), {IMAGE: torch.randn(4, 3, 32, 32)}
    list(network.exits(carry))
    assert network.auxiliary_loss(carry, content=False) > network.auxiliary_loss(carry, False, False) == 0


def test_distillation_teaches_early_exits_and_leaves_the_last_alone():
    early, last = (torch.tensor([logits], requires_grad=True) for logits in ([0.0, 0.0], [4.0, 0.0]))
    distillation_loss([Exit(early, None), Exit(last, None)]).backward()
    assert early.grad[0, 0] < 0 < early.grad[0, 1] and last.grad is None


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
    ladder = fit_ladder(confidence, correct, [1, 2, 3], confidence.shape[1])
    assert ladder[0].accuracy >= correct[-1].mean() - 0.005
    assert ladder[0].mean_macs < 3
    assert ladder[-1].mean_macs == 1


def test_the_trained_model_is_accurate_on_new_images(bundle, field):
    outputs = run_all_exits(network_of(bundle), bundle.manifest.input, field)
    assert (outputs.predictions == field.labels).mean(1).min() > 0.85


def test_a_resumed_run_equals_an_unbroken_one(lab, tmp_path):
    data = lab.balanced_sample(40)

    def train(checkpoint, on_step=lambda *_: None, epochs=2):
        torch.manual_seed(0)
        network = build_network("mafdnet-tiny", 10, FRAMING)
        Trainer(network, data, InputSpec.fitted_to(FRAMING, data.images), Recipe("mafdnet-tiny", epochs)).run(
            tmp_path / checkpoint, on_step
        )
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
