"""The folder that carries a model to a device. Reading one needs no torch."""

import hashlib
import json
import re
import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from safetensors import numpy as safetensors

from edgetailor_models.added import AddedClasses
from edgetailor_models.data.labelled import Labelled
from edgetailor_models.data.preprocess import InputSpec
from edgetailor_models.errors import UserError, first_problem

FORMAT = 2
MANIFEST = "manifest.json"
WEIGHTS = "weights.safetensors"
STATISTICS = "statistics.safetensors"
SAMPLES = "samples.safetensors"
SEED = "seed.safetensors"
CONDITIONS = "conditions.state"
ADDED = "added.safetensors"
TEACHER = "teacher.safetensors"
ONNX_ARCH = "onnx"
REBUILD = "copy the bundle again, or rebuild it with `edgetailor train` or `edgetailor import`"

HEAD_NAME = re.compile(r"stages\.\d+\.classifier\.\w+|exit\d+\.\w+")

Weights = dict[str, np.ndarray]


def graph_name(stage: int, int8: bool = False) -> str:
    return f"stage{stage + 1}{'-int8' * int8}.onnx"


def classifier_names(exit: int) -> tuple[str, str]:
    return f"stages.{exit}.classifier.weight", f"stages.{exit}.classifier.bias"


def threshold_name(exit: int) -> str:
    return f"exit{exit}.threshold"


def digest_of(weights: Weights) -> str:
    digest = hashlib.sha256()
    for name in sorted(weights):
        digest.update(name.encode())
        digest.update(np.ascontiguousarray(weights[name]).data)
    return digest.hexdigest()[:24]


def split_weights(weights: Weights) -> tuple[Weights, Weights]:
    """Those that shape the features, and those that only read them: the classifiers, and each exit's statistics."""
    heads = {name: value for name, value in weights.items() if HEAD_NAME.fullmatch(name)}
    return {name: value for name, value in weights.items() if name not in heads}, heads


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class StageSpec(Record):
    macs: int = Field(gt=0)  # for a frame that leaves here, earlier stages included
    reads: list[str]
    writes: list[str]


class OperatingPoint(Record):
    """One threshold an exit, and what they gave on the held-out images."""

    thresholds: list[Annotated[float, Field(ge=0)]]
    mean_macs: float
    accuracy: float


class TeacherSpec(Record):
    arch: str
    size: int = Field(ge=14, le=1024)
    macs: int = Field(gt=0)


class HeadSpec(Record):
    """A stack of linear layers that its owner put in place of one of a model's parts."""

    path: str = Field(pattern=r"^[\w.]+$")
    widths: list[Annotated[int, Field(gt=0, le=2**17)]] = Field(min_length=2)  # of its input, then of each layer
    normalised: list[int] = []  # which of those widths have a batch norm


class Manifest(Record):
    format: int = FORMAT
    arch: str
    classes: list[str] = Field(min_length=2)
    input: InputSpec
    stages: list[StageSpec] = Field(min_length=1)
    ladder: list[OperatingPoint] = Field(min_length=1)  # the default point first, then ever cheaper ones
    held_out_images: int | None = None  # how many the ladder rests on; format 1 doesn't say
    pretrained: bool = False  # so its features hold more than its own classes need
    hardened: bool = False  # pretrained, then fine-tuned on a camera's faults; rehearsing those adds nothing
    exact: bool = False  # it is another framework's model, and must give that one's answers unless int8 is asked for
    has_samples: bool = True  # without source images, it can only be served frozen
    head: HeadSpec | None = None
    teacher: TeacherSpec | None = None
    sha256: dict[str, str]

    @model_validator(mode="after")
    def _is_consistent(self) -> "Manifest":
        if any(len(point.thresholds) != len(self.stages) or point.thresholds[-1] for point in self.ladder):
            raise ValueError("each operating point needs one threshold a stage, the last being 0")
        graphs = {graph_name(index, int8) for index in range(len(self.stages)) for int8 in (False, self.has_int8)}
        teacher = [TEACHER] if self.teacher else []
        if self.sha256.keys() - {SEED, CONDITIONS, ADDED} != {WEIGHTS, STATISTICS, SAMPLES, *graphs, *teacher}:
            raise ValueError("sha256 must list the bundle's files")
        return self

    @property
    def has_int8(self) -> bool:
        return graph_name(0, int8=True) in self.sha256

    @property
    def is_opaque(self) -> bool:
        """Its network came as an ONNX file, so only its classifier can change."""
        return self.arch == ONNX_ARCH

    @property
    def full_macs(self) -> int:
        return self.stages[-1].macs


