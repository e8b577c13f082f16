"""StableHLO's ops, apart from its control flow. Converters seldom write them."""

from dataclasses import replace

from sparsescope.model.kinds.kind import Family, OpKind
from sparsescope.model.kinds.versions import since


def _group(names: str, release: str, like: OpKind) -> list[OpKind]:
    return [replace(like, name=f"STABLEHLO_{name}", releases=since(release)) for name in names.split()]


_LAYER = OpKind("", family=Family.LAYER)
_MOVE = OpKind("", family=Family.SHAPE)
_MATH = OpKind("", family=Family.MATH)
_ELEMENTWISE = OpKind("", family=Family.MATH)

RECORDS = (
    *_group("CONVOLUTION DOT_GENERAL", "", _LAYER),
    *_group("ABS CONVERT COSINE EXPONENTIAL FLOOR LOG NEGATE RSQRT", "", _ELEMENTWISE),
    *_group("COMPARE DIVIDE OR POWER REMAINDER SUBTRACT", "", _ELEMENTWISE),
    *_group("ADD MAXIMUM MINIMUM MULTIPLY", "2.16", _ELEMENTWISE),
    *_group("AND CBRT SHIFT_LEFT", "2.17", _ELEMENTWISE),
    *_group("LOGISTIC TANH", "", replace(_ELEMENTWISE, family=Family.ACTIVATION)),
    *_group("CLAMP IOTA SELECT", "", _MATH),
    *_group("RNG_BIT_GENERATOR", "2.15", _MATH),
    *_group("BROADCAST_IN_DIM CONCATENATE DYNAMIC_SLICE DYNAMIC_UPDATE_SLICE RESHAPE SLICE TRANSPOSE", "", _MOVE),
    *_group("GATHER PAD", "2.16", _MOVE),
    OpKind("STABLEHLO_REDUCE", family=Family.POOL, calls=("body_subgraph_index",)),
    OpKind("STABLEHLO_REDUCE_WINDOW", since("2.16"), family=Family.POOL, calls=("body_subgraph_index",)),
    OpKind("STABLEHLO_SCATTER", since("2.15"), family=Family.SHAPE, calls=("update_computation_subgraph_index",)),
    OpKind("STABLEHLO_SORT", family=Family.MATH, calls=("comparator_subgraph_index",)),
)
