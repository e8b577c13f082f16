"""Live memory from op to op, and the tensors that make its peak."""

import math
from typing import NamedTuple

from sparsescope.analysis.arena import arena_of
from sparsescope.analysis.names import names_of
from sparsescope.analysis.op_costs import lifetimes
from sparsescope.model.entries import entries_of
from sparsescope.profiling.counting import Sizes, shapes_at
from sparsescope.profiling.figures import Profile


class Moment(NamedTuple):
    op: int
    layer: str
    bytes: int


class MemoryCurve(NamedTuple):
    """`at_peak` has names and bytes, the largest first."""

    moments: list[Moment]
    at_peak: list[tuple[str, int]]


def memory_curve(profile: Profile) -> MemoryCurve | None:
    """Of the arena, on a target that has one, or else of the signature with the highest peak. None if unknown."""
    model, names = profile.model, names_of(profile.model)
    if profile.target.has_arena:
        arena = arena_of(model)
        moments = [Moment(op.id, names.op(op), live) for op, live in arena.curve]
        blocks = arena.live_at(arena.peak.op) if arena.peak else []
        at_peak = [(names.tensor(block.tensor) if block.tensor else "scratch", block.size) for block in blocks]
        return MemoryCurve(moments, at_peak) if moments else None
    pairs = zip(entries_of(model), profile.signatures, strict=True)
    entry, signature = max(pairs, key=lambda pair: pair[1].peak_live_bytes or 0)
    if not signature.peak_live_bytes:
        return None
    graph = model.subgraphs[entry.subgraph]
    moments = [Moment(op.id, names.op(op), profile.ops[op.id].live_bytes or 0) for op in graph.ops]
    peak = max(range(len(moments)), key=lambda position: moments[position].bytes)
    shapes = shapes_at(model, [Sizes({t.id: signature.input_shapes[name] for name, t in entry.inputs}, "")])
    live = (model.tensors[t] for t, (first, last) in lifetimes(model, graph).items() if first <= peak <= last)
    at_peak = [(names.tensor(tensor), tensor.dtype.bytes_for(math.prod(shapes.of(tensor.id)))) for tensor in live]
    return MemoryCurve(moments, sorted(at_peak, key=lambda pair: -pair[1]))
