"""Stores pruned weights for TFLite Micro's op TFLM_DECODE, and takes any of its forms back."""

from dataclasses import replace

from sparsescope.analysis.arena import arena_of
from sparsescope.analysis.cost import multiply_adds
from sparsescope.model import DType, Tensor
from sparsescope.model.packed import DECODE, DECODED_TYPES, pack_pruned
from sparsescope.model.weights import Weight
from sparsescope.passes.base import LEFT_OUT, Job
from sparsescope.passes.wiring import keep_only_if_smaller
from sparsescope.text import amount, percent, size

# What the op, its two constants and their buffers take in a file, beyond their data.
_TABLE_BYTES = 200


def pack(job: Job) -> None:
    if DECODE not in job.target.custom_ops:
        job.note("model", f"{job.target.title} lacks the op {DECODE}; decode=true is for the target micro")
        return
    saved = sum(_pack_one(job, weight) for weight in job.weights if weight.is_filter)
    keep_only_if_smaller(job, saved)
    if any(record.applied for record in job.records):
        before, after = arena_of(job.model).total, arena_of(job.edit.finish()).total
        trade = f"about {size(saved)} less flash, and an arena of {after:,} bytes in place of {before:,}"
        job.note("model", f"{trade}. The op {DECODE} needs a recent build of TFLite Micro", applied=True)


def _pack_one(job: Job, weight: Weight) -> int:
    """The bytes that it saves."""
    tensor = weight.tensor
    if why := _why_not(job, weight):
        job.skipped(tensor, why)
        return 0
    numbers = weight.numbers(scaled=False)
    kept = numbers.nonzero()
    arrays = pack_pruned(numbers.stored, kept)
    packed, zeros = sum(array.size for array in arrays), percent(1 - kept.mean())
    if packed + _TABLE_BYTES >= tensor.stored_bytes:
        job.skipped(tensor, f"with {zeros} zeros, a bit for each weight would save nothing")
        return 0
    edit, use = job.edit, weight.uses[0]
    sources = []
    for array, role in zip(arrays, ("mask", "values"), strict=True):
        like = Tensor(-1, "", DType.UINT8, array.shape).with_values(array)
        sources.append(edit.add_tensor(use.reader, like, f"{role}_{tensor.id}"))
    edit.set_tensor(replace(tensor, buffer=None))
    edit.add_op(use.reader, "CUSTOM", sources, tensor, custom_code=DECODE)
    work = (
        f"{amount(tensor.elements)} weights are expanded for {amount(multiply_adds(job.model, use.op))} multiply-adds"
    )
    job.applied(tensor, f"{zeros} zeros: on each run, {work}, into {size(tensor.dense_bytes)} of arena", after=packed)
    return tensor.stored_bytes - packed - _TABLE_BYTES


def _why_not(job: Job, weight: Weight) -> str:
    tensor = weight.tensor
    axis = tensor.quantization.axis if tensor.quantization and tensor.scale_count else 0
    has_odd_axis = axis != 0 and (axis != len(tensor.shape) - 1 or tensor.scale_count == 1)
    has_odd_zero = tensor.has_zero_point and tensor.dtype is not DType.INT8
    # Firmware may give the op one buffer for all results, which the next use of the op overwrites.
    is_shared = len(job.model.readers[tensor.id]) > 1 or len(job.weights.sharers[tensor.buffer]) > 1
    reasons = {
        LEFT_OUT: not job.selects_weight(weight),
        f"it is already stored for {DECODE}": weight.packed is not None,
        "it is sparse or shuffled; put densify or unshuffle first": tensor.sparsity is not None or bool(weight.shuffle),
        f"{DECODE} cannot give {tensor.dtype}": tensor.dtype not in DECODED_TYPES,
        f"{DECODE} cannot give its quantization": has_odd_axis or has_odd_zero or bool(tensor.quantization_details),
        "more than one op reads it": is_shared,
        "it is a variable, an input or an output": tensor.is_variable or tensor.id in job.model.exposed,
    }
    return next((reason for reason, holds in reasons.items() if holds), "")


def unpack(job: Job) -> None:
    """An op goes only as a whole, with all of its results."""
    packed = {weight.id: weight for weight in job.weights if weight.packed}
    for op in dict.fromkeys(weight.packed.op for weight in packed.values() if weight.packed):
        weights = [packed[tensor] for tensor in op.outputs if tensor is not None]
        errors = [str(weight.unreadable) for weight in weights if weight.unreadable]
        if errors or not all(map(job.selects_weight, weights)):
            for weight in weights:
                job.skipped(weight.tensor, errors[0] if errors else LEFT_OUT)
            continue
        job.edit.remove(op)
        for weight in weights:
            job.edit.set_tensor(replace(weight.tensor, packed_bytes=0))
            job.applied(weight.tensor, f"stored dense, without {DECODE}")
