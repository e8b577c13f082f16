"""Pools and normalizations."""

from functools import partial

from sparsescope.model.kinds.kind import Family, OpKind
from sparsescope.model.kinds.passage import Routed, copied, mixing
from sparsescope.model.kinds.scaling import SAME, fixed
from sparsescope.model.kinds.shaped import (
    ShapedOp,
    SomeShapes,
    like_input,
    window_positions,
)
from sparsescope.model.kinds.versions import (
    by_result_type,
    by_type,
    first_version,
    since,
)


def _pooled_shape(op: ShapedOp) -> SomeShapes:
    data = op.shape(0, rank=4)
    window = (op.option("filter_height", 0), op.option("filter_width", 0))
    return [(data[0], *window_positions(op, data[1:3], window), data[3])]


_pool = partial(OpKind, family=Family.POOL, operands=("input",), shape=_pooled_shape)
_norm = partial(OpKind, family=Family.POOL, operands=("input",), shape=like_input)

RECORDS = (
    _pool(
        "AVERAGE_POOL_2D",
        since("1.5 1.14 2.3"),
        version=by_type(int8=2, int16=3),
        passage=copied(mixing(0, 1, 2)),
        int8=SAME,
    ),
    _pool(
        "MAX_POOL_2D",
        since("1.5 1.14 2.3"),
        version=by_type(int8=2, int16=3),
        passage=copied(mixing(0, 1, 2)),
        int8=SAME,
    ),
    _pool("L2_POOL_2D", since("1.5"), version=first_version, passage=Routed(routes=mixing(0, 1, 2))),
    _norm(
        "L2_NORMALIZATION",
        since("1.5 1.14"),
        version=by_result_type(int8=2),
        passage=Routed(routes=mixing(-1)),
        int8=fixed(128, 0),
    ),
    _norm("LOCAL_RESPONSE_NORMALIZATION", since("1.5")),
    _norm("INSTANCE_NORM", operands=("input", "gamma", "beta")),
    _norm("RMS_NORM", operands=("input", "gamma")),
)
