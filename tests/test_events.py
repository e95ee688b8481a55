"""Visits, their store, and the ways to read and correct them."""

import asyncio
import json
import os
import signal
import sqlite3
import subprocess
import sys
import time
from itertools import count, islice
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from edgetailor.cli.events import parse_time
from edgetailor.config import State
from edgetailor.events.recorder import Recorder
from edgetailor.events.store import FILE, EventStore
from edgetailor.launch import running_daemon
from edgetailor.serving.visits import Visit, Visits
from edgetailor_client import FrameExpired, Result
from edgetailor_client.aio import AsyncClient
from edgetailor_models.data.preprocess import Framing
from support import FROZEN, edgetailor, eventually, problems, stay

FRAME = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)


def result(label, confidence=0.99):
    return Result(0, label, 0, confidence, 1, 0, label, 0, False, False, False)


def visits_in(answers, fps=10, rare=""):
    told = []
    visits = Visits("gate", told.append)
    for number, label in enumerate(answers):
        visits.observe(
            result(label.lower(), 0.99 if label.islower() else 0.55), number / fps, label.lower() in rare, FRAME, FRAME
        )
    return [(visit.label, round(visit.start * fps), round(visit.last * fps)) for visit in dict.fromkeys(told)]


@pytest.mark.parametrize(
    "answers, options, expected",
    [
        ("a" * 30 + "b" * 30, {}, [("a", 0, 29), ("b", 30, 59)]),
        ("a" * 30 + "baabbacaaabbbbbb" + "a" * 30, {}, [("a", 0, 75)]),
        ("a" * 30 + "B" * 30 + "a" * 30, {}, [("a", 0, 89)]),
        ("ab" * 100, {}, []),
        ("a" * 30 + "ff" + "a" * 30, {"rare": "f"}, [("a", 0, 29), ("f", 30, 31), ("a", 32, 61)]),
        ("a" * 30 + "faFFa" + "a" * 30, {"rare": "f"}, [("a", 0, 64)]),
        ("aaaabaa", {"fps": 1 / 30}, [("a", 0, 3), ("b", 4, 4), ("a", 5, 6)]),
    ],
    ids=["a change", "flicker", "doubt", "only flicker", "a rare visitor", "rare flicker", "a slow camera"],
)
def test_what_makes_a_visit(answers, options, expected):
    assert visits_in(answers, **options) == expected


def test_events_are_listed_followed_corrected_and_outlast_a_kill(bundle, sure, short_path):
    (zero, one), options = (
        (sure[label].repeat(12, 0).repeat(20, 1) for label in (0, 1)),
        {"endpoint": f"ipc://{short_path}/s"},
    )
    with running_daemon(bundle.path, *FROZEN, **options) as client:
        followed = client.events(follow=True)
        command = [
            sys.executable,
            "-m",
            "edgetailor",
            "events",
            "--endpoint",
            client.endpoint,
            "--follow",
            "--json",
            "--since=1h",
        ]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as follower:
            try:
                start = stay(client, zero, "gate", time.time() - 60)
                assert json.loads(follower.stdout.readline())["label"] == "0"
            finally:
                follower.kill()
        assert next(followed).end is None
        stay(client, one, "gate", start)
        stay(client, one, "door", start)
        assert [(event.label, event.end is None) for event in islice(followed, 2)] == [("0", False), ("1", True)]
        eventually(lambda: len(list(client.events())) == 3)
        assert client.status()["cameras"]["gate"]["label"] == "1"
        os.kill(client.status()["pid"], signal.SIGKILL)

    with running_daemon(bundle.path, *FROZEN, **options) as client:
        first, second = client.events("gate")
        assert (first.label, second.label, round(first.end - first.start, 1)) == ("0", "1", 2.9) and second.end
        assert Image.open(first.snapshot).size == (640, 384) and first.confidence > 0.9
        assert [event.camera for event in client.events(label="1", since=start - 1)] == ["gate", "door"]
        client.correct(first.id, "8")
        assert (
            next(client.events("gate"))[2::6] == ("8", "0") and client.command("labels")["labels"][0]["answered"] == "0"
        )
        client.command("withdraw", frame_id=first.id)
        printed = edgetailor("events", "--endpoint", client.endpoint, "--label", "0").stdout
        assert printed.split()[0] == str(first.id) and printed.count("\n") == 1

        async def listed():
            async with AsyncClient(client.endpoint) as own:
                return [event async for event in own.events()]

        assert asyncio.run(listed()) == list(client.events())
        client.command("purge")
        assert not Path(first.snapshot).exists() and not any(event.snapshot for event in client.events())
        with pytest.raises(FrameExpired, match="no picture"):
            client.correct(second.id, "8")


