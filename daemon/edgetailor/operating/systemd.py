"""Tells systemd that the daemon is ready, and still turning."""

import math
import os
import socket
from contextlib import suppress

PETS_A_PERIOD = 4


class Notifier:
    def __init__(self) -> None:
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._interval = int(os.environ.get("WATCHDOG_USEC", 0)) / 1e6 / PETS_A_PERIOD
        self._next_pet = 0.0 if self._interval else math.inf

    def send(self, message: str) -> None:
        if self._address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                sender.sendto(message.encode(), socket.MSG_DONTWAIT, self._address)

    def pet_watchdog(self, now: float) -> None:
        """Only the serving loop calls this, so a hung cascade trips the watchdog."""
        if now >= self._next_pet:
            self._next_pet = now + self._interval
            self.send("WATCHDOG=1")
