"""The models that people have: torchvision's, timm's and Lightning's checkpoints, ONNX files, and their own bundles."""

import argparse
import pathlib
import shutil

import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from torch import nn
from torchvision import models

from edgetailor.config import Config
from edgetailor.evaluating.replay import Replay, columns
from edgetailor.launch import running_daemon
from edgetailor.learning.trial import try_learning
from edgetailor.serving.engines.engine import choose_engine, open_engine
from edgetailor_models.bundle import Bundle
from edgetailor_models.data.labelled import Labelled
from edgetailor_models.data.splits import hold_out
from edgetailor_models.errors import UserError
from edgetailor_models.export.packing import pack_frozen
from edgetailor_models.networks.architectures import network_of
from edgetailor_models.networks.checkpoints import read_checkpoint
from edgetailor_models.networks.evaluation import run_all_exits
from edgetailor_models.networks.resnet import SmallResNet
from edgetailor_models.training.importing import import_bundle, load_model
from edgetailor_models.training.recipe import Recipe
from support import edgetailor, stripes

CLASSES = list("0123456789")


def with_head(model, path, head):
    model.set_submodule(path, head)
    return model


def served(bundle, images):
    return open_engine("auto", bundle).compile({})[-1]({"image": images})[0]


def fitted(model, last, spec, data):
    """A random network, made to tell the classes apart by least squares."""
    images, seen = torch.from_numpy(spec.normalise(data.images)), []
    with torch.no_grad():
        for _ in range(20):
            model.train()(images[::4])
        hook = last.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
        model.eval()(images)
        hook.remove()
        inputs = nn.functional.pad(seen[0], (0, 1), value=1).double()
        targets = 8 * torch.eye(10).double()[data.labels]
        solved = torch.linalg.solve(inputs.T @ inputs + 1e-3 * torch.eye(inputs.shape[1]), inputs.T @ targets).float()
        last.load_state_dict({"weight": solved[:-1].T, "bias": solved[-1]})
    return model


@pytest.fixture(scope="module")
def resnet(bundle, lab):
    torch.manual_seed(0)
    model = SmallResNet(10, 3, (3, 3), 3)
    return fitted(model, model.fc, bundle.manifest.input, lab.balanced_sample(200))


