"""What differs between two models, whether one came from the other or from another file."""

from typing import Literal, NamedTuple

import numpy as np

from sparsescope.errors import TensorError
from sparsescope.model import DType, Model, Op, Tensor, ops
from sparsescope.model.biases import bias_place
from sparsescope.model.weights import Weight, weights_of
from sparsescope.progress import checkpoint
from sparsescope.sparse.layout import Array

Change = Literal["added", "removed", "changed"]


class Diff(NamedTuple):
    """Changes by id. What is the same in both models is left out."""

    ops: dict[int, Change]
    tensors: dict[int, Change]


def diff(before: Model, after: Model) -> Diff:
    """The models must agree on ids: one comes from the other by passes, or through `with_ids_of`."""
    tensors: dict[int, Change] = dict.fromkeys(before.tensors.keys() - after.tensors.keys(), "removed")
    for tensor in after.tensors.values():
        old = before.tensors.get(tensor.id)
        if old is None or not _same_tensor(old, tensor):
            tensors[tensor.id] = "added" if old is None else "changed"
    changes: dict[int, Change] = dict.fromkeys(before.ops.keys() - after.ops.keys(), "removed")
    behind = weights_of(after).behind
    for op in after.ops.values():
        checkpoint()
        old_op = before.ops.get(op.id)
        sources = (behind[tensor].id for tensor in op.inputs if tensor is not None and tensor in behind)
        if old_op is None:
            changes[op.id] = "added"
        elif not _same_op(old_op, op) or any(tensor in tensors for tensor in (*sources, *op.outputs)):
            changes[op.id] = "changed"
    return Diff(changes, tensors)


def _same_array(a: Array | None, b: Array | None) -> bool:
    if a is b:
        return True
    if a is None or b is None:
        return all(array is None or not array.size for array in (a, b))  # an empty vector is as good as none
    return bool(np.array_equal(a, b, equal_nan=a.dtype.kind == "f"))


def _same_quantization(a: Tensor, b: Tensor) -> bool:
    if a.quantization is None or b.quantization is None:
        return a.is_quantized == b.is_quantized
    return all(_same_array(getattr(a.quantization, f), getattr(b.quantization, f)) for f in ("scale", "zero_point"))


def _same_tensor(a: Tensor, b: Tensor) -> bool:
    if a is b:
        return True
    if (a.dtype, a.dynamic_shape, a.is_variable, a.layout) != (b.dtype, b.dynamic_shape, b.is_variable, b.layout):
        return False
    pairs = [(a.buffer.data if a.buffer else None, b.buffer.data if b.buffer else None)]
    if a.sparsity and b.sparsity:
        for x, y in zip(a.sparsity.levels, b.sparsity.levels, strict=False):
            pairs += [(x.segments, y.segments), (x.indices, y.indices)]
    return _same_quantization(a, b) and all(_same_array(*pair) for pair in pairs)


def _same_op(a: Op, b: Op) -> bool:
    if a is b:
        return True
    same_fields = (a.code, a.inputs, a.outputs, a.options) == (b.code, b.inputs, b.outputs, b.options)
    return same_fields and _same_array(a.custom_options, b.custom_options)


def first_changed_weight(before: Model, after: Model) -> Weight | None:
    """A constant that an op of both models sees with other values afterwards, however it is stored."""
    compared = set()
    for op in after.ops.values():
        checkpoint()
        if op.id not in before.ops:
            continue
        for slot in range(len(op.inputs)):
            old, new = _seen(before, before.ops[op.id], slot), _seen(after, op, slot)
            if old is None or (new and (old.id, new.id) in compared):
                continue
            if new is None or not _same_values(old, new):
                return old
            compared.add((old.id, new.id))
    return None


def _seen(model: Model, op: Op, slot: int) -> Weight | None:
    """The constant in an op's slot, following the bias of an FC to the ADD that holds it."""
    is_bias = op.kind == ops.FULLY_CONNECTED and slot == ops.FILTER_OPS[op.kind].bias
    return weights_of(model).of(*(bias_place(model, op) if is_bias else (op, slot)))


def _same_values(a: Weight, b: Weight) -> bool:
    if a.shuffle == b.shuffle and a.tensor.shape == b.tensor.shape and _same_tensor(a.tensor, b.tensor):
        return True
    try:
        old, new = a.values(), b.values()
    except TensorError:
        return False
    is_equal = old.shape == new.shape and (bool((old == new).all()) or _same_array(old, new))
    is_unlabelled_bias = b.tensor.dtype is DType.INT32 and b.tensor.quantization is None  # kernels work out its scales
    return is_equal and (is_unlabelled_bias or _same_quantization(a.tensor, b.tensor))
