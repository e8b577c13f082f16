"""Ops that multiply their data by weights."""

import math
from functools import partial

from sparsescope.model.dtypes import DType
from sparsescope.model.graph import Model, Op
from sparsescope.model.kinds.kind import Family, Filter, OpKind
from sparsescope.model.kinds.passage import Count, Filtered, MatrixProduct, extents_in
from sparsescope.model.kinds.scaling import FREE
from sparsescope.model.kinds.shaped import (
    ShapedOp,
    SizedOp,
    SomeShapes,
    Unfit,
    broadcast,
    given_by,
    like_input,
    window_positions,
)
from sparsescope.model.kinds.versions import (
    HYBRID,
    INT16_BY_INT8,
    first_version,
    is_per_channel,
    layer_types,
    operand_type,
    since,
)
from sparsescope.sparse.layout import Shape
from sparsescope.text import dims

_INT8 = (DType.INT8, DType.INT8, DType.INT8)
_INT8_BY_INT4 = (DType.INT8, DType.INT4, DType.INT8)
_INT16_BY_INT4 = (DType.INT16, DType.INT4, DType.INT16)


def _names_bias_type(op: Op) -> bool:
    """The converter takes this as always true. Without it, an int16 layer needs only the first int16 kernel."""
    return bool(op.option("quantized_bias_type", "FLOAT32") != "FLOAT32")


def _fully_connected_version(model: Model, op: Op) -> int:
    """The first case that holds decides, even where a later one has a higher version."""
    types, weights = layer_types(model, op), model.operand(op, 1)
    cases = (
        (8, weights is not None and weights.is_sparse),  # XNNPACK tells a sparse FC by this very version
        (15, len(op.option("quant_spec") or ()) > 0),
        (14, types[1] is DType.INT2),
        (13, types == _INT16_BY_INT4),
        (12, types == HYBRID and is_per_channel(model, op, 1)),
        (11, types == INT16_BY_INT8 and _names_bias_type(op)),
        (7, types[0] is DType.INT16),
        (6, len(op.inputs) == 2),
        (5, op.option("keep_num_dims")),
        (4, types == _INT8),
        (10, types == _INT8_BY_INT4),
        (9, types == HYBRID and op.option("asymmetric_quantize_inputs")),
        (3, types == HYBRID),
        (2, op.option("weights_format") == "SHUFFLED4x16INT8"),
    )
    return next((version for version, holds in cases if holds), 1)


def _conv_version(model: Model, op: Op) -> int:
    types, data, weights = layer_types(model, op), model.operand(op, 0), model.operand(op, 1)
    if types == INT16_BY_INT8 and _names_bias_type(op):
        return 8
    if data and weights and data.shape and data.shape[-1:] != weights.shape[-1:]:  # grouped
        return 6
    if types == HYBRID:
        return 5 if is_per_channel(model, op, 1) else 2
    return 7 if types == _INT8_BY_INT4 else 4 if types[0] is DType.INT16 else 3 if types == _INT8 else 1


def _depthwise_version(model: Model, op: Op) -> int:
    types = layer_types(model, op)
    if types == HYBRID:
        return 6 if is_per_channel(model, op, 1) else 4
    if types[0] is DType.INT16:
        return 5
    if types in (_INT8_BY_INT4, _INT8):
        return 3 if types == _INT8 else 7
    return 1 if op.option("dilation_w_factor", 1) == op.option("dilation_h_factor", 1) == 1 else 2


def _transpose_conv_version(model: Model, op: Op) -> int:
    if op.option("fused_activation_function", "NONE") != "NONE":
        return 4
    if op.input(3) is not None:
        return 3
    return 2 if operand_type(model, op, 1) is DType.INT8 else 1


def _matmul_version(model: Model, op: Op) -> int:
    types = layer_types(model, op)
    if types[1] is not None and types[1].is_packed:
        return 5
    if types == HYBRID and op.option("asymmetric_quantize_inputs"):
        return 4
    return 3 if types[0] is DType.INT16 else 2 if types[0] is DType.INT8 else 1


