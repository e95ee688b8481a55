"""The public weights that training starts from, and the teacher's."""

from pathlib import Path

from edgetailor_models.data.preprocess import Framing
from edgetailor_models.errors import UserError
from edgetailor_models.networks.architectures import build_network, timm_settings
from edgetailor_models.networks.checkpoints import read_checkpoint
from edgetailor_models.networks.staged import StagedNetwork
from edgetailor_models.networks.teacher import TEACHER, Teacher, teacher_size


def pretrained_network(arch: str, classes: int, framing: Framing, exits: bool, source: str) -> StagedNetwork:
    otherwise = "--pretrained a folder that holds its model.safetensors, or --pretrained none to start from scratch"
    file = _weights_file(arch, source, otherwise)
    tensors = read_checkpoint(file)
    mismatch = UserError(f"{file} does not hold the weights of {arch}; check --arch and --pretrained")
    try:
        overlay = {"state_dict": dict(tensors), "custom_load": False}
        network = build_network(arch, classes, framing, exits, pretrained=True, pretrained_cfg_overlay=overlay)
    except (RuntimeError, KeyError) as error:
        raise mismatch from error
    # timm leaves whatever a file lacks untrained, without a word.
    wanted = (
        foreign for own, foreign in network.foreign_names.items() if own.endswith("weight") and "classifier" not in own
    )
    if not tensors.keys() >= set(wanted):
        raise mismatch
    return network


def pretrained_teacher(source: str, framing: Framing) -> Teacher:
    file = _weights_file(TEACHER, source, "--teacher a folder that holds its model.safetensors, or --no-teacher")
    overlay = {"state_dict": read_checkpoint(file), "custom_load": False}
    try:
        return Teacher(TEACHER, teacher_size(framing.height), pretrained=True, pretrained_cfg_overlay=overlay)
    except (RuntimeError, KeyError) as error:
        raise UserError(f"{file} does not hold the weights of {TEACHER}; check --teacher") from error


def _weights_file(arch: str, source: str, otherwise: str) -> Path:
    """`source` is "hub", a weights file, or a folder that holds model.safetensors."""
    if source != "hub":
        return Path(source, "model.safetensors") if Path(source).is_dir() else Path(source)
    from huggingface_hub import hf_hub_download

    repository = timm_settings(arch).hf_hub_id
    try:
        return Path(hf_hub_download(repository, "model.safetensors"))
    except Exception as error:  # the hub's client raises its HTTP library's errors too
        raise UserError(f"cannot download {repository or arch} ({type(error).__name__}); give {otherwise}") from error
