"""Fits a pretrained backbone's new classifiers first. Fine-tuning would bend good features to suit random ones."""

import torch
from torch import Tensor
from torch.nn import functional as F

from edgetailor_models.data.labelled import Labelled
from edgetailor_models.data.preprocess import InputSpec
from edgetailor_models.networks.evaluation import run_all_exits
from edgetailor_models.networks.linear import fit_linear
from edgetailor_models.networks.staged import StagedNetwork

PROBED_IMAGES = 2000
PULL = 60.0


def fit_classifiers(network: StagedNetwork, spec: InputSpec, data: Labelled) -> None:
    sample = data.balanced_sample(PROBED_IMAGES)

    def loss(logits: Tensor) -> Tensor:
        return F.cross_entropy(logits, torch.from_numpy(sample.labels))

    for stage, features in zip(network.stages, run_all_exits(network, spec, sample).features, strict=True):
        if stage not in network.attached_exits():
            # Each dimension's spread counts as 1, and the pull fades as the images grow in number.
            pull = PULL / features.size
            weight, bias = fit_linear(torch.from_numpy(features), len(data.classes), loss, pull)
            stage.get_submodule("classifier").load_state_dict({"weight": weight, "bias": bias})
