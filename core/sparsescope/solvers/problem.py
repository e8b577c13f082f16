"""What is kept of a layer's inputs and wanted outputs, and the least-squares problem that it poses."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sparsescope.sparse.layout import Array, Mask

# The pull towards the original weights, as a share of the inputs' variance. It grows when rows are few.
_DAMPING, _DAMPING_PER_SHORTAGE = 0.003, 0.05
# Below this share of the outputs' variance, an error is that of float32 sums.
_NO_ERROR = 1e-6
# Validating a fit matters from this many inputs per row. It takes a spectrum, which is too slow for wide layers.
_SLIGHT_SHORTAGE, _MOST_VALIDATED_INPUTS = 0.01, 1024
_DAMPING_FACTORS = np.geomspace(1, 1024, 11)


class Solution(NamedTuple):
    """On an integer grid, `weights` are whole steps and `scales` says how large a step is."""

    weights: Array
    scales: Array | None = None
    bias: Array | None = None

    def real(self) -> Array:
        return self.weights if self.scales is None else self.weights * self.scales


@dataclass(frozen=True, eq=False)
class Problem:
    """The mean squared error of weights W is (W - best) H (W - best)ᵀ above the least there can be."""

    h: Array
    best: Array
    mean_input: Array
    mean_output: Array

    def loss(self, weights: Array) -> float:
        gap = (weights - self.best).astype(np.float32)
        return float(np.sum((gap @ self.h.astype(np.float32)) * gap, dtype=np.float64))

    @property
    def whole_loss(self) -> float:
        """That of no weights at all, which is about the variance of the outputs. It is never zero."""
        return self.loss(np.zeros_like(self.best)) or 1.0

    def with_bias(self, solution: Solution) -> Solution:
        return solution._replace(bias=self.mean_output - (solution.real() @ self.mean_input[..., None])[..., 0])

    def on_inputs(self, kept: Mask) -> "Problem":
        """The problem in which the other inputs are gone. They keep their places, with a best weight of zero."""
        if kept.all():
            return self
        h = self.h * (kept[:, None] & kept | np.eye(kept.size, dtype=bool))
        wanted = (self.best @ self.h) * kept
        return Problem(h, _solved(h, wanted, kept), self.mean_input, self.mean_output)


class Moments:
    """Sums over rows of inputs X and wanted outputs T, each [group, row, column]. Its size does not grow with them."""

    def __init__(self, origin: tuple[Array, Array]) -> None:
        # Products are taken in float32, so they are taken around a point near the means.
        self._origin = origin
        self._sums: list[Array] = []

    def products(self, inputs: Array, outputs: Array) -> list[Array]:
        """The share of some rows, for `add`. It changes nothing, so several threads may work on it."""
        x, t = inputs - self._origin[0], outputs - self._origin[1]
        return [
            np.array(x.shape[1]),
            x.sum(1, np.float64),
            t.sum(1, np.float64),
            x.mT @ x,
            t.mT @ x,
            np.square(t).sum(1),
        ]

    def add(self, products: list[Array]) -> None:
        if not self._sums:
            self._sums = [np.zeros(product.shape) for product in products]
        for total, product in zip(self._sums, products, strict=True):
            total += product

    def problem(self, original: Array, *, has_bias: bool) -> Problem:
        """Where the data says nothing, the best weights are the original ones. Raises ValueError for NaN."""
        rows = float(self._sums[0])
        mean_x, mean_t, h, g, spread = (total / rows for total in self._sums[1:])
        h -= mean_x[..., None] * mean_x[:, None]
        g -= mean_t[..., None] * mean_x[:, None]
        spread -= np.square(mean_t)
        mean_x, mean_t = mean_x + self._origin[0][:, 0], mean_t + self._origin[1][:, 0]
        if not has_bias:  # the weights must then give the mean as well
            h += mean_x[..., None] * mean_x[:, None]
            g += mean_t[..., None] * mean_x[:, None]
            spread += np.square(mean_t)
        if not all(np.isfinite(moment).all() for moment in (h, g, spread)):
            raise ValueError("the layer's values are not finite")
        variances = np.maximum(np.einsum("gii->gi", h), 0)
        sizes, coupled = variances + 0.1 * (float(variances.mean()) or 1.0), np.asarray(variances.any(0))
        damping = _DAMPING + _DAMPING_PER_SHORTAGE * min(20, h.shape[1] / rows)
        # How the error of the original weights goes with each input, and its mean square.
        pull = g - original @ h
        error = float(spread.sum() - ((g + pull) * original).sum())
        np.einsum("gii->gi", h)[:] = variances + damping * sizes
        if error <= _NO_ERROR * spread.sum():
            repair = np.zeros_like(pull)
        elif _SLIGHT_SHORTAGE * rows < h.shape[1] <= _MOST_VALIDATED_INPUTS:
            norms = np.sqrt(sizes)[:, None]
            repair = _validated(h / norms / norms.mT, pull / norms, error, rows, damping) / norms
        else:
            repair = _solved(h, pull, coupled)
        return Problem(h, original + repair, mean_x, mean_t)


def _validated(h: Array, pull: Array, error: float, rows: float, damping: float) -> Array:
    """The repair with the further damping that should do best on other rows (generalized cross-validation).

    With few rows, part of what a fit explains is noise. H has inputs of one size, and holds `damping` already.
    """
    spectrum, axes = np.linalg.eigh(h)
    along, variances = pull @ axes, np.maximum(spectrum - damping, 0)
    energies = np.square(along).sum(1)

    def unseen_error(total: float) -> float:
        left = error - (energies * (variances + 2 * total) / np.square(variances + total)).sum()
        freedom = 1 + (variances / (variances + total)).sum(1).mean()
        return float(max(0, left) / np.square(1 - freedom / rows)) if freedom < rows else np.inf

    best = min(damping * _DAMPING_FACTORS, key=unseen_error)
    return np.asarray((along / (variances + best)[:, None]) @ axes.mT)


def _solved(h: Array, wanted: Array, coupled: Mask) -> Array:
    """W with W H = `wanted`. The inputs that are not `coupled` have only a diagonal in H, so they cost nothing."""
    weights = wanted / np.einsum("gii->gi", h)[:, None]
    places = np.flatnonzero(coupled)
    weights[..., places] = np.linalg.solve(h[:, places[:, None], places], wanted[..., places].mT).mT
    return np.asarray(weights)