def _fully_connected_shape(op: ShapedOp) -> SomeShapes:
    data, (units, width) = op.shape(0), op.shape(1, rank=2)
    keeps_rank = op.option("keep_num_dims")
    if not width or math.prod(data) % width or (keeps_rank and data[-1:] != (width,)):
        raise Unfit(f"its weights take rows of {width}, and its input is {dims(data)}")
    return [(*data[:-1], units) if keeps_rank else (math.prod(data) // width, units)]


def _convolved(op: ShapedOp, data: Shape, window: Shape, *, fits: bool, channels: int) -> SomeShapes:
    if not fits:
        raise Unfit(f"its {dims(op.shape(1))} weights do not fit an input with {data[-1]} channels")
    return [(data[0], *window_positions(op, data[1:-1], window), channels)]


def _conv_shape(op: ShapedOp) -> SomeShapes:
    data, weights = op.shape(0, rank=4), op.shape(1, rank=4)
    return _convolved(op, data, weights[1:3], fits=data[3] % weights[3] == 0, channels=weights[0])


def _depthwise_shape(op: ShapedOp) -> SomeShapes:
    data, weights = op.shape(0, rank=4), op.shape(1, rank=4)
    return _convolved(op, data, weights[1:3], fits=weights[3] % data[3] == 0, channels=weights[3])


def _conv_3d_shape(op: ShapedOp) -> SomeShapes:
    data, weights = op.shape(0, rank=5), op.shape(1, rank=5)
    return _convolved(op, data, weights[:3], fits=data[4] == weights[3], channels=weights[4])


def _matmul_shape(op: ShapedOp) -> SomeShapes:
    left, right = op.shape(0), op.shape(1)
    rows, inner = (left[-1], left[-2]) if op.option("adj_x") else left[-2:]
    other_inner, columns = (right[-1], right[-2]) if op.option("adj_y") else right[-2:]
    if inner != other_inner:
        raise Unfit(f"it cannot multiply {dims(left)} by {dims(right)}")
    return [(*broadcast(left[:-2], right[:-2]), rows, columns)]


def _pads(op: ShapedOp) -> bool:
    return op.option("padding", "SAME") != "VALID" and op.shape(1)[1:3] != (1, 1)


def _multiplier_counts(op: ShapedOp) -> list[Count]:
    """With several input channels, each goes with all of its outputs, and the multiplier stays."""
    return [Count("depth_multiplier", 0, op.op.output, 3)] if op.shape(0)[-1] == 1 else []


def _taps(op: SizedOp) -> int:
    """A sparse kernel is charged for stored values only."""
    weights = op.tensor(1)
    if weights.is_sparse and weights.buffer and weights.dtype.bits:
        return weights.buffer.data.size * 8 // weights.dtype.bits
    return math.prod(op.shape(1))


def _taps_per_result(op: SizedOp) -> int:
    return math.prod(op.result_shape()[:-1]) * _taps(op)


def _taps_per_input(op: SizedOp) -> int:
    return math.prod(op.shape(2)[:-1]) * _taps(op)


def _matmul_multiply_adds(op: SizedOp) -> int:
    return math.prod(op.result_shape()) * op.shape(0)[-2 if op.option("adj_x") else -1]


_layer = partial(OpKind, family=Family.LAYER, operands=("input", "weights", "bias"))
_TRANSPOSED_OPERANDS = ("shape", "weights", "input", "bias")

RECORDS = (
    _layer(
        "FULLY_CONNECTED",
        since("1.5 1.10 1.14 1.14 2.0 2.1 2.3 2.3 2.3 2.11 2.15 2.17 2.18 2.21"),
        filter=Filter(data=0, weights=1, bias=2, output_axis=0, input_axis=1),
        version=_fully_connected_version,
        shape=_fully_connected_shape,
        multiply_adds=_taps_per_result,
        passage=Filtered(reads_rows=True),
        int8=FREE,
    ),
    _layer(
        "CONV_2D",
        since("1.5 1.14 1.14 2.3 2.4 2.9 2.11 2.15"),
        filter=Filter(data=0, weights=1, bias=2, output_axis=0, input_axis=3),
        version=_conv_version,
        shape=_conv_shape,
        multiply_adds=_taps_per_result,
        passage=Filtered(pads=_pads),
        int8=FREE,
    ),
    _layer(
        "DEPTHWISE_CONV_2D",
        since("1.5 1.12 1.14 2.2 2.3 2.3 2.11"),
        # One axis serves both: each input channel has a run of output channels along it.
        filter=Filter(data=0, weights=1, bias=2, output_axis=3, input_axis=3),
        version=_depthwise_version,
        shape=_depthwise_shape,
        multiply_adds=_taps_per_result,
        passage=Filtered(pads=_pads, counts=_multiplier_counts),
        int8=FREE,
    ),
    _layer(
        "CONV_3D",
        since("2.5"),
        filter=Filter(data=0, weights=1, bias=2, output_axis=4, input_axis=3),
        version=first_version,
        shape=_conv_3d_shape,
        multiply_adds=_taps_per_result,
    ),
    _layer(
        "TRANSPOSE_CONV",
        since("1.9 2.2 2.3 2.13 2.15"),
        operands=_TRANSPOSED_OPERANDS,
        filter=Filter(data=2, weights=1, bias=3, output_axis=0, input_axis=3),
        version=_transpose_conv_version,
        shape=given_by(0),
        multiply_adds=_taps_per_input,
        passage=Filtered(pads=lambda op: True, counts=lambda op: extents_in(0, op, op.ints(0, 4))),
        int8=FREE,
    ),
    _layer(
        "CONV_3D_TRANSPOSE",
        since("2.6"),
        operands=_TRANSPOSED_OPERANDS,
        shape=given_by(0),
        multiply_adds=_taps_per_input,
    ),
    _layer(
        "BATCH_MATMUL",
        since("2.3 2.3 2.4 2.5"),
        operands=("left", "right"),
        factors=(0, 1),
        version=_matmul_version,
        shape=_matmul_shape,
        multiply_adds=_matmul_multiply_adds,
        passage=MatrixProduct(transposed_by=("adj_x", "adj_y")),
        int8=FREE,
    ),
    _layer("BCQ_FULLY_CONNECTED", operands=("input", "scales", "bits", "bias", "clusters")),
    _layer("ATTENTION", operands=("input",), shape=like_input),
)
