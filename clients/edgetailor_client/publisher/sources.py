"""Where frames come from. Each is decoded only as far as it must be, until it is chosen to be sent."""

import re
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import av
import numpy as np

from edgetailor_client.pictures import is_example, is_hidden, natural_key
from edgetailor_client.publisher.video import timed_frames, upright_pixels

SILENCE_SECONDS = 10.0
ANIMATIONS = (".gif", ".mjpeg", ".mjpg")  # these begin as a picture does, but given alone they are videos
VIDEOS = (".mp4", ".mov", ".mkv", ".avi", ".ts", ".h264", ".h265", ".webm", ".m4v")
# Cameras write titles in any encoding. PyAV refused those that are not UTF-8, for as long as it had this switch.
LENIENCE: dict[str, Any] = {"metadata_errors": "ignore"} if "metadata_errors" in (av.open.__doc__ or "") else {}
CSI_PIPELINE = (
    "gst-launch-1.0 -q nvarguscamerasrc sensor-id={} ! video/x-raw(memory:NVMM),width=1280,height=720 "
    "! nvvidconv ! video/x-raw,format=I420 ! y4menc ! fdsink fd={}"
)


class SourceError(Exception):
    """Its message holds no password."""


class Shot(NamedTuple):
    name: str | float  # a file, or seconds into the video
    captured: float
    develop: Callable[[], np.ndarray | bytes]


class Source:
    def __init__(self, address: str, say: Callable[[str], None]) -> None:
        """`say` is told of whatever is skipped."""
        path, self._say = Path(address), say
        self.is_live = (
            "://" in address or address.startswith(("/dev/", "csi:")) or (address.isdigit() and not path.exists())
        )
        self._address = f"/dev/video{address}" if self.is_live and address.isdigit() else address
        self.name = without_secrets(self._address)
        if not self.is_live and not path.exists():
            raise SourceError(f"{self.name} does not exist; give a camera, an rtsp:// address, a video or a folder")
        is_still = not self.is_live and path.is_file() and path.suffix.lower() not in ANIMATIONS and is_example(path)
        self.is_folder = is_still or (not self.is_live and path.is_dir())

    def shots(self, paced: bool) -> Iterator[Shot]:
        """With `paced`, a video file plays at its own speed. Either way, its frames are timed as if it did."""
        if self.is_folder:
            return (Shot(str(file), time.time(), partial(_read_still, file)) for file in self.files())
        return self._video(paced and not self.is_live)

    def files(self) -> list[Path]:
        root = Path(self._address)
        found = [file for file in root.rglob("*") if not any(map(is_hidden, file.relative_to(root).parts))]
        files = sorted(filter(is_example, found), key=lambda file: list(map(natural_key, file.parts)))
        if videos := sorted(file for file in found if file.suffix.lower() in VIDEOS):
            self._say(f"skipping {len(videos):,} videos, such as {videos[0]}; give each as a source of its own")
        if not files and root.is_dir():
            raise SourceError(f"{self.name} holds no images")
        return files or [root]

    def _video(self, paced: bool) -> Iterator[Shot]:
        try:
            with ExitStack() as stack:
                container = stack.enter_context(av.open(**self._opening(stack), timeout=SILENCE_SECONDS, **LENIENCE))
                if not container.streams.video:
                    raise SourceError(f"{self.name} has no video")
                began, start = time.time(), None
                for seconds, frame in timed_frames(
                    container, self.is_live, lambda news: self._say(f"{self.name} {news}")
                ):
                    start = start or time.monotonic()
                    if paced:
                        time.sleep(max(0.0, start + seconds - time.monotonic()))
                    captured = time.time() if self.is_live else began + seconds
                    yield Shot(round(seconds, 3), captured, partial(upright_pixels, frame))
                if start is None:
                    raise SourceError(f"{self.name} gave no frame")
        except (av.FFmpegError, OSError) as error:
            # The error's own text quotes the address.
            raise SourceError(f"cannot read {self.name} ({error.strerror or 'it fell silent'})") from None

    def _opening(self, stack: ExitStack) -> dict[str, Any]:
        address = self._address
        if address.startswith("csi:"):
            if not (number := address.removeprefix("csi:").strip("/")).isdigit():
                raise SourceError("write a CSI camera as csi:0")
            # Argus prints on stdout, so the video needs a way of its own. Unlike a pipe, a socket can time out.
            ours, theirs = map(stack.enter_context, socket.socketpair())
            command = CSI_PIPELINE.format(number, theirs.fileno()).split()
            camera = stack.enter_context(subprocess.Popen(command, stdout=2, pass_fds=[theirs.fileno()]))
            stack.callback(camera.kill)
            theirs.close()
            ours.settimeout(SILENCE_SECONDS)
            return {"file": stack.enter_context(ours.makefile("rb", buffering=0)), "format": "yuv4mpegpipe"}
        if address.startswith("/dev/"):
            return {"file": address, "format": "v4l2"}
        if self.is_live:
            options = {"rtsp_transport": "tcp", "analyzeduration": "500000", "pattern_type": "none"}
            return {"file": with_login_encoded(address), "options": options}
        return {"file": str(Path(address).absolute())}


def with_login_encoded(address: str) -> str:
    """People paste a password as it is. With a # or a / in it, FFmpeg would take the login for the host."""
    scheme, _, rest = address.partition("://")
    login, at, place = rest.rpartition("@")
    if not at or (re.match(r"[^:/?#]*(:\d*)?[/?]", login) and "#" not in login):  # the @ is in the path
        return address
    user, colon, password = login.partition(":")
    user, password = (quote(re.sub("%(?![0-9A-Fa-f]{2})", "%25", each), safe="%") for each in (user, password))
    return f"{scheme}://{user}{colon}{password}@{place}"


def without_secrets(address: str) -> str:
    """Cameras take passwords before the host, in the query and even in the path, so only the host is left."""
    scheme, separator, rest = address.partition("://")
    if not separator:
        return address.rpartition("@")[2] if not Path(address).exists() else address
    login, _, place = rest.rpartition("@")
    # With an @ after a slash or in a query, there is no telling which part is the host.
    return f"{scheme}://{'...' if set(login) & set('/?#') else re.split('[/?#]', place)[0]}"


def _read_still(file: Path) -> np.ndarray | bytes:
    return np.load(file) if file.suffix.lower() == ".npy" else file.read_bytes()
