"""Chooses the form of each weight tensor, stores it so, and connects its readers and their biases."""

from collections.abc import Collection, Hashable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sparsescope.fitting.layer import finest_scales, integer_bias
from sparsescope.model import DType, Model, Op, Tensor, ops
from sparsescope.model.kinds import kind_of
from sparsescope.model.weights import Use, Weight
from sparsescope.passes.base import Job
from sparsescope.passes.quantize.forms import Storage, Way, is_misread_table, storages
from sparsescope.passes.quantize.rounding import rounded
from sparsescope.progress import parallel_map
from sparsescope.sparse.layout import Array
from sparsescope.targets import Target

# What a file spends on a scale with its zero point, on their table, and on one more op with its result.
_SCALE_BYTES, _TABLE_BYTES, _OP_BYTES = 12, 32, 112


class Choice(NamedTuple):
    weight: Weight
    storage: Storage
    # Why the form is not the one asked for, if it is not.
    remark: str = ""


def unreadable(weight: Weight) -> str | None:
    tensor = weight.tensor
    if weight.shuffle:
        return "its weights are shuffled; unshuffle them first"
    if not tensor.dtype.bits or tensor.compression or (tensor.quantization_details and weight.scales is None):
        return "its weights are stored in a way that cannot be undone"
    return None


def computes_in(model: Model, use: Use) -> DType | None:
    result = model.result(use.op)
    return result.dtype if result else None


def choose(model: Model, target: Target, weight: Weight, dtype: DType, int8_ops: Collection[int]) -> Choice | str:
    """The storage nearest to `dtype`, or why the weight stays as it is. `int8_ops` are float ops that turn int8."""
    tensor = weight.tensor
    if reason := unreadable(weight):
        return reason
    turning = [use for use in weight.uses if use.op.id in int8_ops and use.slot == ops.FILTER_SLOT]
    is_tied = any(computes_in(model, use) is DType.INT8 and not use.is_filter for use in weight.uses)
    others = {computes_in(model, use) for use in weight.uses} - {DType.FLOAT32, DType.INT8}
    must_change = bool(turning) or is_misread_table(model, target, weight)
    if not turning:
        if tensor.dtype.bits <= dtype.bits and not must_change:
            return f"it is {DType.INT8 if weight.is_mislabelled_int8 else tensor.dtype} already"
        if others:
            return f"its op computes in {others.pop()}; only float32 and int8 ops are quantized"
        if is_tied or weight.is_exposed:
            return "its values are part of the model's outputs" if weight.is_exposed else "its op sets its scale"
    if any(use.is_filter and _has_varying_bias(model, use) for use in weight.uses):
        return "its integer bias is computed at run time"

    def is_int8(op: Op) -> bool:
        return op.id in int8_ops or model.tensors[op.output or 0].dtype is DType.INT8

    wanted = DType.INT4 if tensor.dtype is DType.INT4 else dtype
    types = (wanted, DType.INT8) if wanted is DType.INT4 and (must_change or tensor.dtype.bits > 8) else (wanted,)
    is_whole = not (others or is_tied or weight.is_exposed) and all(
        use in turning or use.op.id not in int8_ops for use in weight.uses
    )
    reason = f"{target.title} cannot run its op on {wanted} weights"
    for uses in filter(None, (weight.uses if is_whole else (), turning)):
        for storage in (found for kind in types for found in storages(model, target, weight, uses, kind, is_int8)):
            if must_change or _shrinks(weight, storage):
                return Choice(weight, storage, "" if storage.form.dtype is wanted else reason)
            return "it is too small to gain from scales and ops of its own"
    return reason


def _has_varying_bias(model: Model, use: Use) -> bool:
    bias = model.operand(use.op, ops.FILTER_OPS[use.op.kind].bias)
    return bias is not None and bias.dtype.is_integer and bias.id in model.producers


def _shrinks(weight: Weight, storage: Storage) -> bool:
    tensor, form = weight.tensor, storage.form
    is_unpacked = not {Way.DEQUANTIZED, Way.PICKED}.isdisjoint(storage.ways.values())
    before = _file_bytes(
        tensor.dtype, tensor, tensor.scale_count, any(u.goes_through("DEQUANTIZE") for u in weight.uses)
    )
    return _file_bytes(form.dtype, tensor, form.scale_count(tensor), is_unpacked) < before


def _file_bytes(dtype: DType, tensor: Tensor, scales: int, has_op: bool) -> int:
    return dtype.bytes_for(tensor.elements) + _SCALE_BYTES * scales + _TABLE_BYTES * bool(scales) + _OP_BYTES * has_op