@dataclass(frozen=True)
class Bundle:
    path: Path
    manifest: Manifest

    @classmethod
    def open(cls, path: Path) -> "Bundle":
        bundle = cls(path, _read_manifest(path))
        for name in bundle.manifest.sha256:
            bundle.read(name)
        if len(bundle.statistics["exit0.centres"]) != len(bundle.manifest.classes):
            raise UserError(f"{path / MANIFEST} lists the wrong number of classes; {REBUILD}")
        return bundle

    def read(self, name: str) -> bytes:
        try:
            content = (self.path / name).read_bytes()
        except OSError as error:
            raise UserError(f"cannot read {self.path / name} ({error.strerror}); {REBUILD}") from error
        if checksum(content) != self.manifest.sha256[name]:
            raise UserError(f"{self.path / name} is damaged; {REBUILD}")
        return content

    @cached_property
    def weights(self) -> Weights:
        return safetensors.load(self.read(WEIGHTS))

    @cached_property
    def seed(self) -> Weights:
        """The tensors that an exported adaptation changed. Cameras start with them in place of those in `weights`."""
        return safetensors.load(self.read(SEED)) if SEED in self.manifest.sha256 else {}

    @cached_property
    def added(self) -> AddedClasses:
        """Classes that an operator had added when it was exported."""
        return self.unpack_added(self.read(ADDED)) if ADDED in self.manifest.sha256 else AddedClasses()

    def unpack_added(self, content: bytes) -> AddedClasses:
        widths = [self.weights[classifier_names(exit)[0]].shape[1] for exit in range(len(self.manifest.stages))]
        return AddedClasses.unpack(content, widths)

    @property
    def fingerprint(self) -> str:
        """The same for bundles whose adapted weights are interchangeable."""
        manifest = self.manifest
        parts = [
            manifest.sha256[WEIGHTS],
            manifest.sha256.get(SEED),
            manifest.input.model_dump_json(),
            manifest.classes,
            *(manifest.sha256[name] for name in (CONDITIONS, ADDED) if name in manifest.sha256),
        ]
        return checksum(json.dumps(parts).encode())[:16]

    def copy_with_seed(
        self, seed: Weights, out: Path, conditions: bytes | None = None, added: bytes | None = None
    ) -> "Bundle":
        files = {name: self.read(name) for name in self.manifest.sha256.keys() - {SEED, CONDITIONS, ADDED}}
        extras = {SEED: safetensors.save(seed), CONDITIONS: conditions, ADDED: added}
        files |= {name: content for name, content in extras.items() if content}
        sums = {name: checksum(content) for name, content in sorted(files.items())}
        return write_bundle(out, self.manifest.model_copy(update={"format": FORMAT, "sha256": sums}), files)

    @cached_property
    def statistics(self) -> dict[str, np.ndarray]:
        return safetensors.load(self.read(STATISTICS))

    def samples(self, split: str) -> Labelled:
        """Source images: "replay" from those trained on, "check" from those held out."""
        arrays = safetensors.load(self.read(SAMPLES))
        return Labelled(arrays[f"{split}.images"], arrays[f"{split}.labels"], self.manifest.classes)


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def check_destination(path: Path) -> None:
    """Call before the long work, so that a bad path costs none."""
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise UserError(f"{path} already exists; choose another --out, or delete it")
    path.absolute().parent.mkdir(parents=True, exist_ok=True)


def write_bundle(path: Path, manifest: Manifest, files: dict[str, bytes]) -> Bundle:
    """The folder appears whole or not at all."""
    partial = Path(f"{path.absolute()}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    for name, content in {**files, MANIFEST: manifest.model_dump_json(indent=1).encode()}.items():
        (partial / name).write_bytes(content)
    partial.rename(path.absolute())
    return Bundle(path, manifest)


def _read_manifest(path: Path) -> Manifest:
    file = path / MANIFEST
    if not file.is_file():
        raise UserError(f"{path} is not a bundle; give a folder made by `edgetailor train` or `edgetailor import`")
    try:
        fields = json.loads(file.read_bytes())
        if isinstance(fields, dict) and fields.get("format") not in range(1, FORMAT + 1):
            raise UserError(
                f"{path} has format {fields.get('format')!r}, and this release reads up to {FORMAT}; upgrade it"
            )
        if isinstance(fields, dict) and fields["format"] == 1:  # which had only these from-scratch architectures
            fields["pretrained"] = not re.fullmatch("mafdnet.*|resnet20|series", str(fields.get("arch")))
        return Manifest.model_validate(fields)
    except ValidationError as error:
        raise UserError(f"{file} is invalid ({first_problem(error)}); {REBUILD}") from error
    except ValueError as error:
        raise UserError(f"{file} is not valid JSON; {REBUILD}") from error
