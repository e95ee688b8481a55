"""Users' own data and models."""

import shutil
import subprocess
import sys
import unicodedata

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

from edgetailor.config import Config, Learning
from edgetailor.evaluating.replay import Replay, columns
from edgetailor.launch import running_daemon
from edgetailor.learning.metered import MeteredModel
from edgetailor.learning.stages.statistics import expected_moments, matching
from edgetailor.serving.engines.onnx_engine import OnnxEngine
from edgetailor_client import BadFrame
from edgetailor_models.bundle import Bundle
from edgetailor_models.data.folders import scoring_folder, training_files
from edgetailor_models.data.layout import Layout
from edgetailor_models.data.preprocess import Framing
from edgetailor_models.data.reading import read_folder
from edgetailor_models.data.splits import Splits
from edgetailor_models.data.survey import Survey, survey
from edgetailor_models.errors import UserError
from edgetailor_models.export.packing import pack
from edgetailor_models.networks.architectures import SHORT_NAMES, build_network, network_of, weights_of
from edgetailor_models.networks.checkpoints import load_checkpoint, read_checkpoint
from edgetailor_models.networks.evaluation import run_all_exits
from edgetailor_models.networks.pretrained import pretrained_network
from edgetailor_models.training.building import read_splits, train_bundle
from edgetailor_models.training.recipe import choose_recipe
from support import FROZEN, encoded, filmed, free_port

FRAMING = Framing.rgb(32)


def quietly(*progress):
    pass


def trained_on(root, out, **choices):
    files, held_out = training_files(root)
    found = survey(files)
    recipe = choose_recipe(found, sum(map(len, files.values())), **choices)
    framing = found.framing(recipe.size)
    return train_bundle(read_splits(files, held_out, framing), framing, recipe, out, quietly)


