"""Values that are the same whatever the input.

An array of "levels" has the rank of its tensor, with an extent of 1 along each axis where nothing changes. It holds
the real value, or NaN where that varies. None stands for all NaN.
"""

from collections.abc import Iterable

import numpy as np

from sparsescope.model import Op, Tensor
from sparsescope.model.biases import ACTIVATION
from sparsescope.model.kinds.passage import Keeps, Passage
from sparsescope.sparse.layout import Array

MOST_LEVELS = 1 << 20
_CLAMPS = {"RELU": (0, np.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1)}


def only_zeros(levels: Array) -> Array:
    return np.where(levels == 0, 0.0, np.nan)


def activated(levels: Array, op: Op) -> Array:
    """The levels after the op's fused activation."""
    activation = op.option(ACTIVATION, "NONE")
    if activation == "NONE":
        return levels
    return np.clip(levels, *_CLAMPS[activation]) if activation in _CLAMPS else levels * np.nan


def varying(rank: int) -> Array:
    return np.full((1,) * rank, np.nan)


def with_rank(levels: Array, rank: int) -> Array:
    return levels.reshape((1,) * (rank - levels.ndim) + levels.shape)


def common_along(levels: Array, axes: Iterable[int]) -> Array:
    """The value that all places along these axes have, where they agree."""
    along = tuple(axis for axis in axes if levels.shape[axis] > 1)
    if not along:
        return levels
    low, high = levels.min(along, keepdims=True), levels.max(along, keepdims=True)
    return np.where(low == high, low, np.nan)


def of_channels(levels: Array | None, channels: int) -> Array:
    """One level for each place of the last axis."""
    if levels is None:
        return np.full(channels, np.nan)
    levels = common_along(levels, range(levels.ndim - 1)).reshape(-1)
    return levels if levels.size == channels else np.full(channels, levels[0])


def compact(levels: Array) -> Array | None:
    is_known = np.isfinite(levels)
    if not is_known.any():
        return None
    levels = np.where(is_known, levels, np.nan)
    for axis in range(levels.ndim - 1):
        if levels.shape[axis] > 1:
            first = levels.take([0], axis)
            if np.array_equal(np.broadcast_to(first, levels.shape), levels, equal_nan=True):
                levels = first
    return levels


def carried(levels: Array | None, passage: Passage, data: Tensor, result: Tensor) -> Array | None:
    """What an op leaves of the levels of one input."""
    is_quantized = data.is_quantized or result.is_quantized
    keeps = passage.keeps_quantized if is_quantized else passage.keeps
    if levels is None or keeps is Keeps.NOTHING:
        return None
    if keeps is Keeps.ZERO or data.dtype is not result.dtype:
        return only_zeros(levels)
    if not is_quantized:
        return levels
    # The kernel copies stored integers, which mean something else in other steps.
    if not (data.is_quantized and result.is_quantized) or data.step[1] != result.step[1]:
        return None
    return levels if data.step == result.step else only_zeros(levels)
