"""Sets the smallest weights to zero, to show what a block config would buy before training for it."""

import re
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sparsescope.analysis.zeros import count_zeros
from sparsescope.errors import PassError
from sparsescope.model import Tensor, ops
from sparsescope.model.biases import bias_place
from sparsescope.model.weights import Weight
from sparsescope.passes.base import LEFT_OUT, Effect, Job, Pass, option
from sparsescope.progress import parallel_map
from sparsescope.sparse.layout import UNBLOCKED, Array, Block, Mask, matrix_shape
from sparsescope.text import percent

CHANNELS = "channels"
_LARGEST_GROUP = 64
_SAMPLE = 1 << 14


@dataclass(frozen=True, kw_only=True)
class Prune(Pass):
    name = "prune"
    summary = "Set the smallest weights to zero. This changes the model without retraining, so it costs accuracy"
    effect = Effect.CHANGES
    when_idle = "no FULLY_CONNECTED or convolution has constant weights"

    sparsity: float = option(0.5, "The share of each tensor's weights, blocks or channels to zero", least=0, most=1)
    block: Block = option(UNBLOCKED, "Zero whole blocks of this config")
    pattern: str = option("", "N:M, such as 2:4, keeps N of every M weights; channels zeroes whole output channels")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.pattern and self.block != UNBLOCKED:
            raise PassError("prune: give block or pattern, not both")
        if self.pattern not in ("", CHANNELS) and self._n_of_m is None:
            raise PassError(
                f"prune: pattern must be channels, or N:M with 0 < N < M <= {_LARGEST_GROUP}, not {self.pattern!r}"
            )

    @property
    def _n_of_m(self) -> tuple[int, int] | None:
        match = re.fullmatch(r"(\d{1,3})\s*:\s*(\d{1,3})", self.pattern)
        return (int(match[1]), int(match[2])) if match and 0 < int(match[1]) < int(match[2]) <= _LARGEST_GROUP else None

    def apply(self, job: Job) -> None:
        sharers: dict[Hashable, list[Weight]] = {}
        for weight in job.weights:
            if not weight.is_filter:
                continue
            if obstacle := self._obstacle(job, weight):
                job.skipped(weight.tensor, obstacle)
            else:
                sharers.setdefault((weight.tensor.storage_key, weight.tensor.has_zero_point and weight.id), []).append(
                    weight
                )
        groups = list(sharers.values())
        total = sum(group[0].tensor.dense_bytes for group in groups)
        for group, (contents, zeros) in zip(groups, parallel_map(self._pruned, groups, total), strict=True):
            for weight in group:
                tensor = weight.tensor
                before = percent(count_zeros(weight) / tensor.elements)
                if contents is None:
                    job.skipped(tensor, f"at {before} zeros it is already pruned this far")
                    continue
                job.edit.set_tensor(tensor.holding(contents))
                if self.pattern == CHANNELS:
                    _silence_biases(job, weight)
                job.applied(tensor, f"{before} → {percent(zeros / tensor.elements)} zeros, without retraining")

    def _obstacle(self, job: Job, weight: Weight) -> str | None:
        tensor, group = weight.tensor, self._n_of_m
        if not job.selects_weight(weight):
            return LEFT_OUT
        if weight.shuffle:
            return "it is shuffled; unshuffle it first"
        if len(tensor.shape) < 2 or not tensor.dtype.bits:
            return "it is not a matrix or a filter of numbers"
        if tensor.quantization_details and weight.scales is None:
            return "its kind of quantization has no scales to rank weights by"
        if group and tensor.shape[-1] % group[1]:
            return f"its last dimension, {tensor.shape[-1]}, does not divide into groups of {group[1]}"
        rows, columns = matrix_shape(tensor.shape)
        if self.block.rows > rows or self.block.columns > columns:
            return f"it is smaller than one {self.block} block"
        if self.pattern == CHANNELS and _decides_outputs(job, weight):
            return "its channels are the model's outputs"
        return None

    def _pruned(self, group: list[Weight]) -> tuple[Tensor | None, int]:
        """The tensor with its smallest weights zeroed (None if none changes), and its count of zeros."""
        weight = group[0]
        numbers = weight.numbers()
        filled = numbers.nonzero()
        keep = filled & self._keep(weight, numbers.real())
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

    def _keep(self, weight: Weight, real: Array) -> Mask:
        magnitude = np.abs(real)
        if group := self._n_of_m:
            return _largest_of_each(magnitude.reshape(-1, group[1]), group[0]).reshape(real.shape)
        if self.pattern == CHANNELS:
            axis = _output_axis(weight)
            others = tuple(other for other in range(real.ndim) if other != axis)
            scores = magnitude.sum(others, keepdims=True)
            return np.broadcast_to(_largest(scores, self.sparsity), real.shape)
        scores = magnitude.reshape(matrix_shape(real.shape))
        rows, columns = scores.shape
        scores = _block_means(_block_means(scores, self.block.rows).T, self.block.columns).T
        keep = _largest(scores, self.sparsity)
        if self.block != UNBLOCKED:
            keep = keep.repeat(self.block.columns, 1).repeat(self.block.rows, 0)[:rows, :columns]
        return keep.reshape(real.shape)


