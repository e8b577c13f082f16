"""What each reference kernel of TFLite Micro takes, as measured on the tflite-micro wheel of 2026-10.

A limit that `needs` something makes the runtime refuse the op. One that `assumes` it gives wrong numbers.
"""

from sparsescope.model import DType
from sparsescope.targets import micro_quirks as quirks
from sparsescope.targets.kernel_limits import (
    applies_only,
    assumes_one_scale,
    assumes_result,
    assumes_same_scale,
    assumes_symmetry,
    computes_only,
    constant,
    gets_wrong,
    ignores_blocks,
    needs_one_scale,
    needs_result,
    needs_same_scale,
    needs_scales,
    needs_symmetry,
    rank,
    refuses,
    when,
)
from sparsescope.targets.kernels import RESULT, Kernel, KernelTable, each
from sparsescope.targets.rules import ANY, Harm

DETECTION = "TFLite_Detection_PostProcess"
_FLOAT = "float32"
_TO_8 = "float32 int8"
_TO_16 = "float32 int8 int16"
_TO_32 = "float32 int8 int16 int32"
_TO_64 = "float32 int8 int16 int32 int64"
_PAIR, _INDEXED = "T T -> T", "T int32 -> T"
_CASTS = "float32|bool|int8|int16|int32|uint32"

_SCALED = when("int8|int16", needs_scales(0))
_SYMMETRIC_16 = when("int16", needs_symmetry())
_PLAIN_32 = when("int32", refuses("scales", lambda site: not quirks.lacks_scales(site)))
_CLAMPS = applies_only("NONE", "RELU", "RELU6", "RELU_N1_TO_1")
_NO_ACTIVATION = applies_only("NONE", harm=Harm.FAILS)
_SQUASHED_16 = when("int16", needs_scales(), needs_symmetry(0), needs_result(32768, 0, within=1e-3))
_BIASES = ("float32 * float32 -> float32", "int8 * int32 -> int8", "int16 * int64 -> int16")
_CONVOLUTIONS = ["float32 float32", "int8 int8|int4", "int16 int8"]
_PADDING = (rank(5, 0), constant("paddings", 1))


def _lstm(data: str, weights: str, bias: str = ANY, cell: str = ANY) -> str:
    return " ".join([data, *[weights] * 8, *[ANY] * 3, *[bias] * 4, *[ANY] * 3, cell])


