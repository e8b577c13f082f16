"""Ops that resize an image, or trade its height and width for channels or batch."""

from functools import partial

from sparsescope.model.graph import Model, Op
from sparsescope.model.kinds.kind import Family, OpKind
from sparsescope.model.kinds.versions import (
    by_option,
    by_type,
    highest,
    since,
)


def _batch_version(model: Model, op: Op) -> int:
    data = model.operand(op, 0)
    return max(by_type(int8=2, int16=4)(model, op), 3 if data and len(data.shape) != 4 else 1)


_resize = partial(OpKind, family=Family.SHAPE, operands=("input", "size"))
_depth = partial(OpKind, family=Family.SHAPE, operands=("input",), version=by_type(int8=2))
_batch = partial(OpKind, family=Family.SHAPE, version=_batch_version)
_BILINEAR = highest(by_type(int8=2, int16=4), by_option(half_pixel_centers=3))
_NEAREST = highest(by_type(int8=2, int16=4), by_option(half_pixel_centers=3, align_corners=3))

RECORDS = (
    _resize("RESIZE_BILINEAR", since("1.7 1.14 2.2 2.5"), version=_BILINEAR),
    _resize("RESIZE_NEAREST_NEIGHBOR", since("1.13.1 1.14 2.3 2.4"), version=_NEAREST),
    _depth("SPACE_TO_DEPTH", since("1.5 1.14")),
    _depth("DEPTH_TO_SPACE", since("2.1 2.5")),
    _batch("SPACE_TO_BATCH_ND", since("1.6 1.14 2.3 2.12"), operands=("input", "block", "paddings")),
    _batch("BATCH_TO_SPACE_ND", since("1.6 1.14 2.3 2.12"), operands=("input", "block", "crops")),
)
