"""Serves the page, and passes its requests to a desk. Loopback only, and every request needs the token."""

import json
import secrets
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from edgetailor.review.daemon_desk import DaemonDesk
from edgetailor.review.desk import Change, Desk
from edgetailor_client import EdgetailorError, Timeout
from edgetailor_models.errors import UserError

LARGEST_BODY = 16384
ASSETS = {
    "/": "page.html",
    **{f"/{name}": name for name in ("page.css", "page.js", "store.js", "view.js", "search.js")},
}
KINDS = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
}


class ReviewServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, desk: Desk, port: int) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.token = secrets.token_urlsafe(24)
        self.address = f"http://127.0.0.1:{self.server_port}/?token={self.token}"
        self.desk = desk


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
            reply = HTTPStatus.OK, *self._answer(address.path, query)
        except Timeout as error:  # the page tries again
            reply = HTTPStatus.SERVICE_UNAVAILABLE, "text/plain", str(error).encode()
        except (EdgetailorError, UserError, OSError) as error:
            reply = HTTPStatus.CONFLICT, "text/plain", str(error).encode(errors="replace")
        except (LookupError, ValueError, TypeError, OverflowError, RecursionError):
            reply = HTTPStatus.BAD_REQUEST, "text/plain", b"The request is not one that the page makes.\n"
        with suppress(OSError):  # the browser has gone
            self._send(*reply)

    do_POST = do_GET

    def log_message(self, format: str, *arguments: Any) -> None:
        """The usual lines would hold the token."""

    def _answer(self, path: str, query: dict[str, str]) -> tuple[str, bytes]:
        desk = self.server.desk
        if name := ASSETS.get(path):
            text = files("edgetailor.review").joinpath(name).read_text("utf-8").replace("$TOKEN", self.server.token)
            return KINDS[name.partition(".")[2]], text.encode()
        if path == "/picture":
            return "image/jpeg", desk.picture(query["id"])
        if path == "/labels.zip" and isinstance(desk, DaemonDesk):
            return "application/zip", desk.archive()
        routes = {
            "/state": desk.state,
            "/items": lambda: desk.items(query["view"], query.get("camera", ""), query.get("after", "")),
            "/change": lambda: desk.change(Change.model_validate_json(self._read_body())),
        }
        return "application/json", json.dumps(routes[path]()).encode()

    def _read_body(self) -> bytes:
        if not 0 <= (length := int(self.headers.get("Content-Length", 0))) <= LARGEST_BODY:
            raise ValueError(length)
        return self.rfile.read(length)

    def _send(self, status: HTTPStatus, kind: str, content: bytes) -> None:
        self.send_response(status)
        kind += "; charset=utf-8" * kind.startswith("text/")
        for name, value in (HEADERS | {"Content-Type": kind, "Content-Length": str(len(content))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)
