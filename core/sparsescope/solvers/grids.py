"""Puts weights on an integer grid: each to its nearest step, or so that their errors cancel in the layer's output."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sparsescope.solvers.problem import Problem, Solution
from sparsescope.sparse.layout import Array, Mask

# On a coarse grid, clipping the largest weights buys finer steps for the rest. These shares of the peak are tried.
_RANGES = (1.0, 0.88, 0.76, 0.64, 0.52)
# Each range rounds differently, and the best of many has some 6% less error. Only small layers can afford so many.
_FINE_RANGES = np.linspace(1, 0.52, 25).tolist()
_SMALL_LAYER = 1 << 16
_COARSE_STEPS = 32
_BLOCK = 64
_SWEEPS = 3
# For a row with no weights, since runtimes refuse a scale of zero.
_SMALLEST_SCALE = 1e-9


@dataclass(frozen=True, eq=False)
class Grid:
    """Whole numbers from `low` to `high`, times a scale: one per output, one for all, or the `fixed` ones."""

    low: int
    high: int
    per_output: bool = True
    fixed: Array | None = None

    @property
    def is_coarse(self) -> bool:
        return self.high - self.low < _COARSE_STEPS

    def scales(self, weights: Array, share: float = 1.0) -> Array:
        if self.fixed is not None:
            return self.fixed
        reach = np.maximum(weights.max(-1, keepdims=True) / self.high, weights.min(-1, keepdims=True) / self.low)
        reach = reach if self.per_output else np.full_like(reach, reach.max())
        return np.asarray(np.maximum(reach * share, _SMALLEST_SCALE), np.float32)

    def ranges(self) -> tuple[float, ...]:
        return _RANGES if self.is_coarse and self.fixed is None else _RANGES[:1]

    def steps(self, scaled: Array) -> Array:
        """Rounds in place."""
        return np.asarray(np.clip(np.rint(scaled, out=scaled), self.low, self.high, out=scaled))


def nearest(weights: Array, grid: Grid) -> Solution:
    """With no data to go by, the range that moves the weights least."""
    trials = []
    for share in grid.ranges():
        scales = grid.scales(weights, share)
        trials.append(Solution(grid.steps(weights / scales), scales))
    if len(trials) == 1:
        return trials[0]
    return _best_of(trials, [np.square(trial.real() - weights).sum(-1) for trial in trials], grid)


def fitted(problem: Problem, weights: Array, grid: Grid, free: Mask | None = None) -> Solution:
    """Near `weights`, which are the best there are with zeros wherever `free` is false."""
    order = np.argsort(-np.einsum("gii->i", problem.h), kind="stable")  # the inputs that matter most go first
    h = problem.h[:, order[:, None], order]
    wanted = weights[..., order].astype(np.float32)
    allowed = None if free is None else free[..., order]
    feedback, h = _feedback(h), h.astype(np.float32)

    def rounded(shares: Sequence[float], sweeps: int) -> list[Solution]:
        """Outputs do not affect each other, so the trials run as the rows of one taller layer."""
        scales = [np.broadcast_to(grid.scales(weights, share), weights.shape)[..., order] for share in shares]
        tall, tall_scales = np.tile(wanted, (len(shares), 1)), np.concatenate(scales, 1)
        tall_allowed = None if allowed is None else np.tile(allowed, (len(shares), 1))
        steps = _round_in_turn(tall, tall_scales, feedback, grid, tall_allowed)
        for _ in range(sweeps):
            steps = _descend(Solution(steps, tall_scales), tall, h, grid, tall_allowed).weights
        return list(map(Solution, np.split(steps, len(shares), 1), scales))

    if len(grid.ranges()) > 1 and weights.size <= _SMALL_LAYER:
        trials = rounded(_FINE_RANGES, 1)
    else:
        trials = [rounded([share], 0)[0] for share in grid.ranges()]
    gaps = (trial.real() - wanted for trial in trials)
    found = _best_of(trials, [((gap @ h) * gap).sum(-1) for gap in gaps], grid)
    for _ in range(_SWEEPS if grid.is_coarse else 0):
        found = _rescaled(_descend(found, wanted, h, grid, allowed), wanted, h, grid)
    assert found.scales is not None
    return Solution(found.weights[..., np.argsort(order)], found.scales[..., :1] if grid.fixed is None else grid.fixed)


def _best_of(trials: list[Solution], losses: list[Array], grid: Grid) -> Solution:
    """For each output its best trial, if each has a scale of its own."""
    if len(trials) == 1 or not grid.per_output:
        return trials[int(np.argmin([loss.sum() for loss in losses]))]
    best = np.argmin(losses, 0)[..., None]
    scales = [trial.scales for trial in trials if trial.scales is not None]
    return Solution(np.choose(best, [trial.weights for trial in trials]), np.choose(best, scales))


def _feedback(h: Array) -> Array:
    """U of H = U D Uᵀ, upper triangular with ones on its diagonal: how much of each error a later weight makes up."""
    upper = np.linalg.cholesky(h[:, ::-1, ::-1])[:, ::-1, ::-1]
    return np.ascontiguousarray(upper / np.einsum("gii->gi", upper)[:, None], np.float32)


def _round_in_turn(wanted: Array, scales: Array, feedback: Array, grid: Grid, free: Mask | None) -> Array:
    """Rounds one input's weights at a time, each moved to make up for the errors before it (GPTQ)."""
    wanted, scales = np.ascontiguousarray(wanted.mT), scales.mT
    steps, errors = np.empty_like(wanted), np.empty_like(wanted)
    for start in range(0, wanted.shape[1], _BLOCK):
        block = slice(start, start + _BLOCK)
        moved = wanted[:, block] + feedback[:, :start, block].mT @ errors[:, :start]
        for column in range(start, start + moved.shape[1]):
            made_up = (feedback[:, None, start:column, column] @ errors[:, start:column])[:, 0]
            step = grid.steps((moved[:, column - start] + made_up) / scales[:, column])
            steps[:, column] = step if free is None else step * free[..., column]
            errors[:, column] = wanted[:, column] - steps[:, column] * scales[:, column]
    return steps.mT


