from enum import Enum
from typing import Literal

EngineName = Literal["auto", "cpu", "int8", "float32", "torch", "cuda"]


class Method(str, Enum):
    FROZEN = "frozen"
    PAPER = "paper"
    DEFAULT = "default"
