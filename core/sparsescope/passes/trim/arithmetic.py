"""Follows channels through ops that combine their inputs: element by element, or as matrices."""

import math
from functools import reduce

import numpy as np

from sparsescope.model import Op, Tensor
from sparsescope.model.kinds.passage import Elementwise, Keeps, MatrixProduct
from sparsescope.passes.trim.axes import Axis
from sparsescope.passes.trim.levels import (
    MOST_LEVELS,
    activated,
    carried,
    common_along,
    of_channels,
    only_zeros,
    varying,
    with_rank,
)
from sparsescope.passes.trim.trace import LARGEST_COPY, Axes, NotUnderstood, Pick, Trace, is_readable
from sparsescope.sparse.layout import Array, Mask

# A constant that scales or shifts channels or heads is no larger. Masks and tables of positions often are.
_LARGEST_GATE = 1 << 14


def follow_elementwise(trace: Trace, op: Op, passage: Elementwise) -> set[int]:
    inputs, result = [trace.plain(tensor) for tensor in op.inputs], trace.plain(op.output)
    if len(inputs) == 1:
        axes = trace.input_axes(op, 0)
    elif inputs and not any(_may_have_any_rank(trace, tensor) for tensor in inputs):
        axes = _broadcast(trace, [(tensor, _operand_axes(trace, op, slot)) for slot, tensor in enumerate(inputs)])
    else:
        raise NotUnderstood("has an operand of unknown shape")
    levels = _elementwise_levels(trace, passage, inputs, result) if trace.reads_values else None
    trace.set_result(result.id, axes, None if levels is None else activated(with_rank(levels, len(axes)), op))
    return set(range(len(inputs)))


def _operand_axes(trace: Trace, op: Op, slot: int) -> Axes:
    """A bias per head that all layers share, as in T5, must not make them keep the same heads."""
    tensor = trace.plain(op.inputs[slot])
    shape = trace.extents.first[tensor.id]
    number = len(shape) - 3  # the last axis of a batch of matrices
    heads = _heads_beside(trace, op, tensor) if number >= 0 and shape[number] > 1 else None
    if heads is None or heads.size != shape[number] or not _stays_whole(trace, tensor, number):
        return trace.input_axes(op, slot)
    trace.pin(tensor.id, trace.needs_all(op))
    trace.picks.append(Pick(op, slot, number, heads))
    own = trace.axes_of(tensor.id)
    return *own[:number], heads, *own[number + 1 :]


def _heads_beside(trace: Trace, op: Op, tensor: Tensor) -> Axis | None:
    """The heads of another input, if some of them could go."""
    others = (trace.axes.get(other, ()) for other in op.inputs if other is not None and other != tensor.id)
    batches = (axes[-3].root for axes in others if len(axes) > 2)
    return next((axis for axis in batches if axis.holds_heads and not axis.is_whole), None)


def _stays_whole(trace: Trace, tensor: Tensor, axis: int) -> bool:
    if weight := trace.weights.behind.get(tensor.id):
        return len(weight.uses) > 1 and not weight.chain and weight.tensor.stored_bytes > LARGEST_COPY
    return trace.is_fixed(tensor.id, axis) and trace.axes_of(tensor.id)[axis].root.is_whole


def _may_have_any_rank(trace: Trace, tensor: Tensor) -> bool:
    is_known = tensor.id in trace.weights.behind or tensor.id in trace.extents.values
    return not (is_known or tensor.has_rank or trace.extents.first[tensor.id])


def _broadcast(trace: Trace, inputs: list[tuple[Tensor, Axes]]) -> Axes:
    """Merges the axes that meet, counted from the last of those given. An axis of one place meets none."""
    rank = max(len(axes) for _, axes in inputs)
    met: list[Axis | None] = [None] * rank
    for tensor, axes in inputs:
        for number, axis in enumerate(axes):
            if axis.size == 1 and trace.is_fixed(tensor.id, number):
                continue
            place = rank - len(axes) + number
            if other := met[place]:
                other.merge(axis)
            if other is None or other.size == 1:
                met[place] = axis
    return tuple([axis or Axis(1) for axis in met])


