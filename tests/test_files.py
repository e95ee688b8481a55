"""Pictures, videos, addresses and data sets, as people really have them."""

import io
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice

import numpy as np
import pytest
from PIL import Image

from edgetailor_client import UndecodableImage
from edgetailor_client.publisher.newest import Newest
from edgetailor_client.publisher.sources import Source, with_login_encoded
from edgetailor_models.data.folders import training_files
from edgetailor_models.data.preprocess import Framing
from edgetailor_models.data.reading import read_folder
from edgetailor_models.errors import UserError
from support import assert_refused, edgetailor, encoded, write_video

FRAMING = Framing.rgb(32)
PICTURE = np.asarray(
    Image.fromarray(np.random.default_rng(0).integers(256, size=(4, 4, 3), dtype="u1")).resize((96, 64))
)
CLIP = [np.roll(PICTURE, step, 1) for step in range(40)]


def saved(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    "name, content",
    [
        ("webp.jpg", lambda: encoded(PICTURE, "WEBP", quality=95)),
        ("iphone.JPG", lambda: encoded(PICTURE, "HEIF", quality=95)),
        ("download", lambda: encoded(PICTURE)),
        ("image.php", lambda: encoded(PICTURE, "GIF")),
        ("open.jpg", lambda: encoded(PICTURE, "JPEG", quality=95)[:-2]),
        ("padded.jpg", lambda: encoded(PICTURE, "JPEG", quality=95) + bytes(9000)),
        ("print.jpg", lambda: saved(Image.fromarray(PICTURE).convert("CMYK"), "JPEG", quality=95)),
        (
            "pair.jpg",
            lambda: saved(
                Image.fromarray(PICTURE), "MPO", save_all=True, append_images=[Image.new("RGB", (9, 9))], quality=95
            ),
        ),
    ],
)
def test_a_picture_is_read_by_its_content_and_alike_everywhere(name, content, tmp_path):
    (tmp_path / "fox").mkdir()
    (tmp_path / "fox" / name).write_bytes(content())
    (trained_on,), (shot,) = read_folder(tmp_path, FRAMING).images, Source(str(tmp_path), print).shots(False)
    np.testing.assert_array_equal(trained_on, FRAMING.from_file(shot.develop()))
    assert np.abs(trained_on.astype(int) - FRAMING.from_array(PICTURE)).mean() < 5


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_what_is_transparent_is_white(mode):
    (drawing := Image.new("RGBA", (32, 32))).paste((0, 0, 0, 255), (8, 8, 16, 16))
    frame = FRAMING.from_file(saved(drawing.convert(mode), "PNG"))
    assert (frame[0, 0].tolist(), frame[10, 10].tolist()) == ([255] * 3, [0] * 3)


