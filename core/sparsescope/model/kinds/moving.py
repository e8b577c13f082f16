"""Ops that put tensors into a larger one: joining, padding and updating."""

from functools import partial

from sparsescope.model.kinds.kind import Family, OpKind
from sparsescope.model.kinds.versions import (
    by_rank,
    by_type,
    highest,
    since,
)

_shape_op = partial(OpKind, family=Family.SHAPE)
_pad = partial(_shape_op, operands=("input", "paddings", "value"))
_PAD = highest(by_type(int8=2, int16=3, bool=5, float8=6), by_rank({5: 4}))
_UPDATE = highest(by_type(float16=3, int16=4, int4=5, bfloat16=6), by_type(2, int64=2))

RECORDS = (
    _shape_op(
        "CONCATENATION",
        since("1.5 1.14 2.3 2.14 2.21 2.23 2.23"),
        version=by_type(int8=2, int16=3, uint32=4, int4=5, float16=6, float8=7),
    ),
    _shape_op("PACK", since("1.11 1.14 2.3 2.13 2.23"), version=by_type(int8=2, int16=3, uint32=4, float8=5)),
    _pad("PAD", since("1.5 1.14 2.4 2.6 2.20 2.23"), version=_PAD),
    _pad("PADV2", since("1.9 1.14 2.4 2.6 2.20 2.23"), version=_PAD),
    _pad("MIRROR_PAD", since("1.13.1 2.3 2.12"), version=by_type(int8=2, int16=3)),
    _shape_op("DILATE", since("2.15"), operands=("input", "dilations", "value")),
    _shape_op(
        "DYNAMIC_UPDATE_SLICE",
        since("2.9 2.17 2.19 2.20 2.21 2.22"),
        operands=("input", "update", "begin"),
        version=_UPDATE,
    ),
    _shape_op("MATRIX_DIAG", since("1.14"), operands=("diagonal",)),
    _shape_op("MATRIX_SET_DIAG", since("1.14"), operands=("input", "diagonal")),
)
