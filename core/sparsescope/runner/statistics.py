"""Statistics of tensors over data. They are reduced in the child, so memory does not grow with the data."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sparsescope.data.feed import Feed
from sparsescope.data.values import to_real
from sparsescope.errors import InputError
from sparsescope.isolation import remote
from sparsescope.model import Model, Tensor
from sparsescope.model.pieces import tapped
from sparsescope.progress import checkpoint
from sparsescope.runner.engines import Array, Engine, Program, load
from sparsescope.runner.programs import program_of, time_limit
from sparsescope.runner.work import batches_within
from sparsescope.text import size

_HELD_BYTES = 4 << 20
_LARGEST_SAMPLE_BYTES = 2 << 30


class ChannelStatistics(NamedTuple):
    """Of real values, with an entry per channel. Each channel had `values` values in `samples` samples."""

    samples: int
    values: int
    min: Array
    max: Array
    sum: Array
    nonzero: Array

    @property
    def mean(self) -> Array:
        return self.sum / self.values

    @property
    def nonzero_share(self) -> Array:
        return self.nonzero / self.values

    def merged(self, other: "ChannelStatistics") -> "ChannelStatistics":
        return ChannelStatistics(
            self.samples + other.samples,
            self.values + other.values,
            np.minimum(self.min, other.min),
            np.maximum(self.max, other.max),
            self.sum + other.sum,
            self.nonzero + other.nonzero,
        )


def channel_statistics(
    model: Model,
    feed: Feed,
    axes: Mapping[int, int],
    numbers: Sequence[int] | None = None,
    *,
    engine: Engine = Engine.XNNPACK,
    seconds: float = math.inf,
) -> dict[int, ChannelStatistics]:
    """By tensor id. `axes` gives the channel axis of each tensor wanted, all in the subgraph that `feed` is for.

    It takes the samples with these numbers, or all, or the first that fit in `seconds`. A tensor that is always
    empty, or whose number of channels varies, is left out. Raises SparsescopeError if the model does not run.
    """
    tensors = [model.tensors[tensor] for tensor in axes]
    if (needed := sum(tensor.dense_bytes for tensor in tensors)) > _LARGEST_SAMPLE_BYTES:
        raise InputError(f"its layers' outputs take {size(needed)}; the limit is {size(_LARGEST_SAMPLE_BYTES)}")
    entry = feed.entry._replace(outputs=[(tensor.name, tensor) for tensor in tensors])
    program = program_of(tapped(model, entry.subgraph, axes), engine, [entry])
    with remote(_Collector, program, tensors, dict(axes), seconds=time_limit(model)) as collector:
        done, count = 0, feed.count if numbers is None else len(numbers)
        for batch in batches_within(feed.batches(numbers), seconds):
            checkpoint(f"Gathering statistics: sample {done + 1:,} of {count:,}")
            collector.seconds = time_limit(model, len(batch))
            collector.call(_Collector.add, batch)
            done += len(batch)
        return collector.call(_Collector.totals)


class _Collector:
    """Lives in the child."""

    def __init__(self, program: Program, tensors: list[Tensor], axes: dict[int, int]) -> None:
        self._session, self._tensors, self._axes = load(program), tensors, axes
        self._found: dict[int, ChannelStatistics] = {}
        self._uneven: set[int] = set()

    def add(self, batch: list[list[Array]]) -> None:
        held = []
        for number, inputs in enumerate(batch, 1):
            held.append(self._session.call(0, inputs))
            if number == len(batch) or len(held) * sum(array.nbytes for array in held[0]) > _HELD_BYTES:
                for tensor, samples in zip(self._tensors, zip(*held, strict=True), strict=True):
                    self._reduce(tensor, samples)
                held = []

    def totals(self) -> dict[int, ChannelStatistics]:
        return {tensor: found for tensor, found in self._found.items() if tensor not in self._uneven}

    def _reduce(self, tensor: Tensor, samples: Sequence[Array]) -> None:
        axis, earlier = self._axes[tensor.id], self._found.get(tensor.id)
        arrays = [np.atleast_1d(sample).swapaxes(axis, -1) for sample in samples if sample.size]
        widths = {array.shape[-1] for array in arrays} | ({earlier.min.size} if earlier else set())
        if len(widths) > 1:
            self._uneven.add(tensor.id)
        elif arrays:
            rows = to_real(np.concatenate([array.reshape(-1, array.shape[-1]) for array in arrays]), tensor)
            sums, nonzero = rows.sum(0, np.float64), np.count_nonzero(rows, 0)
            found = ChannelStatistics(len(samples), len(rows), rows.min(0), rows.max(0), sums, nonzero)
            self._found[tensor.id] = earlier.merged(found) if earlier else found