def test_half_a_jpeg_is_refused_and_every_bad_file_is_named_at_once(folder, tmp_path):
    with pytest.raises(UndecodableImage, match="truncated"):
        FRAMING.from_file((jpeg := encoded(PICTURE, "JPEG", quality=95))[: len(jpeg) * 2 // 3])
    for split in ("train", "val"):
        shutil.copytree(folder, tmp_path / "set" / split)
    for name in (bad := ["train/0/empty.jpg", "train/5/page.png", "val/1/raw.dng"]):
        (tmp_path / "set" / name).write_text("<html>" * ("page" in name))
    outcome = edgetailor("train", tmp_path / "set", "--out", tmp_path / "out", "--no-teacher")
    assert_refused(outcome, *bad)
    assert "Classes: 0 (13), 1 (12)" in outcome.stdout


def laid_out(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(encoded(PICTURE) if name.endswith("png") else b"0 0.5 0.5 1 1")
    return root


def classes_under(*folders):
    return [f"{folder}/{name}/{number}.png" for folder in folders for name in "ab" for number in (1, 2)]


@pytest.mark.parametrize(
    "names, has_val",
    [
        ([*classes_under("train"), "test/1.png", "test/2.png"], False),
        ([*classes_under("train"), "val/1.png", "sample_submission.csv"], False),
        ([*classes_under("Training", "Validation"), "Test/images/1.png"], True),
        ([*classes_under("seg_train", "seg_test"), "seg_pred/1.png"], False),
        ([*classes_under("train2017", "val2017"), "notes/1.png"], True),
        ([*classes_under("."), "unsorted/1.png", "Unlabeled/2.png"], False),
    ],
)
def test_splits_are_never_taken_for_classes(names, has_val, tmp_path):
    files, held_out = training_files(laid_out(tmp_path, *names))
    assert ({name: len(group) for name, group in files.items()}, bool(held_out)) == ({"a": 2, "b": 2}, has_val)


def test_a_class_may_be_called_train_and_a_table_may_give_the_classes(tmp_path):
    vehicles = laid_out(tmp_path / "v", *(f"{name}/{number}.png" for name in ("bus", "train") for number in (1, 2)))
    assert list(training_files(vehicles)[0]) == ["bus", "train"]
    export = laid_out(tmp_path / "r", *(f"train/{number}.png" for number in range(4)))
    (export / "train/_classes.csv").write_text("filename, b, a\n0.png, 1, 0\n1.png, 0, 1\n2.png, 1, 0\n3.png, 0, 1\n")
    assert [file.stem for file in training_files(export)[0]["a"]] == ["1", "3"]


@pytest.mark.parametrize(
    "names, words",
    [
        (["train/images/1.png", "train/labels/1.txt", "valid/images/1.png", "valid/labels/1.txt"], "YOLO"),
        (["images/train/1.png", "labels/train/1.txt"], "YOLO"),
        (["JPEGImages/1.png", "Annotations/1.xml"], "VOC"),
        (["images/1.png", "images/2.png", "masks/1.png", "masks/2.png"], "segmentation"),
        (["train/1.png", "train/2.png", "test/1.png", "test/2.png", "train.csv"], "no class folders"),
    ],
)
def test_other_layouts_are_refused_by_name(names, words, tmp_path):
    with pytest.raises(UserError, match=words):
        training_files(laid_out(tmp_path, *names))


def played(file):
    said = []
    return [shot.name for shot in Source(str(file), said.append).shots(paced=False)], "".join(said)


@pytest.mark.parametrize(
    "name, codec", [("a.h264", "libx264"), ("a.ts", "libx264"), ("a.avi", "mpeg4"), ("a.mkv", "libx264")]
)
def test_every_frame_is_played_in_order_whatever_the_clock(name, codec, tmp_path):
    file = write_video(tmp_path / name, CLIP, codec)
    if name.endswith("ts"):  # joined pieces, whose clock jumps on an hour and then back
        later = write_video(tmp_path / "b.ts", CLIP, first=36_000).read_bytes()
        file.write_bytes(file.read_bytes() + later + file.read_bytes())
    seconds, said = played(file)
    assert (
        len(seconds) == 40 * (1 + 2 * name.endswith("ts"))
        and 0 < np.diff(seconds).min() <= np.diff(seconds).max() < 0.11
    )
    assert not said


@pytest.mark.parametrize("name, options", [("a.mp4", {"movflags": "faststart"}), ("a.mkv", {})])
def test_a_video_that_is_cut_off_is_played_and_said_to_be(name, options, tmp_path):
    content = write_video(file := tmp_path / name, CLIP * 3, **options).read_bytes()
    file.write_bytes(content[: len(content) // 2].replace(b"Lavf", b"caf\xe9"))
    seconds, said = played(file)
    assert 20 < len(seconds) < 100 and "cut off" in said


def test_a_folder_plays_in_natural_order_and_names_the_videos_that_it_skips(tmp_path):
    names = ["day2/frame9.png", "day2/Frame10.png", "day10/frame1.png"]
    files, said = played(laid_out(tmp_path, *names, "clip.mp4"))
    assert files == [str(tmp_path / name) for name in names] and "clip.mp4" in said


def test_a_camera_that_gives_one_picture_a_request_is_asked_again_without_complaint():
    class Camera(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(encoded(PICTURE, "JPEG"))

    with ThreadingHTTPServer(("127.0.0.1", 0), Camera) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        troubles, source = [], Source(f"http://127.0.0.1:{server.server_port}/cgi-bin/snapshot.cgi?channel=1", print)
        shots = list(islice(Newest(source, troubles.append, fps=20), 5))
        assert shots[-1].develop().shape == PICTURE.shape and not any(troubles)
        source.shots = lambda paced: threading.Event().wait()  # its thread outlives the server
        server.shutdown()


@pytest.mark.parametrize(
    "given, used",
    [
        ("rtsp://ana:a#b/c?d@e@cam/live", "rtsp://ana:a%23b%2Fc%3Fd%40e@cam/live"),
        ("rtsp://ana:100%@cam:554/live", "rtsp://ana:100%25@cam:554/live"),
        ("rtsp://ana:a%23b@cam/live", "rtsp://ana:a%23b@cam/live"),
        ("http://cam:80/snap?user=a@b", "http://cam:80/snap?user=a@b"),
    ],
)
def test_a_password_may_be_pasted_as_it_is(given, used):
    assert with_login_encoded(given) == used


def test_a_flag_given_twice_is_an_error_and_the_version_is_printed(frozen, folder):
    assert_refused(
        edgetailor("status", "--endpoint", frozen.endpoint, f"--endpoint={frozen.endpoint}"), "more than once"
    )
    assert "use --zone" in edgetailor("publish", folder, "--roi", "0,0,9,9", "--roi", "1,1,9,9").stderr
    assert edgetailor("--version").stdout.startswith("edgetailor 0.")


def test_zones_are_cameras_cut_from_one_decode(frozen, sure, tmp_path):
    file = write_video(tmp_path / "a.mp4", [np.hstack(sure[:3]).repeat(2, 0).repeat(2, 1)] * 4)
    zones = [f"--zone=bay {number}={64 * number},0,64,64" for number in range(3)]
    printed = edgetailor(
        "publish", file, "--endpoint", frozen.endpoint, "--camera=lot", "--every-frame", "--json", *zones
    )
    lines = list(map(json.loads, printed.stdout.splitlines()))
    assert [(line["camera"], line["class_id"]) for line in lines] == [(f"lot/bay {n}", n) for n in range(3)] * 4
    assert lines[3]["captured"] - lines[0]["captured"] == pytest.approx(0.1, abs=1e-3)
