"""Follows channels into and out of ops that multiply their data by a constant filter."""

import math

import numpy as np

from sparsescope.model import Op, Tensor, ops
from sparsescope.model.biases import bias_place
from sparsescope.model.kinds import Filter, kind_of
from sparsescope.model.kinds.passage import Filtered
from sparsescope.model.weights import Weight
from sparsescope.passes.trim.axes import Axis, Need, Part, pinned
from sparsescope.passes.trim.constants import Layer, layer_levels, weighted_sums
from sparsescope.passes.trim.levels import of_channels, only_zeros, with_rank
from sparsescope.passes.trim.moves import Layout, regrouped
from sparsescope.passes.trim.trace import Axes, NotUnderstood, Trace, is_plain_constant, is_readable
from sparsescope.sparse.layout import Array, Mask
from sparsescope.sparse.masks import row_chunks

# One channel would turn per-channel quantization into per-tensor, and select other kernels.
_FEWEST_CHANNELS = 2
# Below these, LiteRT gives packed weights to another kernel, which rounds differently.
_FEWEST_PACKED_ROWS, _FEWEST_PACKED_COLUMNS = 4, 32


def follow_layer(trace: Trace, op: Op, passage: Filtered) -> set[int]:
    slots = kind_of(op).filter
    assert slots is not None
    layer = _layer(trace, op, passage, slots)
    filter_axes = _filter_axes(trace, layer, slots)
    rows, columns = filter_axes[slots.output_axis], filter_axes[slots.input_axis]
    axes, levels = trace.input_axes(op, slots.data), trace.levels.get(layer.data.id)
    if passage.reads_rows:
        axes, levels = regrouped(trace, layer.data, axes, levels, _as_rows(trace, layer, columns.size))
        leading = axes[:-1]
    else:
        for axis in axes[:-1]:
            axis.pin()
        leading = tuple(map(pinned, trace.extents.first[layer.result.id][:-1]))
    channels = axes[-1]
    if rows.size % channels.size if rows is columns else columns.size != channels.size:
        raise NotUnderstood("groups its channels")
    inputs = of_channels(levels, channels.size)
    if layer.is_hybrid:
        trace.note_hybrid_input(op, channels, inputs)
    if layer.bias:
        rows.merge(trace.input_axes(layer.biased_op, layer.bias_slot)[-1])
    if rows is columns:
        sums = _depthwise(trace, layer, rows, channels, inputs)
    else:
        columns.merge(channels)
        sums = _mix(trace, layer, rows, columns, inputs) if trace.reads_values else None
    outputs = None if sums is None else with_rank(layer_levels(layer, sums), len(leading) + 1)
    trace.set_result(layer.result.id, (*leading, rows), outputs)
    if layer.biased_op is not op and op.output is not None:
        trace.bias_adders.add(layer.biased_op.id)
        trace.set_result(op.output, (*leading, rows))
    trace.layers.append(layer)
    return {slots.data}


def _layer(trace: Trace, op: Op, passage: Filtered, slots: Filter) -> Layer:
    data, products = trace.plain(op.input(slots.data)), trace.plain(op.output)
    weight = _constant(trace, op, slots.weights)
    biased_op, slot = bias_place(trace.model, op)
    bias = None if biased_op.input(slot) is None else _constant(trace, biased_op, slot)
    result, extents, shape = trace.plain(biased_op.output), trace.extents.first, weight.tensor.shape
    if len(shape) != (2 if passage.reads_rows else 4) or extents[products.id] != extents[result.id]:
        raise NotUnderstood
    rows = shape[slots.output_axis]
    # litert-torch writes biases such as 1x1x1xN.
    if extents[result.id][-1:] != (rows,) or (bias and not bias.tensor.elements == bias.tensor.shape[-1] == rows):
        raise NotUnderstood
    if weight.tensor.scale_count not in (0, 1, rows):
        raise NotUnderstood
    if not trace.is_fixed(data.id, -1) and not passage.reads_rows:
        raise NotUnderstood("has a dynamic number of channels")
    is_unpadded = not passage.pads(trace.extents.in_first_trial(op))
    return Layer(op, data, result, weight, bias, ops.is_hybrid(trace.model, op), is_unpadded, biased_op, slot)


def _constant(trace: Trace, op: Op, slot: int) -> Weight:
    weight = trace.weights.of(op, slot)
    if weight is None or not weight.tensor.shape:
        raise NotUnderstood("has weights that are not constant")
    if not is_readable(weight):
        raise NotUnderstood("reads shuffled or sparse weights, so trim before that step")
    if not weight.tensor.dtype.bits or (weight.tensor.quantization_details and not _has_blocks_in_rows(trace, weight)):
        raise NotUnderstood(f"has {weight.tensor.dtype} weights that are packed in groups")
    weight.validate()
    return weight


def _grids(weight: Weight) -> list[Tensor]:
    return [grid for grid in (weight.scales, weight.zero_points) if grid]


