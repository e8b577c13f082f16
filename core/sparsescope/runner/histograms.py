"""How the values of float tensors are spread over data. They are counted in the child, batch by batch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sparsescope.data.feed import Feed
from sparsescope.isolation import remote
from sparsescope.model import Model, Tensor
from sparsescope.model.pieces import tapped
from sparsescope.progress import checkpoint
from sparsescope.runner.engines import Array, Engine, Program, load
from sparsescope.runner.programs import program_of, time_limit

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
    entry = feed.entry._replace(outputs=[(tensor.name, tensor) for tensor in tensors])
    program = program_of(tapped(model, entry.subgraph, (tensor.id for tensor in tensors)), Engine.XNNPACK, [entry])
    with remote(_Counter, program, seconds=time_limit(model)) as counter:
        done = 0
        for batch in feed.batches(numbers):
            checkpoint(f"Calibrating: sample {done + 1:,} of {len(numbers):,}")
            counter.seconds = time_limit(model, len(batch))
            counter.call(_Counter.add, batch)
            done += len(batch)
        return dict(zip((tensor.id for tensor in tensors), counter.call(_Counter.totals), strict=True))


class _Counter:
    """Lives in the child."""

    def __init__(self, program: Program) -> None:
        self._session, tensors = load(program), len(program.routes[0].outputs)
        self._lows, self._highs = np.zeros(tensors), np.zeros(tensors)
        self._counts = np.zeros((tensors, _BINS), np.int64)

    def add(self, batch: list[list[Array]]) -> None:
        for inputs in batch:
            results = self._session.call(0, inputs)
            np.minimum(self._lows, [values.min(initial=0) for values in results], out=self._lows)
            np.maximum(self._highs, [values.max(initial=0) for values in results], out=self._highs)
            for counts, values in zip(self._counts, results, strict=True):
                counts += np.bincount(_spread_part(values.reshape(-1)).view(np.uint32) >> _LOW_BITS, minlength=_BINS)

    def totals(self) -> list[Histogram]:
        centres = (np.arange(_BINS, dtype=np.uint32) << _LOW_BITS | 1 << _LOW_BITS - 1).view(np.float32)
        return [
            Histogram(float(low), float(high), centres[counts > 0], counts[counts > 0])
            for low, high, counts in zip(self._lows, self._highs, self._counts, strict=True)
        ]


def _spread_part(values: Array) -> Array:
    """Evenly spaced values. The stride has no factor in common with the size, so that every channel is met."""
    stride = max(1, values.size // _COUNTED_PER_SAMPLE)
    while values.size and np.gcd(stride, values.size) > 1:
        stride += 1
    return values[::stride]
