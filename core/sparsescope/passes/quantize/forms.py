"""The forms in which weights can be stored, and how each op on a target can read them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from enum import Enum
from typing import NamedTuple

import numpy as np

from sparsescope.fitting.layer import STEP_RANGES
from sparsescope.model import DType, Model, Op, Tensor, ops
from sparsescope.model.graph import Subgraph
from sparsescope.model.kinds import Family, kind_of
from sparsescope.model.tensor import quantization
from sparsescope.model.weights import Use, Weight
from sparsescope.passes.quantize.steps import as_int8
from sparsescope.solvers.grids import Grid
from sparsescope.targets import Target, gpu
from sparsescope.targets.kernels import kernel_fault
from sparsescope.targets.rules import ANY

_INT4_LAYERS = ("FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D")
_UNIT = (1.0, 0)


class Form(NamedTuple):
    """`axis` has a scale for each of its places. With None there is one scale, or none for float16."""

    dtype: DType
    axis: int | None = None

    @property
    def grid(self) -> Grid:
        return Grid(*STEP_RANGES[self.dtype], per_output=self.axis is not None)

    def scale_count(self, tensor: Tensor) -> int:
        return 0 if self.dtype.is_float else 1 if self.axis is None else tensor.shape[self.axis]

    def stand_in(self, tensor: Tensor) -> Tensor:
        """The tensor in this form, as far as a target's rules can tell."""
        count = self.scale_count(tensor)
        scales = quantization(np.linspace(1, 2, count), axis=self.axis or 0) if count else None
        return replace(tensor, dtype=self.dtype, quantization=scales, sparsity=None)

    def __str__(self) -> str:
        return str(self.dtype) if self.axis is None else f"per-channel {self.dtype}"


class Way(Enum):
    """How an op gets at stored weights."""

    INT8 = "with int8 activations"
    HYBRID = "with float activations"
    DEQUANTIZED = "behind DEQUANTIZE"
    # The op picks stored rows, and only those are dequantized.
    PICKED = "dequantized after the lookup"


class Storage(NamedTuple):
    form: Form
    ways: dict[Use, Way]


def output_axis(use: Use, tensor: Tensor) -> int | None:
    """The axis that may have a scale for each place, or None if the op does not use the constant as weights."""
    op, kind, rank = use.op, kind_of(use.op), len(tensor.shape)
    if rank < 2:
        return None
    if kind.filter and use.slot == kind.filter.weights and kind.filter.output_axis < rank:
        return kind.filter.output_axis
    if use.slot in kind.factors:
        return rank - 1 if use.slot == 1 and not op.option("adj_y") else rank - 2
    return 0 if use.slot == kind.table or kind.family is Family.RECURRENT else None


def is_weights(weight: Weight) -> bool:
    """Whether the constant holds real numbers that an op multiplies by or looks up."""
    tensor = weight.tensor
    is_real = tensor.dtype.is_float or tensor.is_quantized
    return is_real and any(output_axis(use, tensor) is not None for use in weight.uses)


def has_hybrid_kernels(target: Target) -> bool:
    return target.kernel_table is None and (ANY, ANY) not in target.hybrid_harms


def storages(
    model: Model, target: Target, weight: Weight, uses: Iterable[Use], dtype: DType, is_int8: Callable[[Op], bool]
) -> Iterator[Storage]:
    """The forms of this type that all these uses can read, the most accurate first."""
    tensor, uses = weight.tensor, list(uses)
    axes = dict.fromkeys(output_axis(use, tensor) for use in uses if not dtype.is_float)
    for form in (*(Form(dtype, axis) for axis in axes if axis is not None), Form(dtype)):
        stored = form.stand_in(tensor)
        choose = {True: _int8_way, False: _float_way}
        ways = {use: way for use in uses if (way := choose[is_int8(use.op)](model, target, use, form, stored))}
        if len(ways) == len(uses) and dtype not in target.missing_types:
            yield Storage(form, ways)


def fault_with(target: Target, model: Model, op: Op, changed: Iterable[Tensor]) -> str | None:
    """What the target's table of kernels has against an op, once these tensors replace those with their ids."""
    if target.kernel_table is None:
        return None
    tensors = {t: model.tensors[t] for t in op.inputs + op.outputs if t is not None} | {t.id: t for t in changed}
    fault = kernel_fault(target.kernel_table, target.title, Model((Subgraph(tuple(tensors.values()), (), (), ()),)), op)
    return fault.why if fault else None


