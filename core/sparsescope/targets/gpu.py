"""The forms of weights and layers that LiteRT's GPU accelerator gets wrong. It reports few of its mistakes."""

from sparsescope.model import DType, Model, Op, Tensor, ops
from sparsescope.model.weights import Use, weights_of
from sparsescope.targets.rules import GPU, Fault, Harm

_NAME = "LiteRT's GPU accelerator"
LOST_BIAS = Fault(Harm.WRONG, f"{_NAME} drops the bias of a FULLY_CONNECTED whose weights come from DENSIFY", GPU)
NO_DETOUR = Fault(Harm.WRONG, f"{_NAME} misreads a DEQUANTIZE straight after DENSIFY", GPU)
MIXED_RANKS = Fault(Harm.WRONG, f"{_NAME} mishandles arithmetic on int8 activations of different ranks", GPU)
_BROADCASTING = ("ADD", "SUB", "MUL", "SQUARED_DIFFERENCE", "MAXIMUM", "MINIMUM")


def mixes_ranks(model: Model, op: Op) -> bool:
    """Whether the op broadcasts one activation over another of a higher rank. That is right only in float."""
    if op.kind not in _BROADCASTING or not weights_of(model).behind.keys().isdisjoint(op.inputs):
        return False
    return len({len(model.tensors[tensor].shape) for tensor in op.inputs if tensor is not None}) > 1


def _is_gpu_fc(model: Model, use: Use) -> bool:
    """The accelerator leaves ops with int16 activations to the CPU."""
    data = model.operand(use.op, 0)
    return use.op.kind == ops.FULLY_CONNECTED and use.is_filter and data is not None and data.dtype is not DType.INT16


def loses_bias(model: Model, use: Use) -> bool:
    """Whether the op loses its bias once its weights come from DENSIFY."""
    return _is_gpu_fc(model, use) and use.op.input(2) is not None


def weights_fault(model: Model, tensor: Tensor, use: Use, *, detour: bool) -> Fault | None:
    """What goes wrong with weights from DENSIFY, that neither a RESHAPE nor a moved bias mends."""
    is_int8_table = use.is_lookup and tensor.is_quantized and not use.goes_through("DEQUANTIZE")
    if is_int8_table and any(reader.op.kind == "EMBEDDING_LOOKUP" for reader in (use, *use.inner)):
        return Fault(Harm.FAILS, f"{_NAME} fails on an EMBEDDING_LOOKUP with a quantized table from DENSIFY", GPU)
    if tensor.scale_count <= 1:
        stays_on_cpu = use.goes_through("DEQUANTIZE")
        return None if stays_on_cpu else _regrouping_fault(model, tensor, use, "weights from DENSIFY")
    if _is_gpu_fc(model, use):
        return Fault(Harm.FAILS, f"{_NAME} aborts on a FULLY_CONNECTED with per-channel weights from DENSIFY", GPU)
    return Fault(Harm.RISKY, f"{_NAME} may mishandle a RESHAPE of per-channel weights", GPU) if detour else None


def _regrouping_fault(model: Model, tensor: Tensor, use: Use, source: str) -> Fault | None:
    """For filters whose channels come in groups."""
    data = ops.data_input(model, use.op) if use.is_filter else None
    if data is None or data.dtype is DType.INT16:
        return None
    if use.op.kind == "DEPTHWISE_CONV_2D" and tensor.shape[-1:] != data.shape[-1:]:
        return Fault(Harm.FAILS, f"{_NAME} crashes on a depth multiplier over 1 with {source}", GPU)
    if ops.is_grouped(model, use.op):
        return Fault(Harm.WRONG, f"{_NAME} misreads a grouped convolution's {source}", GPU)
    return None


def dequantized_fault(model: Model, tensor: Tensor, use: Use) -> Fault | None:
    """What goes wrong if a use gets this constant through DEQUANTIZE, with no RESHAPE before that."""
    if not use.is_filter or tensor.dtype not in (DType.INT8, DType.UINT8, DType.INT4):
        return None
    source = f"{tensor.dtype} weights behind DEQUANTIZE"
    if use.op.kind == ops.FULLY_CONNECTED:
        return Fault(Harm.FAILS, f"{_NAME} refuses a FULLY_CONNECTED with {source}", GPU)
    return _regrouping_fault(model, tensor, use, source)


def lookup_fault(model: Model, table: Tensor, use: Use) -> Fault | None:
    """What goes wrong if a use reads this dense table directly."""
    result = model.result(use.op)
    is_hybrid = use.op.kind == "EMBEDDING_LOOKUP" and use.is_lookup and result is not None and result.dtype.is_float
    if is_hybrid and table.dtype in (DType.INT8, DType.INT4) and table.scale_count == 1 < table.shape[0]:
        return Fault(Harm.WRONG, f"{_NAME} misreads an EMBEDDING_LOOKUP whose {table.dtype} table has one scale", GPU)
    return None


def flattening_fault(model: Model, op: Op) -> Fault | None:
    """What goes wrong if an FC is left to lay its input out in rows, with no RESHAPE before it."""
    if op.kind != ops.FULLY_CONNECTED or op.option("keep_num_dims"):
        return None
    data, weights = model.operand(op, 0), model.operand(op, ops.FILTER_SLOT)
    if data is None or weights is None or data.dtype is DType.INT16:
        return None
    shape = data.dynamic_shape
    if not shape or shape[-1] < 0 or min(weights.shape, default=0) < 1 or data.elements % weights.shape[-1]:
        return None
    if shape[-1] != weights.shape[-1]:
        return Fault(Harm.WRONG, f"{_NAME} needs a RESHAPE before a FULLY_CONNECTED that flattens its input", GPU)
    if weights.is_quantized and (len(shape) == 1 or any(extent != 1 for extent in shape[1:-1])):
        harm = Harm.FAILS if shape[0] == 1 else Harm.WRONG
        return Fault(harm, f"{_NAME} needs a RESHAPE before a quantized FULLY_CONNECTED that merges axes", GPU)
    return None


def leaves_gpu(model: Model, tensor: Tensor, use: Use) -> bool:
    """Whether an op that the accelerator ran goes to the CPU once its weights come from DENSIFY."""
    data = ops.data_input(model, use.op) if use.is_filter else None
    if data is None or data.dtype is DType.INT16:
        return False
    return tensor.scale_count > 1 or (use.op.kind == "TRANSPOSE_CONV" and ops.is_hybrid(model, use.op))
