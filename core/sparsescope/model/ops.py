"""What particular ops mean: where their weights and state are."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from sparsescope.model.dtypes import DType
from sparsescope.model.graph import Model, Op
from sparsescope.model.tensor import Tensor

FULLY_CONNECTED = "FULLY_CONNECTED"
FILTER_SLOT = 1
SHUFFLED_16X1 = "SHUFFLED16x1FLOAT32"
SHUFFLED_4X16 = "SHUFFLED4x16INT8"
SPARSE_FC_VERSION = 8


class Slots(NamedTuple):
    data: int
    bias: int


# Ops that multiply their data by a filter.
FILTER_OPS = {
    FULLY_CONNECTED: Slots(data=0, bias=2),
    "CONV_2D": Slots(data=0, bias=2),
    "CONV_3D": Slots(data=0, bias=2),
    "DEPTHWISE_CONV_2D": Slots(data=0, bias=2),
    "TRANSPOSE_CONV": Slots(data=2, bias=3),
}
RECURRENT_STATE = {
    "LSTM": (18, 19),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": (18, 19),
    "BIDIRECTIONAL_SEQUENCE_LSTM": (35, 36, 37, 38),
    "RNN": (4,),
    "UNIDIRECTIONAL_SEQUENCE_RNN": (4,),
    "SVDF": (4,),
    "BIDIRECTIONAL_SEQUENCE_RNN": (4, 8),
}
_CALL_FIELDS = {
    "CALL": ("subgraph",),
    "CALL_ONCE": ("init_subgraph_index",),
    "IF": ("then_subgraph_index", "else_subgraph_index"),
    "WHILE": ("body_subgraph_index", "cond_subgraph_index"),
    "STABLEHLO_CASE": ("branch_subgraph_indices",),
    "STABLEHLO_COMPOSITE": ("decomposition_subgraph_index",),
    "STABLEHLO_CUSTOM_CALL": ("called_computations",),
    "STABLEHLO_REDUCE": ("body_subgraph_index",),
    "STABLEHLO_REDUCE_WINDOW": ("body_subgraph_index",),
    "STABLEHLO_SCATTER": ("update_computation_subgraph_index",),
    "STABLEHLO_SORT": ("comparator_subgraph_index",),
    "STABLEHLO_WHILE": ("body_subgraph_index", "cond_subgraph_index"),
}


def called_subgraphs(op: Op) -> Iterator[tuple[str, int]]:
    """The role, such as "body", and the number of each subgraph that an op runs."""
    for field in _CALL_FIELDS.get(op.kind, ()):
        value = op.option(field)
        if value is not None:
            for number in value if isinstance(value, tuple) else (value,):
                yield field.split("_")[0], number


def state_uses(op: Op) -> Iterator[tuple[int, int]]:
    """The slot and tensor of each input that an op updates in place."""
    is_basic_lstm = op.kind == "LSTM" and len(op.inputs) == 5
    for slot in (1, 4) if is_basic_lstm else RECURRENT_STATE.get(op.kind, ()):
        if (tensor := op.input(slot)) is not None:
            yield slot, tensor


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
