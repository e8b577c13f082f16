"""The rules of each target, as measured on ai-edge-litert 2.4.1, onert 0.1.0 and tflite-micro of 2026-10."""

from dataclasses import replace

from sparsescope.errors import SparsescopeError
from sparsescope.model import DType
from sparsescope.model.graph import FileFormat
from sparsescope.model.ops import FULLY_CONNECTED, SHUFFLED_4X16, SHUFFLED_16X1
from sparsescope.sparse.layout import UNBLOCKED, Block
from sparsescope.targets.micro_kernels import DETECTION, MICRO_KERNELS
from sparsescope.targets.rules import ANY, Harm, SparseKernel, Target

_ONERT_OPS = """
    ABS ADD ADD_N ARG_MAX ARG_MIN AVERAGE_POOL_2D BATCH_MATMUL BATCH_TO_SPACE_ND BCQ_FULLY_CONNECTED BCQ_GATHER
    BROADCAST_TO CAST CONCATENATION CONV_2D COS DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE DIV ELU
    EQUAL EXP EXPAND_DIMS FILL FLOOR FLOOR_DIV FLOOR_MOD FULLY_CONNECTED GATHER GELU GREATER
    GREATER_EQUAL HASHTABLE_LOOKUP IF INSTANCE_NORM L2_NORMALIZATION LEAKY_RELU LESS LESS_EQUAL LOG LOGICAL_AND
    LOGICAL_NOT LOGICAL_OR LOGISTIC LOG_SOFTMAX MAXIMUM MAX_POOL_2D MEAN MINIMUM MUL NEG NOT_EQUAL ONE_HOT PACK
    PAD PADV2 POW PRELU QUANTIZE RANGE RANK REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_PROD RELU RELU6 RELU_N1_TO_1
    RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR REVERSE_V2 RMS_NORM ROPE ROUND RSQRT SELECT SELECT_V2 SHAPE
    SIN SLICE SOFTMAX SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT SPLIT_V SQRT SQUARE SQUARED_DIFFERENCE SQUEEZE
    STRIDED_SLICE SUB SUM TANH TILE TRANSPOSE TRANSPOSE_CONV UNIDIRECTIONAL_SEQUENCE_LSTM UNPACK WHILE
    ZEROS_LIKE
"""
_DEQUANTIZE_HARMS = {
    ("DEQUANTIZE", "int32"): Harm.FAILS,
    ("DEQUANTIZE", "per-channel int32"): Harm.FAILS,
    ("DEQUANTIZE", "per-channel int16"): Harm.FAILS,
}
# Both small runtimes apply the first channel's scale to every channel.
_SMALL_RUNTIME_HARMS = _DEQUANTIZE_HARMS | {
    ("DEQUANTIZE", "float16"): Harm.FAILS,
    ("DEQUANTIZE", "per-channel int8"): Harm.WRONG,
    ("DEQUANTIZE", "per-channel uint8"): Harm.WRONG,
}
_NEWER_TYPES = frozenset({DType.INT2, DType.UINT4, DType.FLOAT8_E4M3FN, DType.FLOAT8_E5M2})


