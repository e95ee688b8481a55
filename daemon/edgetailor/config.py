"""The daemon's settings. docs/configuration.md describes each."""

import sys
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from edgetailor.method import Method
from edgetailor_client.endpoints import own_endpoint
from edgetailor_models.errors import UserError, first_problem

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

EngineName = Literal["auto", "int8", "float32", "torch", "cuda"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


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


class Config(Section):
    serving: Serving = Field(default_factory=Serving)
    learning: Learning = Learning()
    budget: Budget = Budget()
    state: State = State()
    access: Access = Access()
    telemetry: Telemetry = Telemetry()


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