def _block_means(scores: Array, side: int) -> Array:
    """Means over runs of `side` rows. A short last run is not at a disadvantage."""
    if side == 1:
        return scores
    sums = scores[::side].copy(order="K")
    for lane in range(1, side):
        part = scores[lane::side]
        sums[: len(part)] += part
    sums[-1] *= side / (len(scores) % side or side)
    return sums


def _largest(scores: Array, sparsity: float) -> Mask:
    """All but the smallest share of the scores. Ties are spread evenly over the tensor."""
    flat = scores.reshape(-1)
    dropped = round(sparsity * flat.size)
    if not dropped:
        return np.ones(scores.shape, bool)
    threshold = _ranked(flat, dropped - 1)
    keep: Mask = ~(flat <= threshold)
    surplus = flat.size - int(np.count_nonzero(keep)) - dropped
    if surplus > 0 and threshold > 0:
        tied = np.flatnonzero(flat == threshold)
        keep[tied[(np.arange(surplus) * (tied.size / surplus)).astype(np.intp)]] = True
    return keep.reshape(scores.shape)


def _ranked(scores: Array, rank: int) -> Any:
    """The score of this rank. A sample brackets it, so that only a sliver of a large tensor is sorted."""
    sample = np.sort(scores[:: scores.size // _SAMPLE | 1])
    middle, slack = rank * sample.size // scores.size, sample.size // 50 + 1
    low, high = sample[max(0, middle - slack)], sample[min(sample.size - 1, middle + slack)]
    for bound in (low, high):  # quantized weights have few distinct scores
        if np.count_nonzero(scores < bound) <= rank < np.count_nonzero(scores <= bound):
            return bound
    below, between = int(np.count_nonzero(scores <= low)), scores[(scores > low) & (scores < high)]
    if not below <= rank < below + between.size:
        below, between = 0, scores
    return np.partition(between, rank - below)[rank - below]


def _largest_of_each(groups: Array, count: int) -> Mask:
    lanes = np.ascontiguousarray(groups.T)
    beaten = np.zeros(lanes.shape, np.uint8)
    for lane in range(len(lanes)):
        for other in range(lane):
            loses = lanes[lane] <= lanes[other]
            beaten[lane] += loses
            beaten[other] += ~loses
    keep: Mask = (beaten < count).T
    return keep


def _output_axis(weight: Weight) -> int:
    is_last = any(use.op.kind in ("DEPTHWISE_CONV_2D", "CONV_3D") for use in weight.uses)
    return len(weight.tensor.shape) - 1 if is_last else 0


def _silence_biases(job: Job, weight: Weight) -> None:
    """A pruned channel that kept its bias would still carry a constant, which may stop it being trimmed."""
    filled = replace(weight, tensor=job.edit.tensor(weight.id)).numbers(scaled=False).nonzero()
    is_live = np.moveaxis(filled, _output_axis(weight), 0).reshape(filled.shape[_output_axis(weight)], -1).any(1)
    for use in weight.uses:
        bias = job.weights.of(*bias_place(job.model, use.op)) if use.is_filter else None
        if bias and len(bias.uses) == 1 and not bias.is_exposed and bias.tensor.shape == is_live.shape:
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
            if reader.kind not in ops.FILTER_OPS or reader.kind == "DEPTHWISE_CONV_2D":
                pending += [result for result in reader.outputs if result not in seen]
                seen.update(reader.outputs)
    return False