@pytest.mark.parametrize(
    "arch, make",
    [
        ("mobilenet_v3_small", lambda: models.mobilenet_v3_small(num_classes=10)),
        ("resnet18", lambda: with_head(models.resnet18(), "fc", nn.Sequential(nn.Dropout(), nn.Linear(512, 10)))),
        ("squeezenet1_1", lambda: models.squeezenet1_1(num_classes=10)),
        (
            "mobilenet_v2",
            lambda: with_head(
                models.mobilenet_v2(),
                "classifier",
                nn.Sequential(nn.Linear(1280, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Dropout(), nn.Linear(32, 10)),
            ),
        ),
    ],
)
def test_torchvisions_models_give_their_own_answers_out_of_a_lightning_checkpoint(arch, make, bundle, field, tmp_path):
    torch.manual_seed(0)
    model, spec = make(), bundle.manifest.input
    images = torch.from_numpy(spec.normalise(field.images[:8]))
    with torch.no_grad():
        for _ in range(12):
            model(images)
        expected = model.eval()(images)
    tensors = {f"net._orig_mod.{name}": value for name, value in model.state_dict().items()} | {
        "loss.weight": torch.ones(10)
    }
    settings = argparse.Namespace(data=pathlib.Path("x"), rate=np.float64(0.1))
    torch.save({"state_dict": tensors, "hyper_parameters": settings, "epoch": 3}, file := tmp_path / "last.ckpt")
    imported = load_model(file, arch, spec, 10, exits=False)
    packed = pack_frozen(imported.network, imported.arch, spec, CLASSES, tmp_path / "bundle", imported.head)
    np.testing.assert_allclose(served(packed, images.numpy()), expected, atol=2e-3)
    np.testing.assert_allclose(network_of(Bundle.open(packed.path))(images)[-1].logits, expected, atol=2e-3)


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_checkpoint_runs_no_code(is_zip, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save(
        {"model": {"w": torch.ones(2)}, "extra": Trap()}, tmp_path / "a.pt", _use_new_zipfile_serialization=is_zip
    )
    assert list(read_checkpoint(tmp_path / "a.pt")) == ["w"] and not (tmp_path / "ran").exists()
    torch.save(nn.Linear(2, 2), tmp_path / "whole.pt")
    with pytest.raises(UserError, match="state dict"):
        read_checkpoint(tmp_path / "whole.pt")


class AsKerasWould(nn.Module):
    def __init__(self, model, last):
        super().__init__()
        self.model, self.last = model, last

    def forward(self, images):
        return self.last(self.model(images.permute(0, 3, 1, 2).reshape(1, 3, 32, 32)))


@pytest.mark.parametrize("last, width", [(nn.Softmax(1), 64), (nn.Sequential(nn.Hardtanh(-2, 2), nn.Softmax(1)), 10)])
def test_an_onnx_file_gives_its_own_answers_and_can_learn(last, width, resnet, bundle, lab, field, tmp_path):
    model, spec, file = AsKerasWould(resnet, last).eval(), bundle.manifest.input, tmp_path / "net.onnx"
    torch.onnx.export(
        model, torch.zeros(1, 32, 32, 3), file, dynamo=False, input_names=["image"], output_names=["logits"]
    )
    onnx.save(onnx.load(file), file, save_as_external_data=True, location="weights.bin")
    imported = load_model(file, "onnx", spec, 10, exits=False)
    packed = import_bundle(imported, hold_out(lab.balanced_sample(100)), spec, Recipe("onnx", 1), tmp_path / "b", print)
    images = spec.normalise(field.images[:4])
    expected = torch.cat([model(torch.from_numpy(image).permute(1, 2, 0)[None]) for image in images]).detach()
    np.testing.assert_allclose(torch.from_numpy(served(packed, images)).softmax(1), expected, atol=2e-3)
    assert (
        packed.weights["stages.0.classifier.weight"].shape == (10, width)
        and round(packed.manifest.full_macs / 1e6) == 41
    )
    assert try_learning(packed, cuda=False).has_stepped
    with pytest.raises(UserError, match="10 scores a frame, and there are 9"):
        load_model(file, "onnx", spec, 9, exits=False)


def test_the_order_of_classes_is_found_or_asked_for_and_a_useless_model_is_refused(resnet, bundle, lab, tmp_path):
    spec, data = bundle.manifest.input, lab.balanced_sample(100)
    torch.save(resnet.state_dict(), file := tmp_path / "net.pt")

    def imported(names, spec=spec):
        splits = hold_out(Labelled(data.images, data.labels, names).with_classes(sorted(names)))
        model = load_model(file, "resnet20", spec, 10, exits=False)
        return import_bundle(model, splits, spec, Recipe("resnet20", 1), tmp_path / "b", print, is_ordered=False)

    with pytest.raises(UserError, match="--classes j,i,h,g,f,e,d,c,b,a"):
        imported(list("jihgfedcba"))
    with pytest.raises(UserError, match="check --mean"):
        imported(CLASSES, spec.model_validate(spec.model_dump() | {"std": (0.003,) * 3}))
    assert imported(numbers := [str(number) for number in range(1, 11)]).manifest.classes == numbers


def test_exits_are_attached_and_the_backbone_stays_as_it_was(resnet, bundle, lab, tmp_path):
    torch.save(resnet.state_dict(), file := tmp_path / "net.pt")
    spec = bundle.manifest.input
    model, splits = load_model(file, "resnet20", spec, 10, exits=True), hold_out(lab.balanced_sample(60))
    imported = import_bundle(model, splits, spec, Recipe("resnet20", 1), tmp_path / "bundle", lambda *_: None)
    network = network_of(imported)
    assert len(network.stages) == 3 and imported.weights["stages.0.head.1.running_mean"].any()
    for own, foreign in network.foreign_names.items():
        assert "batches" in own or torch.equal(network.state_dict()[own], resnet.state_dict()[foreign]), foreign
    with pytest.raises(UserError, match="one folder for each"):
        load_model(file, "resnet20", spec, 9, exits=False)


def test_with_only_its_class_names_a_model_is_served_frozen(resnet, bundle, field, tmp_path):
    torch.save(resnet.state_dict(), tmp_path / "net.pt")
    (tmp_path / "names.txt").write_text("\ufeff" + "\r\n".join("abcdefghij") + "\r\n\r\n")
    spec = bundle.manifest.input
    scaling = [f"--{name}={','.join(map(str, getattr(spec, name)))}" for name in ("mean", "std")]
    outcome = edgetailor(
        "import",
        tmp_path / "net.pt",
        "--arch=resnet20",
        "--classes",
        tmp_path / "names.txt",
        *scaling,
        "--out",
        tmp_path / "b",
    )
    assert "served frozen" in outcome.stdout, outcome
    with running_daemon(tmp_path / "b") as client:
        expected = resnet(torch.from_numpy(spec.normalise(field.images[:20]))).argmax(1).tolist()
        assert [(each.label, each.unknown) for each in client.stream(field.images[:20])] == [
            ("abcdefghij"[n], False) for n in expected
        ]
        assert client.status()["learner"]["state"] == "off" and not client.status()["problems"]
    assert not columns(map(Replay(Bundle.open(tmp_path / "b"), Config()).step, field.images[:9]))["model_version"].any()


def test_training_goes_on_from_a_bundle_with_a_new_class_and_keeps_the_old(bundle, folder, field, tmp_path):
    (new := tmp_path / "more" / "stripes").mkdir(parents=True)
    for number, image in enumerate(stripes(30, 0)):
        Image.fromarray(image).save(new / f"{number}.png")
    shutil.copytree(folder / "3", tmp_path / "more" / "3")
    outcome = edgetailor(
        "train", tmp_path / "more", "--pretrained", bundle.path, "--out", tmp_path / "b", "--no-teacher", "--epochs=1"
    )
    assert outcome.returncode == 0, outcome
    grown = Bundle.open(tmp_path / "b")
    frames = np.concatenate([field.images[:200], stripes(10, 1)])
    data = Labelled(frames, np.r_[field.labels[:200], [10] * 10], grown.manifest.classes)
    right = run_all_exits(network_of(grown), grown.manifest.input, data).predictions[-1] == data.labels
    assert grown.manifest.classes == [*CLASSES, "stripes"] and right[:200].mean() > 0.9 and right[200:].mean() > 0.7


def test_an_imported_model_is_served_in_int8_only_on_request(bundle):
    sums = bundle.manifest.sha256 | {"stage1-int8.onnx": ""}
    manifest = bundle.manifest.model_copy(update={"exact": True, "sha256": sums})
    assert [choose_engine(name, Bundle(bundle.path, manifest)) for name in ("auto", "int8")] == ["float32", "int8"]
