from enum import Enum


class Method(str, Enum):
    FROZEN = "frozen"
    PAPER = "paper"
    DEFAULT = "default"
