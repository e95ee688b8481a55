"""The daemon's status, for Prometheus."""

from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from edgetailor_client.protocol import Message
from edgetailor_models.errors import UserError


class StatusCollector(Collector):
    def __init__(self, status: Callable[[], Message]) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        status = self._status()
        learner, budget, board, cameras = (status[key] for key in ("learner", "budget", "telemetry", "cameras"))

        def by_camera(read: Callable[[Message], float | None]) -> dict[str, float | None]:
            return {name: read(camera) for name, camera in cameras.items()}

        exits = {str(exit): count for exit, count in enumerate(status["exits"], 1)}
        yield _metric("frames_total", "Frames answered", exits, "exit")
        yield _metric("refused_total", "Frames refused or dropped", {"dropped": 0} | status["refused"], "code")
        yield _metric("cut_short_total", "Answers cut short by a deadline", status["cut_short_frames"])
        yield _metric("latency_p99_seconds", "Over recent frames", status["latency_ms"]["p99"] / 1000)
        yield _metric("latency_target_seconds", "The p99 budget", budget["latency_ms"] / 1000)
        yield _metric("frame_macs", "Mean multiply-adds of recent frames", status["recent_macs"])
        yield _metric("pressure", "Past 0 learning gives way, past 1 depth, past 2 frames", budget["pressure"])
        yield _metric("problems", "How many `edgetailor status` lists", len(status["problems"]))
        yield _metric("memory_bytes", "Private memory", {k: v * 1e6 for k, v in status["memory_mb"].items()}, "process")
        yield _metric("temperature_celsius", "The hottest zone", board["temperature_c"])
        yield _metric("power_watts", "The board's draw", board["power_w"])
        yield _metric("learner_up", "1 if it runs, or is meant to be off", learner["state"] in ("running", "off"))
        yield _metric("learner_restarts_total", "Since the bundle was loaded", learner["restarts"])
        yield _metric("learner_macs_total", "Multiply-adds spent on learning", learner["macs"])
        yield _metric("learner_events_total", "The learner's decisions", learner["event_counts"], "kind")
        yield _metric("labels", "Labels stored", status["state"]["labels"])
        yield _metric("reused_total", "Frames that showed no change", status["reused_frames"])
        yield _info(
            "model_info", "Which model serves", [{key: status["model"][key] for key in ("id", "arch", "engine")}]
        )
        labels = [{"camera": name, "label": camera["label"]} for name, camera in cameras.items() if camera["label"]]
        yield _info("camera_label", "Each camera's current label", labels)
        for name, text, read in [
            ("frames_total", "Frames answered", lambda camera: camera["frames"]),
            ("unknown_total", "Frames unlike any class", lambda camera: camera["unknown_frames"]),
            ("dropped_total", "Frames dropped under overload", lambda camera: camera["dropped_frames"]),
            ("idle_seconds", "Since the last frame", lambda camera: camera["idle_seconds"]),
            ("untrusted", "1 if it is listed under problems", lambda camera: camera.get("trusted") is False),
            ("model_version", "0 is the bundle's own", lambda camera: camera["model_version"]),
            (
                "drifted",
                "1 if frames don't fit the source",
                lambda camera: camera.get("condition", "source") != "source",
            ),
        ]:
            yield _metric(f"camera_{name}", text, by_camera(read), "camera")


def serve_metrics(address: str, status: Callable[[], Message]) -> None:
    host, _, port = address.rpartition(":")
    registry = CollectorRegistry()
    registry.register(StatusCollector(status))
    try:
        start_http_server(int(port), host.replace("*", "0.0.0.0"), registry)
    except OSError as error:
        raise UserError(f"cannot serve metrics on {address} ({error.strerror}); choose another port") from error


def _info(name: str, text: str, samples: list[dict[str, str]]) -> Metric:
    family = Metric(f"edgetailor_{name}", text, "gauge")
    for labels in samples:
        family.add_sample(family.name, labels, 1.0)
    return family


def _metric(name: str, text: str, values: float | dict[str, float | None] | None, label: str = "") -> Metric:
    family = Metric(
        f"edgetailor_{name.removesuffix('_total')}", text, "counter" if name.endswith("_total") else "gauge"
    )
    for key, value in (values if isinstance(values, dict) else {"": values}).items():
        if value is not None:
            family.add_sample(f"edgetailor_{name}", {label: key} if label else {}, float(value))
    return family
