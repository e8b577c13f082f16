"""Prunes without data: each layer loses its smallest weights, and nothing makes up for them."""

from collections.abc import Hashable, Mapping
from dataclasses import replace

import numpy as np

from sparsescope.analysis.zeros import count_zeros
from sparsescope.model import Tensor
from sparsescope.model.biases import bias_place
from sparsescope.model.kinds import kind_of
from sparsescope.model.weights import Weight
from sparsescope.passes.base import Job
from sparsescope.progress import parallel_map
from sparsescope.solvers.masks import Pattern, largest
from sparsescope.sparse.layout import Mask
from sparsescope.text import percent


def prune(
    job: Job, weights: list[Weight], pattern: Pattern | None, share: float, whys: Mapping[Weight, str] | None = None
) -> None:
    """With no pattern, whole output channels go. `whys` says what kept each weight from being fitted."""
    sharers: dict[Hashable, list[Weight]] = {}
    for weight in weights:
        if pattern is None and _decides_outputs(job, weight):
            job.skipped(weight.tensor, "its channels are the model's outputs")
        else:
            key = weight.tensor.storage_key, weight.tensor.has_zero_point and weight.id
            sharers.setdefault(key, []).append(weight)
    groups = list(sharers.values())
    total = sum(group[0].tensor.dense_bytes for group in groups)
    results = parallel_map(lambda group: masked(group[0], _largest(group[0], pattern, share)), groups, total)
    for group, (contents, zeros) in zip(groups, results, strict=True):
        for weight in group:
            tensor = weight.tensor
            before = percent(count_zeros(weight) / tensor.elements)
            if contents is None:
                job.skipped(tensor, f"at {before} zeros it is already pruned this far")
                continue
            job.edit.set_tensor(tensor.holding(contents))
            if pattern is None:
                silence_biases(job, weight, _live_outputs(replace(weight, tensor=job.edit.tensor(weight.id))))
            how = f"by magnitude, since {whys[weight]}" if whys else "by magnitude, with nothing refitted"
            job.applied(tensor, f"{before} → {percent(zeros / tensor.elements)} zeros, {how}")


def masked(weight: Weight, keep: Mask) -> tuple[Tensor | None, int]:
    """The tensor with all other weights zeroed (None if none changes), and its count of zeros."""
    numbers = weight.numbers(scaled=False)
    filled = numbers.nonzero()
    keep = filled & keep
    kept = int(np.count_nonzero(keep))
    if kept == np.count_nonzero(filled):
        return None, 0
    stored = numbers.stored
    if numbers.zero is None:  # multiplying the bits is several times faster than np.where
        bits = stored.view(f"u{stored.itemsize}")
        values = (bits * keep).view(stored.dtype)
    else:
        values = np.where(keep, stored, numbers.zero).astype(stored.dtype)
    tensor = weight.tensor
    return tensor.with_values(values.view(tensor.dtype.numpy), tensor.layout), tensor.elements - kept


def _largest(weight: Weight, pattern: Pattern | None, share: float) -> Mask:
    magnitude = np.abs(weight.numbers().real())
    if pattern:
        return pattern.keep(magnitude, share)
    return np.broadcast_to(largest(magnitude.sum(_other_axes(weight), keepdims=True), share), magnitude.shape)


def output_axis(weight: Weight) -> int:
    slots = next(kind_of(use.op).filter for use in weight.uses if use.is_filter)
    assert slots is not None
    return min(slots.output_axis, len(weight.tensor.shape) - 1)


def _other_axes(weight: Weight) -> tuple[int, ...]:
    return tuple(axis for axis in range(len(weight.tensor.shape)) if axis != output_axis(weight))


def _live_outputs(weight: Weight) -> Mask:
    return np.asarray(weight.numbers(scaled=False).nonzero().any(_other_axes(weight)))


def silence_biases(job: Job, weight: Weight, is_live: Mask) -> None:
    """A pruned channel that kept its bias would still carry a constant, which may stop it being trimmed."""
    for use in weight.uses:
        bias = job.weights.of(*bias_place(job.model, use.op)) if use.is_filter else None
        if bias and len(bias.uses) == 1 and not bias.is_exposed and bias.tensor.shape[-1:] == is_live.shape:
            values = np.where(is_live, bias.values(), np.zeros(1, bias.tensor.dtype.numpy))
            job.edit.set_tensor(bias.tensor.with_values(values, bias.tensor.layout))


def _decides_outputs(job: Job, weight: Weight) -> bool:
    """Whether the weight's channels reach an output with no other filter in between."""
    model = job.model
    pending = [tensor for use in weight.uses for tensor in use.op.outputs]
    seen = set(pending)
    for tensor in pending:
        if tensor is None:
            continue
        if tensor in model.exposed:
            return True
        for reader, _ in model.readers.get(tensor, ()):
            slots = kind_of(reader).filter
            if slots is None or not slots.mixes_channels:
                pending += [result for result in reader.outputs if result not in seen]
                seen.update(reader.outputs)
    return False
