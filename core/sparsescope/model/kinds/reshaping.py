"""Ops that give the same elements another shape or order, or repeat them."""

import math
from functools import partial

import numpy as np

from sparsescope.model.dtypes import DType
from sparsescope.model.kinds.kind import Family, OpKind
from sparsescope.model.kinds.passage import Count, Regrouped, Repeat, Route, Run, Source, all_but, copied, extents_in
from sparsescope.model.kinds.scaling import SAME
from sparsescope.model.kinds.shaped import (
    ShapedOp,
    SomeShapes,
    Unfit,
    axis_in,
    broadcast,
    like_input,
    same_values,
    with_extent,
    without_axes,
)
from sparsescope.model.kinds.versions import (
    by_rank,
    by_type,
    first_version,
    highest,
    since,
)
from sparsescope.sparse.layout import Shape
from sparsescope.text import dims


def _has_shape_operand(op: ShapedOp) -> bool:
    """The kernel reads the options unless the second input is a vector of int32."""
    return op.has(1) and op.tensor(1).dtype is DType.INT32 and len(op.shape(1)) == 1


def _requested_shape(op: ShapedOp) -> Shape:
    if _has_shape_operand(op):
        return tuple(op.ints(1))
    shape = tuple(op.option("new_shape") or ())
    return () if shape == (0,) else shape  # how old converters wrote a scalar


def _reshaped_shape(op: ShapedOp) -> SomeShapes:
    requested = _requested_shape(op)
    if -1 not in requested and op.some_shapes()[0] is None:
        return [requested]
    before = op.shape(0)
    shape = requested
    if -1 in requested:
        # Zeros are left out on both sides, so that an empty tensor can keep its other extents.
        others = math.prod([extent for extent in requested if extent > 0])
        count = math.prod([extent for extent in before if extent or 0 not in requested])
        shape = with_extent(requested, requested.index(-1), count // others)
    if math.prod(shape) != math.prod(before) or min(shape, default=0) < 0:
        raise Unfit(f"it cannot reshape {dims(before)} to {dims(requested)}")
    return [shape]


def _reshape_counts(op: ShapedOp) -> list[Count]:
    rank, option = len(op.result_shape()), op.option("new_shape") or ()
    counts = extents_in("new_shape", op, option) if len(option) == rank else []
    return counts + (extents_in(1, op, op.ints(1, rank)) if _has_shape_operand(op) else [])


def _squeezed_shape(op: ShapedOp) -> SomeShapes:
    shape = op.shape(0)
    axes = op.option("squeeze_dims") or [axis for axis, extent in enumerate(shape) if extent == 1]
    for axis in axes:
        if shape[axis_in(len(shape), axis)] != 1:
            raise Unfit(f"it cannot drop axis {axis} of {dims(shape)}")
    return [without_axes(shape, axes)]


def _expanded_shape(op: ShapedOp) -> SomeShapes:
    shape = op.shape(0)
    axis = axis_in(len(shape) + 1, op.number(1))
    return [(*shape[:axis], 1, *shape[axis:])]


def _transposed_shape(op: ShapedOp) -> SomeShapes:
    shape = op.shape(0)
    order = [axis_in(len(shape), axis) for axis in op.ints(1, len(shape))]
    if len(set(order)) != len(order):
        raise Unfit("its order names an axis twice")
    return [tuple([shape[axis] for axis in order])]


def _tiled_shape(op: ShapedOp) -> SomeShapes:
    shape = op.shape(0)
    return [tuple(extent * times for extent, times in zip(shape, op.ints(1, len(shape)), strict=True))]


def _broadcast_to_shape(op: ShapedOp) -> SomeShapes:
    before, shape = op.shape(0), tuple(op.ints(1))
    if broadcast(before, shape) != shape:
        raise Unfit(f"it cannot broadcast {dims(before)} to {dims(shape)}")
    return [shape]


def _transposed_routes(op: ShapedOp) -> list[Route]:
    return [Route([Run(axis_in(len(op.shape(0)), axis)) for axis in op.ints(1)])]


def _tiled_routes(op: ShapedOp) -> list[Route]:
    pairs = enumerate(zip(op.shape(0), op.ints(1), strict=True))
    return [Route([Run(axis) if times == 1 else Repeat() if extent == 1 else None for axis, (extent, times) in pairs])]


def _tile_counts(op: ShapedOp) -> list[Count]:
    return [Count(1, axis, op.op.output, axis) for axis, extent in enumerate(op.shape(0)) if extent == 1]


def _broadcast_routes(op: ShapedOp) -> list[Route]:
    added: list[Source] = [Repeat()] * (len(op.result_shape()) - len(op.shape(0)))
    return [Route(added + [Repeat() if extent == 1 else Run(axis) for axis, extent in enumerate(op.shape(0))])]


_shape_op = partial(OpKind, family=Family.SHAPE)
_TRANSPOSE = highest(by_type(int8=2, bool=3, int16=5, int4=7, bfloat16=8, float16=9), by_rank({5: 4, 6: 6, 7: 8}))

RECORDS = (
    _shape_op(
        "RESHAPE",
        since("1.5"),
        operands=("input", "shape"),
        version=first_version,
        shape=_reshaped_shape,
        fold=same_values,
        passage=Regrouped(counts=_reshape_counts),
        int8=SAME,
    ),
    _shape_op(
        "SQUEEZE",
        since("1.6 2.5"),
        operands=("input",),
        version=by_type(string=2),
        shape=_squeezed_shape,
        fold=same_values,
        passage=Regrouped(drops_ones=lambda op: not op.option("squeeze_dims")),
        int8=SAME,
    ),
    _shape_op(
        "EXPAND_DIMS",
        since("1.10"),
        operands=("input", "axes"),
        version=first_version,
        shape=_expanded_shape,
        fold=same_values,
        passage=Regrouped(),
        int8=SAME,
    ),
    _shape_op(
        "TRANSPOSE",
        since("1.6 1.14 1.15 2.3 2.4 2.12 2.14.4 2.22 2.23"),
        operands=("input", "order"),
        version=_TRANSPOSE,
        shape=_transposed_shape,
        fold=lambda op: op.value(0).transpose(op.ints(1)),
        passage=copied(_transposed_routes),
        int8=SAME,
    ),
    _shape_op(
        "REVERSE_V2",
        since("1.14 2.2 2.5 2.23"),
        operands=("input", "axes"),
        version=by_type(bool=2, int8=3, float8=4),
        shape=like_input,
        fold=lambda op: np.flip(op.value(0), tuple(op.ints(1))),
        passage=copied(lambda op: [Route(all_but(len(op.shape(0)), op.ints(1)))]),
    ),
    _shape_op("REVERSE_SEQUENCE", since("1.14"), operands=("input", "lengths"), shape=like_input),
    _shape_op(
        "TILE",
        since("1.10.1 2.2 2.8"),
        operands=("input", "multiples"),
        version=by_type(string=2, int8=3),
        shape=_tiled_shape,
        fold=lambda op: np.tile(op.value(0), op.ints(1)),
        passage=copied(_tiled_routes, _tile_counts),
        int8=SAME,
    ),
    _shape_op(
        "BROADCAST_TO",
        since("- 2.5 2.5 2.23"),
        operands=("input", "shape"),
        version=by_type(int8=3, int16=3, float8=4, float16=5, otherwise=2),
        shape=_broadcast_to_shape,
        fold=lambda op: np.broadcast_to(op.value(0), op.result_shape()),
        passage=copied(_broadcast_routes, lambda op: extents_in(1, op, op.ints(1))),
        int8=SAME,
    ),
)
