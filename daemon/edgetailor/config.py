"""The daemon's settings. docs/configuration.md describes each."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, SecretStr, ValidationError, field_validator

from edgetailor.method import EngineName, Method
from edgetailor_client.endpoints import own_endpoint
from edgetailor_models.errors import UserError, first_problem

if TYPE_CHECKING:
    from edgetailor_models.bundle import Manifest

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

Secret = Annotated[SecretStr, Field(strict=False)]
Topic = Annotated[str, Field(pattern=r"^[\w-]+(/[\w-]+)*$")]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False, hide_input_in_errors=True)


class Serving(Section):
    endpoint: str = Field(default_factory=own_endpoint)
    engine: EngineName = "auto"
    reuse: bool = True
    max_cameras: int = Field(default=32, ge=1, le=1024)


class Learning(Section):
    method: Method = Field(default=Method.DEFAULT, strict=False)
    shadow: bool = False
    stall_seconds: float = Field(default=120.0, ge=1)


class Budget(Section):
    latency_ms: float | None = Field(default=None, gt=0)
    mean_macs: float | None = Field(default=None, gt=0)
    learner_macs_per_second: float | None = Field(default=None, gt=0)
    memory_mb: float | None = Field(default=None, gt=0)
    temperature_c: float | None = Field(default=None, gt=0)
    power_w: float | None = Field(default=None, gt=0)


class State(Section):
    keep_frames: bool = True
    max_labels_mb: float = Field(default=1000.0, gt=0)
    max_events_mb: float = Field(default=1000.0, ge=1)
    keep_events_days: float = Field(default=30.0, gt=0)
    max_write_mb_per_hour: float = Field(default=100.0, gt=0)


class Access(Section):
    frames_group: str | None = None
    control_group: str | None = None
    network_endpoint: str | None = None
    keys: str | None = None
    imagezmq: str | None = None
    imagezmq_publishers: list[str] = []
    metrics: str | None = None
    allow_unauthenticated_network: bool = False


class Telemetry(Section):
    source: Literal["sysfs", "jetson-stats"] = "sysfs"
    sysfs: str = "/sys"


class Mqtt(Section):
    host: str = ""
    port: int | None = Field(default=None, ge=1, le=65535)
    username: str | None = None
    password: Secret = SecretStr("")
    tls: bool = False
    ca_file: str | None = None
    certificate_file: str | None = None
    key_file: str | None = None
    topic: Topic = "edgetailor"
    snapshots: bool = True
    discovery: bool = True
    discovery_prefix: Topic = "homeassistant"

    @property
    def uses_tls(self) -> bool:
        return bool(self.tls or self.ca_file or self.certificate_file)

    @field_validator("host")
    @classmethod
    def _is_bare(cls, host: str) -> str:
        if set(host) & set("/@ ") or host.count(":") == 1:
            raise ValueError("give only the broker's name or address here; port and username have their own settings")
        return host


class Webhook(Section):
    url: Secret = SecretStr("")
    headers: dict[str, Secret] = {}
    labels: list[str] = []
    snapshots: bool = False

    @field_validator("url")
    @classmethod
    def _is_http(cls, url: SecretStr) -> SecretStr:
        parts = urlsplit(url.get_secret_value())
        if url and (parts.scheme not in ("http", "https") or not parts.hostname or parts.username):
            raise ValueError("write it as http://HOST/PATH or https://HOST/PATH, and put any login under headers")
        return url


class Config(Section):
    serving: Serving = Field(default_factory=Serving)
    learning: Learning = Learning()
    budget: Budget = Budget()
    state: State = State()
    access: Access = Access()
    telemetry: Telemetry = Telemetry()
    mqtt: Mqtt = Mqtt()
    webhook: Webhook = Webhook()

    def suited_to(self, manifest: "Manifest") -> "Config":
        """A bundle with no source images has nothing to adapt from."""
        if manifest.is_opaque and self.learning.method is Method.PAPER:
            raise UserError("the paper method changes a network's weights, which an ONNX model hides; use the default")
        frozen = self.learning.model_copy(update={"method": Method.FROZEN})
        return self if manifest.has_samples else self.model_copy(update={"learning": frozen})


def load_config(file: Path | None, **overrides: dict[str, Any]) -> Config:
    """`overrides` maps a section to the command line's values for it, where None means not given."""
    settings = _read_toml(file) if file else {}
    for section, values in overrides.items():
        if isinstance(settings.setdefault(section, {}), dict):
            settings[section] |= {key: value for key, value in values.items() if value is not None}
    try:
        return Config.model_validate(settings)
    except ValidationError as error:
        raise UserError(f"{file}: {_describe(error)}") from error


def _read_toml(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text("utf-8-sig"))
    except OSError as error:
        raise UserError(f"cannot read {file} ({error.strerror}); check --config") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{file} is not UTF-8 text; save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{file} is not valid TOML; fix this: {error}") from error


def _describe(error: ValidationError) -> str:
    problem = error.errors()[0]
    if problem["type"] != "extra_forbidden":
        return first_problem(error)
    *section, key = map(str, problem["loc"])
    if not section:
        return f"{key} is not a section; put settings under {', '.join(f'[{name}]' for name in Config.model_fields)}"
    known = type(getattr(Config(), section[0])).model_fields
    return f"[{section[0]}] has no setting {key}; use one of {', '.join(known)}"
