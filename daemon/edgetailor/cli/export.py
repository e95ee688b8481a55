from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from edgetailor.cli.operate import ask
from edgetailor.cli.options import BundlePath, Endpoint, KeyPath
from edgetailor.cli.output import say
from edgetailor_models.data.layout import Layout
from edgetailor_models.errors import UserError

if TYPE_CHECKING:
    from edgetailor_models.bundle import Bundle


def export(
    bundle: BundlePath,
    onnx: Annotated[Path | None, Option(metavar="FILE", help="The whole network to its last exit, float32.")] = None,
    weights: Annotated[Path | None, Option(metavar="FILE", help="Half-precision safetensors, for import.")] = None,
    adapted: Annotated[
        Path | None, Option(metavar="OUT", help="A bundle of what a running daemon has learned.")
    ] = None,
    camera: Annotated[str | None, Option(metavar="NAME", help="Whose model --adapted takes.")] = None,
    endpoint: Endpoint = None,
    key: KeyPath = None,
) -> None:
    """Write a bundle's network as one ONNX file, or its weights, or a camera's adapted model as a new bundle."""
    if not (onnx or weights or adapted):
        raise UserError("nothing to export; give --onnx FILE, --weights FILE or --adapted OUT")
    from safetensors.numpy import load

    from edgetailor_models.bundle import Bundle, check_destination

    opened = Bundle.open(bundle)
    if any(file.resolve().is_relative_to(bundle.resolve()) for file in (onnx, weights, adapted) if file):
        raise UserError(f"that would write inside {bundle}; choose a file outside the bundle")
    if adapted:
        check_destination(adapted)
        reply = ask(endpoint, key, "weights", camera=camera)
        if reply["fingerprint"] != opened.fingerprint:
            raise UserError(f"the daemon is not serving {bundle}; give the bundle that `status` names")
        opened = opened.copy_with_seed(load(reply["weights"]), adapted, reply["conditions"], reply["added"])
        say(f"Wrote {adapted}, with version {reply['version']}.")
    if onnx or weights:
        _export_network(opened, onnx, weights)


def _export_network(bundle: "Bundle", onnx: Path | None, weights: Path | None) -> None:
    import numpy as np
    from safetensors.numpy import save

    from edgetailor_models.export.graphs import export_whole
    from edgetailor_models.networks.architectures import load_weights, network_of, weights_of

    if bundle.manifest.is_opaque:
        raise UserError("this bundle was imported from an ONNX file, so that file is its network")
    network, spec = network_of(bundle), bundle.manifest.input
    load_weights(network, bundle.seed)
    if onnx:
        onnx.write_bytes(export_whole(network, spec))
    if weights:
        named = {network.foreign_names.get(name, name): value for name, value in weights_of(network).items()}
        fits = np.finfo(np.float16).max
        weights.write_bytes(
            save({name: w.astype("float16") if abs(w).max() < fits else w for name, w in named.items()})
        )
    height, width, channels = spec.shape
    span, offset, x = (
        (1, 0, "RGB / 255") if spec.layout is Layout.RGB else (np.subtract(spec.high, spec.low), spec.low, "x")
    )
    mean, std = (
        ",".join(f"{v:.6g}" for v in each)
        for each in (np.multiply(spec.mean, span) + offset, np.multiply(spec.std, span))
    )
    say(f"The input is (N, {channels}, {height}, {width}), as ({x} - mean) / std with --mean {mean} --std {std}")
