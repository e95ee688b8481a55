"""The board's temperature, power and load. A sensor may hang or fail, so they are read in a thread of their own."""

import logging
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from edgetailor.config import Telemetry

log = logging.getLogger(__name__)

READING_SECONDS = 1.0
STALE_SECONDS = 5.0
PLAUSIBLE_C = (-60, 150)  # a sensor that is off says -256
GPU_DEVICES = ("gpu", "ga10b", "gv11b")


class Readings(NamedTuple):
    temperature_c: float | None = None  # the hottest zone
    power_w: float | None = None
    gpu_percent: float | None = None
    cpu_percent: float | None = None


class Sensors(threading.Thread):
    def __init__(self, settings: Telemetry) -> None:
        super().__init__(name="sensors", daemon=True)
        self._settings = settings
        self._latest, self._read_at = Readings(), time.monotonic()

    @property
    def is_stale(self) -> bool:
        return time.monotonic() - self._read_at > STALE_SECONDS

    def current(self) -> Readings:
        return Readings() if self.is_stale else self._latest

    def run(self) -> None:
        while True:
            try:
                source = (
                    _jetson_stats() if self._settings.source == "jetson-stats" else _sysfs(Path(self._settings.sysfs))
                )
                for readings in source:
                    self._latest, self._read_at = readings._replace(cpu_percent=psutil.cpu_percent()), time.monotonic()
                    time.sleep(READING_SECONDS)
            except Exception as error:
                log.warning("cannot read %s: %r", self._settings.source, error)
            time.sleep(2 * STALE_SECONDS)


def read_sysfs(root: Path) -> Readings:
    zones = _numbers(root.glob("class/thermal/thermal_zone*/temp"))
    temperatures = [zone / 1000 for zone in zones if PLAUSIBLE_C[0] < zone / 1000 < PLAUSIBLE_C[1]]
    loads = _numbers(file for file in root.glob("class/devfreq/*/device/load") if file.parts[-3].endswith(GPU_DEVICES))
    return Readings(max(temperatures, default=None), _power(root), max(loads) / 10 if loads else None)


def read_jetson_stats(board: Any) -> Readings:
    zones = [zone["temp"] for zone in board.temperature.values() if zone["online"]]
    loads = [gpu["status"]["load"] for gpu in board.gpu.values()]
    power = board.power["tot"]["power"] / 1000 if "tot" in board.power else None
    return Readings(max(zones, default=None), power, max(loads, default=None))


def memory_mb(pid: int | None) -> float:
    """What only this process holds. Mapped libraries are left out, since the kernel can drop and share them."""
    with suppress(psutil.Error):
        if pid:
            memory = psutil.Process(pid).memory_info()
            return (memory.rss - memory.shared) / 1e6
    return 0.0


def own_gpu_memory_mb() -> float:
    """It never loads torch into a process that has none."""
    devices = sys.modules.get("edgetailor_models.runtime.devices")
    return devices.gpu_memory_mb() if hasattr(devices, "gpu_memory_mb") else 0.0  # type: ignore[union-attr]


def ran_and_waited(thread: int) -> tuple[float, float]:
    """Seconds on a core, and seconds ready but without one. Both are 0 where the kernel doesn't count them."""
    try:
        ran, waited, _ = Path(f"/proc/{thread}/schedstat").read_text().split()
    except OSError:
        return 0.0, 0.0
    return int(ran) / 1e9, int(waited) / 1e9


def usable_memory_mb() -> float:
    """Half the machine's, and under the service's cap, so that the learner is stopped before the kernel steps in."""
    group = Path("/proc/self/cgroup").read_text().rpartition("::/")[2].strip()
    caps = _numbers(iter([Path("/sys/fs/cgroup", group, "memory.max")]))
    return min([psutil.virtual_memory().total / 2, *(0.85 * cap for cap in caps)]) / 1e6


def _sysfs(root: Path) -> Iterator[Readings]:
    while True:
        yield read_sysfs(root)


def _jetson_stats() -> Iterator[Readings]:
    from jtop import jtop

    with jtop() as board:
        while board.ok():
            yield read_jetson_stats(board)


def _power(root: Path) -> float | None:
    rails = {}
    for label in root.glob("class/hwmon/*/in*_label"):
        with suppress(OSError, ValueError):
            if label.with_name("name").read_text().strip() == "ina3221":
                channel = label.name.removeprefix("in").removesuffix("_label")
                millivolts, milliamps = _numbers(label.with_name(f"{kind}{channel}_input") for kind in ("in", "curr"))
                rails[label.read_text().strip()] = millivolts * milliamps / 1e6
    # Where there is a VDD_IN, the other rails are parts of it. On an AGX Orin, this one is part of VIN_SYS_5V0.
    rails.pop("VDDQ_VDD2_1V8AO", None)
    return rails.get("VDD_IN", sum(rails.values())) if rails else None


def _numbers(files: Iterator[Path]) -> list[int]:
    numbers = []
    for file in files:
        with suppress(OSError, ValueError, TypeError):  # a sleeping zone fails with EAGAIN, which reads as None
            numbers.append(int(file.read_bytes()))
    return numbers
