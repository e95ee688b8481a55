"""Posts each event as JSON."""

import base64
import json
import urllib.request
from http.client import HTTPException
from urllib.error import HTTPError

from edgetailor.config import Webhook
from edgetailor.events.alerts import Alert, Undelivered, jpeg_of
from edgetailor.events.recorder import Recorder
from edgetailor_client.protocol import Message

TIMEOUT_SECONDS = 20.0


class NoRedirects(urllib.request.HTTPRedirectHandler):
    """Following one would drop the event, and hand the headers to another host."""

    def redirect_request(self, *arguments: object) -> None:
        return None


class WebhookAlert(Alert):
    def __init__(self, settings: Webhook, recorder: Recorder) -> None:
        super().__init__("webhook", recorder)
        self._settings, self._opener = settings, urllib.request.build_opener(NoRedirects)

    def deliver(self, event: Message) -> None:
        settings = self._settings
        if settings.labels and {event["label"], event["answered"]}.isdisjoint(settings.labels):
            return
        if settings.snapshots and (jpeg := jpeg_of(event)):
            event = event | {"snapshot_base64": base64.b64encode(jpeg).decode()}
        headers = {name: value.get_secret_value() for name, value in settings.headers.items()}
        request = urllib.request.Request(
            settings.url.get_secret_value(), json.dumps(event).encode(), headers | {"Content-Type": "application/json"}
        )
        try:
            self._opener.open(request, timeout=TIMEOUT_SECONDS).close()
        except HTTPError as error:
            raise Undelivered(f"it answered with status {error.code}") from None
        except (OSError, HTTPException, ValueError) as error:  # their own words may quote the address
            cause = getattr(error, "reason", error)
            raise Undelivered(f"it cannot be reached ({type(cause).__name__})") from None
