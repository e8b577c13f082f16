"""What LiteRT's GPU accelerator does with weights that other ops prepare. It reports none of its mistakes."""

from sparsescope.model import DType, Model, Tensor, ops
from sparsescope.model.weights import Use
from sparsescope.targets.rules import GPU, Fault, Harm

_NAME = "LiteRT's GPU accelerator"
LOST_BIAS = Fault(Harm.WRONG, f"{_NAME} drops the bias of a FULLY_CONNECTED whose weights come from DENSIFY", GPU)
NO_DETOUR = Fault(Harm.WRONG, f"{_NAME} misreads a DEQUANTIZE straight after DENSIFY", GPU)


def _is_gpu_fc(model: Model, use: Use) -> bool:
    """The accelerator leaves ops with int16 activations to the CPU."""
    data = model.operand(use.op, 0)
    return use.op.kind == ops.FULLY_CONNECTED and use.is_filter and data is not None and data.dtype is not DType.INT16


def loses_bias(model: Model, use: Use) -> bool:
    """Whether the op loses its bias once its weights come from DENSIFY."""
    return _is_gpu_fc(model, use) and use.op.input(2) is not None


def scales_fault(model: Model, tensor: Tensor, use: Use, *, detour: bool) -> Fault | None:
    """What goes wrong with per-channel weights from DENSIFY."""
    if tensor.scale_count <= 1:
        return None
    if _is_gpu_fc(model, use):
        return Fault(Harm.FAILS, f"{_NAME} aborts on a FULLY_CONNECTED with per-channel weights from DENSIFY", GPU)
    return Fault(Harm.RISKY, f"{_NAME} may mishandle a RESHAPE of per-channel weights", GPU) if detour else None


def dequantized_fault(tensor: Tensor, use: Use) -> Fault | None:
    """What goes wrong if a use gets this constant, sparse or dense, through DEQUANTIZE."""
    if use.op.kind == ops.FULLY_CONNECTED and use.is_filter and tensor.dtype in (DType.INT8, DType.UINT8, DType.INT4):
        return Fault(
            Harm.FAILS, f"{_NAME} refuses a FULLY_CONNECTED with {tensor.dtype} weights behind DEQUANTIZE", GPU
        )
    return None


def leaves_gpu(model: Model, tensor: Tensor, use: Use) -> bool:
    """Whether an op that the accelerator ran goes to the CPU once its weights come from DENSIFY."""
    data = ops.data_input(model, use.op) if use.is_filter else None
    return tensor.scale_count > 1 and data is not None and data.dtype is not DType.INT16
