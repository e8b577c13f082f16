"""What particular ops mean: where their weights and state are."""

import math

from sparsescope.model.dtypes import DType
from sparsescope.model.graph import Model, Op
from sparsescope.model.kinds import KINDS, state_uses
from sparsescope.model.tensor import Tensor

FULLY_CONNECTED = "FULLY_CONNECTED"
FILTER_SLOT = 1
SHUFFLED_16X1 = "SHUFFLED16x1FLOAT32"
SHUFFLED_4X16 = "SHUFFLED4x16INT8"
SPARSE_FC_VERSION = 8


# Ops that multiply their data by a filter, and those that update state in place.
FILTER_OPS = {name: kind.filter for name, kind in KINDS.items() if kind.filter}
RECURRENT_STATE = frozenset(name for name, kind in KINDS.items() if kind.state)


def state_users(model: Model) -> dict[int, list[tuple[Op, int]]]:
    """Each state tensor's ops and slots, in execution order. More than one is a fault."""
    users: dict[int, list[tuple[Op, int]]] = {}
    for op in model.ops.values():
        if op.kind in RECURRENT_STATE:
            for slot, tensor in state_uses(op):
                users.setdefault(tensor, []).append((op, slot))
    return users


def weights_format(op: Op) -> str:
    return str(op.option("weights_format", "DEFAULT")) if op.kind == FULLY_CONNECTED else "DEFAULT"


def data_input(model: Model, op: Op) -> Tensor | None:
    return model.operand(op, FILTER_OPS[op.kind].data)


def is_hybrid(model: Model, op: Op) -> bool:
    """Whether a filter op mixes float and quantized tensors. Plain integers go with either."""
    if op.kind not in FILTER_OPS:
        return False
    tensors = [model.tensors[tensor] for tensor in op.inputs + op.outputs[:1] if tensor is not None]
    return any(t.is_quantized for t in tensors) and any(t.dtype.is_float for t in tensors)


def reads_sparse_scales(model: Model, op: Op) -> bool:
    """Whether an FC reads sparse per-channel weights directly, which releases before 2.16 get wrong."""
    weights = model.operand(op, FILTER_SLOT) if op.kind == FULLY_CONNECTED else None
    return weights is not None and weights.is_sparse and weights.scale_count > 1


def is_grouped(model: Model, op: Op) -> bool:
    if op.kind != "CONV_2D":
        return False
    data, weights = model.operand(op, 0), model.operand(op, FILTER_SLOT)
    return bool(data and weights and len(data.shape) == len(weights.shape) == 4 and data.shape[3] > weights.shape[3])


def reads_uint8_as_int8(model: Model, op: Op, slot: int) -> bool:
    """Old converters labelled symmetric int8 weights uint8, and hybrid kernels still read them so."""
    tensor = model.operand(op, slot)
    if tensor is None or tensor.dtype is not DType.UINT8 or not tensor.is_quantized:
        return False
    if op.kind in (FULLY_CONNECTED, "CONV_2D") or op.kind in RECURRENT_STATE:
        data = model.operand(op, 0)
        return slot > 0 and data is not None and data.dtype is DType.FLOAT32
    return False


def input_rows(model: Model, op: Op) -> tuple[int, bool]:
    """How many rows an FC multiplies, and whether a dynamic extent could add more."""
    data, weights = model.operand(op, 0), model.operand(op, FILTER_SLOT)
    if data is None or weights is None or not data.shape or not weights.shape or weights.shape[-1] < 1:
        return 0, True
    return math.prod(data.shape) // weights.shape[-1], min(data.dynamic_shape) < 0
