"""Fits a pretrained backbone's new classifier first. Fine-tuning would bend good features to suit a random one."""

import torch
from torch.nn import functional as F

from edgetailor_models.data.labelled import Labelled
from edgetailor_models.data.preprocess import InputSpec
from edgetailor_models.networks.evaluation import run_all_exits
from edgetailor_models.networks.staged import StagedNetwork

PROBED_IMAGES = 4000
STEPS = 60
PULL = 15.0


def fit_classifier(network: StagedNetwork, spec: InputSpec, data: Labelled) -> None:
    sample, classifier = data.balanced_sample(PROBED_IMAGES), network.stages[-1].get_submodule("classifier")
    features, labels = (
        torch.from_numpy(run_all_exits(network, spec, sample).features[-1]),
        torch.from_numpy(sample.labels),
    )
    centre = features.mean(0)
    scale = (features - centre).std() + 1e-9
    weight, bias = (torch.zeros(value.shape, requires_grad=True) for value in classifier.parameters())
    optimiser = torch.optim.LBFGS([weight, bias], max_iter=STEPS, line_search_fn="strong_wolfe")

    def objective() -> torch.Tensor:
        optimiser.zero_grad()
        loss = F.cross_entropy(F.linear((features - centre) / scale, weight, bias), labels)
        loss = loss + PULL * weight.square().sum() / len(labels)
        loss.backward()
        return loss

    optimiser.step(objective)
    classifier.load_state_dict({"weight": weight / scale, "bias": bias - weight @ centre / scale})
