"""Ops that make a tensor from a shape, or a shape from a tensor."""

from functools import partial

from sparsescope.model.kinds.kind import Family, OpKind
from sparsescope.model.kinds.versions import (
    by_type,
    since,
)

_shape_op = partial(OpKind, family=Family.SHAPE)
_math = partial(OpKind, family=Family.MATH)

RECORDS = (
    _shape_op("SHAPE", since("1.10"), operands=("input",)),
    _shape_op("RANK", since("1.14"), operands=("input",)),
    _shape_op("ZEROS_LIKE", since("1.12"), operands=("input",)),
    _shape_op("BROADCAST_ARGS", since("2.6"), operands=("left", "right")),
    _shape_op(
        "FILL",
        since("1.13 2.3 2.5 2.12 2.23"),
        operands=("shape", "value"),
        version=by_type(1, bool=2, string=2, int8=3, int16=3, float16=4, float8=5),
    ),
    _math("RANGE", since("1.13 2.14"), operands=("start", "limit", "step"), version=by_type(int64=2)),
    _math("ONE_HOT", since("1.11"), operands=("indices", "depth", "on", "off")),
    _math("RANDOM_UNIFORM", since("2.8"), operands=("shape",)),
    _math("RANDOM_STANDARD_NORMAL", since("2.8"), operands=("shape",)),
    _math("MULTINOMIAL", since("2.8"), operands=("logits", "count")),
)
