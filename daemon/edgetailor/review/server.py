"""Serves the page, and passes its requests to the daemon. Loopback only, and every request needs the token."""

import io
import json
import secrets
import threading
import zipfile
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from edgetailor.review.export import labelled_files, values_of
from edgetailor.review.pictures import data_url
from edgetailor_client import Client, EdgetailorError
from edgetailor_client.protocol import Message
from edgetailor_models.data.layout import Layout

LARGEST_BODY = 4096
ASSETS = {
    "/": ("page.html", "text/html"),
    "/page.js": ("page.js", "text/javascript"),
    "/page.css": ("page.css", "text/css"),
}
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
}


class ReviewServer(ThreadingHTTPServer):
    def __init__(self, client: Client, port: int) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.token = secrets.token_urlsafe(24)
        self.address = f"http://127.0.0.1:{self.server_port}/?token={self.token}"
        self.client, self.client_lock = client, threading.Lock()


class Handler(BaseHTTPRequestHandler):
    server: ReviewServer
    timeout = 30

    def do_GET(self) -> None:
        address = urlsplit(self.path)
        query = dict(parse_qsl(address.query))
        if not secrets.compare_digest(query.get("token", "").encode(), self.server.token.encode()):
            self._send(HTTPStatus.FORBIDDEN, "text/plain", b"Open the address that `edgetailor review` printed.\n")
            return
        try:
            body = self._read_body() if self.command == "POST" else {}
            with self.server.client_lock:
                self._send(HTTPStatus.OK, *self._answer(address.path, query, body))
        except EdgetailorError as error:
            self._send(HTTPStatus.CONFLICT, "text/plain", str(error).encode())
        except (LookupError, ValueError, TypeError, OverflowError, RecursionError):
            self._send(HTTPStatus.BAD_REQUEST, "text/plain", b"The request is not one that the page makes.\n")

    do_POST = do_GET

    def log_message(self, format: str, *arguments: Any) -> None:
        """The usual lines would hold the token."""

    def _answer(self, path: str, query: dict[str, str], body: Message) -> tuple[str, bytes]:
        client = self.server.client
        if path in ASSETS:
            name, kind = ASSETS[path]
            return kind, files("edgetailor.review").joinpath(name).read_text("utf-8").replace(
                "$TOKEN", self.server.token
            ).encode()
        if path == "/labels.zip":
            with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
                for name, content in labelled_files(client):
                    archive.writestr(name, content)
            return "application/zip", file.getvalue()
        routes = {
            "/status": client.status,
            "/frames": lambda: _frames(client, query["camera"]),
            "/correct": lambda: client.command("correct", frame_id=body["frame_id"], label=body["label"]),
            "/withdraw": lambda: client.command("withdraw", frame_id=body["frame_id"]),
        }
        return "application/json", json.dumps(routes[path]()).encode()

    def _read_body(self) -> Message:
        if not 0 <= (length := int(self.headers.get("Content-Length", 0))) <= LARGEST_BODY:
            raise ValueError(length)
        return json.loads(self.rfile.read(length))

    def _send(self, status: HTTPStatus, kind: str, content: bytes) -> None:
        self.send_response(status)
        for name, value in (
            HEADERS | {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(content))}
        ).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)


def _frames(client: Client, camera: str) -> Message:
    layout = Layout(client.status()["model"]["layout"])

    def shown(item: Message) -> Message:
        return {name: value for name, value in item.items() if name != "values"} | {
            "image": data_url(values_of(item), layout)
        }

    labels = client.command("labels", camera=camera)["labels"]
    return {
        "frames": list(map(shown, client.command("gallery", camera=camera)["frames"])),
        "labels": list(map(shown, labels)),
    }
