"""Ops that resize an image, or trade its height and width for channels or batch."""

import math
from functools import partial

from sparsescope.model.graph import Model, Op
from sparsescope.model.kinds.kind import Family, OpKind
from sparsescope.model.kinds.passage import Route, Routed, copied, mixing
from sparsescope.model.kinds.scaling import SAME
from sparsescope.model.kinds.shaped import (
    ShapedOp,
    SomeShapes,
    Unfit,
)
from sparsescope.model.kinds.versions import (
    by_option,
    by_type,
    highest,
    since,
)


def _batch_version(model: Model, op: Op) -> int:
    data = model.operand(op, 0)
    return max(by_type(int8=2, int16=4)(model, op), 3 if data and len(data.shape) != 4 else 1)


def _resized_shape(op: ShapedOp) -> SomeShapes:
    data = op.shape(0, rank=4)
    return [(data[0], *op.ints(1, 2), data[3])]


def _in_blocks(extent: int, block: int) -> int:
    if block < 1 or extent % block:
        raise Unfit(f"it cannot divide {extent} into blocks of {block}")
    return extent // block


def _space_to_depth_shape(op: ShapedOp) -> SomeShapes:
    (batch, height, width, channels), block = op.shape(0, rank=4), op.option("block_size", 0)
    return [(batch, _in_blocks(height, block), _in_blocks(width, block), channels * block * block)]


def _depth_to_space_shape(op: ShapedOp) -> SomeShapes:
    (batch, height, width, channels), block = op.shape(0, rank=4), op.option("block_size", 0)
    return [(batch, height * block, width * block, _in_blocks(channels, block * block))]


def _blocked_axes(op: ShapedOp) -> list[tuple[int, int, int]]:
    """For each axis between batch and channels: its extent, its block, and what is padded or cropped in all."""
    extents = op.shape(0)[1:-1]
    edges = op.ints(2, 2 * len(extents))
    margins = [before + after for before, after in zip(edges[::2], edges[1::2], strict=True)]
    return list(zip(extents, op.ints(1, len(extents)), margins, strict=True))


def _space_to_batch_shape(op: ShapedOp) -> SomeShapes:
    data = op.shape(0)
    extents = [_in_blocks(extent + padding, block) for extent, block, padding in _blocked_axes(op)]
    return [(data[0] * math.prod(op.ints(1)), *extents, data[-1])]


def _batch_to_space_shape(op: ShapedOp) -> SomeShapes:
    data = op.shape(0)
    extents = [extent * block - crop for extent, block, crop in _blocked_axes(op)]
    return [(_in_blocks(data[0], math.prod(op.ints(1))), *extents, data[-1])]


def _channel_routes(op: ShapedOp) -> list[Route]:
    return mixing(*range(len(op.shape(0)) - 1))(op)


_resize = partial(OpKind, family=Family.SHAPE, operands=("input", "size"), shape=_resized_shape)
_depth = partial(OpKind, family=Family.SHAPE, operands=("input",), version=by_type(int8=2))
_batch = partial(OpKind, family=Family.SHAPE, version=_batch_version)
_BILINEAR = highest(by_type(int8=2, int16=4), by_option(half_pixel_centers=3))
_NEAREST = highest(by_type(int8=2, int16=4), by_option(half_pixel_centers=3, align_corners=3))

RECORDS = (
    _resize(
        "RESIZE_BILINEAR",
        since("1.7 1.14 2.2 2.5"),
        version=_BILINEAR,
        passage=Routed(routes=mixing(0, 1, 2)),
        int8=SAME,
    ),
    _resize(
        "RESIZE_NEAREST_NEIGHBOR",
        since("1.13.1 1.14 2.3 2.4"),
        version=_NEAREST,
        passage=copied(mixing(0, 1, 2)),
        int8=SAME,
    ),
    _depth("SPACE_TO_DEPTH", since("1.5 1.14"), shape=_space_to_depth_shape, int8=SAME),
    _depth("DEPTH_TO_SPACE", since("2.1 2.5"), shape=_depth_to_space_shape, int8=SAME),
    _batch(
        "SPACE_TO_BATCH_ND",
        since("1.6 1.14 2.3 2.12"),
        operands=("input", "block", "paddings"),
        shape=_space_to_batch_shape,
        passage=copied(_channel_routes, filler=0),
        int8=SAME,
    ),
    _batch(
        "BATCH_TO_SPACE_ND",
        since("1.6 1.14 2.3 2.12"),
        operands=("input", "block", "crops"),
        shape=_batch_to_space_shape,
        passage=copied(_channel_routes),
        int8=SAME,
    ),
)
