"""MQTT against a real Mosquitto, and the webhook against a local server."""

import base64
import json
import os
import re
import shutil
import signal
import subprocess
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from edgetailor.config import load_config
from edgetailor.launch import running_daemon
from edgetailor_models.errors import UserError
from support import FROZEN, eventually, free_port, problems, stay

MOSQUITTO = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
CAMERA = "front door/+ #1"
TOPIC = "edgetailor/cameras/front%20door%2F%2B%20%231"
# From Home Assistant's pages on MQTT Sensor, Binary Sensor and Image: the keys that each needs, and others it takes.
NEEDED = {"sensor": "state_topic", "binary_sensor": "state_topic", "image": "image_topic"}
TAKEN = {"name", "unique_id", "device", "availability", "availability_mode", "entity_category", "json_attributes_topic"}
ALSO_TAKEN = {"binary_sensor": {"device_class", "value_template"}, "image": {"content_type"}, "sensor": set()}


@pytest.fixture
def broker(short_path):
    """It takes only TLS and one login, and keeps a subscriber's messages while that is away."""
    port, folder = free_port(), short_path
    certificate = ["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost", "-keyout", folder / "key"]
    subprocess.run(
        ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *certificate, "-out", folder / "ca"],
        check=True,
        capture_output=True,
    )
    subprocess.run(["mosquitto_passwd", "-c", "-b", folder / "logins", "gate", "hunter2"], check=True)
    (folder / "conf").write_text(
        f"user {'root' if not os.getuid() else 'nobody'}\npersistence true\npersistence_location {folder}/\n"
        f"password_file {folder}/logins\nlistener {port} 127.0.0.1\ncertfile {folder}/ca\nkeyfile {folder}/key\n"
    )

    @contextmanager
    def running():
        with subprocess.Popen([MOSQUITTO, "-c", folder / "conf"], stderr=subprocess.DEVNULL) as process:
            try:
                yield
            finally:
                process.terminate()

    messages, listener = [], Client(CallbackAPIVersion.VERSION2, "listener", clean_session=False)
    listener.on_message = lambda client, data, message: messages.append((message.topic, message.payload))
    listener.on_connect = lambda client, *_: client.subscribe("#", qos=1)
    listener.on_subscribe = lambda *_: messages.append(("subscribed", b""))
    listener.username_pw_set("gate", "hunter2")
    listener.tls_set(str(folder / "ca"))
    listener.reconnect_delay_set(1, 1)
    listener.connect_async("localhost", port)
    listener.loop_start()
    yield (
        running,
        messages,
        f'[mqtt]\nhost = "localhost"\nport = {port}\nca_file = "{folder}/ca"\nusername = "gate"\npassword = "hunter2"',
    )
    listener.disconnect()


@pytest.mark.skipif(not MOSQUITTO, reason="Mosquitto is not installed")
def test_no_event_is_lost_over_a_broker_restart_or_a_kill(bundle, sure, broker, short_path, capfd):
    running, messages, settings = broker
    options = {"endpoint": f"ipc://{short_path}/s", "settings": settings}

    def ended():
        events = [json.loads(payload) for topic, payload in messages if topic == f"{TOPIC}/event"]
        return "".join({event["id"]: event["label"] for event in events if event["end"]}.values())

    with running_daemon(bundle.path, *FROZEN, **options) as client:
        with running():
            eventually(lambda: messages)
            moment = stay(client, sure[1], CAMERA, stay(client, sure[0], CAMERA, time.time()))
            eventually(lambda: ended() == "0" and dict(messages).get(f"{TOPIC}/label") == b"1")
            latest = dict(messages)
        moment = stay(client, sure[3], CAMERA, stay(client, sure[2], CAMERA, moment))
        eventually(lambda: "mqtt: the broker" in problems(client) and len(list(client.events())) == 4)
        with running():
            eventually(lambda: ended() == "012" and not problems(client))
        stay(client, sure[4], CAMERA, moment)
        eventually(lambda: len(list(client.events())) == 5)
        assert "hunter2" not in json.dumps(client.status())
        os.kill(client.status()["pid"], signal.SIGKILL)
    with running():
        with running_daemon(bundle.path, *FROZEN, **options):
            eventually(lambda: ended() == "01234")
        eventually(lambda: dict(messages)["edgetailor/availability"] == b"offline")
    assert "hunter2" not in capfd.readouterr().err and latest[f"{TOPIC}/snapshot"][:2] == b"\xff\xd8"

    configs = {topic: json.loads(payload) for topic, payload in latest.items() if topic.startswith("homeassistant/")}
    assert len({config["unique_id"] for config in configs.values()}) == 3
    for topic, config in configs.items():
        component = re.fullmatch(r"homeassistant/(\w+)/[a-zA-Z0-9_-]+/[a-zA-Z0-9_-]+/config", topic)[1]
        assert (
            config.keys() - TAKEN - ALSO_TAKEN[component] == {NEEDED[component]} and config[NEEDED[component]] in latest
        )
        assert {latest[each["topic"]] for each in config["availability"]} == {b"online"}
        assert config["device"]["identifiers"] and config["device"]["name"] == CAMERA


def test_a_webhook_that_fails_or_dawdles_is_a_problem_and_then_catches_up_in_order(bundle, sure, capfd):
    posted, mood, patience = [], {"status": 302}, threading.Event()

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            event, status = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), mood["status"]
            if status == 200 and patience.wait() and self.headers["Authorization"] == "Bearer hunter2":
                posted.append(event)
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        settings = f"""[webhook]
            url = "http://127.0.0.1:{server.server_port}/hunter2"
            headers = {{ Authorization = "Bearer hunter2" }}
            labels = ["0", "2", "3"]
            snapshots = true"""
        with running_daemon(bundle.path, *FROZEN, settings=settings) as client:
            moment = time.time()
            for label in range(4):
                moment = stay(client, sure[label], "gate", moment)
            eventually(lambda: "webhook: it answered with status 302" in problems(client))
            mood["status"] = 200
            eventually(lambda: "webhook: it is slow" in problems(client))
            assert client.classify(sure[3], "gate", captured=moment).label == "3"
            patience.set()
            eventually(lambda: posted and posted[-1]["label"] == "3" and not problems(client))
        server.shutdown()
    assert [*dict.fromkeys(event["label"] for event in posted)] == ["0", "2", "3"]
    assert base64.b64decode(posted[0]["snapshot_base64"])[:2] == b"\xff\xd8" and "hunter2" not in capfd.readouterr().err


@pytest.mark.parametrize(
    "text",
    [
        '[webhook]\nurl = "http://a:hunter2@b/"',
        '[webhook]\nurl = "file:///hunter2"',
        '[mqtt]\nhost = "a:hunter2@b"',
        '[mqtt]\ntopic = "a/#"',
    ],
)
def test_a_bad_setting_is_refused_without_quoting_it(text, tmp_path):
    (file := tmp_path / "c.toml").write_text(text)
    with pytest.raises(UserError) as refusal:
        load_config(file)
    assert "hunter2" not in str(refusal.value)
