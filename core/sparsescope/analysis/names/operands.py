"""Which of an op's constants is its main weight, and what the others are called."""

from sparsescope.model import Op
from sparsescope.model.kinds import Family, kind_of
from sparsescope.model.weights import Weight, Weights

# Operands that hold what an op computes with, as opposed to its shapes, axes and bias.
_MAIN = (None, "weights", "table", "features", "left", "right", "gamma", "alpha")


def main_weight(weights: Weights, op: Op) -> Weight | None:
    kind, main = kind_of(op), None
    for slot, tensor in enumerate(op.inputs):
        weight = weights.behind.get(tensor) if tensor is not None else None
        if weight and kind.operand_name(slot) in _MAIN and (not main or weight.tensor.elements > main.tensor.elements):
            main = weight
    return main


def is_layer(weights: Weights, op: Op) -> bool:
    """Whether the op is what a person calls a layer: it applies a filter, a matrix or a table."""
    kind = kind_of(op)
    if kind.filter:
        return True
    if kind.family not in (Family.LAYER, Family.RECURRENT) and "table" not in kind.operands:
        return False
    constants = (weights.behind[tensor] for tensor in op.inputs if tensor is not None and tensor in weights.behind)
    return any(len(weight.tensor.shape) > 1 and weight.tensor.dtype.name != "INT32" for weight in constants)


def only_moves(op: Op) -> bool:
    """Whether the op changes the form of its input, and computes nothing."""
    return kind_of(op).family in (Family.SHAPE, Family.QUANTIZATION)


def suffix(op: Op, slot: int) -> str:
    name = kind_of(op).operand_name(slot)
    return f"in{slot}" if name is None or name in ("left", "right") else name.replace(" ", "_")
