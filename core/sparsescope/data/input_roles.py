"""What an input is for, as far as the ops that read it tell: token ids, positions or a mask."""

from collections.abc import Iterator

import numpy as np

from sparsescope.errors import TensorError
from sparsescope.model import Model, Op, Tensor
from sparsescope.model.kinds import called_subgraphs
from sparsescope.model.weights import weights_of

# The slots of the indices and of the table.
_LOOKUPS = {"GATHER": (1, 0), "GATHER_ND": (1, 0), "EMBEDDING_LOOKUP": (0, 1)}
_MOVING = "CAST RESHAPE SQUEEZE EXPAND_DIMS STRIDED_SLICE SLICE TRANSPOSE BROADCAST_TO TILE UNPACK FLOOR ROUND"
# The slots from which an op hands values on as they are, or wrapped into range.
_HANDING_ON = {
    **dict.fromkeys(f"{_MOVING} FLOOR_MOD".split(), (0,)),
    **dict.fromkeys(("MINIMUM", "MAXIMUM", "CONCATENATION", "PACK"), (0, 1)),
    **dict.fromkeys(("SELECT", "SELECT_V2"), (1, 2)),
}
_ANY_AXIS = tuple(range(8))
# A mask is scaled by at least this before it is added to attention scores.
_MASKING_FACTOR = 1e3


def table_rows(model: Model, tensor: Tensor) -> int | None:
    """The rows of the smallest table that this input indexes, or None if it indexes none."""
    sizes = []
    for op, slot in _readers(model, tensor, _HANDING_ON):
        if op.kind in _LOOKUPS and slot == _LOOKUPS[op.kind][0]:
            table = model.operand(op, _LOOKUPS[op.kind][1])
            if table and table.shape:
                sizes.append(table.shape[op.option("axis", 0) % len(table.shape)])
        elif op.kind == "ONE_HOT" and slot == 0:
            sizes.append(int(_scalar(model, op, 1)))
    if tensor.dtype.is_integer and sizes:
        sizes.append(int(np.iinfo(tensor.dtype.numpy).max) + 1)
    return max(1, min(sizes)) if sizes else None


def cache_length(model: Model, tensor: Tensor) -> int | None:
    """For an input that says where a cache is written, how many positions the shortest such cache has."""
    lengths = []
    for op, slot in _readers(model, tensor, _HANDING_ON | dict.fromkeys(("PACK", "CONCATENATION"), _ANY_AXIS)):
        if op.kind == "DYNAMIC_UPDATE_SLICE" and slot == 2:
            cache, update = model.operand(op, 0), model.operand(op, 1)
            if cache and update:
                lengths += [whole for whole, part in zip(cache.shape, update.shape, strict=False) if whole > part]
    return min(lengths, default=None)


def is_added_to_scores(model: Model, mask: Tensor) -> bool:
    """Such a mask lets a position through with 0, where others do with 1."""
    return mask.dtype.is_float and any(
        op.kind == "ADD"
        and op.output is not None
        and any(reader.kind == "SOFTMAX" for reader, _ in _readers(model, model.tensors[op.output], _HANDING_ON))
        for op, _ in _readers(model, mask, _HANDING_ON)
    )


def is_mask(model: Model, name: str, tensor: Tensor) -> bool:
    if "mask" in f"{name} {tensor.name}".lower():
        return True
    readers = _readers(model, tensor, _HANDING_ON | {"SUB": (1,)})
    return any(
        op.kind == "MUL" and slot < 2 and _scalar(model, op, 1 - slot) <= -_MASKING_FACTOR for op, slot in readers
    )


def _readers(model: Model, tensor: Tensor, handing_on: dict[str, tuple[int, ...]]) -> Iterator[tuple[Op, int]]:
    """The ops that read the tensor, or what these kinds of op and composites make of it."""
    pending, seen = [tensor.id], {tensor.id}
    for current in pending:
        for op, slot in model.readers.get(current, ()):
            yield op, slot
            onward = op.outputs if slot in handing_on.get(op.kind, ()) else ()
            if op.kind == "STABLEHLO_COMPOSITE":
                bodies = [model.subgraphs[n] for _, n in called_subgraphs(op) if 0 <= n < len(model.subgraphs)]
                onward = tuple(body.inputs[slot] for body in bodies if slot < len(body.inputs))
            fresh = [result for result in onward if result is not None and result not in seen]
            seen.update(fresh)
            pending += fresh


def _scalar(model: Model, op: Op, slot: int) -> float:
    """The operand's value if it is one constant number, and otherwise 0."""
    weight = weights_of(model).of(op, slot)
    try:
        return float(np.nan_to_num(weight.numbers().real().item())) if weight and weight.tensor.elements == 1 else 0.0
    except TensorError:
        return 0.0
