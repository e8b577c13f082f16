"""Gathers how a tensor's values are spread over data, and finds the int8 range with the least squared error."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from sparsescope.data.values import to_real
from sparsescope.model import Tensor
from sparsescope.passes.quantize.steps import STEPS, Range
from sparsescope.sparse.layout import Array

# A value's bin is the high bits of its float32, which gives 32 bins to each power of two with no range known ahead.
_LOW_BITS = 18
_BINS = 1 << 32 - _LOW_BITS
_COUNTED_PER_SAMPLE = 1 << 14
_SHARES = np.linspace(1, 0.3, 36)
# The limits tried for a pool are powers of this, from the peak down to about a third of it.
_LIMIT_RATIO, _LIMITS = 2 ** (1 / 8), 14
# The error of clipping comes from rare samples, and unseen data holds worse ones.
_CLIPPING_WEIGHT = 2


class Extremes:
    """The exact range, which encloses zero."""

    def __init__(self) -> None:
        self.low = self.high = 0.0

    def add(self, samples: Sequence[Array]) -> None:
        for values in samples:  # numpy's minimum keeps a NaN, as Python's does not
            self.low = float(np.minimum(self.low, values.min(initial=0)))
            self.high = float(np.maximum(self.high, values.max(initial=0)))

    def best_range(self) -> Range:
        return self.low, self.high


class Histogram(Extremes):
    """Of a fair part of a float32 tensor's values."""

    def __init__(self) -> None:
        super().__init__()
        self._counts = np.zeros(_BINS, np.int32)

    def add(self, samples: Sequence[Array]) -> None:
        super().add(samples)
        counted = np.concatenate([_spread_part(values.reshape(-1)) for values in samples])
        self._counts += np.bincount(counted.view(np.uint32) >> _LOW_BITS, minlength=_BINS)

    def best_range(self) -> Range:
        """Cutting off rare large values buys finer steps for all the others."""
        bins = np.flatnonzero(self._counts).astype(np.uint32)
        centres, counts = (bins << _LOW_BITS | 1 << _LOW_BITS - 1).view(np.float32), self._counts[bins]
        lows, highs, centres = self.low * _SHARES, self.high * _SHARES, np.clip(centres, self.low, self.high)
        below = np.square(np.maximum(lows[:, None] - centres, 0)) @ counts
        above = np.square(np.maximum(centres - highs[:, None], 0)) @ counts
        rounded = counts[np.abs(centres) > np.finfo(np.float32).tiny].sum()  # zero is always exact
        errors = below[:, None] + above + rounded * _rounding_error(highs - lows[:, None])
        low, high = np.unravel_index(errors.argmin(), errors.shape)
        return float(lows[low]), float(highs[high])


class Averages(Extremes):
    """For the input of a pool over the whole image, where only the error of each channel's average counts."""

    def __init__(self, tensor: Tensor) -> None:
        super().__init__()
        self._tensor, self._rounded = tensor, 0
        self._clipping_errors: defaultdict[float, float] = defaultdict(float)

    def add(self, samples: Sequence[Array]) -> None:
        images = [to_real(values, self._tensor) for values in samples]
        super().add(images)
        for image in images:
            peak = np.abs(image).max(initial=0)
            self._rounded += int(np.count_nonzero(image.any((1, 2))))
            for limit in (limit for limit in self._limits() if limit < peak):
                lost = (image - np.clip(image, -limit, limit)).mean((1, 2), np.float64)
                self._clipping_errors[limit] += float(np.square(lost).sum())

    def best_range(self) -> Range:
        ranges = {limit: (max(self.low, -limit), min(self.high, limit)) for limit in self._limits()}

        def error(limit: float) -> float:
            low, high = ranges[limit]
            return float(_CLIPPING_WEIGHT * self._clipping_errors[limit] + self._rounded * _rounding_error(high - low))

        return ranges[min(ranges, key=error)] if ranges else (self.low, self.high)

    def _limits(self) -> list[float]:
        """The peak only grows, so a limit that is listed last was tried on every sample that passes it."""
        peak = max(-self.low, self.high)
        if not 0 < peak < math.inf:
            return []
        top = math.ceil(math.log(peak, _LIMIT_RATIO))
        return [_LIMIT_RATIO**power for power in range(top, top - _LIMITS, -1)]


def _rounding_error(width: Array | float) -> Array:
    return np.asarray(np.square(width / STEPS) / 12)


def _spread_part(values: Array) -> Array:
    """Evenly spaced values. The stride has no factor in common with the size, so that every channel is met."""
    stride = max(1, values.size // _COUNTED_PER_SAMPLE)
    while values.size and np.gcd(stride, values.size) > 1:
        stride += 1
    return values[::stride]
