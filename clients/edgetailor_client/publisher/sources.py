"""Where frames come from. Each is decoded only as far as it must be, until it is chosen to be sent."""

import io
import re
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from PIL import Image, ImageOps

from edgetailor_client.frames import EXAMPLE_SUFFIXES, is_hidden, pixels_of

SILENCE_SECONDS = 10.0
STILLS = EXAMPLE_SUFFIXES - {".gif"}  # given alone, a GIF is a video
CSI_PIPELINE = (
    "gst-launch-1.0 -q nvarguscamerasrc sensor-id={} ! video/x-raw(memory:NVMM),width=1280,height=720 "
    "! nvvidconv ! video/x-raw,format=I420 ! y4menc ! fdsink"
)


class SourceError(Exception):
    """Its message holds no password."""


class Shot(NamedTuple):
    name: str | float  # a file, or seconds into the video
    captured: float
    develop: Callable[[], np.ndarray | bytes]


class Source:
    def __init__(self, address: str) -> None:
        self._address = f"/dev/video{address}" if address.isdigit() and not Path(address).exists() else address
        self.name = without_secrets(self._address)
        self.is_live = "://" in address or self._address.startswith(("/dev/", "csi:"))
        self.is_folder = not self.is_live and (Path(address).is_dir() or Path(address).suffix.lower() in STILLS)
        if not self.is_live and not Path(address).exists():
            raise SourceError(f"{self.name} does not exist; give a camera, an rtsp:// address, a video or a folder")

    def shots(self, paced: bool) -> Iterator[Shot]:
        """With `paced`, a video file plays at its own speed."""
        return self._files() if self.is_folder else self._video(paced and not self.is_live)

    def _files(self) -> Iterator[Shot]:
        root = Path(self._address)
        found = sorted(root.rglob("*")) if root.is_dir() else [root]
        files = [
            file
            for file in found
            if file.suffix.lower() in EXAMPLE_SUFFIXES and not any(map(is_hidden, file.relative_to(root).parts))
        ]
        if not files:
            raise SourceError(f"{self.name} holds no images")
        return (Shot(str(file), time.time(), partial(_read_still, file)) for file in files)

    def _video(self, paced: bool) -> Iterator[Shot]:
        try:
            with ExitStack() as stack:
                container = stack.enter_context(av.open(**self._opening(stack), timeout=SILENCE_SECONDS))
                if not container.streams.video:
                    raise SourceError(f"{self.name} has no video")
                stream, start = container.streams.video[0], None
                if not self.is_live:
                    stream.thread_type = "AUTO"  # it holds frames back, which a live source can't afford
                for packet in container.demux(stream):
                    with suppress(av.InvalidDataError):  # one spoilt packet doesn't end a video
                        for frame in packet.decode():
                            seconds = frame.time or 0.0
                            start = time.monotonic() - seconds if start is None else start
                            if paced:
                                time.sleep(max(0.0, start + seconds - time.monotonic()))
                            yield Shot(round(seconds, 3), time.time(), partial(_upright_pixels, frame))
                if start is None:
                    raise SourceError(f"{self.name} gave no frame")
        except (av.FFmpegError, OSError) as error:
            # The error's own text quotes the address.
            raise SourceError(f"cannot read {self.name} ({error.strerror})") from None

    def _opening(self, stack: ExitStack) -> dict[str, Any]:
        address = self._address
        if address.startswith("csi:"):
            if not (number := address.removeprefix("csi:").strip("/")).isdigit():
                raise SourceError("write a CSI camera as csi:0")
            camera = stack.enter_context(
                subprocess.Popen(CSI_PIPELINE.format(number).split(), stdout=subprocess.PIPE, bufsize=0)
            )
            stack.callback(camera.kill)
            return {"file": camera.stdout, "format": "yuv4mpegpipe"}
        if address.startswith("/dev/"):
            return {"file": address, "format": "v4l2"}
        if self.is_live:
            return {"file": address, "options": {"rtsp_transport": "tcp", "analyzeduration": "500000"}}
        return {"file": str(Path(address).absolute())}


def without_secrets(address: str) -> str:
    """Cameras take passwords before the host, in the query and even in the path, so only the host is left."""
    scheme, separator, rest = address.partition("://")
    if not separator:
        return address.rpartition("@")[2] if not Path(address).exists() else address
    login, _, place = rest.rpartition("@")
    # With an @ after a slash or in a query, there is no telling which part is the host.
    return f"{scheme}://{'...' if set(login) & set('/?#') else re.split('[/?#]', place)[0]}"


def _upright_pixels(frame: Any) -> np.ndarray:
    return np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))


def _read_still(file: Path) -> np.ndarray | bytes:
    if file.suffix.lower() == ".npy":
        return np.load(file)
    content = file.read_bytes()
    return content if file.suffix.lower() in (".jpg", ".jpeg", ".png") else pixels_of_file(content)


def pixels_of_file(content: bytes) -> np.ndarray:
    with Image.open(io.BytesIO(content)) as image:
        return pixels_of(ImageOps.exif_transpose(image))
