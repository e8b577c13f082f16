"""What XNNPACK, LiteRT's default delegate, does with weights that come from DENSIFY.

It unpacks them itself and drops the DENSIFY. That goes wrong in two ways, and a RESHAPE after the DENSIFY, the
"detour", avoids both by keeping the weights away from it:

- It takes an int8 or hybrid op with such weights, and then fails to load it.
- If it leaves a reader of DENSIFY and DEQUANTIZE to the CPU, it gives the DEQUANTIZE back but not the DENSIFY,
  so the reader gets memory that nothing has filled.
"""

from sparsescope.model import Model, Op, Tensor, ops
from sparsescope.model.kinds import kind_of
from sparsescope.model.weights import Use, Weight, weights_of
from sparsescope.targets.rules import Fault, Harm, arithmetic, holds_minus_128

_FUSED = ("NONE", "RELU", "RELU6", "RELU_N1_TO_1")
_NEVER_TAKEN = ("CONV_3D", *ops.RECURRENT_STATE)
_UNFILLED = "XNNPACK, the default delegate, drops the DENSIFY before a DEQUANTIZE"


def densify_fault(model: Model, use: Use) -> Fault | None:
    """What goes wrong for this use if its weights come from DENSIFY with no detour."""
    if use.goes_through("DEQUANTIZE"):
        return dequantized_fault(model, use)
    kind = arithmetic(model, use.op) if use.is_filter else None
    is_refused_convolution = kind == "hybrid" and use.op.kind in ("CONV_2D", "TRANSPOSE_CONV")
    if is_refused_convolution or (kind in ("int8", "hybrid") and use.op.kind == ops.FULLY_CONNECTED):
        return Fault(Harm.FAILS, "XNNPACK, the default delegate, refuses int8 weights straight from DENSIFY here")
    return None


def dequantized_fault(model: Model, use: Use) -> Fault | None:
    """The same, for a use that computes in float on what a DEQUANTIZE makes of those weights."""
    op = use.op
    if op.kind in _NEVER_TAKEN or kind_of(op).table is not None or (use.is_filter and not takes_filter_op(model, op)):
        return Fault(Harm.WRONG, f"{_UNFILLED} whose reader it leaves to the CPU, as it does this one")
    return None if use.is_filter else Fault(Harm.RISKY, f"{_UNFILLED} if it leaves this op to the CPU")


def detour_fault(model: Model, tensor: Tensor, use: Use) -> Fault | None:
    """What goes wrong in the builtin kernel, to which the detour hands the op."""
    if not use.is_filter or use.goes_through("DEQUANTIZE") or not holds_minus_128(tensor):
        return None
    is_hybrid_fc = use.op.kind == ops.FULLY_CONNECTED and arithmetic(model, use.op) == "hybrid"
    why = "it has a weight of -128, which kernels outside XNNPACK do not expect"
    return Fault(Harm.WRONG if is_hybrid_fc else Harm.RISKY, why)


def has_hybrid_use(model: Model, weight: Weight) -> bool:
    """Such an op rounds its input row by row in XNNPACK, and more coarsely outside it."""
    return any(
        use.is_filter and not use.goes_through("DEQUANTIZE") and ops.is_hybrid(model, use.op) for use in weight.uses
    )


def refuses_scales(weight: Weight) -> bool:
    """Whether an FC's blockwise weights have a scale of zero, as a block of pruned weights gets."""
    is_read = any(use.op.kind == ops.FULLY_CONNECTED and use.is_filter and not use.via for use in weight.uses)
    return is_read and weight.scales is not None and not weight.scales.values().all()


def takes_filter_op(model: Model, op: Op) -> bool:
    """Whether XNNPACK runs a float filter op, given static weights."""
    data, weights = ops.data_input(model, op), model.operand(op, ops.FILTER_SLOT)
    bias_slot = ops.FILTER_OPS[op.kind].bias
    if data is None or weights is None or op.option("fused_activation_function", "NONE") not in _FUSED:
        return False
    if op.input(bias_slot) is not None and not is_static(model, op, bias_slot):
        return False
    if op.kind == "DEPTHWISE_CONV_2D":
        return (data.shape[-1] * op.option("depth_multiplier", 0),) == weights.shape[-1:] if data.shape else False
    if op.kind == "TRANSPOSE_CONV":
        strides = op.option("stride_h", 0), op.option("stride_w", 0)
        return is_static(model, op, 0) and all(a >= b for a, b in zip(weights.shape[1:3], strides, strict=False))
    return True


def is_static(model: Model, op: Op, slot: int) -> bool:
    weight = weights_of(model).of(op, slot)
    return weight is not None and not any(step.kind == "RESHAPE" for step in weight.chain)