LITERT_CPU = Target(
    "litert-cpu",
    "LiteRT on CPUs",
    "tflite",
    custom_ops=frozenset({DETECTION}),
    has_xnnpack=True,
    has_strict_loader=True,
    has_densify=True,
    kernels=(
        SparseKernel("float", Block(1, 4), pays_from=0.75),
        SparseKernel("float", UNBLOCKED, pays_from=None, is_preferred=False),
        SparseKernel("int8", Block(1, 16), pays_from=0.96),
        SparseKernel("hybrid", Block(1, 16), pays_from=0.96),
    ),
    shuffles=frozenset({SHUFFLED_4X16}),
    hybrid_harms={
        ("CONV_3D", ANY): Harm.FAILS,
        ("DEPTHWISE_CONV_2D", "int8"): Harm.WRONG,
        **{
            (kind, stored): Harm.FAILS
            for kind in ("DEPTHWISE_CONV_2D", "TRANSPOSE_CONV")
            for stored in ("uint8", "int4", "per-channel int4")
        },
    },
    op_harms=_DEQUANTIZE_HARMS,
)
LITERT = replace(LITERT_CPU, name="litert", title="LiteRT", has_gpu=True, kernels=(), relaxed=LITERT_CPU)
MICRO = Target(
    "micro",
    "TFLite Micro",
    "tflite",
    runtime="micro",
    channel_multiple=4,
    custom_ops=frozenset(MICRO_KERNELS.custom),
    op_kinds=frozenset(MICRO_KERNELS.builtin),
    kernel_table=MICRO_KERNELS,
    keeps_weights_in_flash=True,
    has_arena=True,
    missing_types=_NEWER_TYPES,
    has_offset_buffers=False,
    # For passes that add such ops. Findings ask the table.
    op_harms=_SMALL_RUNTIME_HARMS
    | {
        ("DEQUANTIZE", "int4"): Harm.FAILS,
        ("DEQUANTIZE", "per-channel int4"): Harm.FAILS,
        ("QUANTIZE", "per-channel int8"): Harm.FAILS,
    },
)
ONERT = Target(
    "onert",
    "onert",
    "circle",
    runtime="onert",
    op_kinds=frozenset(_ONERT_OPS.split()),
    missing_types=_NEWER_TYPES | {DType.INT4},
    kernels=(SparseKernel("float", Block(16, 1), pays_from=None, blocks_both_axes=True),),
    sparse_rows=1,
    widest_index_bytes=2,
    shuffles=frozenset({SHUFFLED_16X1}),
    has_offset_buffers=False,
    needs_tidy_file=True,
    has_grouped_convolution=False,
    has_transpose_conv_bias=False,
    hybrid_harms={
        (FULLY_CONNECTED, "per-channel int8"): Harm.WRONG,
        ("CONV_2D", "int8"): Harm.FAILS,
        ("CONV_2D", "uint8"): Harm.FAILS,
        ("DEPTHWISE_CONV_2D", "int8"): Harm.FAILS,
        ("DEPTHWISE_CONV_2D", "uint8"): Harm.FAILS,
        ("TRANSPOSE_CONV", ANY): Harm.FAILS,
        (ANY, "int4"): Harm.FAILS,
        (ANY, "per-channel int4"): Harm.FAILS,
    },
    op_harms=_SMALL_RUNTIME_HARMS
    | {
        ("DEQUANTIZE", "int16"): Harm.FAILS,
        ("QUANTIZE", "int8"): Harm.WRONG,
        ("QUANTIZE", "per-channel int8"): Harm.WRONG,
        (FULLY_CONNECTED, "int8"): Harm.FAILS,
        ("GATHER", "int8"): Harm.FAILS,
        ("GATHER", "per-channel int8"): Harm.FAILS,
        ("UNIDIRECTIONAL_SEQUENCE_LSTM", ANY): Harm.FAILS,
    },
)
PORTABLE = Target(
    "portable",
    "other converters",
    "tflite",
    is_read_by_tflite_package=True,
    missing_types=_NEWER_TYPES,
    has_offset_buffers=False,
    hybrid_harms={(ANY, ANY): Harm.FAILS},
    op_harms=_DEQUANTIZE_HARMS,
)
TARGETS = {target.name: target for target in (LITERT, LITERT_CPU, MICRO, ONERT, PORTABLE)}


def default_target(file_format: FileFormat) -> Target:
    return ONERT if file_format == "circle" else LITERT


def target_named(target: str | Target) -> Target:
    if isinstance(target, Target):
        return target
    name = target.strip().lower()
    if name not in TARGETS:
        raise SparsescopeError(f"there is no target {target!r}; choose from {', '.join(TARGETS)}")
    return TARGETS[name]
