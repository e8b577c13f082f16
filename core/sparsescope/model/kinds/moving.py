"""Ops that put tensors into a larger one: joining, padding and updating."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from sparsescope.model.kinds.kind import Family, OpKind
from sparsescope.model.kinds.passage import Count, Keeps, Route, Routed, Run, Source, all_but, copied
from sparsescope.model.kinds.scaling import SAME
from sparsescope.model.kinds.shaped import (
    ShapedOp,
    SomeShapes,
    Unfit,
    axis_in,
    like_input,
    with_extent,
)
from sparsescope.model.kinds.versions import (
    by_rank,
    by_type,
    highest,
    since,
)
from sparsescope.sparse.layout import Array, Shape
from sparsescope.text import dims


def _joined(parts: list[Shape], axis: int) -> Shape:
    first = parts[0]
    if not first:  # the kernel joins scalars into a vector
        return (len(parts),)
    axis = axis_in(len(first), axis)
    for part in parts:
        if len(part) != len(first) or part[:axis] != first[:axis] or part[axis + 1 :] != first[axis + 1 :]:
            raise Unfit(f"it cannot join {dims(first)} and {dims(part)} along axis {axis}")
    return with_extent(first, axis, sum(part[axis] for part in parts))


def _concatenation_values(op: ShapedOp) -> Array:
    return np.concatenate([np.atleast_1d(part) for part in op.values()], op.option("axis", 0))


def _concatenation_routes(op: ShapedOp) -> list[Route]:
    rank = len(op.shape(0))
    joined = axis_in(rank, op.option("axis", 0))
    routes, offset = [], 0
    for slot, shape in enumerate(op.shapes()):
        routes.append(Route([Run(axis, -offset if axis == joined else 0) for axis in range(rank)], slot))
        offset += shape[joined]
    return routes


def _pack_routes(op: ShapedOp) -> list[Route]:
    sources: list[Source] = [Run(axis) for axis in range(len(op.shape(0)))]
    sources.insert(axis_in(len(sources) + 1, op.option("axis", 0)), None)
    return [Route(sources, slot) for slot in range(len(op.op.inputs))]


def _pack_shape(op: ShapedOp) -> SomeShapes:
    first, *others = op.shapes()
    for other in others:
        if other != first:
            raise Unfit(f"it cannot stack {dims(first)} and {dims(other)}")
    axis = axis_in(len(first) + 1, op.option("axis", 0))
    return [(*first[:axis], 1 + len(others), *first[axis:])]


def _padded_shape(op: ShapedOp) -> SomeShapes:
    shape = op.shape(0)
    amounts = op.ints(1, 2 * len(shape))
    if min(amounts, default=0) < 0:
        raise Unfit("its paddings are negative")
    return [tuple(map(sum, zip(shape, amounts[::2], amounts[1::2], strict=True)))]


def _padded_routes(op: ShapedOp) -> list[Route]:
    return [Route([Run(axis, -before) for axis, before in enumerate(op.ints(1)[::2])])]


def _mirrored_routes(op: ShapedOp) -> list[Route]:
    amounts = op.ints(1)
    return [Route(all_but(len(op.shape(0)), [place // 2 for place, amount in enumerate(amounts) if amount]))]


def _padding_counts(op: ShapedOp) -> Iterator[Count]:
    for axis, (before, extent) in enumerate(zip(op.ints(1)[::2], op.shape(0), strict=True)):
        yield Count(1, 2 * axis, op.op.output, axis, slice(before))
        yield Count(1, 2 * axis + 1, op.op.output, axis, slice(before + extent, None))


def _padded_values(op: ShapedOp) -> Array:
    return np.pad(op.value(0), op.value(1).reshape(-1, 2), constant_values=op.value(2).item() if op.has(2) else 0)


def _dilated_shape(op: ShapedOp) -> SomeShapes:
    shape = op.shape(0)
    return [tuple((extent - 1) * step + 1 for extent, step in zip(shape, op.ints(1, len(shape)), strict=True))]


_shape_op = partial(OpKind, family=Family.SHAPE)
_pad = partial(_shape_op, operands=("input", "paddings", "value"), shape=_padded_shape)
_PAD = highest(by_type(int8=2, int16=3, bool=5, float8=6), by_rank({5: 4}))
_UPDATE = highest(by_type(float16=3, int16=4, int4=5, bfloat16=6), by_type(2, int64=2))

RECORDS = (
    _shape_op(
        "CONCATENATION",
        since("1.5 1.14 2.3 2.14 2.21 2.23 2.23"),
        version=by_type(int8=2, int16=3, uint32=4, int4=5, float16=6, float8=7),
        shape=lambda op: [_joined(op.shapes(), op.option("axis", 0))],
        fold=_concatenation_values,
        passage=Routed(routes=_concatenation_routes, keeps=Keeps.VALUE, keeps_quantized=Keeps.ZERO),
        int8=SAME,
    ),
    _shape_op(
        "PACK",
        since("1.11 1.14 2.3 2.13 2.23"),
        version=by_type(int8=2, int16=3, uint32=4, float8=5),
        shape=_pack_shape,
        fold=lambda op: np.stack(op.values(), op.option("axis", 0)),
        passage=copied(_pack_routes),
        int8=SAME,
    ),
    _pad(
        "PAD",
        since("1.5 1.14 2.4 2.6 2.20 2.23"),
        version=_PAD,
        fold=_padded_values,
        passage=copied(_padded_routes, _padding_counts, filler=0),
        int8=SAME,
    ),
    _pad(
        "PADV2",
        since("1.9 1.14 2.4 2.6 2.20 2.23"),
        version=_PAD,
        fold=_padded_values,
        passage=copied(_padded_routes, _padding_counts, filler=np.nan),
        int8=SAME,
    ),
    _pad(
        "MIRROR_PAD",
        since("1.13.1 2.3 2.12"),
        version=by_type(int8=2, int16=3),
        passage=copied(_mirrored_routes),
        int8=SAME,
    ),
    _shape_op("DILATE", since("2.15"), operands=("input", "dilations", "value"), shape=_dilated_shape),
    _shape_op(
        "DYNAMIC_UPDATE_SLICE",
        since("2.9 2.17 2.19 2.20 2.21 2.22"),
        operands=("input", "update", "begin"),
        version=_UPDATE,
        shape=like_input,
    ),
    _shape_op("MATRIX_DIAG", since("1.14"), operands=("diagonal",), shape=lambda op: [(*op.shape(0), op.shape(0)[-1])]),
    _shape_op("MATRIX_SET_DIAG", since("1.14"), operands=("input", "diagonal"), shape=like_input),
)
