"""Serves a folder from another domain through the live daemon, in shuffled order, frozen and adapting."""

import argparse
from pathlib import Path

import numpy as np

from edgetailor.launch import paced, running_daemon
from edgetailor_models.data.folders import files_by_class
from tables import print_markdown


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--fps", type=float, default=15)
    options = parser.parse_args()
    examples = [(file.read_bytes(), name) for name, files in files_by_class(options.data).items() for file in files]
    with running_daemon(options.bundle, "--method", "frozen") as client:
        frozen = np.array([client.classify(file).label == name for file, name in examples])
    rows = []
    for seed in options.seeds:
        order = np.random.default_rng(seed).permutation(len(examples))
        with running_daemon(options.bundle) as client:
            right = np.array(
                [client.classify(examples[i][0]).label == examples[i][1] for i in paced(order, options.fps)]
            )
            updates = client.status()["learner"]["event_counts"].get("updated", 0)
        late = slice(len(order) // 2, None)
        rows.append([seed, *(100 * each.mean() for each in (frozen, right, frozen[order][late], right[late])), updates])
    print_markdown("Top-1", ["Order", "Frozen", "Adapting", "Second half: frozen", "Adapting", "Updates"], rows)


if __name__ == "__main__":
    main()
