"""systemd, logs, metrics, keys, `doctor` and `top`."""

import asyncio
import logging
import os
import re
import shutil
import socket
import subprocess
import sys
import urllib.request
from contextlib import suppress

import pytest
from prometheus_client.parser import text_string_to_metric_families

from edgetailor.config import Access, Config, load_config
from edgetailor.launch import running_daemon
from edgetailor.operating.logs import LINES_A_WINDOW, Journal
from edgetailor.serving.transport.exposure import check_access
from edgetailor.top.app import Top
from edgetailor_client import Client, Forbidden, Timeout
from edgetailor_models.errors import UserError
from support import FROZEN, ROOT, assert_refused, edgetailor, free_port

HANGING_DAEMON = """
import time
from edgetailor.cli import main
from edgetailor.serving import pipeline
pipeline.run_cascade = lambda *arguments: time.sleep(600)
main()
"""


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
@pytest.mark.parametrize("name", ["edgetailor.service", "edgetailor-publish@.service"])
def test_the_units_verify_and_are_hardened(name, tmp_path):
    text = (ROOT / "deploy/systemd" / name).read_text()
    (unit := tmp_path / name.replace("@", "@gate")).write_text(text.replace("/opt/edgetailor", sys.prefix))
    verified = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert verified.returncode == 0 and "edgetailor" not in verified.stderr
    rating = subprocess.check_output(["systemd-analyze", "security", "--offline=true", unit], text=True)
    assert float(re.search(r"exposure level for \S+ ([\d.]+)", rating)[1]) < 3
    assert not re.search(r"^(PrivateDevices|ProtectClock|DevicePolicy)", text, re.MULTILINE)


def test_the_example_config_is_sound_with_every_line_switched_on(tmp_path):
    (file := tmp_path / "c.toml").write_text(
        re.sub(r"# (\w+ = )", r"\1", (ROOT / "deploy/systemd/config.toml").read_text())
    )
    check_access(config := load_config(file))
    assert config.budget.power_w == 15 and config.access.keys


def test_it_reports_ready_and_a_hung_cascade_stops_the_watchdog(bundle, field, short_path):
    endpoint = f"ipc://{short_path}/s"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd, Client(endpoint, timeout=1) as client:
        systemd.bind(address := str(short_path / "notify"))
        systemd.settimeout(60)
        command = [sys.executable, "-c", HANGING_DAEMON, "serve", bundle.path, "--endpoint", endpoint, *FROZEN]
        with subprocess.Popen(
            command, env=os.environ | {"NOTIFY_SOCKET": address, "WATCHDOG_USEC": "400000"}
        ) as daemon:
            try:
                assert [systemd.recv(99) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
                with pytest.raises(Timeout):
                    client.classify(field.images[0])
                systemd.settimeout(1.5)
                with pytest.raises(TimeoutError):
                    for _ in range(12):  # those sent before it hung
                        systemd.recv(99)
                assert client.status()["pid"] == daemon.pid
            finally:
                daemon.kill()


def test_log_lines_have_a_priority_stay_text_and_are_capped(monkeypatch):
    monkeypatch.setenv("JOURNAL_STREAM", "8:1")
    reading, writing = os.pipe()
    log = logging.Logger("test")
    log.addHandler(Journal(writing))
    for number in range(1000):
        log.warning("camera %s", f"{number}\n<0>\x1b")
    log.error("the end")
    with os.fdopen(reading) as stream:
        lines = [stream.readline() for _ in range(LINES_A_WINDOW + 1)]
    assert (lines[0], lines[-1]) == ("<4>camera 0\\n<0>\\x1b\n", "<3>the end\n") and "no more" in lines[-2]


def test_metrics_keep_a_camera_name_as_text_and_cover_the_alert_rules(bundle, field, tmp_path):
    write = tmp_path / "class/thermal/thermal_zone0/temp"
    write.parent.mkdir(parents=True)
    write.write_text("40000")
    name, port = 'gate"} 1\nfake{a="\\', free_port()
    settings = f'[access]\nmetrics = "127.0.0.1:{port}"\n[telemetry]\nsysfs = "{tmp_path}"'
    with running_daemon(bundle.path, *FROZEN, settings=settings) as client:
        list(client.stream(field.images[:5], name))
        client.status()
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"http://127.0.0.1:{port}/metrics"
        ) as page:
            samples = {
                s.name: s for family in text_string_to_metric_families(page.read().decode()) for s in family.samples
            }
    assert samples["edgetailor_camera_frames_total"][1:3] == ({"camera": name}, 5)
    assert set(re.findall(r"edgetailor_\w+", (ROOT / "deploy/prometheus/alerts.yml").read_text())) <= samples.keys()


