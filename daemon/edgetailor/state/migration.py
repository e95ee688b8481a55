"""Reads state format 1, which held weights and frames inside each camera's two files."""

from collections.abc import Collection
from typing import Any


def upgrade_memory(old: dict[str, Any], label_ids: Collection[int]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The learner's state, and its frames. Format 1 didn't note which labels taught what, so any of them may have."""
    frames = {"buffers": old["buffers"]}
    if "conditions" not in old:
        return {"camera": old["camera"], "shares": old["shares"]}, frames
    conditions = [
        {key: each[key] for key in ("name", "rounds_done", "retry_at", "weights")}
        | {
            "profile": {"mean": each["profile"][0], "covariance": each["profile"][1], "frames": each["profile"][3]},
            "logit_offsets": each["leaning"],
            "pictures": 0,
            "taught_on": 0,
            "health": {},
            "taught_by": list(label_ids) if each["weights"] else [],
        }
        for each in old["conditions"]
    ]
    state = {key: old[key] for key in ("camera", "current", "named", "class_counts")} | {
        "conditions": conditions,
        "scores": [],
    }
    return state, frames | {"condition": conditions[old["current"]]["name"], "pictures": old["pictures"]}
