"""Imports run one way."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter

from support import ROOT

PACKAGES = [ROOT / "clients/edgetailor_client", ROOT / "models/edgetailor_models", ROOT / "daemon/edgetailor"]


def imports():
    for package in PACKAGES:
        for file in package.rglob("*.py"):
            for node in ast.walk(ast.parse(file.read_text())):
                if isinstance(node, ast.ImportFrom) and node.module.startswith("edgetailor"):
                    yield file.relative_to(package.parent).with_suffix("").parts, tuple(node.module.split("."))


def test_no_folders_import_each_other_in_a_circle():
    folders = {
        path.relative_to(top.parent).parts for top in PACKAGES for path in [top, *top.rglob("*")] if path.is_dir()
    }
    needs = defaultdict(set)
    for user, used in imports():
        depth = next((n + 1 for n, pair in enumerate(zip(user, used, strict=False)) if len(set(pair)) > 1), 0)
        # Each import ties two neighbours. Within a room, a file may use a subfolder that uses its other files.
        if depth and (depth <= 2 or {user[:depth], used[:depth]} <= folders):
            needs[user[:depth]].add(used[:depth])
    order = list(TopologicalSorter(needs).static_order())
    assert order.index(("edgetailor", "serving")) < order.index(("edgetailor", "learning"))
    assert order.index(("edgetailor_client",)) < order.index(("edgetailor_models",)) < order.index(("edgetailor",))
