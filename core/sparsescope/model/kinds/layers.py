"""Ops that multiply their data by weights."""

from functools import partial

from sparsescope.model.dtypes import DType
from sparsescope.model.graph import Model, Op
from sparsescope.model.kinds.kind import Family, Filter, OpKind
from sparsescope.model.kinds.versions import (
    HYBRID,
    INT16_BY_INT8,
    first_version,
    is_per_channel,
    layer_types,
    operand_type,
    since,
)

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
        (15, len(op.option("quant_spec") or ()) > 0),
        (14, types[1] is DType.INT2),
        (13, types == _INT16_BY_INT4),
        (12, types == HYBRID and is_per_channel(model, op, 1)),
        (11, types == INT16_BY_INT8 and _names_bias_type(op)),
        (8, weights is not None and weights.sparsity is not None),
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


_layer = partial(OpKind, family=Family.LAYER, operands=("input", "weights", "bias"))
_TRANSPOSED_OPERANDS = ("shape", "weights", "input", "bias")

RECORDS = (
    _layer(
        "FULLY_CONNECTED",
        since("1.5 1.10 1.14 1.14 2.0 2.1 2.3 2.3 2.3 2.11 2.15 2.17 2.18 2.21"),
        filter=Filter(data=0, weights=1, bias=2, output_axis=0, input_axis=1),
        version=_fully_connected_version,
    ),
    _layer(
        "CONV_2D",
        since("1.5 1.14 1.14 2.3 2.4 2.9 2.11 2.15"),
        filter=Filter(data=0, weights=1, bias=2, output_axis=0, input_axis=3),
        version=_conv_version,
    ),
    _layer(
        "DEPTHWISE_CONV_2D",
        since("1.5 1.12 1.14 2.2 2.3 2.3 2.11"),
        # One axis serves both: each input channel has a run of output channels along it.
        filter=Filter(data=0, weights=1, bias=2, output_axis=3, input_axis=3),
        version=_depthwise_version,
    ),
    _layer(
        "CONV_3D",
        since("2.5"),
        filter=Filter(data=0, weights=1, bias=2, output_axis=4, input_axis=3),
        version=first_version,
    ),
    _layer(
        "TRANSPOSE_CONV",
        since("1.9 2.2 2.3 2.13 2.15"),
        operands=_TRANSPOSED_OPERANDS,
        filter=Filter(data=2, weights=1, bias=3, output_axis=0, input_axis=3),
        version=_transpose_conv_version,
    ),
    _layer("CONV_3D_TRANSPOSE", since("2.6"), operands=_TRANSPOSED_OPERANDS),
    _layer("BATCH_MATMUL", since("2.3 2.3 2.4 2.5"), operands=("left", "right"), version=_matmul_version),
    _layer("BCQ_FULLY_CONNECTED", operands=("input", "scales", "bits", "bias", "clusters")),
    _layer("ATTENTION", operands=("input",)),
)
