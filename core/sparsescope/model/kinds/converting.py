"""Ops that change how values are stored."""

from functools import partial

import numpy as np

from sparsescope.model.dtypes import DType
from sparsescope.model.graph import Model, Op
from sparsescope.model.kinds.kind import Family, OpKind
from sparsescope.model.kinds.passage import Elementwise, Keeps
from sparsescope.model.kinds.shaped import (
    ShapedOp,
    SomeShapes,
    Unknown,
    like_input,
)
from sparsescope.model.kinds.versions import (
    by_option,
    by_result_type,
    by_type,
    first_version,
    highest,
    is_per_channel,
    operand_type,
    result_type,
    since,
)
from sparsescope.sparse.layout import Array


def _dequantize_version(model: Model, op: Op) -> int:
    if operand_type(model, op, 0) is DType.INT8 and is_per_channel(model, op, 0):
        return 5
    return by_type(int8=2, int16=3, float16=3, int4=6, int2=7, uint4=8, float8=9)(model, op)


def _per_channel_result_version(model: Model, op: Op) -> int:
    result = model.result(op)
    return 3 if result and result.scale_count > 1 else 1


def _unpacking_cast_version(model: Model, op: Op) -> int:
    source, result = operand_type(model, op, 0), result_type(model, op)
    if not (source and result and source.is_packed) or result.is_packed or result.label.startswith("float8"):
        return 1
    return 6 if result is DType.FLOAT32 else 10


def _cast_values(op: ShapedOp) -> Array:
    value = op.value(0)
    assert op.op.output is not None
    result = op.tensors[op.op.output].dtype
    if value.dtype.kind == "f" and result.is_integer:
        bounds = np.iinfo(result.numpy)
        if not np.all((value >= bounds.min) & (value < bounds.max)):  # processors differ on these
            raise Unknown
    return value


def _bitcast_shape(op: ShapedOp) -> SomeShapes:
    if op.op.output is None:
        return []
    shape, before, after = op.shape(0), op.tensor(0).dtype.bits, op.tensors[op.op.output].dtype.bits
    return [shape if before == after else (*shape, before // after) if before > after else shape[:-1]]


_quantization = partial(OpKind, family=Family.QUANTIZATION, operands=("input",), shape=like_input)
_cast = partial(OpKind, family=Family.SHAPE, operands=("input",))
_RESCALES = Elementwise(keeps=Keeps.ZERO, keeps_quantized=Keeps.ZERO)
_QUANTIZE = highest(by_type(int4=4, uint4=5), by_result_type(int16=2, int4=4, uint4=5), _per_channel_result_version)
_CAST_TYPES = {"uint32": 2, "int8": 3, "uint16": 4, "float16": 5, "float64": 5, "bfloat16": 7, "int2": 8, "uint4": 8}
_CAST = highest(by_type(float8=9, **_CAST_TYPES), by_result_type(float8=9, **_CAST_TYPES), _unpacking_cast_version)

RECORDS = (
    _quantization("QUANTIZE", since("1.14 1.15 2.7 2.21 2.21 2.21"), version=_QUANTIZE, passage=_RESCALES),
    _quantization(
        "DEQUANTIZE",
        since("1.13.1 1.14 1.15 2.2 2.7 2.18 2.21 2.22 2.23"),
        version=_dequantize_version,
        passage=_RESCALES,
    ),
    _quantization("FAKE_QUANT", since("1.5 1.10"), version=by_option(narrow_range=2)),
    _quantization("DENSIFY", since("2.2"), version=first_version),
    _cast(
        "CAST",
        since("1.5 2.7 2.8 2.9 2.12 2.15 2.17 2.21 2.23"),
        version=_CAST,
        shape=like_input,
        fold=_cast_values,
        passage=Elementwise(keeps=Keeps.ZERO),
    ),
    _cast("BITCAST", since("2.13"), shape=_bitcast_shape),
)
