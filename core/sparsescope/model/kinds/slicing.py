"""Ops that take parts of a tensor."""

from functools import partial

from sparsescope.model.kinds.kind import Family, OpKind
from sparsescope.model.kinds.versions import (
    by_option,
    by_rank,
    by_type,
    highest,
    since,
)

_shape_op = partial(OpKind, family=Family.SHAPE)
_SLICE = highest(by_type(int8=2, string=3, int16=4, uint32=6, int4=7, float16=8), by_rank({5: 5}))
_STRIDED_SLICE = highest(
    by_type(int8=2, bool=3, string=5, uint32=7), by_rank({5: 4}), by_option(ellipsis_mask=6, new_axis_mask=6, offset=8)
)

RECORDS = (
    _shape_op(
        "SLICE", since("1.14 1.14 1.14 2.4 2.5 2.14 2.21 2.23"), operands=("input", "begin", "size"), version=_SLICE
    ),
    _shape_op(
        "STRIDED_SLICE",
        since("1.6 1.14 2.1 2.2 2.5 2.6 2.14 2.14"),
        operands=("input", "begin", "end", "strides"),
        version=_STRIDED_SLICE,
    ),
    _shape_op(
        "SPLIT",
        since("1.5 1.14 1.14 2.3 2.23"),
        operands=("axis", "input"),
        version=by_type(1, int8=2, int32=3, int16=4, float8=5),
    ),
    _shape_op(
        "SPLIT_V", since("1.13.1 2.3 2.23"), operands=("input", "sizes", "axis"), version=by_type(int8=2, float8=3)
    ),
    _shape_op(
        "UNPACK",
        since("1.11 1.14 2.2 2.3 2.22 2.23"),
        operands=("input",),
        version=by_type(int8=2, uint8=2, bool=3, int16=4, float16=5, bfloat16=5, float8=6),
    ),
)
