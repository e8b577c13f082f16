"""Ops that give the same elements another shape or order, or repeat them."""

from functools import partial

from sparsescope.model.kinds.kind import Family, OpKind
from sparsescope.model.kinds.versions import (
    by_rank,
    by_type,
    first_version,
    highest,
    since,
)

_shape_op = partial(OpKind, family=Family.SHAPE)
_TRANSPOSE = highest(by_type(int8=2, bool=3, int16=5, int4=7, bfloat16=8, float16=9), by_rank({5: 4, 6: 6, 7: 8}))

RECORDS = (
    _shape_op("RESHAPE", since("1.5"), operands=("input", "shape"), version=first_version),
    _shape_op("SQUEEZE", since("1.6 2.5"), operands=("input",), version=by_type(string=2)),
    _shape_op("EXPAND_DIMS", since("1.10"), operands=("input", "axes"), version=first_version),
    _shape_op(
        "TRANSPOSE",
        since("1.6 1.14 1.15 2.3 2.4 2.12 2.14.4 2.22 2.23"),
        operands=("input", "order"),
        version=_TRANSPOSE,
    ),
    _shape_op(
        "REVERSE_V2", since("1.14 2.2 2.5 2.23"), operands=("input", "axes"), version=by_type(bool=2, int8=3, float8=4)
    ),
    _shape_op("REVERSE_SEQUENCE", since("1.14"), operands=("input", "lengths")),
    _shape_op("TILE", since("1.10.1 2.2 2.8"), operands=("input", "multiples"), version=by_type(string=2, int8=3)),
    _shape_op(
        "BROADCAST_TO",
        since("- 2.5 2.5 2.23"),
        operands=("input", "shape"),
        version=by_type(int8=3, int16=3, float8=4, float16=5, otherwise=2),
    ),
)
