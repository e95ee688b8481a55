"""The torch device for serving, learning or training."""

import os

import torch

from edgetailor_models.errors import UserError


def working_device(cuda: bool) -> torch.device:
    """A torch built for another board may see the GPU and fail only on real work. The CPU never stands in silently."""
    if not cuda:
        return torch.device("cpu")
    try:
        layer = torch.nn.Conv2d(3, 8, 3).cuda()
        layer(torch.ones(2, 3, 8, 8, device="cuda")).sum().backward()
        torch.cuda.synchronize()
    except (RuntimeError, AssertionError) as error:
        raise UserError(
            f"torch {torch.__version__} cannot use the GPU ({str(error).splitlines()[0][:120]}); install the torch "
            'for this board and join the groups video and render, or set engine = "torch" under [serving] for the CPU'
        ) from error
    return torch.device("cuda")


def training_device() -> torch.device:
    """The GPU if torch sees one; under torchrun, this process's own."""
    if working_device(torch.cuda.is_available()).type == "cpu":
        return torch.device("cpu")
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
