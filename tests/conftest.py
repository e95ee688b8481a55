import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings
from PIL import Image

from edgetailor.demo_feed import digits
from edgetailor.launch import running_daemon
from edgetailor_models.data.preprocess import Framing
from edgetailor_models.data.splits import hold_out
from edgetailor_models.networks.architectures import network_of
from edgetailor_models.networks.evaluation import run_all_exits
from edgetailor_models.training.building import train_bundle
from edgetailor_models.training.recipe import Recipe

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)


@pytest.fixture(scope="session")
def lab():
    return digits(32)[0]


@pytest.fixture(scope="session")
def field():
    data = digits(32)[1]
    return data.subset(np.random.default_rng(0).permutation(len(data.labels)))


@pytest.fixture(scope="session")
def bundle(lab, tmp_path_factory):
    out = tmp_path_factory.mktemp("bundle") / "tiny"
    return train_bundle(hold_out(lab), Framing.rgb(32), Recipe("mafdnet-tiny", 10), out, lambda *_: None)


@pytest.fixture(scope="session")
def frozen(bundle):
    """A client of one daemon that doesn't learn, and computes exactly."""
    with running_daemon(bundle.path, "--method", "frozen", settings='[serving]\nengine = "float32"') as client:
        yield client


@pytest.fixture
def folder(field, tmp_path):
    data = field.balanced_sample(120)
    for number, (image, label) in enumerate(zip(data.images, data.labels, strict=True)):
        (tmp_path / "data" / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(tmp_path / "data" / str(label) / f"{number}.png")
    return tmp_path / "data"


@pytest.fixture
def short_path():
    """pytest's own folders are too long for a socket."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@pytest.fixture(scope="session")
def sure(bundle, field):
    """For each class, the picture that the model is surest of."""
    logits = run_all_exits(network_of(bundle), bundle.manifest.input, field).logits
    return field.images[torch.from_numpy(logits).softmax(2).amin(0).argmax(0).numpy()]
