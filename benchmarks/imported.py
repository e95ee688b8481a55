"""Models made in torchvision and timm, imported as checkpoints and as ONNX: their answers, and what adapting gains."""

import argparse
import subprocess
from pathlib import Path

import numpy as np
import timm
import torch
from sklearn.linear_model import LogisticRegression
from torch import nn
from torchvision import models

from edgetailor.launch import running_daemon
from edgetailor.method import Method
from edgetailor_models.data.preprocess import InputSpec
from edgetailor_models.data.reading import read_folder
from field import FPS
from tables import print_markdown
from trials import Trial, run_all

SPEC = InputSpec(height=128, width=128, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))


@torch.no_grad()
def outputs(model: nn.Module, frames: np.ndarray) -> np.ndarray:
    return np.concatenate([model(torch.from_numpy(SPEC.normalise(part))) for part in np.array_split(frames, 40)])


def with_fitted_head(backbone: nn.Module, path: str, data: Path) -> nn.Module:
    source = read_folder(data, SPEC).balanced_sample(1500)
    backbone.eval().set_submodule(path, nn.Identity())
    fitted = LogisticRegression(C=0.3, max_iter=300).fit(outputs(backbone, source.images), source.labels)
    head = nn.Linear(*fitted.coef_.shape[::-1])
    head.load_state_dict({"weight": torch.tensor(fitted.coef_), "bias": torch.tensor(fitted.intercept_)})
    backbone.set_submodule(path, nn.Sequential(nn.Dropout(), head) if path == "fc" else head)
    return backbone.eval()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("stream", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--jobs", type=int, default=2)
    options, rows = parser.parse_args(), []
    (resnet := models.resnet18()).load_state_dict(timm.create_model("resnet18.a1_in1k", pretrained=True).state_dict())
    made = {
        ("torchvision", "resnet18"): (resnet, "fc"),
        ("timm", "mobilenetv3_large_100"): (timm.create_model("mobilenetv3_large_100.ra_in1k", True), "classifier"),
    }
    frames, scaling = np.load(options.stream)["images"], ["--mean=0.485,0.456,0.406", "--std=0.229,0.224,0.225"]
    for (library, arch), (backbone, path) in made.items():
        model, files = (
            with_fitted_head(backbone, path, options.data),
            [options.work / f"{arch}.{kind}" for kind in ("pt", "onnx")],
        )
        torch.save({"state_dict": model.state_dict(), "args": options}, files[0])
        torch.onnx.export(model, (torch.zeros(1, 3, *SPEC.shape[:2]),), files[1], dynamo=False)
        theirs = outputs(model, frames).argmax(1)
        for file in files:
            if not (bundle := Path(f"{file}.bundle")).exists():
                flags = ["--arch", arch, "--data", options.data, "--size", str(SPEC.height), "--out", bundle]
                subprocess.run(["edgetailor", "import", file, *flags, *scaling], check=True)
            with running_daemon(bundle, "--method", "frozen") as client:
                same, engine = (
                    [each.class_id for each in client.stream(frames)] == theirs,
                    client.status()["model"]["engine"],
                )
            trials = [Trial(bundle, options.stream, method, FPS) for method in (Method.FROZEN, Method.DEFAULT)]
            scores = [each.second_half().scores().top1 for each in run_all(trials, options.work, options.jobs).values()]
            rows.append([f"{library}'s `{arch}`", f"`{file.suffix}`", engine, f"{same.mean():.1%}", *scores])
    print_markdown("Imported", ["Model", "As", "Engine", "Its framework's answers", "Frozen", "Adapting"], rows)


if __name__ == "__main__":
    main()
