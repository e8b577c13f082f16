"""Tells how a tensor was pruned from where its zeros lie."""

from typing import Literal, NamedTuple

import numpy as np

from sparsescope.analysis.zeros import PRUNED_FROM, count_zeros, matrix_of, remembered
from sparsescope.model.weights import Numbers, Weight
from sparsescope.sparse.layout import UNBLOCKED, Block, Mask
from sparsescope.sparse.sizing import Occupancy

# The share of the zeros that a structure must explain, and of its kept places that must be filled.
_EXPLAINED = 0.8
_SAMPLE_ELEMENTS = 1 << 22
_FEWEST_SAMPLE_ROWS = 256
_FEWEST_GROUPS = 16


class Pattern(NamedTuple):
    kind: Literal["dense", "empty", "unstructured", "blocks", "n:m", "channels"]
    label: str


_ROUNDED = Pattern("dense", "not pruned: its zeros come from rounding")


def detect_pattern(weight: Weight) -> Pattern:
    return remembered(weight, "pattern", lambda: _detect(weight))


def _detect(weight: Weight) -> Pattern:
    zeros, elements = count_zeros(weight), weight.tensor.elements
    if zeros < PRUNED_FROM * elements:
        # With so few steps, the zeros are many enough to need explaining.
        is_coarse = weight.tensor.dtype.is_packed and zeros > 0
        is_rounded = is_coarse and _comes_from_rounding(matrix_of(weight).part(slice(_FEWEST_SAMPLE_ROWS)))
        return _ROUNDED if is_rounded else Pattern("dense", "not pruned")
    if zeros == elements:
        return Pattern("empty", "all zeros")
    matrix = matrix_of(weight)
    rows = max(_FEWEST_SAMPLE_ROWS, _SAMPLE_ELEMENTS // matrix.stored.shape[1] // 64 * 64)
    mask = matrix.part(slice(rows)).nonzero()
    if not mask.any():
        mask = matrix.nonzero()
    found = _channels(mask, weight.tensor.shape[-1]) or _n_of_m(mask) or _blocks(mask)
    if found is None and _comes_from_rounding(matrix.part(slice(rows))):
        return _ROUNDED
    return found or Pattern("unstructured", "unstructured")


def _comes_from_rounding(numbers: Numbers) -> bool:
    """Pruning piles weights up at zero, while rounding leaves about as many at each step next to it."""
    if numbers.stored.dtype.kind not in "iu":
        return False
    steps = np.abs(numbers.stored.astype(np.int32) - (0 if numbers.zero is None else numbers.zero))
    return bool(np.count_nonzero(steps == 0) <= np.count_nonzero(steps == 1) and steps.max() > 1)


def _explains(kept: int, mask: Mask, filled: int) -> bool:
    """Whether keeping `kept` places, and no others, is about how this mask came to be."""
    return mask.size - kept >= _EXPLAINED * (mask.size - filled) > 0 and filled >= _EXPLAINED * kept


def _channels(mask: Mask, last_extent: int) -> Pattern | None:
    if min(mask.shape) == 1:
        return None
    rows = int(np.count_nonzero(mask.any(1)))
    columns = int(np.count_nonzero(mask.reshape(-1, last_extent).any(0))) * (mask.shape[1] // last_extent)
    is_explained = _explains(rows * columns, mask, int(np.count_nonzero(mask)))
    return Pattern("channels", "whole channels") if is_explained else None


def _n_of_m(mask: Mask) -> Pattern | None:
    filled, kept = int(np.count_nonzero(mask)), mask.view(np.uint8).reshape(-1)
    for group in (2, 4, 8, 16):
        if mask.shape[1] % group or mask.size < _FEWEST_GROUPS * group:
            break
        kept = kept[::2] + kept[1::2]  # each group is two of the size before
        most = int(kept.max())
        if most < group and filled >= 0.9 * most * kept.size:
            return Pattern("n:m", f"{most}:{group}")
    return None


def _blocks(mask: Mask) -> Pattern | None:
    occupancy, best = Occupancy(mask), UNBLOCKED
    filled = occupancy.count(UNBLOCKED)
    while True:
        larger = (Block(best.rows * r, best.columns * c) for r, c in ((1, 2), (2, 1), (1, 3), (3, 1)))
        for block in larger:
            fits = block.rows <= mask.shape[0] and block.columns <= mask.shape[1]
            if fits and _explains(min(mask.size, occupancy.count(block) * block.elements), mask, filled):
                best = block
                break
        else:
            return None if best == UNBLOCKED else Pattern("blocks", f"{best} blocks")
