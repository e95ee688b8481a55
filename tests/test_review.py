"""The review page, in a real browser."""

import http.client
import os
import shutil
import signal
import subprocess
import sys
import zipfile
from contextlib import contextmanager
from urllib.parse import urlsplit

import numpy as np
import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from edgetailor.launch import paced, running_daemon
from edgetailor.learning.shortlist import Shortlist
from edgetailor.messages import Sample
from edgetailor_models.data.reading import read_folder
from support import edgetailor, eventually

MARKUP = '<img src=x onerror="document.title=1"><b>gate'
QUIET_CHROMIUM = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


@contextmanager
def review_of(endpoint):
    command = [sys.executable, "-m", "edgetailor", "review", "--endpoint", endpoint]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().split()[-1], server.pid
        finally:
            server.kill()


def test_the_shortlist_favours_doubt_and_holds_one_of_each_scene(field):
    shortlist = Shortlist()
    for number, frame in enumerate([*field.images, *[field.images[0]] * 500]):
        shortlist.offer(Sample(number, "gate", frame, 0, False, 0.99 if number % 4 else 0.5))
    chosen = [exhibit.sample for exhibit in shortlist.exhibits()]
    assert np.mean([each.confidence == 0.5 for each in chosen]) > 0.9 and len(chosen) > 50
    assert sum(np.array_equal(each.frame, field.images[0]) for each in chosen) == 1


def test_it_listens_on_loopback_and_refuses_a_request_without_the_token(frozen):
    with review_of(frozen.endpoint) as (address, pid):
        assert {each.laddr.ip for each in psutil.Process(pid).net_connections()} == {"127.0.0.1"}

        def status(method, path):
            connection = http.client.HTTPConnection(urlsplit(address).netloc)
            connection.request(method, path)
            return connection.getresponse().status

        paths = ["/", "/page.js", "/status", "/labels.zip", "/correct?token=", "/?token=%E7%8B%90"]
        assert {status(method, path) for method in ("GET", "POST") for path in paths} == {403}
        assert [status("GET", f"{path}?{urlsplit(address).query}") for path in ("/status", "/correct")] == [200, 400]


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_a_correction_reaches_the_learner_can_be_undone_and_survives_a_kill(bundle, field, short_path):
    def corrections():
        return client.status()["cameras"][MARKUP].get("corrections")

    serve = {"endpoint": f"ipc://{short_path}/s"}
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET_CHROMIUM).new_page()
        expect.set_options(timeout=30_000)
        with running_daemon(bundle.path, **serve) as client, review_of(client.endpoint) as (address, _):
            list(client.stream(paced(field.images[:200], 400), MARKUP))
            page.goto(address)
            expect(page.locator("figure").nth(20)).to_be_visible()
            assert page.locator("#camera option").inner_text() == MARKUP and not page.locator("b").count()
            wrong = "4" if page.locator("figcaption").nth(1).inner_text()[0] == "3" else "3"
            for key in ("Enter", wrong, "5"):
                page.keyboard.press(key)
            eventually(lambda: corrections() == 3)
            page.keyboard.press("Backspace")
            eventually(lambda: corrections() == 2)
            expect(page.locator("#effect")).to_contain_text("this camera: 2")
            page.get_by_text("Tail buffer").click()
            expect(page.locator("#grid h2")).to_have_text(field.classes)
            os.kill(client.status()["pid"], signal.SIGKILL)

        with running_daemon(bundle.path, **serve) as client, review_of(client.endpoint) as (address, _):
            eventually(lambda: client.classify(field.images[0], MARKUP) and corrections() == 2)
            page.goto(address)
            page.get_by_text("Labelled").click()
            expect(page.locator("figure.confirmed")).to_have_count(1)
            expect(page.locator("figure.corrected")).to_contain_text(f"→ {wrong}")
            with page.expect_download() as download:
                page.locator("#export").click()
            assert len(zipfile.ZipFile(download.value.path()).namelist()) == 2
            assert edgetailor("review", "--endpoint", client.endpoint, "--export", short_path / "out").returncode == 0
    exported = read_folder(short_path / "out", bundle.manifest.input, field.classes)
    assert int(wrong) in exported.labels and all(
        (field.images == each).all((1, 2, 3)).any() for each in exported.images
    )
