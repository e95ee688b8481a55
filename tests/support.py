import io
import subprocess
import sys
import time

import numpy as np
from PIL import Image

from edgetailor.demo_feed import CONDITIONS


def encoded(pixels, kind="PNG", **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def filmed(field, condition, count, seed=0):
    """Frames and labels: the field's images over and over, in one of the demo's conditions."""
    order = np.arange(seed * 100, seed * 100 + count) % len(field.labels)
    frames = CONDITIONS[condition](field.images[order].astype(float), np.random.default_rng(seed))
    return frames.clip(0, 255).round().astype(np.uint8), field.labels[order]


def edgetailor(*arguments):
    command = [sys.executable, "-m", "edgetailor", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def assert_refused(outcome, *words):
    assert outcome.returncode == 1, outcome
    (line,) = outcome.stderr.splitlines()
    assert all(word in line for word in words), line


def eventually(check, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return result