def _elementwise_levels(trace: Trace, passage: Elementwise, inputs: list[Tensor], result: Tensor) -> Array | None:
    found = [trace.levels.get(tensor.id) for tensor in inputs]
    if not passage.zero_wins and all(levels is None for levels in found):
        return None
    if passage.function is None:
        return carried(found[0], passage, inputs[0], result) if len(inputs) == 1 else None
    found = [_gate(trace, tensor) if levels is None else levels for tensor, levels in zip(inputs, found, strict=True)]
    if not _may_be_known(found, passage):
        return None
    known = [varying(0) if levels is None else levels for levels in found]
    if math.prod(np.broadcast_shapes(*(levels.shape for levels in known))) > MOST_LEVELS:
        return None
    if not result.dtype.is_float:
        if passage.keeps_quantized is Keeps.NOTHING:
            return None
        known = [only_zeros(levels) for levels in known]
    with np.errstate(all="ignore"):
        combined = np.asarray(passage.function(*known))
    return np.where(reduce(np.logical_or, [a == 0 for a in known]), 0.0, combined) if passage.zero_wins else combined


def _may_be_known(found: list[Array | None], passage: Elementwise) -> bool:
    known = [levels for levels in found if levels is not None]
    return len(known) == len(found) or (passage.zero_wins and not all(levels.all() for levels in known))


def _gate(trace: Trace, tensor: Tensor) -> Array | None:
    weight = trace.weights.behind.get(tensor.id)
    if weight is None or weight.tensor.elements > _LARGEST_GATE or not is_readable(weight):
        return None
    is_real = weight.tensor.dtype.is_float or weight.tensor.dtype.is_integer
    return np.asarray(weight.numbers().real(), np.float64) if is_real else None


def follow_matrix_product(trace: Trace, op: Op, passage: MatrixProduct) -> set[int]:
    left, right, result = trace.plain(op.input(0)), trace.plain(op.input(1)), trace.plain(op.output)
    flips = [bool(op.option(name)) for name in passage.transposed_by]
    *left_batch, rows, inner = _flipped(trace.input_axes(op, 0, in_place=True), flips[0])
    *right_batch, other_inner, columns = _flipped(trace.input_axes(op, 1, in_place=True), flips[1])
    batch = _broadcast(trace, [(left, tuple(left_batch)), (right, tuple(right_batch))])
    for axis in batch:
        axis.root.holds_heads = True
    inner.merge(other_inner)
    columns.keep_at_least(2)
    left_zeros, right_zeros = _zeros(trace, left, flips[0]), _zeros(trace, right, flips[1])
    is_idle = _everywhere(left_zeros) | _everywhere(right_zeros.swapaxes(-1, -2))
    trace.pin_places(inner, np.ones(inner.size, bool) & ~is_idle, trace.needs_all(op))
    is_hybrid = left.is_quantized != right.is_quantized
    if is_hybrid:
        trace.note_hybrid_input(op, inner, of_channels(np.where(_everywhere(left_zeros), 0.0, np.nan), inner.size))
    levels = np.where(left_zeros.all(-1, keepdims=True) | right_zeros.all(-2, keepdims=True), 0.0, np.nan)
    if left.id in trace.shares and not flips[0] and not is_hybrid and right.id in trace.levels:
        # A weighted average of equal values is that value.
        values = trace.levels[right.id].swapaxes(-1, -2) if flips[1] else trace.levels[right.id]
        levels = np.where(levels == 0, 0.0, common_along(values, [-2]))
    trace.set_result(result.id, (*batch, rows, columns), levels)
    return {0, 1}


def _flipped(axes: Axes, flips: bool) -> Axes:
    return (*axes[:-2], axes[-1], axes[-2]) if flips else axes


def _zeros(trace: Trace, tensor: Tensor, flips: bool) -> Mask:
    weight = trace.weights.behind.get(tensor.id)
    if weight and trace.reads_values and is_readable(weight):
        zeros = ~weight.numbers(scaled=False).nonzero()
    else:
        zeros = trace.levels.get(tensor.id, varying(len(trace.extents.first[tensor.id]))) == 0
    return zeros.swapaxes(-1, -2) if flips else zeros


def _everywhere(zeros: Mask) -> Mask:
    """For each place of the last axis."""
    return np.asarray(zeros.all(tuple(range(zeros.ndim - 1))))