_LAYERS = {
    "FULLY_CONNECTED": Kernel(
        ["float32 float32 -> float32", "int8 int8|int4 -> int8", "int16 int8 -> int16"],
        computes_only(*_BIASES, "int16 * int32"),
        _CLAMPS,
        _SCALED,
        ignores_blocks(1),
        when("* int4", needs_one_scale(1)),
        refuses("a bias at the wrong scale", quirks.has_stray_bias_scale),
    ),
    "CONV_2D": Kernel(
        ["float32 float32 -> float32", "int8 int8|int4 -> int8", "int16 int8 int32|int64 -> int16"],
        computes_only(*_BIASES, "int16 * int32"),
        when("int8|int16", needs_scales(0, 1), assumes_symmetry(1)),
        when("int16", assumes_symmetry(0, RESULT)),
    ),
    "DEPTHWISE_CONV_2D": Kernel(
        _CONVOLUTIONS,
        computes_only(*_BIASES),
        when("int8|int16", needs_scales(0, 1)),
        when("int16", assumes_symmetry(0, RESULT)),
        gets_wrong("a depth multiplier that does not match its weights", quirks.has_stale_multiplier),
        refuses("an empty slot for the bias", quirks.has_empty_bias_slot),
    ),
    "TRANSPOSE_CONV": Kernel(
        ["* float32 float32 -> float32", "* int8 int8 -> int8", "* int8|int16 int16 -> int16"],
        computes_only("* * float32 float32", "* * int8 int32", "* int8 int16 int16|int64"),
        when("-> int8|int16", needs_scales(1, 2)),
        when("-> int16", assumes_symmetry(2, RESULT)),
    ),
    "BATCH_MATMUL": Kernel(each(_TO_16, _PAIR), rank(5), _SYMMETRIC_16, assumes_one_scale(1)),
    "EMBEDDING_LOOKUP": Kernel(
        ["int32 float32|int8 -> float32", "int32 int8 -> int8"],
        when("-> float32", needs_symmetry(1), assumes_one_scale(1), ignores_blocks(1)),
    ),
    "SVDF": Kernel(
        ["float32 float32 float32 float32 float32 -> float32", "int8 int8 int8|int16 int32 int8|int16 -> int8"],
        computes_only("float32", "int8 * int16 * int16", "int8 * int8 * int8"),
        refuses("a state of the wrong size", quirks.has_missized_state),
        refuses("no bias", lambda site: site.tensor(3) is None),
        when("int8", applies_only("NONE", "RELU")),
    ),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": Kernel(
        [_FLOAT, _lstm("int8|int16", "int8", cell="int16|float32")],
        computes_only(
            _lstm(_FLOAT, _FLOAT), _lstm("int8", "int8", "int32", "int16"), _lstm("int16", "int8", "int64", "int16")
        ),
        applies_only("TANH"),
        assumes_one_scale(*range(1, 9)),
        refuses("gates other than the plain four", quirks.is_not_plain_lstm),
        refuses("intermediate tensors that are not empty", quirks.has_sized_intermediates),
        refuses("a state that is not a variable", lambda site: not all(t.is_variable for t in site.tensors(18, 19))),
        refuses("weights of mixed types", lambda site: len({t.dtype for t in site.tensors(*range(1, 9))}) > 1),
    ),
}
_ELEMENTWISE = {
    "CEIL COS EXP FLOOR LOG NEG ROUND SIN SQRT SQUARE": Kernel(each(_FLOAT)),
    "ABS": Kernel(each(_TO_16), _SYMMETRIC_16, when("int8", needs_scales())),
    "RSQRT": Kernel(each(_TO_16), _SYMMETRIC_16, when("int8", needs_scales())),
    "ELU": Kernel(each(_TO_8)),
    "HARD_SWISH": Kernel(each(_TO_8), refuses("a result 128 times finer than its input", quirks.has_fine_result)),
    "LEAKY_RELU": Kernel(each(_TO_16)),
    "RELU": Kernel(each(_TO_16), _SYMMETRIC_16),
    "RELU6": Kernel(each(_TO_16), assumes_same_scale()),
    "LOGISTIC": Kernel(
        each(_TO_16), _SCALED, _SQUASHED_16, when("int8", needs_result(None, -128), assumes_result(256, -128))
    ),
    "TANH": Kernel(each(_TO_16), _SQUASHED_16, when("int8", assumes_result(128, 0))),
    "SOFTMAX": Kernel(
        [*each(_TO_16), "int8 -> int16"],
        refuses("a scalar", lambda site: not site.shape(0)),
        _SCALED,
        _SQUASHED_16,
        when("int8 -> int8", needs_result(256, -128)),
        when("int8 -> int16", needs_result(65536, -32768, within=1e-3)),
    ),
    "LOG_SOFTMAX": Kernel(each(_TO_8), _SCALED, when("int8", needs_result(16, 127))),
    "L2_NORMALIZATION": Kernel(each(_TO_8), rank(4), _NO_ACTIVATION, assumes_result(128, 0)),
    "PRELU": Kernel(
        [*each(_TO_8), "int16 int8 -> int16"],
        computes_only("float32 float32", "int8|int16 int8"),
        when(_FLOAT, rank(4)),
        assumes_one_scale(1),
    ),
    "ADD": Kernel(each(_TO_32, _PAIR), _SCALED, _PLAIN_32, when("int32", applies_only("NONE", "TANH", "SIGN_BIT"))),
    "SUB": Kernel(each(_TO_32, _PAIR), _SCALED, _PLAIN_32),
    "MUL": Kernel(each(_TO_32, _PAIR), _SYMMETRIC_16, when("int16", gets_wrong("no scales", quirks.lacks_scales))),
    "DIV": Kernel(each("float32 int8 int32", _PAIR), _PLAIN_32),
    "SQUARED_DIFFERENCE": Kernel(each(_TO_32, _PAIR), _SCALED, _SYMMETRIC_16),
    "FLOOR_DIV FLOOR_MOD": Kernel(each(_FLOAT, _PAIR)),
    "MAXIMUM MINIMUM": Kernel(each(_TO_64, _PAIR)),
    "ADD_N": Kernel(
        each(_TO_8, _PAIR),
        _SCALED,
        refuses("one input", lambda site: len(site.op.inputs) < 2),
        needs_same_scale(0, 1),
        assumes_symmetry(0),
    ),
    "EQUAL NOT_EQUAL": Kernel(each("float32 bool int8 int32 int64", "T T -> bool"), _SCALED),
    "GREATER_EQUAL LESS LESS_EQUAL": Kernel(each("float32 int8 int32 int64", "T T -> bool"), _SCALED),
    "GREATER": Kernel(
        each(_TO_64, "T T -> bool"), computes_only("float32|int8|int32|int64"), when("int8", needs_scales(0))
    ),
    "LOGICAL_AND LOGICAL_OR": Kernel([ANY], computes_only("bool bool -> bool")),
    "LOGICAL_NOT": Kernel(each("bool")),
    "SELECT_V2": Kernel(each(_TO_16, "bool T T -> T")),
}
_CONVERTING = {
    "CAST": Kernel([f"{_CASTS} -> {_CASTS}"]),
    "DEQUANTIZE": Kernel(["int8|int16|uint8 -> float32"], assumes_one_scale(0), ignores_blocks(0)),
    "QUANTIZE": Kernel(
        ["float32|int32 -> int8|int16", "int8|int16 -> int8|int16|int32", "int8 -> uint8", "uint8 -> int8"],
        needs_scales(RESULT),
        needs_one_scale(RESULT),
    ),
}
_REDUCING = {
    "AVERAGE_POOL_2D MAX_POOL_2D": Kernel(each(_TO_16), needs_same_scale(within=1e-6)),
    "L2_POOL_2D": Kernel(each(_FLOAT)),
    "MEAN SUM": Kernel(each(_TO_16, _INDEXED)),
    "REDUCE_MAX REDUCE_MIN": Kernel(each(_TO_8, _INDEXED), needs_same_scale(0, RESULT)),
    "REDUCE_ALL": Kernel(each("bool", _INDEXED)),
    "ARG_MAX ARG_MIN": Kernel(each(_TO_8, "T int32 -> int32")),
    "CUMSUM": Kernel(each(_TO_8, _INDEXED), _SCALED, assumes_symmetry(0)),
}
_MOVING = {
    "RESHAPE SQUEEZE": Kernel([ANY]),
    "EXPAND_DIMS": Kernel(each(_TO_16, _INDEXED), constant("an axis", 1)),
    "BROADCAST_TO": Kernel(["* int32|int64"], rank(5), constant("a shape", 1)),
    "TRANSPOSE": Kernel(
        each(_TO_16),
        computes_only("* int32"),
        rank(5),
        constant("a permutation", 1),
        refuses("negative axes", quirks.has_negative_axes),
    ),
    "REVERSE_V2": Kernel(
        each(f"{_TO_64} bool uint8", _INDEXED),
        rank(6),
        refuses("axes that are not adjacent", quirks.has_scattered_axes),
    ),
    "CONCATENATION": Kernel(
        each(f"{_TO_64} bool", _PAIR),
        refuses("more than 10 inputs", lambda site: len(site.op.inputs) > 10),
        rank(6),
        _NO_ACTIVATION,
        _SYMMETRIC_16,
        when("int8", needs_same_scale()),
    ),
    "PACK": Kernel(each(_TO_64), assumes_same_scale()),
    "UNPACK": Kernel(each(_TO_32), assumes_same_scale()),
    "SPLIT": Kernel(each(_TO_32, "* T -> T"), constant("an axis", 0)),
    "SPLIT_V": Kernel(each(_TO_32), constant("an axis", 2)),
    "SLICE": Kernel(each(f"{_TO_32} bool", "T int32|int64 -> T"), rank(5)),
    "STRIDED_SLICE": Kernel(
        each(f"{_TO_32} bool", _INDEXED),
        rank(4, 0),
        constant("bounds or strides", 1, 2, 3),
        refuses("anything but one plain range per axis", quirks.is_not_plain_slice),
    ),
    "DYNAMIC_UPDATE_SLICE": Kernel(each(_TO_32, "T T int32|int64 -> T"), rank(6)),
    "GATHER": Kernel(each(_TO_8, _INDEXED)),
    "GATHER_ND": Kernel(
        each(_TO_8, _INDEXED), refuses("indices into more than 5 axes", lambda site: site.shape(1)[-1:] > (5,))
    ),
    "PAD": Kernel(each(_TO_32, _INDEXED), *_PADDING, when("int16", assumes_symmetry(RESULT))),
    "PADV2": Kernel(
        each(_TO_32, "T int32 T -> T"),
        *_PADDING,
        when("int8", needs_same_scale(2, RESULT)),
        assumes_same_scale(2, RESULT),
    ),
    "MIRROR_PAD": Kernel(each(_TO_8), assumes_same_scale(0, RESULT)),
    "DEPTH_TO_SPACE SPACE_TO_DEPTH": Kernel(each(_TO_8)),
    "BATCH_TO_SPACE_ND": Kernel(each(_TO_8, "T int32 int32 -> T"), rank(4, 0, least=3)),
    "SPACE_TO_BATCH_ND": Kernel(
        each(_TO_8, "T int32 int32 -> T"), rank(4, 0, least=3), when("int8", quirks.unset_padding)
    ),
    "RESIZE_NEAREST_NEIGHBOR": Kernel(each(_TO_16, _INDEXED), constant("a size", 1)),
    "RESIZE_BILINEAR": Kernel(
        each(_TO_8, _INDEXED),
        constant("a size", 1),
        refuses(
            "both aligned corners and half-pixel centers",
            lambda site: site.op.option("align_corners") and site.op.option("half_pixel_centers"),
        ),
    ),
}
_OTHERS = {
    "SHAPE": Kernel(["-> int32"]),
    "BROADCAST_ARGS": Kernel(each("int32 int64", _PAIR)),
    "FILL": Kernel(
        each("float32 int8 int32", "* T -> T"), constant("a shape", 0), rank(0, 1), assumes_same_scale(1, RESULT)
    ),
    "ZEROS_LIKE": Kernel(each("float32 int8 int32 int64"), assumes_symmetry(RESULT)),
    "ASSIGN_VARIABLE CALL_ONCE IF READ_VARIABLE VAR_HANDLE WHILE": Kernel([ANY]),
}
_CUSTOM = {
    DETECTION: Kernel(["float32 float32 float32"]),
    """
    CIRCULAR_BUFFER TFLM_DECODE SignalDelay SignalEnergy SignalFftAutoScale SignalFilterBank SignalFilterBankLog
    SignalFilterBankSpectralSubtraction SignalFilterBankSquareRoot SignalFramer SignalIrfft SignalOverlapAdd
    SignalPCAN SignalRfft SignalStacker SignalWindow
    """: Kernel([ANY]),
}


def _by_name(groups: dict[str, Kernel]) -> dict[str, Kernel]:
    return {name: kernel for names, kernel in groups.items() for name in names.split()}


MICRO_KERNELS = KernelTable(
    _by_name(_LAYERS | _ELEMENTWISE | _CONVERTING | _REDUCING | _MOVING | _OTHERS),
    _by_name(_CUSTOM),
    resizing=frozenset({"DEPTH_TO_SPACE", "GATHER", "GATHER_ND", "L2_POOL_2D", "SPACE_TO_DEPTH"}),
    limits=(
        refuses("", lambda site: any(tensor.dtype is DType.STRING for tensor in site.tensors())),
        refuses("a result that is empty or of unknown size", quirks.has_sizeless_result),
    ),
)
