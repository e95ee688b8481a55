"""Weights are stored apart from the records that use them, named by their content, so each is written once."""

from collections.abc import Callable
from typing import Any

from edgetailor_models.bundle import Weights, digest_of, split_weights


def detach_weights(tree: Any, parts: dict[str, Weights]) -> Any:
    """A copy in which each map under the key "weights" is a list of names. What they name is added to `parts`."""

    def detach(weights: Weights) -> list[str]:
        named = {digest_of(part): part for part in split_weights(weights) if part}
        parts.update(named)
        return list(named)

    return _map_weights(tree, detach)


def attach_weights(tree: Any, read: Callable[[str], Weights]) -> Any:
    return _map_weights(tree, lambda names: {key: value for name in names for key, value in read(name).items()})


def part_names(tree: Any) -> set[str]:
    found: set[str] = set()
    _map_weights(tree, found.update)
    return found


def _map_weights(tree: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(tree, dict):
        return {key: change(value) if key == "weights" else _map_weights(value, change) for key, value in tree.items()}
    return [_map_weights(each, change) for each in tree] if isinstance(tree, list) else tree
