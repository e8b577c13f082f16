"""The range and the zeros of each channel of a tensor, over data."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sparsescope.data.feed import Feed
from sparsescope.data.values import to_real
from sparsescope.model import Model, Tensor
from sparsescope.runner.collecting import collect
from sparsescope.runner.engines import Array, Engine


class ChannelStatistics(NamedTuple):
    """Of real values, with an entry per channel. `nonzero` counts values over all `samples`."""

    samples: int
    min: Array
    max: Array
    nonzero: Array

    def merged(self, other: "ChannelStatistics") -> "ChannelStatistics":
        return ChannelStatistics(
            self.samples + other.samples,
            np.minimum(self.min, other.min),
            np.maximum(self.max, other.max),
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
    """By tensor id, as `collect` gathers them. `axes` gives the channel axis of each tensor wanted.

    A tensor that is always empty, or whose number of channels varies, is left out.
    """
    reducers = {tensor: _Channels(model.tensors[tensor], axis) for tensor, axis in axes.items()}
    done = collect(model, feed, reducers, numbers, engine=engine, seconds=seconds)
    return {tensor: channels.found for tensor, channels in done.items() if channels.found and channels.is_even}


class _Channels:
    def __init__(self, tensor: Tensor, axis: int) -> None:
        self._tensor, self._axis = tensor, axis
        self.found: ChannelStatistics | None = None
        self.is_even = True

    def add(self, samples: Sequence[Array]) -> None:
        arrays = [np.atleast_1d(sample).swapaxes(self._axis, -1) for sample in samples if sample.size]
        widths = {array.shape[-1] for array in arrays} | ({self.found.min.size} if self.found else set())
        self.is_even &= len(widths) <= 1
        if arrays and self.is_even:
            rows = to_real(np.concatenate([array.reshape(-1, array.shape[-1]) for array in arrays]), self._tensor)
            found = ChannelStatistics(len(samples), rows.min(0), rows.max(0), np.count_nonzero(rows, 0))
            self.found = self.found.merged(found) if self.found else found
