"""Finds, from their values, which channels of a tensor are left in a trimmed copy of it."""

from collections.abc import Sequence

import numpy as np

from sparsescope.runner.engines import Array

_FEATURES = 256
_LARGEST_TABLE = 1 << 25


def aligned(whole: Sequence[Array], trimmed: Sequence[Array]) -> list[Array] | None:
    """The samples of `whole`, cut to the shape of `trimmed`. None if no cut along one axis gives that shape."""
    pairs = list(zip(whole, trimmed, strict=True))
    if all(a.size == b.size for a, b in pairs):
        return [a.reshape(b.shape) for a, b in pairs]
    if any(a.ndim != b.ndim or not b.size for a, b in pairs):
        return None
    cuts = {(axis, x, y) for a, b in pairs for axis, (x, y) in enumerate(zip(a.shape, b.shape, strict=True)) if x != y}
    axis, before, after = cuts.pop()
    if cuts or after > before or before * after > _LARGEST_TABLE:
        return None
    kept = _nearest_in_order(_features(whole, axis), _features(trimmed, axis))
    return [a.take(kept, axis) for a in whole]


def _features(samples: Sequence[Array], axis: int) -> Array:
    """A column per channel, with its values summed into a few rows."""
    rows = np.concatenate([np.moveaxis(a, axis, -1).reshape(-1, a.shape[axis]) for a in samples])
    starts = np.unique(np.linspace(0, len(rows), _FEATURES, endpoint=False).astype(np.intp))
    return np.nan_to_num(np.add.reduceat(rows, starts, dtype=np.float64), posinf=0, neginf=0)


def _nearest_in_order(whole: Array, trimmed: Array) -> Array:
    """Trimming keeps the order of channels, so this is the cheapest rising path through the table of distances."""
    costs = np.square(whole).sum(0) - 2 * trimmed.T @ whole
    costs -= costs.min(1, keepdims=True)  # so that rounding in the sums below cannot drown small differences
    for channel in range(1, len(costs)):
        costs[channel, 0] = np.inf
        costs[channel, 1:] += np.minimum.accumulate(costs[channel - 1])[:-1]
    kept = np.empty(len(costs), np.intp)
    end = whole.shape[1]
    for channel in reversed(range(len(costs))):
        kept[channel] = end = int(costs[channel, :end].argmin())
    return kept
