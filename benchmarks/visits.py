"""The events that `publish` and the daemon make of the room's video, by day, at dusk and in infrared."""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import av
import numpy as np
from PIL import Image

from edgetailor.launch import running_daemon
from make_field_streams import VISITS, infrared
from make_streams import to_bytes
from tables import print_markdown

SIDE = 320
RATE = 10
SPEED_UP = 4


def dusk(frame: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As dark as the field stream's dusk is at its end."""
    return 0.1 * frame * [0.85, 1, 1.15] + rng.normal(0, 0.01, frame.shape)


def refilm(video: Path, condition, out: Path) -> Path:
    rng = np.random.default_rng(1)
    with av.open(video) as source, av.open(out, "w") as container:
        stream = container.add_stream("libx264", RATE, {"crf": "16", "preset": "ultrafast"}, width=SIDE, height=SIDE)
        for frame in source.decode(video=0):
            pixels = to_bytes(condition(frame.to_ndarray(width=SIDE, height=SIDE, format="rgb24") / 255, rng))
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    return out


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("video", type=Path)
    parser.add_argument("--sheet", type=Path, help="where to write the snapshots, side by side")
    options, rows, snapshots = parser.parse_args(), [], []
    with tempfile.TemporaryDirectory() as folder:
        videos = {"day": options.video} | {
            each.__name__: refilm(options.video, each, Path(folder, f"{each.__name__}.mp4"))
            for each in (dusk, infrared)
        }
        for name, video in videos.items():
            with running_daemon(options.bundle) as client:
                for play in ("first", "second"):
                    earlier, pace = {event.id for event in client.events()}, f"--fps={SPEED_UP * RATE}"
                    publish = ["edgetailor", "publish", video, "--endpoint", client.endpoint, "--every-frame", pace]
                    subprocess.run([*publish, "--quiet"], check=True)
                    time.sleep(1)
                    found = [event for event in client.events(label="person") if event.id not in earlier]
                    pictures = [Image.open(event.snapshot).resize((240, 135)) for event in found if event.snapshot]
                    lengths = ", ".join(f"{event.end - event.start:.0f}" for event in found if event.end)
                    rows.append([name, play, len(found), len(pictures), lengths])
            snapshots.append(pictures)
    rows.append(["model-labelled", "", len(VISITS), "", ", ".join(str(end - start) for start, end in VISITS)])
    print_markdown("Events of `person`", ["Video", "Play", "Events", "Snapshots", "Their lengths, s"], rows)
    if options.sheet:
        sheet = Image.new("RGB", (240 * max(map(len, snapshots)), 135 * len(snapshots)))
        for row, pictures in enumerate(snapshots):
            for column, picture in enumerate(pictures):
                sheet.paste(picture, (240 * column, 135 * row))
        sheet.save(options.sheet)


if __name__ == "__main__":
    main()
