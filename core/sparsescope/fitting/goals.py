"""What a layer is fitted to be, and how its problem is solved for that."""

from dataclasses import dataclass, replace

import numpy as np

from sparsescope.fitting.layer import Arrangement, Layer
from sparsescope.solvers import grids, zeros
from sparsescope.solvers.grids import Grid
from sparsescope.solvers.masks import Pattern
from sparsescope.solvers.problem import Problem, Solution
from sparsescope.sparse.layout import Array, Mask


@dataclass(frozen=True, eq=False)
class Goal:
    """Zeros wherever `free` is false, a further `share` of zeros in `pattern`, and the rest on `grid`."""

    arrangement: Arrangement
    grid: Grid | None
    free: Mask
    pattern: Pattern | None = None
    share: float = 0.0

    @classmethod
    def for_layer(
        cls, layer: Layer, *, grid: Grid | None = None, pattern: Pattern | None = None, share: float = 0.0
    ) -> "Goal":
        """The layer's zeros stay zeros."""
        free = layer.arrangement.matrix(layer.weight.numbers(scaled=False).nonzero())
        return cls(layer.arrangement, grid, free, pattern, share)

    def within(self, keep: Mask) -> "Goal":
        return replace(self, free=self.free & keep)

    def choose(self, worth: Array, share: float) -> Mask:
        assert self.pattern is not None
        return self.arrangement.matrix(self.pattern.keep(self.arrangement.filter(worth), share))

    def solve(self, problem: Problem) -> Solution:
        if self.pattern and self.share:
            weights, keep = zeros.pruned(problem, self.choose, self.share, self.free)
        else:
            weights, keep = zeros.refitted(problem, self.free), self.free
        solution = Solution(weights.astype(np.float32))
        if self.grid:
            narrowed = problem.on_inputs(np.asarray(keep.any((0, 1))))
            solution = grids.fitted(narrowed, weights, self.grid, None if keep.all() else keep)
        return problem.with_bias(solution)
