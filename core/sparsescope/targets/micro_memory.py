"""What each reference kernel of TFLite Micro takes from the arena, as traced in the tflite-micro wheel of 2026-10."""

import math
from collections.abc import Mapping

from sparsescope.model import DType, Model, Op, Tensor
from sparsescope.model.packed import DECODE
from sparsescope.model.shapes import infer
from sparsescope.targets.micro_kernels import DETECTION, MICRO_KERNELS

_ALIGNMENT = 16
_CONVOLUTIONS = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "TRANSPOSE_CONV": 0}  # with the axis of their channels
_REDUCERS = "MEAN SUM REDUCE_ALL REDUCE_MAX REDUCE_MIN"
_SOFTMAX_TABLE_BYTES = 1026
_DECODER_BYTES = 72


def _by_kind(groups: Mapping[int, str]) -> dict[str, int]:
    return {kind: size for size, kinds in groups.items() for kind in kinds.split()}


# An op's options, once parsed.
_OPTIONS_BYTES = _by_kind(
    {
        4: f"""{_REDUCERS} ARG_MAX ARG_MIN BATCH_MATMUL CALL_ONCE CUMSUM DEPTH_TO_SPACE DIV L2_NORMALIZATION LEAKY_RELU
            MIRROR_PAD MUL RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SHAPE SOFTMAX SPACE_TO_DEPTH SPLIT SPLIT_V""",
        8: "ADD CAST CONCATENATION GATHER IF PACK SUB UNPACK WHILE",
        12: "SVDF",
        16: "UNIDIRECTIONAL_SEQUENCE_LSTM VAR_HANDLE",
        20: "TRANSPOSE_CONV",
        24: "STRIDED_SLICE",
        28: "CONV_2D DEPTHWISE_CONV_2D",
        32: "FULLY_CONNECTED",
        36: "RESHAPE SQUEEZE",
        40: "AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D",
    }
)
# What a kernel keeps for any op, rounded up to the arena's alignment.
_KERNEL_BYTES = _by_kind(
    {
        16: """ASSIGN_VARIABLE CALL_ONCE CIRCULAR_BUFFER GATHER GATHER_ND IF L2_NORMALIZATION LOGISTIC RELU6 SELECT_V2
            SPACE_TO_BATCH_ND TANH VAR_HANDLE WHILE""",
        32: """ABS AVERAGE_POOL_2D DEPTH_TO_SPACE DEQUANTIZE DIV EMBEDDING_LOOKUP EQUAL GREATER GREATER_EQUAL HARD_SWISH
            L2_POOL_2D LEAKY_RELU LESS LESS_EQUAL MAX_POOL_2D MIRROR_PAD NOT_EQUAL PRELU QUANTIZE RELU RSQRT
            SPACE_TO_DEPTH""",
        48: f"{_REDUCERS} LOG_SOFTMAX MUL SVDF",
        64: "ADD BATCH_MATMUL PAD PADV2 SUB",
        80: "CONCATENATION CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED SOFTMAX",
        96: "STRIDED_SLICE TRANSPOSE_CONV",
        112: f"SQUARED_DIFFERENCE {DETECTION}",
        256: "ELU",
        688: "UNIDIRECTIONAL_SEQUENCE_LSTM",
    }
)


def aligned(size: int) -> int:
    return size + -size % _ALIGNMENT


def is_known(op: Op) -> bool:
    return op.kind in MICRO_KERNELS.builtin or op.label in (DECODE, DETECTION, "CIRCULAR_BUFFER")


def is_resized(model: Model, tensor: Tensor) -> bool:
    """Whether a kernel works out the tensor's shape. Micro believes every other stored shape."""
    producer = model.producers.get(tensor.id)
    return producer is not None and (producer.kind in MICRO_KERNELS.resizing or min(tensor.shape, default=0) < 0)


def tensor_bytes(model: Model, tensor: Tensor) -> int:
    shape = infer(model).of(tensor) if is_resized(model, tensor) else tensor.shape
    return max(0, math.prod(shape)) * -(-tensor.dtype.bits // 8)  # in the arena even int4 takes a byte


def options_bytes(op: Op) -> int:
    return _OPTIONS_BYTES.get(op.kind, 0)


def lasting_buffers(model: Model, op: Op) -> list[int]:
    """The sizes of what the op keeps in the tail."""
    buffers = [_KERNEL_BYTES.get(op.label, 0)]
    data, second = model.operand(op, 0), model.operand(op, 1)
    if op.kind in _CONVOLUTIONS and second:
        buffers += [4 * _extent(second, _CONVOLUTIONS[op.kind])] * 2  # a multiplier and a shift, even in float
    elif op.kind == "FULLY_CONNECTED" and second and second.scale_count > 1:
        buffers += [4 * second.scale_count] * 2
    elif op.kind == "SOFTMAX" and data and data.dtype is DType.INT16:
        buffers += [_SOFTMAX_TABLE_BYTES] * 2
    elif op.kind == "BATCH_MATMUL":
        # It transposes operands into the tail.
        for operand, is_transposed in ((data, op.option("adj_x")), (second, not op.option("adj_y"))):
            if operand and is_transposed:
                buffers += [24, 4 + 4 * len(operand.shape), tensor_bytes(model, operand)]
        buffers.append(16)
    elif op.label == DECODE:
        buffers += [8 * len(op.outputs), *[_DECODER_BYTES] * len(op.outputs)]
    return buffers


def scratch_buffers(model: Model, op: Op) -> list[int]:
    """The sizes of what the op asks for in the head, for as long as it runs."""
    data, second, result = model.operand(op, 0), model.operand(op, 1), model.result(op)
    if data is None or second is None or result is None:
        return []
    if op.kind in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"):
        return [second.elements] if second.dtype is DType.INT4 else []
    if op.kind == "TRANSPOSE_CONV":
        return {DType.INT8: [4 * result.elements], DType.INT16: [8 * result.elements]}.get(result.dtype, [])
    if op.kind in _REDUCERS.split():
        sums = [4 * result.elements] if op.kind in ("MEAN", "SUM") and not data.dtype.is_float else []
        return [*sums, 4 * len(data.shape), 4 * second.elements]
    if op.kind == "MIRROR_PAD":
        return [4 * len(data.shape)] * 2
    if op.kind == "ADD_N":
        return [8 * len(op.inputs)]
    if op.kind == "SVDF":
        products = 4 * _extent(data, 0) * _extent(second, 0)
        return [products] if data.dtype.is_float else [products, 4 * result.elements]
    if op.kind == "UNIDIRECTIONAL_SEQUENCE_LSTM" and (cell := model.operand(op, 19)):
        return [tensor_bytes(model, cell)] * 4
    if op.label == DETECTION:
        return _detection_scratch(_extent(data, 1), _extent(second, 2), _extent(result, 1))
    return []


def _detection_scratch(boxes: int, classes: int, detections: int) -> list[int]:
    """The first class is the background, which is never ranked."""
    words_per_box = [4, classes, 1, 1, 1, *[detections] * 4, max(classes - 1, detections)]
    return [boxes, *(4 * boxes * words for words in words_per_box)]


def _extent(tensor: Tensor, axis: int) -> int:
    return max(0, tensor.shape[axis]) if axis < len(tensor.shape) else 1