def vibrations(count, seed, gain=1.0, noise=0.3):
    """Three machines, told apart by pitch. The two channels have very different units."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=count)
    pitch = (np.array([4, 7, 11])[labels] + rng.normal(0, 0.4, count))[:, None, None]
    waves = np.sin(2 * np.pi * (pitch * np.linspace(0, 1, 128)[:, None] + rng.random((count, 1, 2))))
    waves = waves * rng.uniform(0.6, 1.4, (count, 1, 1)) * gain + rng.normal(0, noise, waves.shape)
    return waves * [0.001, 500] + [9.81, 0], labels


def test_a_folder_as_people_keep_it_reads_as_a_clean_one(folder):
    clean = read_folder(folder, FRAMING)
    for number, file in enumerate(sorted(folder.glob("*/*.png"))):
        image = Image.open(file).convert(["L", "RGBA", "RGB", "LA"][number % 4])
        file.unlink()
        image.save(file.with_suffix([".PNG", ".Tiff", ".BMP", ".png"][number % 4]))
    for stray in (".DS_Store", "README.txt", "3/Thumbs.db", "3/._0.png", "3/.thumbnails/a.png", "__MACOSX/3/a.png"):
        (folder / stray).parent.mkdir(parents=True, exist_ok=True)
        (folder / stray).write_text("x")
    (folder / "9").rename(folder / unicodedata.normalize("NFD", "écureuil"))
    (folder / "4").rename(folder / "day")
    (folder / "4").mkdir()
    (folder / "day").rename(folder / "4" / "monday")
    messy = read_folder(folder, FRAMING)
    np.testing.assert_array_equal(messy.images, clean.images)
    assert messy.classes == [*"012345678", "écureuil"] and survey(training_files(folder)[0]) == Survey(Layout.RGB, 32)


def test_train_and_val_subfolders_are_used_as_such(folder, tmp_path):
    for split in ("Train", "val"):
        shutil.copytree(folder, tmp_path / "set" / split)
    shutil.rmtree(tmp_path / "set/val/3")
    kept, held_out = read_splits(*training_files(tmp_path / "set"), FRAMING)
    assert (len(kept.labels), len(held_out.labels), 3 in held_out.labels) == (120, 108, False)
    assert scoring_folder(tmp_path / "set").name == "val" and scoring_folder(folder) == folder


@pytest.mark.parametrize(
    "damage, message",
    [
        (lambda root: (root / "3" / "bad.jpg").write_bytes(b"x"), "bad.jpg is not a readable"),
        (lambda root: (root / "3" / "IMG_1.HEIC").write_bytes(b"x"), "IMG_1.HEIC is not a readable"),
        (lambda root: np.save(root / "3" / "odd.npy", np.zeros((4, 4, 7), np.uint8)), "odd.npy.*shape"),
        (lambda root: (root / "empty").mkdir(), "empty holds no images"),
        (lambda root: [shutil.copytree(root / "3", root / name / "fox") for name in "ab"], "unclear which"),
        (lambda root: [file.unlink() for file in sorted((root / "3").iterdir())[1:]], "at least two"),
        (shutil.rmtree, "is not a folder"),
    ],
)
def test_a_bad_data_folder_is_named(folder, damage, message):
    damage(folder)
    with pytest.raises(UserError, match=message):
        read_splits(*training_files(folder), FRAMING)


@pytest.mark.parametrize(
    "found, images, arch, size, pretrained",
    [
        (Survey(Layout.RGB, 3000), 300, "mafdnet-photo", 160, "hub"),
        (Survey(Layout.RGB, 128), 50_000, "mafdnet-photo", 160, "hub"),
        (Survey(Layout.RGB, 28), 300, "mafdnet-photo", 96, "hub"),
        (Survey(Layout.RGB, 28), 50_000, "mafdnet-fast", 32, None),
        (Survey(Layout.MAP, 120), 300, "mafdnet-fast", 32, None),
        (Survey(Layout.TIME_CHANNELS, 500), 300, "series", 32, None),
    ],
)
def test_the_recipe_suits_the_data_and_never_mirrors_unasked(found, images, arch, size, pretrained):
    recipe = choose_recipe(found, images)
    assert (recipe.arch, recipe.size, recipe.pretrained, recipe.mirror) == (arch, size, pretrained, False)


@pytest.mark.parametrize("arch", sorted(SHORT_NAMES.keys() - {"mafdnet-photo"}))
def test_each_backbone_is_cut_into_stages_that_serve_and_follow_a_shift(arch, bundle, lab, tmp_path):
    torch.manual_seed(0)
    spec, data = bundle.manifest.input, lab.balanced_sample(30)
    sized = {"img_size": 32} if arch == "vit" else {}
    original, images = (
        timm.create_model(SHORT_NAMES[arch], num_classes=10, **sized),
        torch.from_numpy(spec.normalise(data.images)),
    )
    with torch.no_grad():
        for _ in range(20):
            original(images)  # untrained statistics would let the activations vanish
        expected = original.eval()(images)
    torch.save(
        {"epoch": 3, "state_dict": {f"module.{k}": v for k, v in original.state_dict().items()}}, tmp_path / "net.pt"
    )
    network = build_network(arch, 10, spec)
    load_checkpoint(network, read_checkpoint(tmp_path / "net.pt"), tmp_path)
    packed = pack(network, arch, spec, Splits(data, data), tmp_path / "bundle")
    carry = {"image": images.numpy()}
    served = [stage(carry)[0] for stage in OnnxEngine(packed).compile({})]
    assert len(served) == 3
    np.testing.assert_allclose(served[-1], expected, atol=2e-3)

    model, faint = MeteredModel(packed), data.images // 2 + 100
    clear, before = (model.forward(frames)[0].features for frames in (data.images, faint))
    with matching(model, expected_moments(model, np.full(10, 0.1))):
        after = model.forward(faint)[0].features
    assert (after - clear).norm() < 0.8 * (before - clear).norm()


def test_pretrained_weights_come_from_a_folder(tmp_path):
    original = timm.create_model(SHORT_NAMES["regnet"])
    save_file(original.state_dict(), tmp_path / "model.safetensors")
    network = pretrained_network("regnet", 4, FRAMING, True, str(tmp_path))
    named = {network.foreign_names.get(name): value for name, value in weights_of(network).items()}
    np.testing.assert_array_equal(named["stem.conv.weight"], original.stem.conv.weight.detach())
    with pytest.raises(UserError, match="does not hold the weights of mobilenetv3"):
        pretrained_network("mobilenetv3", 4, FRAMING, True, str(tmp_path))


def test_two_processes_train_one_model_under_torchrun(folder, field, tmp_path):
    for file in sorted((folder / "9").iterdir())[3:]:
        file.unlink()
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    options = ["train", folder, "--out", tmp_path / "out", "--arch", "mafdnet-tiny", "--epochs", "8", "--no-teacher"]
    printed = subprocess.run(
        [*command, "-m", "edgetailor", *options], capture_output=True, text=True, check=True
    ).stdout
    assert printed.count("Wrote") == printed.count("no mirroring") == 1
    trained = Bundle.open(tmp_path / "out")
    assert (
        np.mean(run_all_exits(network_of(trained), trained.manifest.input, field).predictions[-1] == field.labels) > 0.3
    )


def test_vibration_windows_train_serve_and_adapt(tmp_path):
    for number, (window, label) in enumerate(zip(*vibrations(300, 0), strict=True)):
        (tmp_path / "data" / str(label)).mkdir(parents=True, exist_ok=True)
        np.save(tmp_path / "data" / str(label) / f"{number}.npy", window)
    trained = trained_on(tmp_path / "data", tmp_path / "bundle", epochs=6)
    windows, labels = vibrations(50, 1)
    with running_daemon(trained.path, *FROZEN) as client:
        results = list(client.stream(windows))
        assert np.mean([result.class_id for result in results] == labels) > 0.9
        assert client.classify(np.zeros((128, 2))).unknown
        for bad, cause in [(windows[0][:100], "128 steps"), (windows[0].T, "128 steps"), (windows[0] * np.nan, "NaN")]:
            with pytest.raises(BadFrame, match=cause):
                client.classify(bad)
        client.correct(results[0].frame_id, "2")
        (label,) = client.command("labels")["labels"]
        np.testing.assert_allclose(
            np.frombuffer(label["values"], "f4").reshape(128, 2), windows[0], rtol=1e-4, atol=1e-3
        )

    windows, labels = vibrations(900, 2, gain=0.03, noise=0.01)
    runs = [Replay(trained, Config(learning=Learning(method=method))) for method in ("frozen", "default")]
    frozen, adapted = (np.mean((columns(map(run.step, windows))["class_id"] == labels)[-300:]) for run in runs)
    assert adapted > max(0.85, frozen + 0.1)


def test_sixteen_bit_images_keep_their_low_bits(lab, field, tmp_path):
    def thermal(image):
        return 29_440 + image[..., 0].astype(np.uint16)  # the high byte is the same everywhere

    data = lab.balanced_sample(400)
    for number, (image, label) in enumerate(zip(data.images, data.labels, strict=True)):
        (tmp_path / "data" / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(thermal(image)).save(tmp_path / "data" / str(label) / f"{number}.{['png', 'tiff'][number % 2]}")
    trained = trained_on(tmp_path / "data", tmp_path / "bundle", arch="mafdnet-tiny", epochs=8)
    with running_daemon(trained.path, *FROZEN) as client:
        frame = thermal(field.images[0])
        forms = [frame, frame.astype(">u2"), frame.astype(float), encoded(frame), Image.fromarray(frame)]
        assert len({client.classify(form).confidence for form in forms}) == 1
        with pytest.raises(BadFrame, match="uint8"):
            client.classify(field.images[0, ..., 0])

    frames, labels = filmed(field, "fog", 700)
    runs = [Replay(trained, Config(learning=Learning(method=method))) for method in ("frozen", "default")]
    frozen, adapted = (
        np.mean((columns(map(run.step, map(thermal, frames)))["class_id"] == labels)[-300:]) for run in runs
    )
    assert adapted > max(0.7, frozen + 0.1)
