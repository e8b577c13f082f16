"""Ops that take parts of a tensor."""

from collections.abc import Iterator
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from sparsescope.model.kinds.kind import Family, OpKind
from sparsescope.model.kinds.passage import Count, Route, Run, Source, copied, extents_in
from sparsescope.model.kinds.scaling import SAME
from sparsescope.model.kinds.shaped import (
    ShapedOp,
    SomeShapes,
    Unfit,
    Unknown,
    axis_in,
    with_extent,
    without_axes,
)
from sparsescope.model.kinds.versions import (
    by_option,
    by_rank,
    by_type,
    highest,
    since,
)
from sparsescope.sparse.layout import Array
from sparsescope.text import dims


def _slice_shape(op: ShapedOp) -> SomeShapes:
    shape = op.shape(0)
    sizes = op.ints(2, len(shape))
    try:
        begins = op.ints(1, len(shape))
    except Unknown:
        if -1 in sizes:
            raise
        begins = [0] * len(shape)  # where it starts does not change how much it takes
    taken = []
    for extent, begin, size in zip(shape, begins, sizes, strict=True):
        taken.append(extent - begin if size == -1 else size)
        if not 0 <= begin <= begin + taken[-1] <= extent:
            raise Unfit(f"it cannot take {dims(sizes)} from {dims(shape)} at {begins}")
    return [tuple(taken)]


def _slice_values(op: ShapedOp) -> Any:
    value = op.value(0)
    return value[tuple(slice(at, at + size) for at, size in zip(op.ints(1), op.result_shape(), strict=True))]


def _slice_routes(op: ShapedOp) -> list[Route]:
    return [Route([Run(axis, begin) for axis, begin in enumerate(op.ints(1))])]


def _slice_counts(op: ShapedOp) -> list[Count]:
    begins = [Count(1, axis, op.op.input(0), axis, slice(begin)) for axis, begin in enumerate(op.ints(1))]
    return begins + extents_in(2, op, op.ints(2))


def _is_set(op: ShapedOp, mask: str, entry: int) -> bool:
    return bool(op.option(mask, 0) >> entry & 1)


def _entries(op: ShapedOp) -> list[int | slice | None]:
    """What a strided slice does, in NumPy's order: None adds an axis, a slice keeps one whole, and a number
    is the place in begin, end and strides that deals with one."""
    rank, count = len(op.shape(0)), op.shape(1, rank=1)[0]
    if count > _MASK_BITS:
        raise Unfit(f"its input 1 holds {count} values")
    ellipsis = next((entry for entry in range(count) if _is_set(op, "ellipsis_mask", entry)), count)
    entries: list[int | slice | None] = [
        None if _is_set(op, "new_axis_mask", entry) else entry for entry in range(count) if entry != ellipsis
    ]
    spare = rank - (len(entries) - entries.count(None))
    if spare < 0:
        raise Unfit(f"it slices more axes than {dims(op.shape(0))} has")
    entries[ellipsis:ellipsis] = [slice(None)] * spare
    return entries


def _span(op: ShapedOp, entry: int) -> slice:
    """Reads only the bounds that no mask overrides, as the others are often unknown."""
    begin = None if _is_set(op, "begin_mask", entry) else op.ints(1)[entry]
    end = None if _is_set(op, "end_mask", entry) else op.ints(2)[entry]
    if op.option("offset") and end is not None:
        if begin is None or begin < 0 or end < 0:
            raise Unknown
        end += begin
    return slice(begin, end, op.ints(3)[entry])


def _strided_shape(op: ShapedOp) -> SomeShapes:
    extents = iter(op.shape(0))
    shape = []
    for entry in _entries(op):
        extent = 1 if entry is None else next(extents)
        if not isinstance(entry, int):
            shape.append(extent)
        elif not _is_set(op, "shrink_axis_mask", entry):
            shape.append(len(range(extent)[_span(op, entry)]))
    return [tuple(shape)]


def _strided_values(op: ShapedOp) -> Any:
    def index(entry: int) -> int | slice:
        span = _span(op, entry)
        return (span.start or 0) if _is_set(op, "shrink_axis_mask", entry) else span

    return op.value(0)[tuple(index(entry) if isinstance(entry, int) else entry for entry in _entries(op))]


def _strided_routes(op: ShapedOp) -> list[Route]:
    axes = iter(enumerate(op.shape(0)))
    sources: list[Source] = []
    for entry in _entries(op):
        if entry is None:
            sources.append(None)
            continue
        axis, extent = next(axes)
        if not isinstance(entry, int):
            sources.append(Run(axis))
        elif not _is_set(op, "shrink_axis_mask", entry):
            start, _, step = _span(op, entry).indices(extent)
            sources.append(Run(axis, start) if step == 1 and not op.option("offset") else None)
    return [Route(sources)]


def _strided_counts(op: ShapedOp) -> Iterator[Count]:
    for axis, entry in enumerate(entry for entry in _entries(op) if entry is not None):
        if isinstance(entry, int):
            span = _span(op, entry)
            for slot, bound in ((1, span.start), (2, span.stop)):
                if bound:
                    before = len(range(op.shape(0)[axis])[:bound])
                    yield Count(slot, entry, op.op.input(0), axis, slice(before), before - bound)


