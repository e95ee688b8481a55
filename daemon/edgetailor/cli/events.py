import json
import math
import os
import re
import time
from datetime import datetime
from typing import Annotated

from typer import Option

from edgetailor.cli.options import CameraName, Endpoint, KeyPath, connect
from edgetailor.cli.output import clock, say
from edgetailor_client import Event
from edgetailor_models.errors import UserError

TIMEOUT_SECONDS = 5.0
UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
SINCE = "an age such as 90m, 12h or 2d, a time such as 2027-01-31T18:00, or Unix time"


def events(
    camera: CameraName = None,
    label: Annotated[str | None, Option(metavar="NAME", help="One class.", show_default="all")] = None,
    since: Annotated[str | None, Option(metavar="T", help=f"Give {SINCE}.")] = None,
    follow: Annotated[bool, Option("--follow", help="Wait, and print each as it begins and as it ends.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print a JSON object a line.")] = False,
    decisions: Annotated[bool, Option("--decisions", help="Print the learner's decisions instead.")] = False,
    endpoint: Endpoint = None,
    key: KeyPath = None,
) -> None:
    """List what each camera saw, and when."""
    start = None if since is None else parse_time(since)
    if decisions and (follow or label):
        raise UserError("--decisions goes with neither --follow nor --label")
    try:
        with connect(endpoint, key, TIMEOUT_SECONDS) as client:
            for each in client.command("decisions")["decisions"] if decisions else ():
                if camera in (None, each["camera"]) and each["time"] >= (start or 0):
                    words = (
                        f"{clock(each['time'])}  {each['camera'] or 'all cameras'}  {each['kind']}: {each['reason']}"
                    )
                    say(json.dumps(each) if as_json else words)
            for event in () if decisions else client.events(camera, label, start, follow=follow):
                say(json.dumps(event._asdict()) if as_json else _line(event))
    except (KeyboardInterrupt, BrokenPipeError):
        os._exit(0)


def parse_time(text: str) -> float:
    try:
        if age := re.fullmatch(r"([\d.]+) ?([smhdw])", text):
            return time.time() - float(age[1]) * UNITS[age[2]]
        if re.fullmatch(r"0|\d{9,}(\.\d*)?", text) and math.isfinite(float(text)):
            return float(text)
        return datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp()
    except (ValueError, OverflowError) as error:
        raise UserError(f"--since {text} is not understood; give {SINCE}") from error


def _line(event: Event) -> str:
    length = "going on" if event.end is None else f"{event.end - event.start:,.1f} s"
    seen = f"{event.camera}  {event.label}  {event.confidence:.0%}"
    return f"{event.id}  {clock(event.start)}  {length:>10}  {seen}  {event.snapshot or ''}".rstrip()
