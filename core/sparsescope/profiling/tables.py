"""A profile as rows of text, for the command line and the report. Each table's first row is its header."""

import math
from collections.abc import Callable
from typing import TypeVar

from sparsescope.profiling.figures import Activity, LayerChange, LayerChanges, OpProfile, Profile
from sparsescope.text import amount, dims, duration, percent, printable, shorten, size

Rows = list[list[str]]
_Figure = TypeVar("_Figure", int, float)
_NAMING = ("Op", "Kind", "Layer")
_NAME_WIDTH = 48


def op_title(profile: Profile) -> str:
    return f"Slowest layers in {profile.runtime}" if profile.slowest() else "Layers with the most multiply-adds"


def op_rows(profile: Profile, most: int) -> Rows:
    """The slowest ops, or where none was timed, those with the most multiply-adds."""
    ops = profile.slowest() or sorted(profile.ops.values(), key=lambda op: (-(op.macs or 0), -op.weight_bytes))
    rows = [[*_NAMING, "Time", "Share", "Multiply-adds", "Weights", "Live", "XNNPACK"]]
    for op in ops[:most]:
        share = percent(op.seconds / profile.seconds) if op.seconds and profile.seconds else ""
        figures = _shown(op.macs, amount), size(op.weight_bytes), _shown(op.live_bytes, size)
        taken = "" if op.delegated is None else "yes" if op.delegated else "no"
        rows.append([*_naming(op), duration(op.seconds) if op.seconds else "", share, *figures, taken])
    filled = [any(column[1:]) for column in zip(*rows, strict=True)]
    return [[cell for cell, is_filled in zip(row, filled, strict=True) if is_filled] for row in rows]


def signature_rows(profile: Profile) -> Rows:
    rows = [["Signature", "Time", "Multiply-adds", "Weights", "Peak live", "On"]]
    for found in profile.signatures:
        shapes = shorten(", ".join(f"{printable(name)} {dims(shape)}" for name, shape in found.input_shapes.items()))
        figures = _shown(found.macs, amount), size(found.weight_bytes), _shown(found.peak_live_bytes, size)
        rows.append([found.name, _shown(found.seconds, duration), *figures, f"{found.inputs}: {shapes or 'none'}"])
    return rows


def timing_notes(profile: Profile) -> list[str]:
    notes = []
    for found in profile.signatures:
        if found.problem:
            notes.append(f"{found.name}{' was not timed' if found.seconds is None else ''}: {found.problem}")
        elif found.unscaled_ratio is not None:
            share = percent(found.unscaled_ratio)
            notes.append(f"{found.name}: on their own, its ops took {share} of its time; they are scaled to add up")
    return notes


def file_rows(profile: Profile) -> Rows:
    total = sum(profile.file.values())
    parts = sorted(profile.file.items(), key=lambda item: -item[1])
    rows = [[part.label, size(count), percent(count / total)] for part, count in parts if count]
    return [["Part", "Size", "Share"], *rows]


def change_rows(changes: LayerChanges, most: int) -> Rows:
    rows = [[*_naming(layer), _error(layer.own_error), _error(layer.error)] for layer in changes.worst()[:most]]
    return [[*_NAMING, "Error it adds", "Error of its output"], *rows]


def idle_rows(profile: Profile, activity: Activity, most: int) -> Rows:
    layers = sorted(activity.layers.items(), key=lambda item: -item[1].total / item[1].channels)
    rows = [
        [*_naming(profile.ops[op]), *(f"{n:,}" for n in (idle.channels, len(idle.zero), len(idle.constant)))]
        for op, idle in layers[:most]
        if idle.total
    ]
    return [[*_NAMING, "Channels", "Always zero", "Always one value"], *rows]


def _naming(op: OpProfile | LayerChange) -> list[str]:
    place = f"{op.subgraph}:{op.position}" if op.subgraph else str(op.position)
    return [place, op.op.label, shorten(op.layer, _NAME_WIDTH)]


def _shown(figure: _Figure | None, wording: Callable[[_Figure], str]) -> str:
    return "?" if figure is None else wording(figure)


def _error(share: float) -> str:
    return f"{share * 100:.3g}%" if math.isfinite(share) else "not finite"