def _part_routes(op: ShapedOp, slot: int, split: int, sizes: list[int]) -> list[Route]:
    axes = range(len(op.shape(slot)))
    starts = enumerate(accumulate(sizes[:-1], initial=0))
    return [Route([Run(axis, start if axis == split else 0) for axis in axes], slot, part) for part, start in starts]


def _split_routes(op: ShapedOp) -> list[Route]:
    axis, parts = axis_in(len(op.shape(1)), op.number(0)), len(op.op.outputs)
    return _part_routes(op, 1, axis, [op.shape(1)[axis] // parts] * parts)


def _split_shapes(op: ShapedOp) -> SomeShapes:
    shape, parts = op.shape(1), len(op.op.outputs)
    axis = axis_in(len(shape), op.number(0))
    if shape[axis] % parts:
        raise Unfit(f"it cannot split {shape[axis]} into {parts} equal parts")
    return [with_extent(shape, axis, shape[axis] // parts)] * parts


def _split_sizes(op: ShapedOp) -> tuple[int, list[int]]:
    """The axis of an uneven split, and the size of each part."""
    shape, sizes = op.shape(0), op.ints(1, len(op.op.outputs))
    axis = axis_in(len(shape), op.number(2))
    if -1 in sizes:
        sizes[sizes.index(-1)] = shape[axis] - (sum(sizes) + 1)
    if sum(sizes) != shape[axis] or min(sizes) < 0:
        raise Unfit(f"it cannot split {shape[axis]} into {op.ints(1)}")
    return axis, sizes


def _uneven_split_shapes(op: ShapedOp) -> SomeShapes:
    axis, sizes = _split_sizes(op)
    return [with_extent(op.shape(0), axis, size) for size in sizes]


def _uneven_split_values(op: ShapedOp) -> list[Array]:
    axis, sizes = _split_sizes(op)
    return np.split(op.value(0), np.cumsum(sizes[:-1], dtype=int), axis)


def _uneven_split_counts(op: ShapedOp) -> list[Count]:
    axis = _split_sizes(op)[0]
    return [Count(1, part, op.op.outputs[part], axis) for part, size in enumerate(op.ints(1)) if size != -1]


def _unpack_routes(op: ShapedOp) -> list[Route]:
    axes = without_axes(tuple(range(len(op.shape(0)))), [op.option("axis", 0)])
    return [Route([Run(axis) for axis in axes], 0, part) for part in range(len(op.op.outputs))]


def _unpack_shapes(op: ShapedOp) -> SomeShapes:
    shape, parts = op.shape(0), len(op.op.outputs)
    axis = axis_in(len(shape), op.option("axis", 0))
    if shape[axis] != parts:
        raise Unfit(f"it cannot unpack {shape[axis]} into {parts} parts")
    return [without_axes(shape, [axis])] * parts


_shape_op = partial(OpKind, family=Family.SHAPE)
_MASK_BITS = 32
_SLICE = highest(by_type(int8=2, string=3, int16=4, uint32=6, int4=7, float16=8), by_rank({5: 5}))
_STRIDED_SLICE = highest(
    by_type(int8=2, bool=3, string=5, uint32=7), by_rank({5: 4}), by_option(ellipsis_mask=6, new_axis_mask=6, offset=8)
)

RECORDS = (
    _shape_op(
        "SLICE",
        since("1.14 1.14 1.14 2.4 2.5 2.14 2.21 2.23"),
        operands=("input", "begin", "size"),
        version=_SLICE,
        shape=_slice_shape,
        fold=_slice_values,
        passage=copied(_slice_routes, _slice_counts),
        int8=SAME,
    ),
    _shape_op(
        "STRIDED_SLICE",
        since("1.6 1.14 2.1 2.2 2.5 2.6 2.14 2.14"),
        operands=("input", "begin", "end", "strides"),
        version=_STRIDED_SLICE,
        shape=_strided_shape,
        fold=_strided_values,
        passage=copied(_strided_routes, _strided_counts),
        int8=SAME,
    ),
    _shape_op(
        "SPLIT",
        since("1.5 1.14 1.14 2.3 2.23"),
        operands=("axis", "input"),
        version=by_type(1, int8=2, int32=3, int16=4, float8=5),
        shape=_split_shapes,
        fold=lambda op: np.split(op.value(1), len(op.op.outputs), op.number(0)),
        passage=copied(_split_routes, has_equal_results=True),
        int8=SAME,
    ),
    _shape_op(
        "SPLIT_V",
        since("1.13.1 2.3 2.23"),
        operands=("input", "sizes", "axis"),
        version=by_type(int8=2, float8=3),
        shape=_uneven_split_shapes,
        fold=_uneven_split_values,
        passage=copied(lambda op: _part_routes(op, 0, *_split_sizes(op)), _uneven_split_counts),
        int8=SAME,
    ),
    _shape_op(
        "UNPACK",
        since("1.11 1.14 2.2 2.3 2.22 2.23"),
        operands=("input",),
        version=by_type(int8=2, uint8=2, bool=3, int16=4, float16=5, bfloat16=5, float8=6),
        shape=_unpack_shapes,
        fold=lambda op: list(np.moveaxis(op.value(0), op.option("axis", 0), 0)),
        passage=copied(_unpack_routes),
        int8=SAME,
    ),
)
