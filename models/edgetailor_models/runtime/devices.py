"""The torch device for serving, learning or training."""

import os

import torch
from torch import nn

from edgetailor_models.errors import UserError

CPU_ADVICE = "or use the CPU, with --engine cpu for serving and CUDA_VISIBLE_DEVICES= for anything else"


def working_device(cuda: bool) -> torch.device:
    """A torch built for another board may see the GPU and fail only on real work. The CPU never stands in silently."""
    if not cuda:
        return torch.device("cpu")
    try:
        layers = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Flatten(), nn.Linear(288, 2)).to("cuda")
        layers(torch.ones(2, 3, 8, 8).to("cuda")).sum().backward()
        torch.cuda.synchronize()
    except (RuntimeError, AssertionError) as error:
        raise UserError(
            f"torch {torch.__version__} cannot use the GPU ({str(error).splitlines()[0][:120]}); install the torch "
            f"for this board and join the groups video and render, {CPU_ADVICE}"
        ) from error
    return torch.device("cuda")


def training_device() -> torch.device:
    """The GPU if torch sees one; under torchrun, this process's own."""
    if working_device(torch.cuda.is_available()).type == "cpu":
        return torch.device("cpu")
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))


def gpu_memory_mb() -> float:
    """On a Jetson it comes out of the same memory as all else, yet no process's size need show it."""
    return torch.cuda.memory_reserved() / 1e6 if torch.cuda.is_initialized() else 0.0
