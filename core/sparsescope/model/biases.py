"""Finds a layer's bias, which an ADD after a float FULLY_CONNECTED may hold in its stead."""

from sparsescope.model import ops
from sparsescope.model.dtypes import DType
from sparsescope.model.graph import Model, Op
from sparsescope.model.tensor import Tensor
from sparsescope.model.weights import weights_of

ACTIVATION = "fused_activation_function"


def is_addable(model: Model, op: Op, bias: Tensor | None) -> bool:
    """Whether adding this tensor to an FC's result is the same as giving it to the FC as its bias."""
    result = model.result(op)
    if bias is None or result is None or not result.shape:
        return False
    return bias.dtype is result.dtype is DType.FLOAT32 and bias.shape == result.shape[-1:]


def bias_adder(model: Model, op: Op) -> Op | None:
    """The ADD that alone reads the result of an FC with no bias or activation, and adds a constant to each row."""
    if op.kind != ops.FULLY_CONNECTED or op.input(2) is not None or op.option(ACTIVATION, "NONE") != "NONE":
        return None
    if op.output is None or op.output in model.exposed or len(readers := model.readers.get(op.output, [])) != 1:
        return None
    add, slot = readers[0]
    if add.kind != "ADD" or slot != 0 or len(add.inputs) != 2 or add.output is None:
        return None
    bias = weights_of(model).of(add, 1)
    if bias is None or not is_addable(model, op, model.operand(add, 1)):
        return None
    is_ready = all(model.places[step.id] < model.places[op.id] for step in bias.chain)
    return add if is_ready else None


def bias_place(model: Model, op: Op) -> tuple[Op, int]:
    """The op and slot that take a filter op's bias. That op also applies the activation and gives the result."""
    add = bias_adder(model, op)
    return (add, 1) if add else (op, ops.FILTER_OPS[op.kind].bias)
