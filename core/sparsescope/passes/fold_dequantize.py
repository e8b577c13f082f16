"""Replaces DEQUANTIZE of a constant by the float32 constant that it gives."""

from dataclasses import dataclass, replace

import numpy as np

from sparsescope.analysis.zeros import count_zeros
from sparsescope.model import Buffer, DType, Tensor
from sparsescope.model.weights import Weight
from sparsescope.passes.base import LEFT_OUT, Effect, Job, Pass, option
from sparsescope.text import percent, size


class FloatCopies:
    """The float32 form of constants. Tensors that share bytes and quantization share the copy too."""

    def __init__(self) -> None:
        self._buffers: dict[object, Buffer] = {}

    def of(self, weight: Weight) -> Tensor:
        tensor, quantization = weight.tensor, weight.tensor.quantization
        vectors = (quantization.scale, quantization.zero_point) if quantization else ()
        key = (
            tensor.storage_key,
            weight.is_mislabelled_int8,
            weight.scales and weight.scales.buffer,
            weight.zero_points and weight.zero_points.buffer,
            quantization and quantization.axis,
            *(None if vector is None else vector.tobytes() for vector in vectors),
        )
        if key not in self._buffers:
            self._buffers[key] = Buffer.of(DType.FLOAT32.pack(weight.numbers().real().astype(np.float32, copy=False)))
        return replace(tensor, dtype=DType.FLOAT32, buffer=self._buffers[key], quantization=None, sparsity=None)


def fold(job: Job, weight: Weight, copies: FloatCopies) -> None:
    """Folds every DEQUANTIZE that follows the weight."""
    edit, folded = job.edit, copies.of(weight)
    is_read_as_stored = any(not use.goes_through("DEQUANTIZE") for use in weight.uses)
    dequantizers = [op for op in weight.chain if op.kind == "DEQUANTIZE"]
    keeps_id = not is_read_as_stored and not weight.is_exposed
    if keeps_id:  # so that a selection or a diff follows the tensor
        edit.set_tensor(folded)
    for op in dequantizers:
        result = job.model.result(op)
        assert result is not None
        edit.remove(op)
        if keeps_id:
            edit.remove(result)
            for reader, slot in job.model.readers.get(result.id, ()):
                edit.set_input(reader, slot, folded)
        else:
            edit.set_tensor(replace(result, buffer=folded.buffer, shape=folded.shape))


def can_fold(job: Job, weight: Weight) -> bool:
    results = [job.model.result(op) for op in weight.chain if op.kind == "DEQUANTIZE"]
    return bool(results) and all(result and result.dtype is DType.FLOAT32 for result in results)


@dataclass(frozen=True, kw_only=True)
class FoldDequantize(Pass):
    name = "fold-dequantize"
    summary = "Store weights that are dequantized at run time as float32 instead"
    effect = Effect.CLOSE
    when_idle = "no DEQUANTIZE reads a constant"

    min_sparsity: float = option(
        0.0, "Fold only tensors with at least this share of zeros", label="Least share of zeros", least=0, most=1
    )

    def apply(self, job: Job) -> None:
        job.effect = Effect.LOSSLESS  # float32 holds every float16 exactly
        copies = FloatCopies()
        for weight in job.weights:
            tensor = weight.tensor
            if not can_fold(job, weight):
                continue
            if not job.selects_weight(weight):
                job.skipped(tensor, LEFT_OUT)
                continue
            if self.min_sparsity and count_zeros(weight) < self.min_sparsity * tensor.elements:
                job.skipped(tensor, f"it has under {percent(self.min_sparsity)} zeros")
                continue
            if tensor.dtype is not DType.FLOAT16:
                job.changes_rounding()
            fold(job, weight, copies)
            after = DType.FLOAT32.bytes_for(tensor.elements)
            growth = size(after - tensor.stored_bytes)
            job.applied(tensor, f"stored as float32: {growth} more in the file, and no copy in RAM", after=after)
