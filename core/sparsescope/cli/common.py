"""What several commands read from their arguments or print."""

import json
import sys
from argparse import Namespace
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from sparsescope.analysis.arena import arena_of
from sparsescope.analysis.arena.describe import arena_fields, arena_rows
from sparsescope.errors import InputError
from sparsescope.model import Model
from sparsescope.passes import parse_pass, spec_of
from sparsescope.recipe import Recipe, Step
from sparsescope.targets import Target, target_named

if TYPE_CHECKING:
    from sparsescope.data.samples import Samples
    from sparsescope.findings import Finding


def recipe_from(arguments: Namespace) -> Recipe:
    saved = Recipe.load(arguments.recipe) if arguments.recipe else Recipe()
    steps = (*saved.steps, *(Step(parse_pass(spec)) for spec in arguments.passes))
    return Recipe(steps, target_named(arguments.target) if arguments.target else saved.target)


def samples_from(arguments: Namespace, model: Model, *peers: Model) -> "Samples | None":
    """Loads the data, and says what it holds."""
    if arguments.inputs is None:
        if arguments.input_range or arguments.signature:
            raise InputError("--input-range and --signature describe data, so they need --inputs")
        return None
    from sparsescope.data.samples import Samples

    loaded = Samples.load(arguments.inputs, input_range=arguments.input_range, signature=arguments.signature)
    samples = loaded.meant_for(model, *peers)
    stream = sys.stderr if getattr(arguments, "json", False) else sys.stdout
    print(f"{samples.label}: {samples.summary(model)}", file=stream)
    return samples


def print_json(document: dict[str, Any]) -> None:
    print(json.dumps(document, allow_nan=False))


def print_arena(model: Model, measured: int | None) -> None:
    print("Arena in TFLite Micro")
    print_table(arena_rows(model, arena_of(model), measured))


def arena_json(model: Model, target: Target, measured: int | None) -> dict[str, Any]:
    if not target.has_arena:
        return {"arena_bytes": None, "arena": None}
    arena = arena_of(model)
    return {"arena_bytes": measured or arena.total, "arena": arena_fields(model, arena, measured)}


def print_table(rows: Sequence[Sequence[str]], indent: str = "  ") -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) for row in rows)
    print("\n".join(f"{indent}{line}".rstrip() for line in lines))


def places_json(model: Model, ops: Sequence[int]) -> list[dict[str, int]]:
    return [dict(zip(("subgraph", "index"), model.places[op], strict=True)) for op in ops]


def finding_json(model: Model, finding: "Finding") -> dict[str, Any]:
    return {
        "severity": finding.severity,
        "message": finding.message,
        "ops": places_json(model, finding.ops),
        "fix": spec_of(finding.fix) if finding.fix else None,
        "fix_without_data": spec_of(finding.fix_without_data) if finding.fix_without_data else None,
        "fix_target": finding.target.name if finding.target else None,
        "backend": finding.backend or None,
        "gain_bytes": finding.gain,
    }


def finding_text(finding: "Finding") -> str:
    target = f"--target {finding.target.name}" if finding.target else ""
    words = " ".join(filter(None, (target, f"--pass {spec_of(finding.fix)}" if finding.fix else "")))
    return f"{finding.severity}: {finding.message}" + (f" [{words}]" if words else "")
