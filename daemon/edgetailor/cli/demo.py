import os
import tempfile
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from typer import Option

from edgetailor.cli.options import EngineChoice
from edgetailor.cli.output import millions, print_table, say, shares
from edgetailor.cli.status import print_status
from edgetailor.cli.train import progress_bar
from edgetailor.method import Method

if TYPE_CHECKING:
    import numpy as np

ARCH = "mafdnet-tiny"
EPOCHS = 10
FRAMES_A_SECOND = 200


class Run(NamedTuple):
    answers: "np.ndarray"
    round_trip_ms: "np.ndarray"
    status: dict[str, Any]


def demo(seed: Annotated[int, Option(min=0, max=2**32)] = 0, engine: EngineChoice = None) -> None:
    """Train a tiny model, serve it, and compare frozen with adapting on a drifting feed."""
    if engine not in (None, "auto", "cuda"):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    import numpy as np
    import torch

    from edgetailor.demo_feed import CONDITIONS, digits, film
    from edgetailor.serving.engines.engine import wants_cuda
    from edgetailor_models.data.preprocess import Framing
    from edgetailor_models.data.splits import hold_out
    from edgetailor_models.runtime.devices import working_device
    from edgetailor_models.runtime.scores import score
    from edgetailor_models.training.building import train_bundle
    from edgetailor_models.training.recipe import Recipe

    working_device(wants_cuda(engine or "auto"))  # before the training, not after
    torch.set_num_threads(1)  # so small a model gains little from more, and on a busy machine loses much
    recipe = Recipe(ARCH, EPOCHS, seed=seed)
    lab, field = digits(recipe.size)
    feed = film(field, np.random.default_rng(seed))
    with tempfile.TemporaryDirectory(prefix="edgetailor-") as folder:
        say(f"Training {ARCH} on {len(lab.labels):,} handwritten digits.")
        with progress_bar(EPOCHS) as show:
            train_bundle(hold_out(lab), Framing.rgb(recipe.size), recipe, bundle := Path(folder) / "bundle", show)
        say(f"Streaming {len(feed.frames):,} frames of unseen digits, with no labels: {', '.join(CONDITIONS)}.")
        runs = [_serve(bundle, method, engine or "auto", feed.frames) for method in (Method.FROZEN, Method.DEFAULT)]

    say()
    print_status(runs[-1].status)
    scores = [score(run.answers, feed.labels) for run in runs]
    rows: list[list[object]] = [
        [f"{name}, top-1 %", *(100 * np.mean((run.answers == feed.labels)[feed.conditions == name]) for run in runs)]
        for name in CONDITIONS
    ]
    rows += [
        ["whole feed, top-1 %", *(each.top1 for each in scores)],
        ["tail recall %", *(each.tail_recall for each in scores)],
        ["frames leaving at each exit", *(shares(run.status["exits"]) for run in runs)],
        ["multiply-adds a frame", *(millions(run.status["mean_macs"]) for run in runs)],
        ["median round trip", *(f"{np.median(run.round_trip_ms):.2f} ms" for run in runs)],
        ["p99 round trip", *(f"{np.quantile(run.round_trip_ms, 0.99):.2f} ms" for run in runs)],
    ]
    print_table(["", "frozen", "adapting"], rows)


def _serve(bundle: Path, method: Method, engine: str, frames: "np.ndarray") -> Run:
    import numpy as np

    from edgetailor.launch import paced, running_daemon

    answers, seconds = [], []
    with running_daemon(bundle, "--method", method.value, "--engine", engine) as client:
        for frame in paced(frames, FRAMES_A_SECOND):
            sent = time.perf_counter()
            answers.append(client.classify(frame, camera="demo").class_id)
            seconds.append(time.perf_counter() - sent)
        return Run(np.array(answers), 1000 * np.array(seconds), client.status())