def _has_blocks_in_rows(trace: Trace, weight: Weight) -> bool:
    shape, details = weight.tensor.shape, weight.tensor.quantization_details
    block = details.fields.get("block_size") if details else None
    if not block or len(shape) != 2 or shape[1] % block or not weight.scales:
        return False
    is_private = all(grid.id not in trace.model.readers and grid.buffer for grid in _grids(weight))
    return is_private and all(grid.shape == (shape[0], shape[1] // block) for grid in _grids(weight))


def _filter_axes(trace: Trace, layer: Layer, slots: Filter) -> Axes:
    axes, tensor = trace.follow_in_place(layer.op, slots.weights, layer.filter), layer.filter.tensor
    for number, axis in enumerate(axes):
        if number in (slots.output_axis, slots.input_axis):
            axis.keep_at_least(_FEWEST_CHANNELS)
        else:
            axis.pin()
    if tensor.dtype.is_packed:
        axes[0].keep_at_least(_FEWEST_PACKED_ROWS)
        axes[-1].keep_at_least(_FEWEST_PACKED_COLUMNS, multiple=8 // tensor.dtype.bits)  # a row fills whole bytes
    for grid in _grids(layer.filter):
        rows, blocks = trace.block_grids.setdefault(grid.id, tuple(map(Axis, grid.shape)))
        axes[0].merge(rows)
        trace.links.append(Part(axes[1], blocks, np.arange(axes[1].size) // (axes[1].size // blocks.size)))
    return axes


def packing_obstacle(weight: Weight, unused: Mask) -> str | None:
    """Why the way in which a filter is stored lets none of these columns go."""
    tensor = weight.tensor
    if weight.scales and not unused.reshape(blocks := weight.scales.shape[-1], -1).all(1).any():
        return f"none of its {tensor.dtype} blocks of {unused.size // blocks} is unused as a whole"
    if tensor.dtype.is_packed and unused.size <= _FEWEST_PACKED_COLUMNS:
        return (
            f"{tensor.dtype} weights with under {_FEWEST_PACKED_COLUMNS} would go to a kernel that rounds differently"
        )
    if tensor.dtype.is_packed and np.count_nonzero(unused) * tensor.dtype.bits < 8:
        return f"a row of {tensor.dtype} weights must fill whole bytes"
    return None


def _as_rows(trace: Trace, layer: Layer, width: int) -> Layout:
    """The shape in which the op reads its input."""
    first, second = (extents[layer.result.id][:-1] for extents in (trace.extents.first, trace.extents.second))
    if math.prod(trace.extents.first[layer.data.id]) % width:
        raise NotUnderstood("groups its channels")
    return Layout((*first, width), (*second, width))


def _depthwise(trace: Trace, layer: Layer, rows: Axis, channels: Axis, inputs: Array) -> Array | None:
    """Gives the real sum of the products of each output channel, where that is constant."""
    index = np.arange(rows.size) // (rows.size // channels.size)
    if channels.size == rows.size:
        rows.merge(channels)
    elif channels.size > 1:
        trace.links.append(Part(rows, channels, index))
    if not trace.reads_values:
        return None
    taps = layer.filter.numbers().real().reshape(-1, rows.size)
    sums: Array = taps.sum(0, np.float64) * (inputs if layer.sums_constants_exactly else only_zeros(inputs))[index]
    sums[~taps.any(0)] = 0
    return None if np.isnan(sums).all() else sums


def _mix(trace: Trace, layer: Layer, rows: Axis, columns: Axis, inputs: Array) -> Array | None:
    """The same, for an op in which every output channel may read every input channel."""
    varied = needed = _used_columns(layer.filter)
    if layer.data.id in trace.levels:
        inputs = inputs if layer.sums_constants_exactly else only_zeros(inputs)
        can_fold = layer.bias is not None and not layer.bias.chain and is_plain_constant(layer.bias)
        trace.foldable[layer.op.id] = foldable = inputs if can_fold else only_zeros(inputs)
        varied, needed = varied & np.packbits(np.isnan(inputs)), needed & np.packbits(np.isnan(foldable))
    if not columns.root.is_whole:
        trace.links.append(Need(rows, columns, needed))
    trace.unused_columns[layer.filter.id] = np.unpackbits(np.bitwise_or.reduce(needed, 0), count=columns.size) == 0
    steady = np.bitwise_or.reduce(varied, 1) == 0
    if not np.count_nonzero(steady):
        return None
    sums = np.full(steady.size, np.nan)
    sums[steady] = weighted_sums(layer, steady, inputs)
    return sums


def _used_columns(weight: Weight) -> Array:
    """For each output channel, a bit per input channel that it multiplies by anything but zero."""
    numbers, shape = weight.numbers(scaled=False), weight.tensor.shape
    parts = []
    for rows in row_chunks(shape[0], weight.tensor.elements // shape[0]):
        used = numbers.part(rows).nonzero()
        parts.append(np.packbits(used if len(shape) == 2 else used.any((1, 2)), axis=1))
    return np.concatenate(parts)