def _descend(found: Solution, wanted: Array, h: Array, grid: Grid, free: Mask | None) -> Solution:
    """Moves each weight to the step that is best now that all the others are known."""
    assert found.scales is not None
    steps, scales = np.array(found.weights.mT, order="C"), found.scales.mT
    gaps = steps * scales - wanted.mT
    for start in range(0, steps.shape[1], _BLOCK):
        slopes, before = h[:, start : start + _BLOCK] @ gaps, gaps[:, start : start + _BLOCK].copy()
        for column in range(start, start + slopes.shape[1]):
            moved = gaps[:, start:column] - before[:, : column - start]
            slope = slopes[:, column - start] + (h[:, column, None, start:column] @ moved)[:, 0]
            step = grid.steps(steps[:, column] - slope / (h[:, column, column, None] * scales[:, column]))
            step = step if free is None else step * free[..., column]
            gaps[:, column] += (step - steps[:, column]) * scales[:, column]
            steps[:, column] = step
    return Solution(steps.mT, found.scales)


def _rescaled(found: Solution, wanted: Array, h: Array, grid: Grid) -> Solution:
    """The scales that suit these steps best."""
    if grid.fixed is not None:
        return found
    assert found.scales is not None
    pulled, axes = found.weights @ h, -1 if grid.per_output else None
    along, length = (pulled * wanted).sum(axes, keepdims=True), (pulled * found.weights).sum(axes, keepdims=True)
    scales = np.where((along > 0) & (length > 0), along / np.where(length > 0, length, 1), found.scales[..., :1])
    return Solution(found.weights, np.broadcast_to(np.maximum(scales, _SMALLEST_SCALE), wanted.shape))