@pytest.mark.parametrize(
    "setting", [{"network_endpoint": "tcp://*:5555"}, {"imagezmq": "tcp://*:5555"}, {"metrics": "*:9464"}]
)
def test_an_open_network_needs_the_setting_that_names_the_risk(setting):
    with pytest.raises(UserError, match="allow_unauthenticated_network"):
        check_access(Config(access=Access(**setting)))
    check_access(Config(access=Access(**setting, allow_unauthenticated_network=True)))


def test_only_listed_keys_get_in_and_a_camera_is_no_operator(bundle, field, tmp_path):
    keys, endpoint, frame = tmp_path / "keys", f"tcp://127.0.0.1:{free_port()}", field.images[0]
    for name, *role in [("gate",), ("revoked",), ("ana", "--operator")]:
        assert edgetailor("key", name, "--keys", keys, "--out", tmp_path / name, *role).returncode == 0
    assert_refused(edgetailor("key", "gate", "--keys", keys, "--out", tmp_path / "again"), "already exists")
    assert {file.stat().st_mode & 0o077 for file in (tmp_path / "gate", keys / "server.key")} == {0}
    (keys / "cameras/revoked.pub").rename(tmp_path / "revoked.pub")
    with running_daemon(
        bundle.path, *FROZEN, settings=f'[access]\nnetwork_endpoint = "{endpoint}"\nkeys = "{keys}"'
    ) as local:
        with Client(endpoint, 1, tmp_path / "gate") as camera, Client(endpoint, key=tmp_path / "ana") as operator:
            result = camera.classify(frame)
            with pytest.raises(Forbidden):
                camera.correct(result.frame_id, "3")
            operator.correct(operator.classify(frame).frame_id, "3")
        with Client(endpoint, 1) as keyless, pytest.raises(Timeout):
            keyless.classify(frame)
        with Client(endpoint, 1, tmp_path / "revoked") as stranger:
            with pytest.raises(Forbidden):
                stranger.classify(frame)
            assert (local.status()["frames"], local.status()["state"]["labels"]) == (2, 1)
            (tmp_path / "revoked.pub").rename(keys / "cameras/revoked.pub")
            with suppress(Forbidden):  # an attempt that began before the key was back
                stranger.classify(frame)
            assert stranger.classify(frame).class_id == field.labels[0]


def test_a_loopback_port_takes_frames_but_commands_stay_private(bundle, field, short_path, monkeypatch):
    monkeypatch.setenv("HOME", str(short_path))
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    with running_daemon(bundle.path, *FROZEN, endpoint=f"tcp://localhost:{(port := free_port())}") as client:
        assert client.classify(field.images[0]).class_id == field.labels[0]
        assert (short_path / f".edgetailor/port-{port}.control").stat().st_mode & 0o077 == 0
        socket.create_server(("127.0.0.1", port + 1)).close()
    assert [each.name for each in short_path.iterdir()] == [".edgetailor"]  # no library keeps a device ID


def test_doctor_names_each_fix(frozen, tmp_path):
    healthy = edgetailor("doctor", "--endpoint", frozen.endpoint)
    assert healthy.returncode == 0 and "ms a frame" in healthy.stdout, healthy.stdout
    (config := tmp_path / "c.toml").write_text(
        f'[budget]\npower_w = 9\n[access]\nframes_group = "no-such"\n[telemetry]\nsysfs = "{tmp_path}"'
    )
    ailing = edgetailor(
        "doctor", tmp_path, "--config", config, "--endpoint", f"{frozen.endpoint}9", "--state", config / "state"
    )
    assert ailing.returncode == 1
    assert re.findall(r"FIX\s+(\w+)", ailing.stdout) == ["bundle", "sockets", "state", "telemetry"]


def test_top_fits_80x24_keeps_names_as_text_and_outlives_a_restart(bundle, field, short_path):
    endpoint = f"ipc://{short_path}/s"

    async def until_shown(app, pilot, *words):
        for _ in range(300):
            await pilot.pause(0.1)
            screen = "\n".join(strip.text for strip in app.screen._compositor.render_strips())
            if all(word in screen for word in words):
                return
        raise AssertionError(screen)

    async def watch():
        with Client(endpoint, timeout=0.3) as client:
            async with (app := Top(client)).run_test(size=(80, 24)) as pilot:
                for name, shown in [("[red]a\x1b[/]", "[red]a\\x1b[/]"), ("second", "second")]:
                    await until_shown(app, pilot, "Waiting")
                    with running_daemon(bundle.path, *FROZEN, endpoint=endpoint) as camera:
                        list(camera.stream(field.images[:20], name))
                        await until_shown(
                            app, pilot, shown, "20 frames", "p99", "power", "exits", "tail buffer", "q: quit"
                        )

    asyncio.run(watch())
