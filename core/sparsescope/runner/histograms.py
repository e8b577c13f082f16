"""How the values of float tensors are spread over data."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sparsescope.data.feed import Feed
from sparsescope.model import Model, Tensor
from sparsescope.runner.collecting import collect
from sparsescope.runner.engines import Array

# A value's bin is the high bits of its float32, which gives 32 bins to each power of two with no range known ahead.
_LOW_BITS = 18
_BINS = 1 << 32 - _LOW_BITS
_COUNTED_PER_SAMPLE = 1 << 14


class Histogram(NamedTuple):
    """`low` and `high` are exact, and enclose zero. The counts are of a fair part of the values."""

    low: float
    high: float
    centres: Array
    counts: Array


def histograms(model: Model, feed: Feed, tensors: Sequence[Tensor], numbers: Sequence[int]) -> dict[int, Histogram]:
    """By id, for float32 tensors of the subgraph that `feed` is for. Raises SparsescopeError."""
    counters = collect(model, feed, {tensor.id: _Counter() for tensor in tensors}, numbers)
    return {tensor: counter.histogram() for tensor, counter in counters.items()}


class _Counter:
    def __init__(self) -> None:
        self._low = self._high = np.float32(0)
        self._counts = np.zeros(_BINS, np.int32)

    def add(self, samples: Sequence[Array]) -> None:
        for values in samples:
            self._low = np.minimum(self._low, values.min(initial=0))
            self._high = np.maximum(self._high, values.max(initial=0))
        counted = np.concatenate([_spread_part(values.reshape(-1)) for values in samples])
        self._counts += np.bincount(counted.view(np.uint32) >> _LOW_BITS, minlength=_BINS)

    def histogram(self) -> Histogram:
        bins = np.flatnonzero(self._counts).astype(np.uint32)
        centres = (bins << _LOW_BITS | 1 << _LOW_BITS - 1).view(np.float32)
        return Histogram(float(self._low), float(self._high), centres, self._counts[bins].astype(np.int64))


def _spread_part(values: Array) -> Array:
    """Evenly spaced values. The stride has no factor in common with the size, so that every channel is met."""
    stride = max(1, values.size // _COUNTED_PER_SAMPLE)
    while values.size and np.gcd(stride, values.size) > 1:
        stride += 1
    return values[::stride]
