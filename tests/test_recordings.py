"""From a recording: `replay` beside the frozen model, `collect`, and classes added to a running daemon."""

import numpy as np
import pytest

from edgetailor.launch import paced, running_daemon
from edgetailor_client import Refused, UnknownLabel
from edgetailor_models.bundle import Bundle
from support import FROZEN, assert_refused, edgetailor, eventually, filmed, stripes, write_video


def test_replay_shows_frozen_beside_adapting_on_a_video_with_zones_and_some_labels(bundle, field, sure, tmp_path):
    frames, labels = filmed(field, "fog", 200)
    file = write_video(tmp_path / "a.mp4", [np.hstack([frame, sure[4]]).repeat(2, 0).repeat(2, 1) for frame in frames])
    lines = [f"{number / 10},{number / 10},{labels[number]},<b>" for number in range(120, 200)]
    (tmp_path / "labels.csv").write_text("\ufeffstart,end,label,zone\r\n" + "\r\n".join(lines))
    common = [
        "replay",
        bundle.path,
        file,
        "--zone=<b>=0,0,64,64",
        "--zone=still=64,0,64,64",
        "--labels",
        tmp_path / "labels.csv",
    ]
    printed = edgetailor(*common, "--report", tmp_path / "a.html").stdout
    frozen, adapting = (float(line.split()[2]) for line in printed.splitlines() if line.startswith("label  "))
    assert adapting > frozen + 20 and "on 80 labelled frames" in printed and "updated" in printed
    assert "stuck: it says '4' to 200 of 200 frames of replay/still" in printed
    assert ["replay/still", "4", "1", "1"] in [line.split() for line in printed.splitlines()]
    page = (tmp_path / "a.html").read_text()
    assert page.count("data:image/jpeg") > 10 and "<b>" not in page
    (tmp_path / "labels.csv").write_text("0:01,0:02,fox")
    assert_refused(edgetailor(*common), "line 1", "no class 'fox'")


def test_replay_scores_the_sorted_part_of_a_folder(bundle, folder):
    (folder / "3").rename(folder / "unsorted")
    printed = edgetailor("replay", bundle.path, folder, *FROZEN).stdout
    assert "on 108 labelled frames" in printed and "120 frames at" in printed and "WARNING" not in printed


def test_collect_keeps_each_scene_and_few_repeats_in_order_of_time(sure, tmp_path):
    file = write_video(tmp_path / "a.mp4", [np.hstack([frame, sure[0]]) for frame in sure.repeat([300, *[10] * 9], 0)])
    assert (
        edgetailor(
            "collect", file, "--out", tmp_path / "out", "--zone=a/b=0,0,32,32", "--zone=still=32,0,32,32"
        ).returncode
        == 0
    )
    busy, still = (sorted((tmp_path / "out/unsorted").glob(f"*_{zone}.jpg")) for zone in ("a%2Fb", "still"))
    assert 13 <= len(busy) <= 15 and 4 <= len(still) <= 6 and busy[0].name[:19] == still[0].name[:19]
    assert_refused(edgetailor("train", tmp_path / "out", "--out", tmp_path / "model"), "edgetailor review")


def test_a_new_class_is_answered_on_every_camera_and_outlasts_a_restart_and_an_export(bundle, field, short_path):
    def share(camera):
        return np.mean([each.label == "stripes" for each in client.stream(stripes(20, 1), camera)])

    options = {"endpoint": f"ipc://{short_path}/s"}
    with running_daemon(bundle.path, **options) as client:
        list(client.stream(paced(field.images[:100], 400), "gate"))
        ids = [
            client.classify(frame, "gate").frame_id
            for frame in np.insert(field.images[:30], range(0, 30, 5), stripes(6, 0), 0)
        ][::6]
        with pytest.raises(UnknownLabel):
            client.correct(ids[0], "stripes")
        for name in ("../x", "", " a"):
            with pytest.raises(Refused):
                client.correct(ids[0], name, new=True)
        for frame_id in ids:
            client.correct(frame_id, "stripes", new=frame_id == ids[0])
        eventually(lambda: share("door") > 0.7)
        assert np.mean([each.class_id for each in client.stream(field.images, "gate")] == field.labels) > 0.9
        assert (
            edgetailor(
                "export", bundle.path, "--adapted", short_path / "b", "--camera=gate", "--endpoint", client.endpoint
            ).returncode
            == 0
        )
        client.command("pause")
    assert Bundle.open(short_path / "b").added.names == ("stripes",)
    with running_daemon(bundle.path, **options) as client:
        assert share("porch") > 0.7 and client.status()["model"]["classes"][-1] == "stripes"
        assert "learned 'stripes'" in edgetailor("events", "--decisions", "--endpoint", client.endpoint).stdout
        for frame_id in ids:
            client.command("withdraw", frame_id=frame_id)
        assert not share("porch")
    with running_daemon(short_path / "b", *FROZEN) as client:
        assert share("elsewhere") > 0.7
