"""Fits the teacher's head to the source. `views` is a balanced sample, of which a part has a camera's faults."""

import numpy as np
import torch
from safetensors import numpy as safetensors
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from edgetailor_models.bundle import TeacherSpec
from edgetailor_models.data.augmentation import with_faults
from edgetailor_models.data.labelled import Labelled
from edgetailor_models.networks.linear import cross_entropy, fit_linear
from edgetailor_models.networks.teacher import Teacher

MOST_VIEWS = 900
MOST_VIEWS_AN_IMAGE = 3
SPOILT_EVERY = 3
PULL = 1e-4


def pack_teacher(teacher: Teacher, data: Labelled) -> tuple[TeacherSpec, bytes]:
    teacher.half().float()  # as it will be stored
    views = source_views(data)
    features, labels = torch.from_numpy(teacher.embed(views.images)), torch.from_numpy(views.labels)
    weight, bias = fit_linear(features, len(data.classes), lambda logits: cross_entropy(logits, labels).mean(), PULL)
    tensors = {name: value.cpu().half().numpy() for name, value in teacher.state_dict().items()}
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        teacher.cpu().model(torch.zeros(1, 3, teacher.size, teacher.size))
    spec = TeacherSpec(arch=teacher.arch, size=teacher.size, macs=counter.get_total_flops() // 2)
    return spec, safetensors.save(tensors | {"head.weight": weight.numpy(), "head.bias": bias.numpy()})


def source_views(data: Labelled) -> Labelled:
    """Where images are few, each also comes again, spoilt."""
    order = data.classes_in_turn()
    count = min(max(MOST_VIEWS, len(data.classes)), MOST_VIEWS_AN_IMAGE * len(order))
    chosen = data.subset(np.resize(order, count))
    spoilt = (np.arange(count) >= len(order)) | (np.random.default_rng(0).integers(SPOILT_EVERY, size=count) == 0)
    return Labelled(with_faults(chosen.images, spoilt), chosen.labels, data.classes)
