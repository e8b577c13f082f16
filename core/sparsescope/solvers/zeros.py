"""Chooses which weights become zero while refitting the rest, by ADMM with a share that rises gradually."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from sparsescope.solvers.problem import Problem
from sparsescope.sparse.layout import Array, Mask

# Given what each weight is worth and the share to drop, says which to keep.
Chooser = Callable[[Array, float], Mask]
_RISING_STEPS, _SETTLING_STEPS, _FINAL_STEPS = 30, 15, 20
_STEPS_PER_LEVEL = 4
# How hard the free weights are pulled towards the pruned ones, on inputs of unit variance.
_PULL = 0.5


class _Splitting:
    """Alternates between the best weights near the pruned ones, and the pruned ones nearest to those."""

    def __init__(self, problem: Problem, free: Mask) -> None:
        self.keep = self._free = free
        self._norms = np.sqrt(np.einsum("gii->gi", problem.h))[:, None]
        h = problem.h / self._norms / self._norms.mT
        best = problem.best * self._norms
        inverse = np.linalg.inv(h + _PULL * np.eye(h.shape[1]))
        self._inverse = (_PULL * inverse).astype(np.float32)
        self._best = best.astype(np.float32)
        self._pruned, self._owed = self._best, np.zeros_like(self._best)

    def step(self, choose: Chooser | None = None, share: float = 0) -> None:
        """Without `choose`, the zeros stay where they are."""
        unpruned = self._best + (self._pruned - self._owed - self._best) @ self._inverse + self._owed
        if choose:
            self.keep = choose(np.square(unpruned) * self._free, share) & self._free
        self._pruned = unpruned * self.keep
        self._owed = unpruned - self._pruned

    def settled(self) -> Array:
        for _ in range(_FINAL_STEPS):
            self.step()
        return self.weights

    @property
    def weights(self) -> Array:
        return np.asarray(self._pruned / self._norms)


def pruned(problem: Problem, choose: Chooser, share: float, free: Mask) -> tuple[Array, Mask]:
    """The weights, and which of them are kept. Those that are not `free` are zero already, and stay so."""
    splitting = _Splitting(problem, free)
    for step in range(1, _RISING_STEPS + _SETTLING_STEPS + 1):
        splitting.step(choose, share * (1 - (1 - min(1, step / _RISING_STEPS)) ** 3))
    return splitting.settled(), splitting.keep


def refitted(problem: Problem, keep: Mask) -> Array:
    """The best weights with zeros in the given places."""
    inputs = np.asarray(keep.any((0, 1)))
    problem = problem.on_inputs(inputs)
    has_scattered_zeros = (keep != (keep.any(-1, keepdims=True) & inputs)).any()
    return _Splitting(problem, keep).settled() if has_scattered_zeros else np.asarray(problem.best * keep)


def path(problem: Problem, choose: Chooser, shares: Sequence[float], free: Mask) -> Iterator[Array]:
    """Quick weights for each of several rising shares, each found from the one before."""
    splitting = _Splitting(problem, free)
    for share in shares:
        for _ in range(_STEPS_PER_LEVEL):
            splitting.step(choose, share)
        yield splitting.weights
