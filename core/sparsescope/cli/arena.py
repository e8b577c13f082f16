"""Prints TFLite Micro's arena, as text or as JSON."""

from typing import Any

from sparsescope.analysis.arena import arena_of
from sparsescope.analysis.arena.describe import arena_fields, arena_rows
from sparsescope.cli.printing import print_table
from sparsescope.model import Model
from sparsescope.targets import Target


def print_arena(model: Model, measured: int | None) -> None:
    print("Arena in TFLite Micro")
    print_table(arena_rows(model, arena_of(model), measured))


def arena_json(model: Model, target: Target, measured: int | None) -> dict[str, Any]:
    if not target.has_arena:
        return {"arena_bytes": None, "arena": None}
    arena = arena_of(model)
    return {"arena_bytes": measured or arena.total, "arena": arena_fields(model, arena, measured)}