def test_a_damaged_store_is_a_problem_and_events_go_on_without_frames(bundle, sure, short_path):
    (short_path / FILE).write_bytes(b"not a database" * 100)
    with running_daemon(
        bundle.path, *FROZEN, "--state", str(short_path), settings="[state]\nkeep_frames = false"
    ) as client:
        stay(client, sure[3], "gate", time.time())
        (event,) = eventually(lambda: list(client.events()))
        assert event.snapshot is None and not list(short_path.rglob("*.jpg")) and "damaged" in problems(client)
        next(short_path.glob("*.damaged")).unlink()
        eventually(lambda: not problems(client))


def ended(recorder, camera="gate", start=0.0):
    recorder.note_visit(
        Visit(camera, "a", start, start + 1, result("a"), (FRAME, FRAME), True, has_ended=True), Framing.rgb(32)
    )


def test_a_full_disk_holds_events_back_and_loses_none(tmp_path):
    recorder = Recorder(store := EventStore(tmp_path), count(), State(keep_frames=False))
    recorder.save(0)
    store._database.execute("pragma max_page_count = 1")
    for number in range(200):
        ended(recorder, start=number)
    recorder.save(1)
    assert "full" in recorder.problems()[0] and not store.find()
    store._database.execute("pragma max_page_count = 100000")
    recorder.save(2)
    assert [event["start"] for event in store.find()] == list(range(200)) and not recorder.problems()


def test_the_store_keeps_to_its_size_its_age_and_its_share_of_the_write_cap(tmp_path, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    recorder = Recorder(store := EventStore(tmp_path), count(), State(max_events_mb=1, max_write_mb_per_hour=10))
    for second in range(0, 3000, 10):
        ended(recorder, start=second)
        recorder.save(second)
    assert all(0.5 < cap.share_used(3000) <= 1 for cap in (recorder._rows_cap, recorder._snapshots_cap))
    recorder.save(3000, forced=True)
    kept = store.find()
    assert kept[0]["start"] > 0 and kept[-1]["start"] == 2990 and not kept[-1]["snapshot"]
    assert 0.5e6 < sum(file.stat().st_size for file in store.snapshots.iterdir()) < store.size() <= 1e6
    store.prune(1e6, most_seconds=0)
    assert not store.find() and not list(store.snapshots.iterdir())


def test_a_store_from_a_later_release_is_left_alone(tmp_path):
    sqlite3.connect(tmp_path / FILE).executescript("pragma user_version = 2").close()
    ended(recorder := Recorder(EventStore(tmp_path), count(), State(keep_frames=False)))
    recorder.save(0)
    assert "later release" in recorder.problems()[0] and not list(tmp_path.glob("*.damaged"))


def test_pages_of_events_with_one_start_miss_none(frozen):
    with sqlite3.connect(Path(frozen.status()["state"]["folder"], FILE)) as database:
        rows = ([1.8e15 + number, number // 700, time.time() * 1e6] for number in range(2500))
        database.executemany("insert into events (id, start, change, camera, `end`) values (?, ?, ?, 'many', 9)", rows)
    assert [event.id - 18 * 10**14 for event in frozen.events("many")] == list(range(2500))


def test_times_are_read_as_people_write_them():
    assert parse_time("2027-01-31T18:00Z") == parse_time("2027-01-31 19:00+01:00") == parse_time("1801418400")
    assert time.time() - parse_time("1.5h") == pytest.approx(5400, abs=60)


def test_a_visit_that_keeps_finding_better_pictures_costs_no_other_its_snapshot(tmp_path):
    recorder = Recorder(store := EventStore(tmp_path), count(), State())
    busy = Visit("door", "a", 0, 1, result("a"), (FRAME, FRAME), True)
    for _ in range(500):
        recorder.note_visit(busy, Framing.rgb(32))
    ended(recorder)
    recorder.save(0)
    assert [bool(event["snapshot"]) for event in store.find()] == [True, True]
