from pathlib import Path
from typing import Annotated

from typer import Option

from edgetailor.cli.options import BundlePath
from edgetailor.cli.output import say
from edgetailor_models.errors import UserError


def export(
    bundle: BundlePath,
    onnx: Annotated[Path | None, Option(metavar="FILE", help="The whole network to its last exit, float32.")] = None,
    weights: Annotated[Path | None, Option(metavar="FILE", help="Half-precision safetensors, for import.")] = None,
) -> None:
    """Write a bundle's network as one ONNX file, or its weights."""
    if not (onnx or weights):
        raise UserError("nothing to export; give --onnx FILE or --weights FILE")
    from safetensors.numpy import save

    from edgetailor_models.architectures import network_of
    from edgetailor_models.bundle import Bundle
    from edgetailor_models.graphs import export_whole

    opened = Bundle.open(bundle)
    spec = opened.manifest.input
    if any(file.resolve().is_relative_to(bundle.resolve()) for file in (onnx, weights) if file):
        raise UserError(f"that would write inside {bundle}; choose a file outside the bundle")
    if onnx:
        onnx.write_bytes(export_whole(network_of(opened), spec.size))
    if weights:
        weights.write_bytes(save({name: value.astype("float16") for name, value in opened.weights.items()}))
    mean, std = (",".join(map(str, values)) for values in (spec.mean, spec.std))
    say(f"The input is RGB, (N, 3, {spec.size}, {spec.size}), as (x / 255 - mean) / std with --mean {mean} --std {std}")
