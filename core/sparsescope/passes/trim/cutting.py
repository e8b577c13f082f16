"""Removes the channels that tracing found dead from weights, biases, quantization and shapes."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from sparsescope.model import DType, Op, Options, Quantization, Tensor
from sparsescope.model.weights import Weight
from sparsescope.passes.base import LEFT_OUT, Job
from sparsescope.passes.trim.axes import Axis
from sparsescope.passes.trim.constants import Layer, folded_bias
from sparsescope.passes.trim.copies import Copies
from sparsescope.passes.trim.counts import recount
from sparsescope.passes.trim.layers import packing_obstacle
from sparsescope.passes.trim.trace import Axes, Pick, Trace
from sparsescope.passes.trim.tracing import is_multiplied
from sparsescope.progress import checkpoint
from sparsescope.sparse.layout import Array, Mask
from sparsescope.sparse.masks import nonzero
from sparsescope.sparse.sizing import Occupancy, smallest_layout
from sparsescope.text import counted, dims

Cuts = dict[int, Mask]


class Cutter:
    def __init__(self, job: Job, trace: Trace) -> None:
        self._job, self._trace = job, trace
        self._contents: dict[object, Tensor] = {}
        self.copies = Copies(job.edit)

    def run(self) -> None:
        job, trace = self._job, self._trace
        for tensor, axes in trace.axes.items():
            if cuts := _cuts(axes):
                self._narrow(job.model.tensors[tensor], cuts)
        layers = {layer.biased_op.id: layer for layer in trace.layers}
        for op, slot, axes in trace.operands:
            layer = layers.get(op.id)
            self._cut_operand(op, slot, _cuts(axes), layer if layer and slot == layer.bias_slot else None)
        for pick in trace.picks:
            self._gather(pick)
        recount(trace, job.edit, self.copies)
        for tensor, axes in trace.block_grids.items():
            if cuts := _cuts(axes):
                grid = job.model.tensors[tensor]
                job.edit.set_tensor(self.copies.holding(_shrunk(grid, cuts), _kept(grid.values(), cuts)))
        for weight in job.weights:
            checkpoint()
            if cuts := _cuts(trace.stored_axes(weight)):
                self._cut_in_place(weight, cuts)
            if weight.is_filter or (cuts and is_multiplied(weight)):
                self._report(weight, bool(cuts))

    def _narrow(self, tensor: Tensor, cuts: Cuts) -> None:
        """A stored extent that is only a placeholder stays one."""
        if len(tensor.shape) == len(self._trace.extents.first[tensor.id]):
            true = {axis: keep for axis, keep in cuts.items() if tensor.shape[axis] == keep.size}
            self._job.edit.set_tensor(_shrunk(tensor, true))

    def _gather(self, pick: Pick) -> None:
        edit, (op, slot, number, heads) = self._job.edit, pick
        source = self._job.model.operand(op, slot)
        if source is None or heads.cut is None:
            return
        whole = replace(source, shape=self._trace.extents.first[source.id], buffer=None)
        picked = edit.add_tensor(op, _shrunk(whole, {number: heads.cut}), f"trimmed_{source.id}")
        places = self.copies.new(op, DType.INT32, np.flatnonzero(heads.cut))
        edit.add_op(op, "GATHER", [source, places], picked, options=Options("GatherOptions", {"axis": number}))
        edit.set_input(op, slot, picked)

    def _cut_in_place(self, weight: Weight, cuts: Cuts) -> None:
        job, tensor = self._job, weight.tensor
        key, shrunk = tensor.storage_key, _shrunk(tensor, cuts)
        if key not in self._contents:
            values = _kept(tensor.values(), cuts)
            layout = smallest_layout(Occupancy(nonzero(values)), values.itemsize)[0] if tensor.is_sparse else None
            self._contents[key] = shrunk.with_values(values, layout)
        contents = self._contents[key]
        job.edit.set_tensor(shrunk.holding(contents))
        for op in weight.chain:
            result = job.model.result(op)
            assert result is not None
            job.edit.set_tensor(_shrunk(replace(result, shape=tensor.shape), cuts))
            if op.kind == "RESHAPE":
                detour = op.with_options("ReshapeOptions", new_shape=contents.shape)
                job.edit.set_op(replace(detour, inputs=op.inputs[:1]))

    def _cut_operand(self, op: Op, slot: int, cuts: Cuts, layer: Layer | None) -> None:
        weight = self._job.weights.of(op, slot)
        assert weight is not None
        folded = self._folded_levels(layer) if layer else None
        if cuts or folded is not None:
            values = folded_bias(layer, folded) if layer and folded is not None else weight.values()
            self.copies.give(op, slot, _shrunk(weight.tensor, cuts), _kept(values, cuts))

    def _folded_levels(self, layer: Layer) -> Array | None:
        """The levels of the input channels that the layer loses, if any of them is not zero."""
        levels = self._trace.foldable.get(layer.op.id)
        keep = self._trace.stored_axes(layer.filter)[-1].cut
        if levels is None or keep is None:
            return None
        lost = np.where(keep, 0, np.nan_to_num(levels))
        return lost if lost.any() else None

    def _report(self, weight: Weight, is_cut: bool) -> None:
        job, trace, tensor = self._job, self._trace, weight.tensor
        unused = trace.unused_columns.get(weight.id)
        blame = next((axis.root.blame for axis in trace.stored_axes(weight)[-1:]), None)
        if is_cut:
            job.applied(tensor, f"{dims(tensor.shape)} → {dims(job.edit.tensor(tensor.id).shape)}")
        elif not job.selects_weight(weight):
            job.skipped(tensor, LEFT_OUT)
        elif weight.id in trace.stopped_filters:
            job.skipped(tensor, trace.stopped_filters[weight.id])
        elif unused is not None and unused.any():
            ignored = counted(int(unused.sum()), "column" if len(tensor.shape) == 2 else "input channel")
            why = packing_obstacle(weight, unused) or blame or "their channels are needed elsewhere"
            job.skipped(tensor, f"it ignores {ignored}, but {why}")
        elif obstacle := self._held_back.get(next((axis.root for axis in trace.stored_axes(weight)), None)):
            job.skipped(tensor, f"the layer that reads it ignores some channels, but {obstacle}")
        else:
            job.skipped(tensor, "every channel is used")

    @cached_property
    def _held_back(self) -> dict[Axis | None, str | None]:
        """For the input channels of each filter that ignores some, what its storage has against a cut."""
        trace = self._trace
        return {
            trace.stored_axes(layer.filter)[-1].root: packing_obstacle(layer.filter, unused)
            for layer in trace.layers
            if (unused := trace.unused_columns.get(layer.filter.id)) is not None and unused.any()
        }


def _cuts(axes: Axes) -> Cuts:
    return {number: keep for number, axis in enumerate(axes) if not axis.is_whole and (keep := axis.cut) is not None}


def _kept(values: Array, cuts: Cuts) -> Array:
    for axis, keep in cuts.items():
        values = values.compress(keep, axis)
    return values


def _shrunk(tensor: Tensor, cuts: Cuts) -> Tensor:
    """The tensor's shape and quantization without the cut channels. Its buffer is left to the caller."""
    shape = tuple(int(np.count_nonzero(cuts[a])) if a in cuts else extent for a, extent in enumerate(tensor.shape))
    tensor, quantization = tensor.reshaped(shape), tensor.quantization
    if quantization is None or (keep := cuts.get(0 if len(shape) == 1 else quantization.axis)) is None:
        return tensor
    return replace(tensor, quantization=_kept_channels(quantization, keep))


def _kept_channels(quantization: Quantization, keep: Mask) -> Quantization:
    vectors = {name: getattr(quantization, name) for name in ("scale", "zero_point", "min", "max")}
    per_channel = {name: v[keep] for name, v in vectors.items() if v is not None and v.size == keep.size}
    return replace(quantization, **per_channel)
