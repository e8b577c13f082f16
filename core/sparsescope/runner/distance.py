"""How far one tensor's values are from another's, gathered sample by sample."""

import math
from collections.abc import Sequence

import numpy as np

from sparsescope.runner.engines import Array

_SIZE_SAMPLE = 1 << 14
_USUAL_FACTOR = 20


def usual_size(references: Sequence[Array]) -> float:
    """What errors are measured against: the largest value, unless that dwarfs the others, as a masked logit does.

    It is at least 1 if any value is, since probabilities near zero say nothing of the size of the rest.
    """
    peak, picked = 0.0, []
    for reference in references:
        sizes = np.abs(reference.reshape(-1)).astype(np.float64)
        sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
        peak = max(peak, float(sizes.max(initial=0)))
        picked.append(sizes[:: sizes.size * len(references) // _SIZE_SAMPLE | 1])
    if not peak:
        return 1.0
    distinct = np.unique(np.concatenate(picked))
    return float(np.clip(_USUAL_FACTOR * distinct[distinct.size // 4], min(peak, 1), peak))


class Distance:
    """Each difference counts as a share of the reference value, or of the usual size if that is larger.

    Whole numbers that stand for choices, such as class indices, are right or wrong: for those both figures are the
    share that differ.
    """

    def __init__(self, references: Sequence[Array]) -> None:
        self.is_discrete = references[0].dtype.kind not in "fc"
        self._usual = 1.0 if self.is_discrete else usual_size(references)
        # The largest difference, as it is and as a share, for each sample that has been added.
        self.largest = 0.0
        self.by_sample: list[float] = []
        self.compared = 0
        self._error_squares = self._value_squares = 0.0

    @property
    def worst(self) -> float:
        return max(self.by_sample, default=0.0)

    @property
    def overall(self) -> float:
        """The root mean square of the differences over that of the values."""
        if not math.isfinite(self.worst):
            return math.inf
        if self.is_discrete:
            return sum(self.by_sample) / max(1, len(self.by_sample))
        return math.sqrt(self._error_squares / (self._value_squares or max(1, self.compared)))

    @np.errstate(all="ignore")  # a broken model's outputs may hold anything
    def add(self, reference: Array, result: Array) -> None:
        is_alike = reference.squeeze().shape == result.squeeze().shape
        if not is_alike or self.is_discrete != (result.dtype.kind not in "fc"):
            self.by_sample.append(math.inf)
            return
        a, b = reference.reshape(-1), result.reshape(-1)
        if self.is_discrete:
            self.compared += a.size
            self.by_sample.append(np.count_nonzero(a != b) / max(1, a.size))
            return
        if not (finite := np.isfinite(a)).all():
            if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
                self.by_sample.append(math.inf)
                return
            a, b = a[finite], b[finite]
        a = a.astype(np.result_type(a, np.float32), copy=False)
        values, gaps = np.abs(a), np.abs(a - b)
        self.largest = max(self.largest, float(gaps.max(initial=0)))
        scale = np.maximum(values, self._usual)
        values /= scale
        gaps /= scale
        worst = float(gaps.max(initial=0))
        self.by_sample.append(worst if math.isfinite(worst) else math.inf)
        self.compared += a.size
        self._error_squares += float(gaps @ gaps)
        if scale.max(initial=0) > self._usual * _USUAL_FACTOR:  # nor may huge values swell the whole
            values = values[scale <= self._usual * _USUAL_FACTOR]
        self._value_squares += float(values @ values)


def distance(references: Sequence[Array], results: Sequence[Array]) -> Distance:
    found = Distance(references)
    for reference, result in zip(references, results, strict=True):
        found.add(reference, result)
    return found
