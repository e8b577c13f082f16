"""Removes the channels that tracing found dead from weights, biases, quantization and shapes."""

from dataclasses import replace

import numpy as np

from sparsescope.model import Op, Quantization, Tensor, ops
from sparsescope.model.weights import Weight
from sparsescope.passes.base import LEFT_OUT, Job
from sparsescope.passes.trim.constants import Layer, folded_bias
from sparsescope.passes.trim.tracing import Tracer
from sparsescope.progress import checkpoint
from sparsescope.sparse.layout import Array, Mask
from sparsescope.sparse.masks import nonzero
from sparsescope.sparse.sizing import Occupancy, smallest_layout
from sparsescope.text import counted, dims

Cuts = dict[int, Mask]


class Cutter:
    def __init__(self, job: Job, trace: Tracer) -> None:
        self._job, self._trace = job, trace
        self._cut = trace.liveness.cut
        self._contents: dict[object, Tensor] = {}
        # An upper bound on what new versions of small constants add to the file.
        self.copied_bytes = 0

    def run(self) -> None:
        job, trace = self._job, self._trace
        for tensor in job.model.tensors.values():
            if (keep := self._cut(tensor.id)) is not None:
                job.edit.set_tensor(_shrunk(tensor, {len(tensor.shape) - 1: keep}))
        layers = {layer.biased_op.id: layer for layer in trace.layers}
        for op, slot, axis in trace.operands:
            self._cut_operand(op, slot, self._cut(axis), layers.get(op.id))
        for op in trace.counting_ops:
            self._recount(op)
        for weight in job.weights:
            checkpoint()
            rank = len(weight.tensor.shape)
            axes = {axis: self._cut(trace.axis_of(weight, axis)) for axis in ({0, rank - 1} if rank else ())}
            cuts = {axis: keep for axis, keep in axes.items() if keep is not None}
            if cuts:
                self._cut_in_place(weight, cuts)
            if weight.is_filter:
                self._report(weight, bool(cuts))

    def _cut_in_place(self, weight: Weight, cuts: Cuts) -> None:
        job, tensor = self._job, weight.tensor
        key = tensor.storage_key
        if key not in self._contents:
            values = tensor.values()
            for axis, keep in cuts.items():
                values = values.compress(keep, axis)
            layout = smallest_layout(Occupancy(nonzero(values)), values.itemsize)[0] if tensor.is_sparse else None
            self._contents[key] = tensor.with_values(values, layout)
        contents = self._contents[key]
        job.edit.set_tensor(replace(_shrunk(tensor, cuts), buffer=contents.buffer, sparsity=contents.sparsity))
        for op in weight.chain:
            result = job.model.result(op)
            assert result is not None
            job.edit.set_tensor(_shrunk(replace(result, shape=tensor.shape), cuts))
            if op.kind == "RESHAPE":
                detour = op.with_options("ReshapeOptions", new_shape=contents.shape)
                job.edit.set_op(replace(detour, inputs=op.inputs[:1]))

    def _cut_operand(self, op: Op, slot: int, keep: Mask | None, layer: Layer | None) -> None:
        weight = self._job.weights.of(op, slot)
        assert weight is not None
        folded = self._folded_levels(layer) if layer else None
        if keep is None and folded is None:
            return
        values = folded_bias(layer, folded) if layer and folded is not None else weight.values()
        tensor = weight.tensor
        if keep is not None:
            values, tensor = values.compress(keep, -1), _shrunk(tensor, {values.ndim - 1: keep})
        self._set_constant(op, slot, tensor, values)

    def _folded_levels(self, layer: Layer) -> Array | None:
        """The levels of the input channels that the layer loses, if any of them is not zero."""
        levels = self._trace.foldable.get(layer.op.id)
        keep = self._cut(self._trace.axis_of(layer.filter, -1))
        if levels is None or keep is None:
            return None
        lost = np.where(keep, 0, np.nan_to_num(levels))
        return lost if lost.any() else None

    def _set_constant(self, op: Op, slot: int, tensor: Tensor, values: Array) -> None:
        """Gives one op a changed constant. Any other reader keeps the old one."""
        job, key = self._job, (tensor.dtype, values.tobytes())
        contents = self._contents.get(key) or self._contents.setdefault(key, tensor.with_values(values))
        changed = replace(tensor, buffer=contents.buffer, sparsity=None)
        self.copied_bytes += changed.stored_bytes
        if len(job.model.readers[tensor.id]) == 1 and tensor.id not in job.model.exposed:
            job.edit.set_tensor(changed)
        else:
            job.edit.set_input(op, slot, job.edit.add_tensor(op, changed, f"trimmed_{tensor.id}"))

    def _recount(self, op: Op) -> None:
        job, keep = self._job, self._cut(op.output)
        if keep is None:
            return
        channels = int(np.count_nonzero(keep))
        if op.kind == "DEPTHWISE_CONV_2D":
            job.edit.set_op(job.edit.op(op.id).with_options("DepthwiseConv2DOptions", depth_multiplier=channels))
            return
        if (shape := op.option("new_shape")) and shape[-1] != -1:
            job.edit.set_op(job.edit.op(op.id).with_options("ReshapeOptions", new_shape=(*shape[:-1], channels)))
        owner, slot = self._trace.shape_source(op)
        if (operand := job.model.operand(owner, slot)) is None:
            return
        values = operand.values().copy()
        if op.kind in ("PAD", "PADV2"):
            before, after = values[-1]
            values[-1] = np.count_nonzero(keep[:before]), np.count_nonzero(keep[keep.size - after :])
        elif values.flat[-1] != -1:
            values.flat[-1] = channels
        if not np.array_equal(values, operand.values()):
            self._set_constant(owner, slot, operand, values)

    def _report(self, weight: Weight, is_cut: bool) -> None:
        job, trace, tensor = self._job, self._trace, weight.tensor
        unused = trace.unused_columns.get(weight.id, 0)
        blame = trace.liveness.blame.get(trace.axis_of(weight, -1)) if tensor.shape else None
        if is_cut:
            job.applied(tensor, f"{dims(tensor.shape)} → {dims(job.edit.tensor(tensor.id).shape)}")
        elif not job.selects_weight(weight):
            job.skipped(tensor, LEFT_OUT)
        elif weight.id in trace.stopped_filters:
            job.skipped(tensor, trace.stopped_filters[weight.id])
        elif unused:
            ignored = counted(unused, "column" if weight.uses[0].op.kind == ops.FULLY_CONNECTED else "input channel")
            job.skipped(tensor, f"it ignores {ignored}, but {blame or 'their channels are needed elsewhere'}")
        else:
            job.skipped(tensor, "every channel is used")


def _shrunk(tensor: Tensor, cuts: Cuts) -> Tensor:
    """The tensor's shape and quantization without the cut channels. Its buffer is left to the caller."""
    shape = tuple(int(np.count_nonzero(cuts[a])) if a in cuts else extent for a, extent in enumerate(tensor.shape))
    quantization = tensor.quantization
    if quantization is not None:
        keep = cuts.get(0 if len(shape) == 1 else quantization.axis)
        quantization = quantization if keep is None else _kept_channels(quantization, keep)
    return replace(tensor.reshaped(shape), quantization=quantization)


def _kept_channels(quantization: Quantization, keep: Mask) -> Quantization:
    vectors = {name: getattr(quantization, name) for name in ("scale", "zero_point", "min", "max")}
    per_channel = {name: v[keep] for name, v in vectors.items() if v is not None and v.size == keep.size}
    return replace(quantization, **per_channel)
