"""Fits a linear classifier to fixed features."""

from collections.abc import Callable

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.nn import functional as F

BIAS_PULL = 0.1  # as a share of the weights'


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return F.cross_entropy(logits, targets, reduction="none")


def fit_linear(
    features: Tensor, classes: int, loss: Callable[[Tensor], Tensor], pull: float, steps: int = 50
) -> tuple[Tensor, Tensor]:
    """The weight and bias whose logits minimise `loss`. Features are standardised, so one `pull` suits any model.

    SciPy does the steps, since the first use of torch.optim loads the compiler, which takes seconds.
    """
    centre = features.mean(0)
    scale = (features - centre).square().sum(1).mean().sqrt() + 1e-9
    inputs = F.pad((features - centre) / scale, (0, 1), value=BIAS_PULL**-0.5)

    def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
        weight = torch.tensor(values, dtype=torch.float32).view(classes, -1).requires_grad_()
        with torch.enable_grad():
            total = loss(inputs @ weight.T) + pull * weight.square().sum()
        return float(total.detach()), torch.autograd.grad(total, weight)[0].double().numpy().ravel()

    options = {"maxfun": steps, "maxiter": steps, "gtol": 1e-7}
    found = minimize(objective, np.zeros(classes * inputs.shape[1]), jac=True, method="L-BFGS-B", options=options)
    fitted = torch.tensor(found.x, dtype=torch.float32).view(classes, -1)
    weight = fitted[:, :-1] / scale
    return weight, fitted[:, -1] * BIAS_PULL**-0.5 - weight @ centre
