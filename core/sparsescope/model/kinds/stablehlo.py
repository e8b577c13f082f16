"""StableHLO's ops, apart from its control flow. Converters seldom write them."""

import math
from dataclasses import replace

from sparsescope.model.kinds.kind import Family, OpKind
from sparsescope.model.kinds.shaped import (
    ShapedOp,
    SizedOp,
    SomeShapes,
    Unknown,
    as_declared,
    like_input,
    without_axes,
)
from sparsescope.model.kinds.versions import since


def _group(names: str, release: str, like: OpKind) -> list[OpKind]:
    return [replace(like, name=f"STABLEHLO_{name}", releases=since(release)) for name in names.split()]


def _as_converted(op: ShapedOp) -> SomeShapes:
    """Converters fix the shapes of these ops, so the stored result holds while the inputs are as stored."""
    if any(op.shape(slot) != op.tensor(slot).shape for slot in range(len(op.op.inputs))):
        raise Unknown
    return as_declared(op)


def _dot_multiply_adds(op: SizedOp) -> int:
    left = op.shape(0)
    axes = set(op.option("lhs_contracting_dimensions") or ())
    return math.prod(op.result_shape()) * math.prod(left[axis] for axis in axes)


def _convolution_multiply_adds(op: SizedOp) -> int:
    taps = without_axes(op.shape(1), [op.option("kernel_output_feature_dimension", 0)])
    return math.prod(op.result_shape()) * math.prod(taps)


_LAYER = OpKind("", family=Family.LAYER, shape=_as_converted)
_MOVE = OpKind("", family=Family.SHAPE, shape=_as_converted)
_MATH = OpKind("", family=Family.MATH, shape=_as_converted)
_ELEMENTWISE = OpKind("", family=Family.MATH, shape=like_input)

RECORDS = (
    replace(_LAYER, name="STABLEHLO_CONVOLUTION", multiply_adds=_convolution_multiply_adds),
    replace(_LAYER, name="STABLEHLO_DOT_GENERAL", multiply_adds=_dot_multiply_adds),
    *_group("ABS CONVERT COSINE EXPONENTIAL FLOOR LOG NEGATE RSQRT", "", _ELEMENTWISE),
    *_group("COMPARE DIVIDE OR POWER REMAINDER SUBTRACT", "", _ELEMENTWISE),
    *_group("ADD MAXIMUM MINIMUM MULTIPLY", "2.16", _ELEMENTWISE),
    *_group("AND CBRT SHIFT_LEFT", "2.17", _ELEMENTWISE),
    *_group("LOGISTIC TANH", "", replace(_ELEMENTWISE, family=Family.ACTIVATION)),
    *_group("CLAMP IOTA SELECT", "", _MATH),
    *_group("RNG_BIT_GENERATOR", "2.15", _MATH),
    *_group("BROADCAST_IN_DIM CONCATENATE DYNAMIC_SLICE DYNAMIC_UPDATE_SLICE RESHAPE SLICE TRANSPOSE", "", _MOVE),
    *_group("GATHER PAD", "2.16", _MOVE),
    OpKind("STABLEHLO_REDUCE", family=Family.POOL, calls=("body_subgraph_index",), shape=_as_converted),
    OpKind(
        "STABLEHLO_REDUCE_WINDOW",
        since("2.16"),
        family=Family.POOL,
        calls=("body_subgraph_index",),
        shape=_as_converted,
    ),
    OpKind(
        "STABLEHLO_SCATTER",
        since("2.15"),
        family=Family.SHAPE,
        calls=("update_computation_subgraph_index",),
        shape=like_input,
    ),
    OpKind("STABLEHLO_SORT", family=Family.MATH, calls=("comparator_subgraph_index",), shape=ShapedOp.some_shapes),
)
