"""Makes a virtual environment with edgetailor in it: python3 environment.py FOLDER REQUIREMENT...

On a Jetson it uses the board's own torch. Everything is checked before anything is made; with --check, that is all.
"""

import os
import platform
import re
import subprocess
import sys
import tempfile
from importlib import metadata, util
from pathlib import Path

LEAST_PYTHON, LEAST_TORCH = (3, 10), (2, 5)
TRIAL = """
import numpy, torch, torchvision
torchvision.ops.nms(torch.ones(1, 4), torch.ones(1), 0.5).numpy()
"""


def version_of(name: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", metadata.version(name))[:2]))


def is_jetson() -> bool:
    return "tegra" in platform.release() or Path("/etc/nv_tegra_release").exists()


def board_constraints() -> list[str]:
    """What pip must leave as it is. It may add a later NumPy, but only of the generation that torch works with."""
    if missing := [name for name in ("torch", "torchvision", "numpy") if not util.find_spec(name)]:
        sys.exit(f"{sys.executable} has no {missing[0]}; install the one made for this JetPack, then repeat")
    if version_of("torch") < LEAST_TORCH:
        sys.exit(f"torch {metadata.version('torch')} is too old; install 2.5 or later, made for this JetPack")
    trial = subprocess.run([sys.executable, "-c", TRIAL], capture_output=True, text=True)
    if trial.returncode:
        cause = (trial.stderr.strip().splitlines() or ["it crashed"])[-1]
        sys.exit(f"torch, torchvision and NumPy don't work together ({cause}); install builds that match")
    pins = [f"{name}=={metadata.version(name)}" for name in ("torch", "torchvision")]
    return [*pins, f"numpy<{version_of('numpy')[0] + 1}"]


def main(folder: str, *requirements: str) -> None:
    if sys.version_info < LEAST_PYTHON:
        sys.exit(f"{sys.executable} is Python {platform.python_version()}; use 3.10 or later, as JetPack 6 has")
    if not util.find_spec("ensurepip"):
        sys.exit("Python can't make a virtual environment here; run: apt install python3-venv")
    uses_board = is_jetson() or os.environ.get("SYSTEM_TORCH") == "1"
    constraints = board_constraints() if uses_board else []
    if folder == "--check":
        return
    subprocess.run([sys.executable, "-m", "venv", *["--system-site-packages"] * uses_board, folder], check=True)
    # Beside the board's onnxruntime-gpu, the plain one would break it.
    runtime = ["onnxruntime"] * (is_jetson() and not util.find_spec("onnxruntime"))
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as pins:
        print(*constraints, sep="\n", file=pins, flush=True)
        pip = [f"{folder}/bin/python", "-m", "pip", "install", "--constraint", pins.name]
        sys.exit(subprocess.run([*pip, *requirements, *runtime]).returncode)


if __name__ == "__main__":
    main(*sys.argv[1:])
