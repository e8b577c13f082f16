"""Ops that compute each element from the elements at the same place: arithmetic, comparisons and activations."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from sparsescope.model.dtypes import DType
from sparsescope.model.graph import Model, Op
from sparsescope.model.kinds.kind import Family, OpKind
from sparsescope.model.kinds.passage import Elementwise, Keeps, Routed, mixing
from sparsescope.model.kinds.scaling import CLAMPED, FREE, SAME, fixed
from sparsescope.model.kinds.shaped import (
    FoldRule,
    ShapedOp,
    SomeShapes,
    Unknown,
    broadcast,
    like_input,
)
from sparsescope.model.kinds.versions import (
    VersionRule,
    by_rank,
    by_type,
    first_version,
    highest,
    operand_type,
    result_type,
    since,
)
from sparsescope.sparse.layout import Array


def _if_plain_int16(version: int) -> VersionRule:
    def rule(model: Model, op: Op) -> int:
        data = model.operand(op, 0)
        return version if data and data.dtype is DType.INT16 and not data.is_quantized else 1

    return rule


def _if_int16_at_any_scale(version: int) -> VersionRule:
    """The first int16 kernels took only scales that are powers of two."""

    def rule(model: Model, op: Op) -> int:
        is_int16 = operand_type(model, op, 0) is result_type(model, op) is DType.INT16
        return version if is_int16 and not op.option("pot_scale_int16", True) else 1

    return rule


def _if_broadcast_past_4d(version: int) -> VersionRule:
    def rule(model: Model, op: Op) -> int:
        shapes = {model.tensors[tensor].shape for tensor in op.inputs if tensor is not None}
        return version if len(shapes) > 1 and max(map(len, shapes)) > 4 else 1

    return rule


def _mul_rescale_version(model: Model, op: Op) -> int:
    tensors = (model.operand(op, 0), model.operand(op, 1), model.result(op))
    scales = [tensor.step[0] for tensor in tensors if tensor and tensor.scale_count]
    return 3 if len(scales) == 3 and 0 < scales[2] <= scales[0] * scales[1] else 1


def _broadcast_shape(op: ShapedOp) -> SomeShapes:
    return [reduce(broadcast, op.shapes())]


def _select_shape(op: ShapedOp) -> SomeShapes:
    """The condition may be a scalar or pick whole rows. A single value takes the shape that the file gives it."""
    if all(math.prod(shape) == 1 for shape in op.shapes()) and op.op.output is not None:
        declared = op.tensors[op.op.output]
        if declared.elements == 1:
            return [declared.shape]
    return [op.shape(1)]


def _select_values(op: ShapedOp) -> Array:
    condition, then, otherwise = op.values()
    return np.where(condition.reshape(condition.shape + (1,) * (then.ndim - condition.ndim)), then, otherwise)


def _by(function: Callable[..., Any], operands: int = 2) -> FoldRule:
    return lambda op: function(*[op.value(slot) for slot in range(operands)])


def _dividing(of_integers: Callable[[Array, Array], Any], of_floats: Callable[[Array, Array], Any]) -> FoldRule:
    def rule(op: ShapedOp) -> Any:
        left, right = op.value(0), op.value(1)
        if not right.all():
            raise Unknown
        return (of_floats if left.dtype.kind == "f" else of_integers)(left, right)

    return rule


def _divide_toward_zero(left: Array, right: Array) -> Any:
    return (left - np.fmod(left, right)) // right


def _floor_of_quotient(left: Array, right: Array) -> Any:
    return np.floor(left.astype(np.float64) / right)


def _clamp(low: float, high: float) -> Elementwise:
    return Elementwise(function=lambda values: np.clip(values, low, high), keeps_quantized=Keeps.ZERO)


_EACH = Elementwise()
_KEEPS_ZERO = Elementwise(keeps=Keeps.ZERO, keeps_quantized=Keeps.ZERO)
_KEEPS_FLOAT_ZERO = Elementwise(keeps=Keeps.ZERO)
_SUM = Elementwise(function=np.add, keeps_quantized=Keeps.ZERO)
_DIFFERENCE = Elementwise(function=np.subtract, keeps_quantized=Keeps.ZERO)
_PRODUCT = Elementwise(function=np.multiply, keeps_quantized=Keeps.ZERO, zero_wins=True)
_activation = partial(OpKind, family=Family.ACTIVATION, operands=("input",), shape=like_input, passage=_EACH)
_unary = partial(OpKind, family=Family.MATH, operands=("input",), shape=like_input, passage=_EACH)
_binary = partial(OpKind, family=Family.MATH, operands=("left", "right"), shape=_broadcast_shape, passage=_EACH)
_select = partial(OpKind, family=Family.MATH, operands=("condition", "then", "else"))
_INT8 = by_type(int8=2)
_INT8_INT16 = by_type(int8=2, int16=3)
_INTEGER = by_type(int8=2, int16=2)
_ADD = highest(by_type(int8=2, int64=4, float16=6), _if_int16_at_any_scale(3), _if_plain_int16(5))
_SUB = highest(by_type(int8=2, int64=4), _if_broadcast_past_4d(3), _if_int16_at_any_scale(5))
_MUL = highest(
    by_type(int8=2, int16=4, int64=5, complex64=6, uint32=7, float16=8), _mul_rescale_version, _if_plain_int16(7)
)
_ABS = highest(by_type(int8=2, uint8=2, int16=3, int32=5), _if_plain_int16(4))
_EXTREME = highest(by_type(int8=2, int16=4), _if_broadcast_past_4d(3))
_SELECT = highest(*(by_rank({5: 3}, slot) for slot in range(3)))

RECORDS = (
    _activation(
        "RELU", since("1.5 2.1 2.5"), version=by_type(int8=2, uint8=2, int16=3), passage=_clamp(0, np.inf), int8=CLAMPED
    ),
    _activation("RELU6", since("1.5 1.14 2.5"), version=_INT8_INT16, passage=_clamp(0, 6), int8=CLAMPED),
    _activation("RELU_N1_TO_1", since("1.5"), version=first_version, passage=_clamp(-1, 1)),
    _activation("RELU_0_TO_1", since("2.10"), version=first_version, passage=_KEEPS_FLOAT_ZERO),
    _activation("LEAKY_RELU", since("1.13.1 2.3"), version=by_type(int16=2), passage=_KEEPS_ZERO, int8=FREE),
    _activation(
        "PRELU", since("1.8"), operands=("input", "alpha"), version=first_version, shape=_broadcast_shape, int8=FREE
    ),
    _activation("ELU", since("1.14"), version=first_version, passage=_KEEPS_FLOAT_ZERO, int8=FREE),
    _activation(
        "GELU", since("2.9 2.9 2.23"), version=by_type(int8=2, uint8=2, float16=3), passage=_KEEPS_ZERO, int8=FREE
    ),
    _activation("HARD_SWISH", since("1.15"), version=first_version, passage=_KEEPS_FLOAT_ZERO, int8=FREE),
    _activation("LOGISTIC", since("1.14 1.14 2.3"), version=_INT8_INT16, int8=fixed(256, -128)),
    _activation("TANH", since("1.14 1.14 2.3"), version=_INT8_INT16, passage=_KEEPS_FLOAT_ZERO, int8=fixed(128, 0)),
    _activation(
        "SOFTMAX",
        since("1.5 1.14 2.3 2.23"),
        version=by_type(int8=2, int16=3, float16=4),
        passage=Routed(routes=mixing(-1), gives_shares=True),
        int8=fixed(256, -128),
    ),
    _activation(
        "LOG_SOFTMAX", since("1.14 1.14"), version=_INT8, passage=Routed(routes=mixing(-1)), int8=fixed(16, 127)
    ),
    _unary("ABS", since("1.13 2.4 2.5 2.6 2.12"), version=_ABS, fold=_by(np.abs, 1), passage=_KEEPS_FLOAT_ZERO),
    _unary("NEG", since("1.9"), fold=_by(np.negative, 1), passage=_KEEPS_FLOAT_ZERO),
    _unary("SIGN", since("2.11 2.12"), version=by_type(int32=2), fold=_by(np.sign, 1)),
    _unary("CEIL", since("1.14"), fold=_by(np.ceil, 1)),
    _unary("FLOOR", since("1.9"), fold=_by(np.floor, 1)),
    _unary("ROUND", since("1.14"), fold=_by(np.rint, 1)),
    _unary("SQUARE", since("1.12"), fold=_by(np.square, 1), passage=_KEEPS_FLOAT_ZERO),
    _unary("SQRT", since("1.10 2.21"), version=_INTEGER, fold=_by(np.sqrt, 1), passage=_KEEPS_FLOAT_ZERO),
    _unary("RSQRT", since("1.10 2.5 2.15"), version=_INT8_INT16),
    _unary("EXP", since("1.7 2.12"), version=_INTEGER),
    _unary("LOG", since("1.14 2.15"), version=_INTEGER),
    _unary("SIN", since("1.9 2.23"), version=by_type(float16=2), passage=_KEEPS_FLOAT_ZERO),
    _unary("COS", since("1.14 2.23"), version=by_type(float16=2)),
    _unary("LOGICAL_NOT", since("1.11"), fold=_by(np.logical_not, 1)),
    _unary("BUCKETIZE", since("2.8")),
    *(_unary(name, since("2.5")) for name in ("REAL", "IMAG", "COMPLEX_ABS")),
    _unary("ADD_N", since("1.14"), operands=()),
    _unary("ROPE", operands=("input", "sines", "cosines"), passage=None),
    _binary("ADD", since("1.5 1.14 2.4 2.6 2.13 2.23"), version=_ADD, fold=_by(np.add), passage=_SUM, int8=FREE),
    _binary("SUB", since("1.6 1.14 2.3 2.4 2.4"), version=_SUB, fold=_by(np.subtract), passage=_DIFFERENCE, int8=FREE),
    _binary(
        "MUL",
        since("1.5 1.14 1.15 2.3 2.6 2.11 2.13 2.23"),
        version=_MUL,
        fold=_by(np.multiply),
        passage=_PRODUCT,
        int8=FREE,
    ),
    _binary("DIV", since("1.6 2.3"), version=_if_broadcast_past_4d(2), fold=_dividing(_divide_toward_zero, np.divide)),
    _binary(
        "FLOOR_DIV",
        since("1.14 1.14 2.13"),
        version=by_type(float32=2, int8=3, int16=3),
        fold=_dividing(np.floor_divide, _floor_of_quotient),
    ),
    _binary("FLOOR_MOD", since("1.13 2.13"), version=_INTEGER, fold=_dividing(np.mod, np.mod)),
    _binary("MAXIMUM", since("1.14 1.14 2.3 2.3"), version=_EXTREME, fold=_by(np.maximum), int8=SAME),
    _binary("MINIMUM", since("1.14 1.14 2.3 2.3"), version=_EXTREME, fold=_by(np.minimum), int8=SAME),
    _binary("SQUARED_DIFFERENCE", since("1.13.1 2.5"), version=_INT8),
    _binary("POW", since("1.10")),
    _binary("ATAN2", since("2.10")),
    _binary("EQUAL", since("1.14 1.14 2.3 2.13 2.21"), version=by_type(int8=2, string=3, int16=5), fold=_by(np.equal)),
    _binary(
        "NOT_EQUAL", since("1.14 1.14 2.3 2.21"), version=by_type(int8=2, string=3, int16=4), fold=_by(np.not_equal)
    ),
    _binary("LESS", since("1.14 1.14 2.13"), version=_INT8_INT16, fold=_by(np.less)),
    _binary("LESS_EQUAL", since("1.14 1.14"), version=_INT8, fold=_by(np.less_equal)),
    _binary("GREATER", since("1.14 1.14"), version=by_type(int8=2, float16=3), fold=_by(np.greater)),
    _binary("GREATER_EQUAL", since("1.14 1.14 2.13"), version=_INT8_INT16, fold=_by(np.greater_equal)),
    _binary("LOGICAL_AND", since("1.11"), fold=_by(np.logical_and)),
    _binary("LOGICAL_OR", since("1.11"), fold=_by(np.logical_or)),
    _binary("BITWISE_XOR", since("2.13")),
    _binary("RIGHT_SHIFT", since("2.13")),
    _select("SELECT", since("1.14 1.14 2.12 2.12"), version=_SELECT, shape=_select_shape, fold=_select_values),
    _select(
        "SELECT_V2",
        since("2.2 2.12"),
        version=first_version,
        shape=_broadcast_shape,
        fold=_by(np.where, 3),
        passage=_EACH,
    ),
)
