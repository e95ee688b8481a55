"""Reads a torch.save file without running any of it. Whatever isn't a tensor or a plain value becomes a blank."""

import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

TENSOR_MAKERS = ("_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_parameter")


class Blank:
    """Stands for an optimiser, a configuration or any other object that a training framework saved."""

    def __init__(self, *arguments: object, **options: object) -> None:
        pass

    __setstate__ = __setitem__ = append = extend = __init__

    def __call__(self, *arguments: object) -> "Blank":
        return self


class TensorsOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module == "torch._utils" and name in TENSOR_MAKERS:
            maker = getattr(torch._utils, name)
            return lambda *arguments: maker(*arguments)  # a pickle can set attributes on what it is given
        return OrderedDict if (module, name) == ("collections", "OrderedDict") else type("Blank", (Blank,), {})


def load_tensors(file: Path) -> Any:
    """torch's own `weights_only` refuses the whole file for one such object, and before 2.6 could be got round."""
    if zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as archive:
            if any(name.endswith("constants.pkl") for name in archive.namelist()):
                raise pickle.UnpicklingError("it is TorchScript, which is code")
    safe = SimpleNamespace(__name__=__name__, Unpickler=TensorsOnly, load=lambda *a, **k: TensorsOnly(*a, **k).load())
    return torch.load(file, "cpu", pickle_module=safe, weights_only=False)
