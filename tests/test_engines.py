import numpy as np
import pytest
import torch
from scipy.special import softmax

from edgetailor.serving.cascade import Terms, run_cascade
from edgetailor.serving.engines.engine import open_engine
from edgetailor.serving.engines.onnx_engine import OnnxEngine
from edgetailor_models.data.splits import hold_out
from edgetailor_models.errors import UserError
from edgetailor_models.export import packing
from edgetailor_models.export.calibration import NEVER
from edgetailor_models.networks.architectures import build_network, load_weights, network_of
from edgetailor_models.networks.evaluation import run_all_exits

MILLIONS = {"mafdnet": [13, 29, 42, 47, 56, 59], "resnet20": [41]}


def logits_of(stages, images):
    carry = {"image": images}
    return np.array([stage(carry)[0] for stage in stages])


def verdicts(stages, images, thresholds, **terms):
    found = run_cascade(stages, images, [Terms(thresholds, **terms)] * len(images), [0.001] * 3)
    return sorted(found, key=lambda verdict: verdict.position)


@pytest.fixture(scope="module")
def with_int8(bundle, lab, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(packing, "MOST_INT8_LOSS", 1)
        out = tmp_path_factory.mktemp("int8") / "bundle"
        return packing.pack(network_of(bundle), "mafdnet-tiny", bundle.manifest.input, hold_out(lab), out)


@pytest.fixture(params=["float32", "int8", "torch"])
def engine(request, with_int8):
    try:
        return open_engine(request.param, with_int8)
    except UserError:
        pytest.skip("this processor has no 8-bit dot product")


@pytest.mark.parametrize("arch", MILLIONS)
def test_graphs_match_torch_at_every_exit_with_patched_weights(arch, bundle, lab, tmp_path):
    torch.manual_seed(0)
    spec, data = bundle.manifest.input, lab.balanced_sample(20)
    network = build_network(arch, 10, spec, exits=False)
    packed = packing.pack(network, arch, spec, hold_out(data), tmp_path / "bundle")
    rng = np.random.default_rng(0)
    changes = {name: w * rng.uniform(1, 2, w.shape).astype(np.float32) for name, w in packed.weights.items()}
    load_weights(network, changes)
    served = logits_of(OnnxEngine(packed).compile(changes), spec.normalise(data.images))
    np.testing.assert_allclose(served, run_all_exits(network, spec, data).logits, rtol=1e-3, atol=1e-3)
    assert [round(stage.macs / 1e6) for stage in packed.manifest.stages] == MILLIONS[arch] and packed.manifest.has_int8


def test_each_engine_serves_two_versions_in_turn_as_torch_would(engine, bundle, field):
    spec, data, network = bundle.manifest.input, field.subset(np.arange(7)), network_of(bundle)
    changes = {name: w[::-1].copy() for name, w in bundle.weights.items() if "classifier" in name}
    changes |= {name: 1.3 * w for name, w in bundle.weights.items() if name.endswith("running_var")}
    versions = [(engine.compile(each), each) for each in ({}, changes)]
    for stages, each in versions * 2:
        load_weights(network, bundle.weights | each)
        served, exact = logits_of(stages, spec.normalise(data.images)), run_all_exits(network, spec, data).logits
        moved = np.abs(softmax(served, -1) - softmax(exact, -1)).sum(-1).mean() / 2
        assert moved < (0.04 if engine.name == "int8" else 1e-5)


def test_a_batch_shrinks_and_gives_each_frame_the_answer_it_gets_alone(engine, bundle, field):
    stages, sizes, images = engine.compile({}), [], bundle.manifest.input.normalise(field.images[:8])
    thresholds = [float(np.median(softmax(logits_of(stages, images)[0], 1).max(1))), NEVER, 0]
    counted = [lambda carry, stage=stage: sizes.append(len(carry["image"])) or stage(carry) for stage in stages]
    together, alone = verdicts(counted, images, thresholds), [verdicts(stages, x[None], thresholds)[0] for x in images]
    assert sizes == [8, 4, 4]
    assert [(each.exit, each.class_id) for each in together] == [(each.exit, each.class_id) for each in alone]
    np.testing.assert_allclose([each.confidence for each in together], [each.confidence for each in alone], atol=1e-5)


def test_later_stages_run_only_for_a_frame_that_is_unsure_and_has_time(bundle, field):
    stages, image = [OnnxEngine(bundle).compile({})[0], None, None], bundle.manifest.input.normalise(field.images[:1])
    assert not verdicts(stages, image, [0.2, 0, 0], deadline=0)[0].cut_short
    assert verdicts(stages, image, [NEVER, 0, 0], deadline=0)[0].cut_short
    with pytest.raises(TypeError):
        verdicts(stages, image, [NEVER, 0, 0])


@pytest.mark.parametrize("rarity, exit", [([1, 1], 0), ([1, 9], 1), ([9, 1], 0)])
def test_a_frame_that_may_be_of_a_rare_class_goes_deeper(rarity, exit):
    stages = [lambda carry: (np.log([[0.8, 0.2]]), np.zeros((1, 1)))] * 2
    assert verdicts(stages, np.zeros(1), [0.7, 0], rarity=np.array(rarity))[0].exit == exit


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_is_never_quietly_replaced_by_the_cpu(bundle):
    with pytest.raises(UserError, match="cannot use the GPU"):
        open_engine("cuda", bundle)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_cuda_agrees_with_the_cpu(bundle, field):
    images = bundle.manifest.input.normalise(field.images[:7])
    served = [softmax(logits_of(open_engine(name, bundle).compile({}), images), -1) for name in ("cuda", "torch")]
    np.testing.assert_allclose(*served, atol=0.02)
