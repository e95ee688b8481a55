"""What a comparison found, as tables, and as one web page with its pictures."""

import base64
from collections import Counter
from html import escape
from typing import NamedTuple

import numpy as np

from edgetailor.evaluating.comparison import Comparison
from edgetailor.evaluating.replay import NO_LABEL, columns
from edgetailor.events.snapshots import Snapshot
from edgetailor_models.runtime.scores import score

STYLE = """
body { font: 15px/1.4 system-ui, sans-serif; margin: 24px; } td, th { padding: 3px 12px; text-align: left; }
figure { display: inline-block; margin: 6px; width: 240px; vertical-align: top; } img { width: 100%; }
"""


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[object]]
    text_columns: int


def tables(comparison: Comparison) -> list[Table]:
    runs, moments = comparison.runs, comparison.moments
    counts = [Counter((visit.camera, visit.label) for visit in run.visits) for run in runs]
    events: list[list[object]] = [[*kind, *(each[kind] for each in counts)] for kind in sorted(set().union(*counts))]
    decisions = [
        [
            minutes(moments[min(each["frame"], len(moments) - 1)].seconds),
            each["camera"] or "all",
            each["kind"],
            each["reason"],
        ]
        for each in runs[-1].replay.decisions
    ]
    found = [
        Table("Decisions", ["at", "camera", "decision", "reason"], decisions, 4),
        Table("Events", ["camera", "label", *(run.name for run in runs)], events, 2),
        _scores(comparison),
    ]
    return [table for table in found if table.rows]


def minutes(seconds: float) -> str:
    return f"{int(seconds // 60)}:{seconds % 60:04.1f}"


def page(comparison: Comparison) -> str:
    parts = [f"<!doctype html><meta charset=utf-8><title>edgetailor replay</title><style>{STYLE}</style>"]
    parts += [f"<p><strong>Warning: {escape(warning)}</strong></p>" for warning in comparison.warnings()]
    for title, header, rows, _ in reversed(tables(comparison)):
        cells = [[f"{cell:.1f}" if isinstance(cell, float) else escape(str(cell)) for cell in row] for row in rows]
        lines = [f"<tr><th>{'<th>'.join(header)}", *(f"<tr><td>{'<td>'.join(row)}" for row in cells)]
        parts.append(f"<h2>{title}</h2><table>{''.join(lines)}</table>")
    parts.append(f"<h2>Disagreements, on {comparison.disagreeing_frames:,} frames</h2>")
    for camera, seconds, results, snapshot in comparison.disagreements:
        said = (
            f"{run.name}: {each.label} {each.confidence:.0%}"
            for run, each in zip(comparison.runs, results, strict=True)
        )
        parts.append(_figure(snapshot, f"{minutes(seconds)} {camera}", *said))
    for run in comparison.runs:
        parts.append(f"<h2>Events, {run.name}</h2>")
        for visit, picture in run.visits.items():
            parts.append(
                _figure(picture, f"{minutes(visit.start)} to {minutes(visit.last)} {visit.camera}", visit.label)
            )
    return "\n".join(parts)


def _scores(comparison: Comparison) -> Table:
    labels, conditions = (
        np.array([getattr(each, name) for each in comparison.moments]) for name in ("label", "condition")
    )
    known, rows = labels != NO_LABEL, list[list[object]]()
    parts = [("label", "class_id", known), ("steady_label", "steady_class_id", known)]
    parts += [
        (f"label, condition {each}", "class_id", known & (conditions == each))
        for each in sorted({*conditions} - {None})
    ]
    answers = {run.name: columns(run.results) for run in comparison.runs}
    for title, column, chosen in (part for part in parts if part[2].any()):
        rows += [[title, name, *score(each[column][chosen], labels[chosen])] for name, each in answers.items()]
    return Table(
        f"Scores, on {known.sum():,} labelled frames",
        ["", "model", "top-1 %", "mean recall %", "tail recall %"],
        rows,
        2,
    )


def _figure(snapshot: Snapshot | None, *lines: str) -> str:
    has_picture = snapshot and snapshot.suffix == ".jpg"
    image = (
        f'<img alt="" src="data:image/jpeg;base64,{base64.b64encode(snapshot.content).decode()}">'
        if snapshot and has_picture
        else ""
    )
    return f"<figure>{image}<figcaption>{'<br>'.join(map(escape, lines))}</figcaption></figure>"
