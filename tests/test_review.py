"""The review page, in a real browser."""

import http.client
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
import zipfile
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import numpy as np
import psutil
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from edgetailor.launch import paced, running_daemon
from edgetailor.learning.buffers import Picture
from edgetailor.learning.labels import Labels
from edgetailor.learning.settings import Settings
from edgetailor.learning.shortlist import Shortlist
from edgetailor.messages import Sample
from edgetailor.review.folder_desk import FolderDesk, pictures_in
from edgetailor.review.server import ReviewServer
from edgetailor_models.data.folders import training_files
from edgetailor_models.data.preprocess import Framing
from edgetailor_models.data.reading import read_folder
from support import edgetailor, eventually, stay

MARKUP = '<img src=x onerror="document.title=1"><b>gate'
QUIET_CHROMIUM = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


DESKTOP = {"viewport": {"width": 1280, "height": 800}}
PHONE = {"viewport": {"width": 390, "height": 760}, "has_touch": True, "is_mobile": True}
NAMES = ["stapler", "pen", "desk_lamp", *(f"thing {number:02}" for number in range(28))]


@contextmanager
def review_of(*arguments):
    command = [sys.executable, "-m", "edgetailor", "review", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().split()[-1], server.pid
        finally:
            server.kill()


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("Chromium is not installed")
    expect.set_options(timeout=40_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET_CHROMIUM)


@pytest.fixture
def open_page(browser):
    def opened(address, size=DESKTOP):
        pages.append(page := browser.new_page(**size))
        page.on("pageerror", errors.append)
        page.goto(address)
        return page

    pages, errors = [], []
    yield opened
    for page in pages:
        page.close()
    assert not errors


@pytest.fixture(scope="module")
def daemon(bundle, field):
    with running_daemon(bundle.path) as client, review_of("--endpoint", client.endpoint) as (address, _):
        for camera in (MARKUP, "door"):
            list(client.stream(paced(field.images[:150], 400), camera))
        yield client, address


@pytest.fixture
def client(daemon):
    for frame_id in stored(daemon[0]):
        daemon[0].command("withdraw", frame_id=frame_id)
    return daemon[0]


def stored(client):
    labels, before = {}, None
    while page := client.command("labels", before=before)["labels"]:
        labels, before = labels | {each["frame_id"]: each["label"] for each in page}, page[-1]["frame_id"]
    return labels


def shown_ids(page, count):
    expect(page.locator("figure").nth(count)).to_be_attached()
    return [int(page.locator("figure").nth(place).get_attribute("data-id")) for place in range(count)]


def settled(page):
    expect(page.locator("#message")).not_to_contain_text("Saving")


def test_the_shortlist_favours_doubt_and_holds_one_of_each_scene(field):
    shortlist = Shortlist()
    for number, frame in enumerate([*field.images, *[field.images[0]] * 500]):
        shortlist.offer(Sample(number, "gate", frame, 0, False, 0.99 if number % 4 else 0.5))
    chosen = [exhibit.sample for exhibit in shortlist.exhibits()]
    assert np.mean([each.confidence == 0.5 for each in chosen]) > 0.9 and len(chosen) > 50
    assert sum(np.array_equal(each.frame, field.images[0]) for each in chosen) == 1


def test_it_listens_on_loopback_and_refuses_a_request_without_the_token(frozen):
    with review_of("--endpoint", frozen.endpoint) as (address, pid):
        assert {each.laddr.ip for each in psutil.Process(pid).net_connections()} == {"127.0.0.1"}

        def status(method, path):
            connection = http.client.HTTPConnection(urlsplit(address).netloc)
            connection.request(method, path)
            return connection.getresponse().status

        paths = ["/", "/page.js", "/state", "/labels.zip", "/change?token=", "/?token=%E7%8B%90"]
        assert {status(method, path) for method in ("GET", "POST") for path in paths} == {403}
        assert [status("GET", f"{path}?{urlsplit(address).query}") for path in ("/state", "/change")] == [200, 400]


def test_labels_keyed_during_a_stall_or_a_restart_land_on_their_own_frames(open_page, bundle, field, short_path):
    options = {"endpoint": f"ipc://{short_path}/s"}
    with ExitStack() as stack:
        with running_daemon(bundle.path, **options) as client:
            page = open_page(stack.enter_context(review_of("--endpoint", client.endpoint))[0])
            expect(page.locator("#grid")).to_contain_text("Nothing here yet")
            list(client.stream(paced(field.images[:200], 2000), "gate"))
            ids, pid = shown_ids(page, 6), client.status()["pid"]
            os.kill(pid, signal.SIGSTOP)
            page.keyboard.type("123")
            expect(page.locator("#connection")).to_contain_text("3 of your changes")
            os.kill(pid, signal.SIGCONT)
            eventually(lambda: stored(client) == dict(zip(ids, "123", strict=False)))
            os.kill(pid, signal.SIGKILL)
        page.keyboard.type("45")
        expect(page.locator("#connection")).to_contain_text("not answering. 2 of")
        with running_daemon(bundle.path, **options) as client:
            expect(page.locator("#connection")).not_to_contain_text("not answering")
            page.keyboard.type("6")
            eventually(lambda: stored(client) == dict(zip(ids, "123456", strict=True)))


def test_backspace_removes_the_chosen_label_by_name_and_an_export_follows(open_page, daemon, client, field, tmp_path):
    ids = [client.classify(frame, "porch").frame_id for frame in field.images[:103]]
    for frame_id in ids:
        client.correct(frame_id, "7" if frame_id == ids[0] else "2")
    export = ["review", "--endpoint", client.endpoint, "--export", tmp_path]
    assert "103" in edgetailor(*export).stdout
    page = open_page(daemon[1])
    page.get_by_role("button", name="Labelled", exact=True).click()
    page.locator("#more").click()
    expect(page.locator("figure")).to_have_count(103)
    page.locator("figure").last.click()
    expect(page.locator("#answer")).to_contain_text("7")
    page.keyboard.press("Backspace")
    expect(page.locator("#message")).to_have_text("Removed the label “7” from 1 picture.")
    assert stored(client).keys() == set(ids[1:]) and "1 from an earlier export" in edgetailor(*export).stdout
    exported = read_folder(tmp_path, Framing.rgb(32))
    assert exported.classes == ["2"] and np.array_equal(exported.images, field.images[1:103])
    with page.expect_download() as download:
        page.locator("#export").click()
    assert len(zipfile.ZipFile(download.value.path()).namelist()) == 102


def test_only_what_is_meant_makes_a_label(open_page, daemon, client):
    page, other = open_page(daemon[1]), open_page(daemon[1])
    ids = shown_ids(page, 3)
    assert (
        shown_ids(other, 1) == ids[:1]
        and MARKUP in page.locator("#cameras").inner_text()
        and not page.locator("#cameras img").count()
    )
    page.keyboard.type("pen")
    page.keyboard.press("Enter")
    expect(page.locator("#message")).to_contain_text("no class “pen”")
    page.keyboard.press("Escape")
    page.locator("#keys button").nth(4).dblclick()
    settled(page)
    other.keyboard.press("5")
    expect(other.locator("#message")).to_contain_text("someone else has labelled this frame '4'")
    page.get_by_role("button", name="Labelled", exact=True).focus()
    page.keyboard.press("Enter")
    expect(page.locator("figure")).to_have_count(1)
    assert stored(client) == {ids[0]: "4"}
    expect(page.locator("#cameras")).to_contain_text("Too early to say whether labels have helped")


def test_on_a_phone_the_picture_and_buttons_stay_in_view_and_an_event_can_be_corrected(open_page, daemon, client, sure):
    stay(client, sure[6], "door", time.time() + 100)
    (event,) = eventually(lambda: list(client.events("door", "6")))
    page = open_page(daemon[1], PHONE)
    page.locator("figure").nth(30).tap()
    for _ in range(2):
        page.locator("#confirm").tap()
        page.wait_for_timeout(450)
        for part in ("#large", "#confirm", "#search", "#keys button >> nth=0", ".chosen"):
            expect(page.locator(part)).to_be_in_viewport(ratio=0.9)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.get_by_role("button", name="Events").tap()
    page.locator(f"figure[data-id='{event.id}']").tap()
    page.locator("#search").fill("fox")
    page.get_by_role("button", name="New class “fox”").tap()
    eventually(lambda: len(stored(client)) == 3 and [*client.events(label="fox")])


def test_a_browser_that_stops_reading_holds_up_no_other(daemon):
    address = urlsplit(daemon[1])
    with socket.create_connection((address.hostname, address.port)) as stalled:
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        stalled.sendall(f"POST /change?{address.query} HTTP/1.0\r\nContent-Length: 99\r\n\r\n".encode())
        (connection := http.client.HTTPConnection(address.netloc, timeout=20)).request(
            "GET", f"/items?view=buffer&{address.query}"
        )
        assert connection.getresponse().status == 200


@contextmanager
def folder_page(root):
    files = pictures_in(root)
    with ReviewServer(
        FolderDesk(root, files, np.array([np.ravel(Image.open(file)) for file in files], float)), 0
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.address
        server.shutdown()


@pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_among_31_classes_the_search_is_in_view_and_forgiving(open_page, size, field, tmp_path):
    for number, name in enumerate([*NAMES, "unsorted", "unsorted"]):
        (tmp_path / name).mkdir(exist_ok=True)
        Image.fromarray(field.images[number]).save(tmp_path / name / f"{number}.png")
    with folder_page(tmp_path) as address:
        page = open_page(address, size)
        page.locator("figure").first.click()
        page.keyboard.type("stap\n")
        for part in ("#search", "#message"):
            expect(page.locator(part)).to_be_in_viewport(ratio=1)
        page.locator("figure").first.click()
        page.keyboard.type("Desk Lamp\n")
        settled(page)
    assert [len(list((tmp_path / name).iterdir())) for name in ("stapler", "desk_lamp", "unsorted")] == [2, 2, 0]


def test_a_folder_is_labelled_by_groups_and_suggestions_and_can_be_trained_on(open_page, sure, tmp_path):
    (tmp_path / "unsorted").mkdir()
    for number, noise in enumerate(np.random.default_rng(0).normal(0, 5, (30, 32, 32, 3))):
        Image.fromarray((sure[number % 2] + noise).clip(0, 255).astype("u1")).save(tmp_path / f"unsorted/{number}.png")
    with folder_page(tmp_path) as address:
        page = open_page(address)
        expect(page.locator("#answer")).to_contain_text("selected")
        for kind in range(2):
            page.locator("#grid header button").first.click()
            while int(page.locator(".chosen").first.get_attribute("data-id").removesuffix(".png")[-1]) % 2 != kind:
                page.keyboard.press("ArrowDown")
            page.keyboard.type(f"{['even', 'odd'][kind]}\n")
            settled(page)
        settled(page)
        page.get_by_role("button", name="Suggested").click()
        expect(page.locator("h2").first).to_contain_text("Surely")
        for key in ("Enter", "Backspace", "Enter", "Enter"):
            page.keyboard.press(key)
        expect(page.locator("#summary")).to_contain_text("30 labelled and 0 to go")
        settled(page)
    files = training_files(tmp_path)[0]
    assert {name: {int(file.stem) % 2 for file in group} for name, group in files.items()} == {"even": {0}, "odd": {1}}


@pytest.mark.parametrize("frames, ours, words", [(5, 1, "too early"), (12, 1, "have helped"), (12, 0, "not helped")])
def test_only_frames_labelled_after_learning_say_whether_labels_helped(frames, ours, words):
    labels = Labels(Settings())
    for number in range(30 + frames):
        labels.add(picture := Picture(np.zeros(1), 1, number), has_taught=False)
        labels.score(picture, *((ours, number % 2) if number >= 30 else (0, 1)), after_labels=number >= 30)
    assert words in labels.status()["labels_effect"]
