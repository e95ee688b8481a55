"""The MAFDNet paper's anytime, budgeted and ablation tables. An interrupted run goes on from its checkpoints."""

import argparse
import json
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from edgetailor_models.bundle import Bundle
from edgetailor_models.data.folders import scoring_folder, training_files
from edgetailor_models.data.labelled import Labelled
from edgetailor_models.data.preprocess import Framing, InputSpec
from edgetailor_models.data.reading import read_folder
from edgetailor_models.export.calibration import RATES, exit_shares, exits_taken, thresholds_for
from edgetailor_models.export.graphs import stage_costs
from edgetailor_models.networks.architectures import network_of, usual_size
from edgetailor_models.networks.evaluation import run_all_exits
from edgetailor_models.networks.staged import StagedNetwork
from edgetailor_models.training.building import new_network, read_splits
from edgetailor_models.training.loop import Trainer
from edgetailor_models.training.recipe import Recipe
from tables import print_markdown


def scores(network: StagedNetwork, spec: InputSpec, held_out: Labelled, test: Labelled) -> dict:
    """Cost and top-1 of each exit, and of each budget, with thresholds set on the held-out images."""
    macs, held, tested = (
        np.array(stage_costs(network, spec)),
        *(run_all_exits(network, spec, each) for each in (held_out, test)),
    )
    right = 100.0 * (tested.predictions == test.labels)
    budgets = [
        exits_taken(thresholds_for(exit_shares(rate, len(macs)), held.confidence), tested.confidence) for rate in RATES
    ]
    return {
        "anytime": list(zip(macs.tolist(), right.mean(1).tolist(), strict=True)),
        "budgeted": [(macs[taken].mean(), right[taken, np.arange(len(taken))].mean()) for taken in budgets],
    }


def variants(base: Recipe, fast_epochs: int) -> dict[str, Recipe]:
    found = {
        "MAFDNet": base,
        "BF: no fusion": replace(base, arch=f"{base.arch}-bf"),
        "NF: no skips": replace(base, arch=f"{base.arch}-nf"),
        "growing blocks": replace(base, arch=f"{base.arch}-growing"),
        "no fusion loss": replace(base, fusion_loss=False),
        "no content loss": replace(base, content_loss=False),
    }
    fast = replace(base, arch="mafdnet-fast", epochs=fast_epochs)
    return found | ({"fast": replace(fast, distillation=True), "fast, no distillation": fast} if fast_epochs else {})


def within(points: list, budget: float) -> float | str:
    """The dearest point that fits, so nothing is chosen by its test score."""
    return max((point for point in points if point[0] <= budget), default=(0, "-"))[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds train, and test or val")
    parser.add_argument("--work", type=Path, required=True, help="for checkpoints and finished scores")
    parser.add_argument("--arch", choices=["mafdnet", "mafdnet-imagenet"], default="mafdnet")
    parser.add_argument("--epochs", type=int, required=True)
    parser.add_argument("--fast-epochs", type=int, default=0, help="also train mafdnet-fast, for this many")
    parser.add_argument("--images", type=int, help="train on only this many")
    parser.add_argument("--budgets", type=float, nargs="+", default=[20, 30, 40, 50, 60], help="in millions")
    parser.add_argument("--bundles", type=Path, nargs="*", default=[], help="trained models to score as well")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    framing = Framing.rgb(usual_size(options.arch))
    kept, held_out = read_splits(*training_files(options.data), framing)
    test = read_folder(scoring_folder(options.data), framing, kept.classes)
    if options.images:
        kept, held_out = kept.balanced_sample(options.images), held_out.balanced_sample(options.images // 5)
    spec = InputSpec.fitted_to(framing, kept.balanced_sample(2000).images)

    base = Recipe(
        options.arch, options.epochs, framing.width, "shifts" if framing.width == 32 else "crops and lighting", True
    )
    results = {}
    for name, recipe in variants(base, options.fast_epochs).items():
        if not (file := options.work / f"{name}.json").exists():
            network, started = new_network(recipe, len(kept.classes), framing), time.process_time()
            Trainer(network, kept, spec, recipe).run(file.with_suffix(".checkpoint"), lambda *_: None)
            seconds = time.process_time() - started
            file.write_text(json.dumps(scores(network, spec, held_out, test) | {"seconds": round(seconds)}))
        results[name] = json.loads(file.read_text())
    for bundle in map(Bundle.open, options.bundles):
        results[f"bundle {bundle.path.name}"] = scores(network_of(bundle), bundle.manifest.input, held_out, test)
    for mode in ("anytime", "budgeted"):
        rows = [
            [name, *(within(found[mode], 1e6 * each) for each in options.budgets), found.get("seconds", "")]
            for name, found in results.items()
        ]
        print_markdown(f"Top-1, {mode}", ["", *(f"{each:g} M" for each in options.budgets), "Training, CPU s"], rows)


if __name__ == "__main__":
    main()
