"""Publishes events, and each camera's state, to an MQTT broker."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from paho.mqtt.client import Client, MQTTMessageInfo
from paho.mqtt.enums import CallbackAPIVersion

from edgetailor.config import Mqtt
from edgetailor.events.alerts import Alert, Undelivered, jpeg_of
from edgetailor.events.discovery import discovery_messages
from edgetailor.events.recorder import Recorder
from edgetailor_client.protocol import Message
from edgetailor_models.errors import UserError

KEEPALIVE_SECONDS = 20
ACKNOWLEDGE_SECONDS = 10.0
SETTLING_SECONDS = 2.0  # a broker that has just started has no subscribers yet


class MqttAlert(Alert):
    tick_seconds = 0.25

    def __init__(self, settings: Mqtt, recorder: Recorder, cameras: Callable[[], dict[str, Message]]) -> None:
        super().__init__("mqtt", recorder)
        self._settings, self._cameras, self._availability = settings, cameras, f"{settings.topic}/availability"
        self._retained: dict[str, str] = {}  # as this connection has published them
        self._connected_at: float | None = None
        self._unacknowledged: MQTTMessageInfo | None = None
        self._trouble, self._purges = "the broker cannot be reached", recorder.purges
        self._client = client = Client(CallbackAPIVersion.VERSION2)
        client.on_connect, client.on_disconnect, client.on_connect_fail = self._connected, self._lost, self._lost
        client.will_set(self._availability, "offline", qos=1, retain=True)
        client.reconnect_delay_set(1, 10)
        if settings.username:
            client.username_pw_set(settings.username, settings.password.get_secret_value() or None)
        try:
            if settings.uses_tls:
                client.tls_set(settings.ca_file, settings.certificate_file, settings.key_file)
        except (OSError, ValueError) as error:
            raise UserError(f"cannot load the TLS files named under [mqtt] ({error})") from error

    def run(self) -> None:
        settings = self._settings
        self._client.connect_async(
            settings.host, settings.port or (8883 if settings.uses_tls else 1883), KEEPALIVE_SECONDS
        )
        self._client.loop_start()
        self._stopping.wait(SETTLING_SECONDS / 2)
        super().run()

    def stop(self) -> None:
        super().stop()
        with suppress(RuntimeError, ValueError):
            self._client.publish(self._availability, "offline", qos=1, retain=True).wait_for_publish(1)
        self._client.disconnect()

    def tick(self) -> None:
        if (connected_at := self._connected_at) is None:
            raise Undelivered(self._trouble)
        self._stopping.wait(connected_at + SETTLING_SECONDS - time.monotonic())
        cameras, retained = self._cameras(), self._retained
        wanted = {topic: "offline" for topic in retained if topic.endswith("/availability")}
        wanted[self._availability] = "online"
        for name, camera in cameras.items():
            topic = self._topic(name)
            if self._settings.discovery:
                wanted |= discovery_messages(self._settings, name, topic, self._availability)
            wanted[f"{topic}/availability"] = "online" if camera["online"] else "offline"
            wanted[f"{topic}/health"] = json.dumps({key: camera[key] for key in ("trusted", "health", "condition")})
            wanted[f"{topic}/label"] = camera["label"] or "None"  # which Home Assistant shows as unknown
        for topic, payload in wanted.items():
            if retained.get(topic) != payload:
                self._publish(topic, payload, retain=True)
                retained[topic] = payload
        if self._purges != (purges := self._recorder.purges):
            for name in cameras:
                self._publish(f"{self._topic(name)}/snapshot", b"", retain=True)
            self._purges = purges

    def deliver(self, event: Message) -> None:
        topic = self._topic(event["camera"])
        # The picture goes first, so that whatever the event sets off finds it there.
        if self._settings.snapshots and (jpeg := jpeg_of(event)):
            self._publish(f"{topic}/snapshot", jpeg, retain=True)
        self._publish(f"{topic}/event", json.dumps(event))

    def _topic(self, camera: str) -> str:
        return f"{self._settings.topic}/cameras/{quote(camera, safe='')}"

    def _publish(self, topic: str, payload: str | bytes, retain: bool = False) -> None:
        """One at a time, so that the library's queue never grows during an outage."""
        if self._connected_at is None:
            raise Undelivered(self._trouble)
        self._await_acknowledgement()
        self._unacknowledged = self._client.publish(topic, payload, qos=1, retain=retain)
        self._await_acknowledgement()

    def _await_acknowledgement(self) -> None:
        try:
            if sent := self._unacknowledged:
                sent.wait_for_publish(ACKNOWLEDGE_SECONDS)
                if not sent.is_published():
                    raise Undelivered("the broker does not acknowledge messages")
        except (RuntimeError, ValueError):
            self._unacknowledged = None
            raise Undelivered("the connection to the broker was lost") from None
        self._unacknowledged = None

    def _connected(self, client: Client, data: Any, flags: Any, reason: Any, properties: Any) -> None:
        if reason.is_failure:
            self._trouble = f"the broker refused the connection ({reason})"
        else:
            self._retained, self._connected_at, self._trouble = {}, time.monotonic(), "the broker cannot be reached"

    def _lost(self, *arguments: Any) -> None:
        self._connected_at = None