class Storing:
    """Comes after the activations, since an integer bias counts steps of its layer's input."""

    def __init__(self, job: Job, *, own_biases: bool) -> None:
        self._job, self._edit, self._model = job, job.edit, job.model
        self._own_biases = own_biases

    def store(self, choices: list[Choice]) -> list[Choice]:
        """Gives those whose values the form could hold."""
        keys = list(map(_contents_key, choices))
        distinct = dict(zip(keys, choices, strict=True))  # weights that share a buffer go on sharing it
        total = sum(choice.weight.tensor.dense_bytes for choice in distinct.values())
        found = parallel_map(lambda choice: rounded(choice.weight, choice.storage.form), [*distinct.values()], total)
        by_key, stored = dict(zip(distinct, found, strict=True)), []
        for choice, key in zip(choices, keys, strict=True):
            contents, finest = by_key[key], self._finest(choice)
            if (
                contents
                and contents.quantization
                and finest is not None
                and (contents.quantization.scale < finest).any()
            ):
                contents = rounded(choice.weight, choice.storage.form, finest)
            if contents:
                self._connect(choice, contents)
                stored.append(choice)
        return stored

    def _finest(self, choice: Choice) -> Array | None:
        """The smallest scales at which the integer biases of all its layers fit."""
        floors = [
            finest_scales(bias, self._data(use.op))
            for use, way in choice.storage.ways.items()
            if way is Way.INT8 and (bias := self._real_bias(use)) is not None
        ]
        if not floors:
            return None
        floor = np.max(floors, 0).astype(np.float32)
        return np.asarray(floor.max(keepdims=True) if choice.storage.form.axis is None else floor)

    def _data(self, op: Op) -> Tensor:
        return self._edit.tensor(self._edit.op(op.id).input(ops.FILTER_OPS[op.kind].data) or 0)

    def _bias(self, use: Use) -> Weight | None:
        slots = kind_of(use.op).filter
        return self._job.weights.of(use.op, slots.bias) if slots and use.is_filter else None

    def _real_bias(self, use: Use) -> Array | None:
        bias, weights = self._bias(use), self._model.operand(use.op, use.slot)
        if bias is None or weights is None:
            return None
        if computes_in(self._model, use) is not DType.INT8:
            return bias.numbers().real().reshape(-1)
        assert weights.quantization is not None and weights.quantization.scale is not None
        data = ops.data_input(self._model, use.op)
        assert data is not None
        return np.asarray(bias.values().reshape(-1) * (data.step[0] * weights.quantization.scale))

    def _connect(self, choice: Choice, contents: Tensor) -> None:
        weight, ways, edit = choice.weight, choice.storage.ways, self._edit
        first = min((use.op for use in ways), key=lambda op: self._model.places[op.id])
        stored = replace(weight.tensor.holding(contents), dtype=contents.dtype, quantization=contents.quantization)
        if len(ways) == len(weight.uses) and not weight.is_exposed:
            edit.set_tensor(stored)
        else:
            stored = edit.add_tensor(first, stored, f"w{stored.id}")
        unpacked = None
        if Way.DEQUANTIZED in ways.values():
            unpacked = edit.add_tensor(first, _as_float(stored), f"f{stored.id}")
            edit.add_op(first, "DEQUANTIZE", [stored], unpacked)
        for use, way in ways.items():
            edit.set_input(use.op, use.slot, unpacked if unpacked and way is Way.DEQUANTIZED else stored)
            if way is Way.PICKED:
                self._dequantize_result(use.op, stored)
            elif use.op.kind == ops.FULLY_CONNECTED and way is Way.HYBRID:
                # As XNNPACK always does. Without it, the plain kernel spends half its steps on the side of zero
                # that a ReLU never reaches.
                edit.set_op(edit.op(use.op.id).with_options("FullyConnectedOptions", asymmetric_quantize_inputs=True))
            self._connect_bias(use, way, stored)

    def _dequantize_result(self, op: Op, table: Tensor) -> None:
        edit = self._edit
        result = edit.tensor(edit.op(op.id).output or 0)
        picked = edit.add_tensor(op, result, f"q{result.id}", dtype=table.dtype, quantization=table.quantization)
        edit.set_op(replace(edit.op(op.id), outputs=(picked.id,)))
        edit.add_op(op, "DEQUANTIZE", [picked], result, after=True, first=True)

    def _connect_bias(self, use: Use, way: Way, weights: Tensor) -> None:
        bias, real = self._bias(use), self._real_bias(use)
        if bias is None or real is None:
            return
        is_own = len(bias.uses) == 1 and not bias.is_exposed
        if way is Way.INT8:
            tensor = integer_bias(replace(bias.tensor, dtype=DType.INT32), real, self._data(use.op), weights)
        elif (self._own_biases and not is_own) or (bias.chain and (way is Way.HYBRID or self._own_biases)):
            tensor = _as_float(bias.tensor).with_values(real.reshape(bias.tensor.shape))
        else:
            return
        if is_own:
            self._edit.set_tensor(tensor)
        else:
            tensor = self._edit.add_tensor(use.op, tensor, f"b{use.op.id}")
        self._edit.set_input(use.op, ops.FILTER_OPS[use.op.kind].bias, tensor)


def _as_float(tensor: Tensor) -> Tensor:
    return replace(tensor, dtype=DType.FLOAT32, quantization=None, buffer=None, sparsity=None)


def _contents_key(choice: Choice) -> Hashable:
    weight, parameters = choice.weight, choice.weight.tensor.quantization
    arrays = (parameters.scale, parameters.zero_point) if parameters else ()
    numbers = tuple(None if array is None else array.tobytes() for array in arrays)
    return weight.tensor.storage_key, weight.scales and weight.scales.buffer, choice.storage.form, numbers
