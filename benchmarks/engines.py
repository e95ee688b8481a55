"""One network, whole, on each engine and in each precision: the time of a frame, and of loading other weights."""

import argparse
import tempfile
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from edgetailor.serving.engines.engine import open_engine
from edgetailor_models.bundle import Bundle
from edgetailor_models.export.graphs import export_whole
from edgetailor_models.networks.architectures import network_of
from peers import median_ms, open_openvino
from tables import print_markdown


def main() -> None:
    from onnxruntime.quantization import QuantType, quantize_static

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    bundle = Bundle.open(parser.parse_args().bundle)
    spec = bundle.manifest.input
    images = spec.normalise(bundle.samples("check").images[:16])

    def ours(name: str):
        stages = open_engine(name, bundle).compile({})
        return lambda image: [stage(carry) for carry in [{"image": image}] for stage in stages]

    with tempfile.TemporaryDirectory() as folder:
        floats, integers = Path(folder, "floats.onnx"), Path(folder, "integers.onnx")
        floats.write_bytes(export_whole(network_of(bundle), spec))
        reader = SimpleNamespace(get_next=partial(next, ({"image": image[None]} for image in images), None))
        kinds = {"op_types_to_quantize": ["Conv", "Add", "Relu"], "activation_type": QuantType.QUInt8}
        quantize_static(floats, integers, reader, per_channel=True, **kinds)
        engines = {
            "ONNX Runtime, float32": partial(ours, "float32"),
            "ONNX Runtime, int8": partial(ours, "int8"),
            "OpenVINO, float32": partial(open_openvino, floats, spec.shape, "f32"),
            "OpenVINO, bfloat16": partial(open_openvino, floats, spec.shape, "bf16"),
            "OpenVINO, int8": partial(open_openvino, integers, spec.shape, "f32"),
        }
        rows = [
            [name, f"{median_ms(partial(load(), images[:1]), 500):.2f}", round(median_ms(load, 3))]
            for name, load in engines.items()
        ]
    print_markdown("Medians in ms", ["Engine", "A frame, to the last exit", "Loading weights"], rows)


if __name__ == "__main__":
    main()
