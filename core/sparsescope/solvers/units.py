"""Ranks whole channels, neurons or heads by what is lost when the other inputs are refitted without them (OBS)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sparsescope.solvers.problem import Problem
from sparsescope.sparse.layout import Array

# Units go in this many rounds at most, since each round updates an inverse.
_ROUNDS = 48


class Reader(NamedTuple):
    """A layer of one group. `units` has the unit of each of its inputs, or -1; `worth` weighs its error."""

    problem: Problem
    units: Array
    worth: float = 1.0


class _Shrinking:
    """A reader's best weights and the inverse of its H, over the inputs that are left."""

    def __init__(self, reader: Reader) -> None:
        self._inverse = np.linalg.inv(reader.problem.h[0])
        self._weights, self._units, self._worth = reader.problem.best[0], reader.units, reader.worth

    def costs(self, count: int) -> Array:
        """What dropping each unit alone would add to the loss."""
        costs = np.zeros(count)
        order = np.argsort(self._units, kind="stable")
        units, starts, sizes = np.unique(self._units[order], return_index=True, return_counts=True)
        for size in np.unique(sizes[units >= 0]):
            is_alike = (sizes == size) & (units >= 0)
            inputs = order[starts[is_alike, None] + np.arange(size)]
            weights = self._weights.T[inputs]
            solved = np.linalg.solve(self._inverse[inputs[:, :, None], inputs[:, None]], weights)
            costs[units[is_alike]] = (weights * solved).sum((1, 2))
        return costs * self._worth

    def drop(self, units: Array) -> float:
        """Gives the loss that it adds."""
        is_gone = np.isin(self._units, units)
        gone, left = np.flatnonzero(is_gone), np.flatnonzero(~is_gone)
        if not gone.size:
            return 0.0
        corner = np.linalg.inv(self._inverse[np.ix_(gone, gone)])
        links, lost = self._inverse[np.ix_(gone, left)], self._weights[:, gone]
        shift = corner @ links
        self._inverse = self._inverse[np.ix_(left, left)] - links.T @ shift
        self._weights, self._units = self._weights[:, left] - lost @ shift, self._units[left]
        return float(((lost @ corner) * lost).sum()) * self._worth


def ranked_units(readers: Sequence[Reader], count: int) -> tuple[Array, Array]:
    """The units in the order to drop them, and the loss once the first 0, 1, 2 and so on are gone."""
    shrinking = [_Shrinking(reader) for reader in readers]
    order: list[int] = []
    losses = [0.0]
    while len(order) < count:
        costs = np.sum([reader.costs(count) for reader in shrinking], 0)
        costs[order] = np.inf
        cheapest = np.argsort(costs, kind="stable")[: min(-(-count // _ROUNDS), count - len(order))]
        added = sum(reader.drop(cheapest) for reader in shrinking)
        losses += (losses[-1] + added * np.arange(1, cheapest.size + 1) / cheapest.size).tolist()
        order += cheapest.tolist()
    return np.array(order), np.array(losses)