def _suits_kernel(use: Use, form: Form, stored: Tensor) -> bool:
    """What every runtime's kernels ask of weights that they read directly."""
    if form.dtype.is_float or form.axis not in (None, output_axis(use, stored)):
        return False
    is_row_packed = use.op.kind in (ops.FULLY_CONNECTED, "EMBEDDING_LOOKUP")
    return form.dtype is not DType.INT4 or not is_row_packed or stored.shape[-1] % 2 == 0


def _int8_way(model: Model, target: Target, use: Use, form: Form, stored: Tensor) -> Way | None:
    op, slots = use.op, kind_of(use.op).filter
    if not _suits_kernel(use, form, stored) or (form.dtype is DType.INT4 and op.kind not in _INT4_LAYERS):
        return None
    if not use.is_filter and form.axis is not None:
        return None
    others = (model.tensors[tensor] for tensor in op.inputs + op.outputs if tensor is not None)
    changed = [as_int8(tensor, _UNIT) for tensor in others if tensor.dtype.is_float or tensor.is_quantized]
    if slots and (bias := model.operand(op, slots.bias)):
        changed.append(replace(as_int8(bias, _UNIT), dtype=DType.INT32))
    changed.append(_in_slot(use, stored))
    return None if fault_with(target, model, op, changed) else Way.INT8


def _float_way(model: Model, target: Target, use: Use, form: Form, stored: Tensor) -> Way | None:
    op = use.op
    can_dequantize = not target.op_harm("DEQUANTIZE", stored)
    if _suits_kernel(use, form, stored) and output_axis(use, stored) is not None:
        if op.kind in ("GATHER", "GATHER_ND"):  # dequantizing the whole table would take all the memory that was saved
            can_pick = form == Form(DType.INT8) and can_dequantize and not target.op_harm(op.kind, stored)
            return Way.PICKED if can_pick else None
        if _runs_hybrid(model, target, use, stored):
            return Way.HYBRID
    if kind_of(op).table is not None and not form.dtype.is_float:
        return None
    is_refused_by_gpu = target.has_gpu and gpu.dequantized_fault(model, stored, use)
    return Way.DEQUANTIZED if can_dequantize and not is_refused_by_gpu else None


def is_misread_table(model: Model, target: Target, weight: Weight) -> bool:
    """Whether a lookup needs other scales than the table has: the GPU one for each row, and Micro only one."""
    lookups = (use for use in weight.uses if use.op.kind == "EMBEDDING_LOOKUP" and use.is_lookup)
    is_direct = weight.tensor.is_quantized and not weight.chain
    return is_direct and any(not _runs_hybrid(model, target, use, weight.tensor) for use in lookups)


def _runs_hybrid(model: Model, target: Target, use: Use, stored: Tensor) -> bool:
    """Under XNNPACK only where that is fast: it runs other layers in float, on weights that it dequantizes once."""
    op = use.op
    if op.kind == "EMBEDDING_LOOKUP" and target.kernel_table:
        return not fault_with(target, model, op, [_in_slot(use, stored)])
    if op.kind == "EMBEDDING_LOOKUP":
        return target.has_xnnpack and not (target.has_gpu and gpu.lookup_fault(model, stored, use))
    if op.kind == "BATCH_MATMUL":
        is_one_matrix = stored.elements == stored.shape[-1] * stored.shape[-2]
        return target.has_xnnpack and use.slot == 1 and is_one_matrix and stored.dtype is DType.INT8
    if not use.is_filter or not has_hybrid_kernels(target) or target.hybrid_harm(op, stored):
        return False
    data = ops.data_input(model, op)
    has_rank = bool(data and data.shape)  # XNNPACK fails on a hybrid op whose input has no stored shape
    return has_rank and (op.kind in (ops.FULLY_CONNECTED, "CONV_2D") or not target.has_xnnpack)


def _in_slot(use: Use, stored: Tensor) -> Tensor:
    slot = use.op.input(use.slot)
    assert slot is not None
    return replace(stored, id=slot)
