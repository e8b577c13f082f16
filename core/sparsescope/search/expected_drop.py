"""The accuracy that a candidate should lose on more data. A count of its mistakes on a few hundred samples is noisy."""

import math

import numpy as np

from sparsescope.fitting.divergence import log_softmax
from sparsescope.sparse.layout import Array

_TEMPERATURES = np.geomspace(0.001, 30, 120)
# Below this, the divergence would rest on the few samples that changed class.
_SMOOTH_TEMPERATURE = 0.7
# It is a half if the source is the truth and the noise has no pattern. Real models lose about a third.
_DROP_PER_DIVERGENCE = 0.4
# At a half no change would cost anything, and a few hundred labels can show that much by chance.
_MOST_CREDIT = 0.25


class Truth:
    """Class probabilities that stand in for the labels: the source's, as sure of themselves as the labels allow."""

    def __init__(self, logits: Array, labels: Array) -> None:
        self._logits, self._labels, self._rows = logits, labels, np.arange(len(labels))
        self._temperature = float(max(_TEMPERATURES, key=lambda t: log_softmax(logits / t)[self._rows, labels].mean()))

    def expected_drop(self, new: Array) -> float:
        """For a candidate's logits, the larger of two estimates, each with a margin for chance."""
        old, rows, credit = self._logits, self._rows, self._credit(new)
        # What each changed answer costs. For a source that is never wrong, this is the share that changed.
        chances = np.exp(log_softmax((old + credit * (new - old) if credit else old) / self._temperature))
        costs = chances[rows, old.argmax(1)] - chances[rows, new.argmax(1)]
        # Noise in the logits costs in proportion to their Kullback-Leibler divergence, to which every sample adds.
        before, after = (log_softmax(logits / max(self._temperature, _SMOOTH_TEMPERATURE)) for logits in (old, new))
        divergences = np.nan_to_num(np.exp(before) * (before - after), nan=1).sum(1)
        # It gets no credit, or a harsh plan would pass whenever few of its answers happened to change.
        return max(_with_errors(costs, 1), _with_errors(_DROP_PER_DIVERGENCE * divergences, 2))

    @np.errstate(all="ignore")
    def _credit(self, new: Array) -> float:
        """How far from the source towards the candidate the labels show the truth to lie, less a standard error.

        A large model's logits hold noise of their own, so where a refitted copy differs it is often the one that is
        right. This is one Newton step of a regression of the labels on the source's logits and on the change.
        """
        terms = np.stack([self._logits, new - self._logits]) / self._temperature
        chances = np.exp(log_softmax(terms[0]))
        terms = terms - (chances * terms).sum(2, keepdims=True)
        # Whatever only makes the source surer or less sure is no news about the labels.
        sureness, change = terms
        change = change - sureness * (chances * sureness * change).sum() / (chances * sureness**2).sum()
        slope, information = change[self._rows, self._labels].sum(), (chances * change**2).sum()
        credit = float((slope - np.sqrt(information)) / information)
        return min(credit, _MOST_CREDIT) if 0 < credit < math.inf else 0.0


def _with_errors(values: Array, errors: float) -> float:
    """The mean, plus so many of its standard errors."""
    return float(values.mean() + errors * values.std() / math.sqrt(values.size))
