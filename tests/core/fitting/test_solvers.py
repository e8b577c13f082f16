from itertools import combinations

import numpy as np
import pytest

from sparsescope.solvers import grids, zeros
from sparsescope.solvers.budget import cheapest_steps
from sparsescope.solvers.grids import Grid
from sparsescope.solvers.masks import Pattern, largest
from sparsescope.solvers.problem import Moments
from sparsescope.solvers.units import Reader, ranked_units
from sparsescope.sparse import Block

INT4 = Grid(-8, 7)


def posed(inputs, weights, outputs=None, has_bias=True):
    outputs = inputs @ weights.mT if outputs is None else outputs
    moments = Moments((inputs[:, :3].mean(1, keepdims=True), outputs[:, :3].mean(1, keepdims=True)))
    for part in np.array_split(np.arange(inputs.shape[1]), 3):
        moments.add(moments.products(inputs[:, part], outputs[:, part]))
    return moments.problem(weights, has_bias=has_bias)


def layer(groups=1, outputs=12, width=80, rows=4000, seed=0):
    rng = np.random.default_rng(seed)
    mixing = rng.normal(size=(groups, width, width)) * 0.9 ** np.arange(width)[:, None]
    inputs = rng.normal(size=(groups, rows, width)) @ mixing + 3
    return inputs.astype(np.float32), rng.normal(size=(groups, outputs, width)).astype(np.float32)


def error(inputs, weights, solution):
    return np.square(inputs @ (solution.real() - weights).mT + solution.bias[:, None]).mean()


@pytest.mark.parametrize("has_bias", [True, False])
def test_the_best_weights_are_those_of_least_squares(has_bias):
    rng = np.random.default_rng(0)
    inputs, wanted = rng.normal(1, 1, (2, 5000, 6)), rng.normal(size=(2, 3, 6))
    problem = posed(inputs, np.zeros_like(wanted), inputs @ wanted.mT + 5 * has_bias, has_bias)
    np.testing.assert_allclose(problem.best, wanted, atol=0.02)
    if has_bias:
        np.testing.assert_allclose(problem.with_bias(grids.Solution(problem.best)).bias, 5, atol=0.03)


@pytest.mark.parametrize(
    "inputs", [np.ones((1, 50, 8)), np.zeros((1, 50, 8)), np.arange(8.0).reshape(1, 1, 8).repeat(3, 1)]
)
def test_data_that_says_nothing_leaves_the_weights_as_they_were(inputs):
    weights = layer(width=8)[1]
    np.testing.assert_allclose(posed(inputs, weights).best, weights, atol=1e-6)


@pytest.mark.parametrize(("change", "noise"), [(0, 1), (1, 0.01)], ids=["noise", "a real error"])
def test_few_rows_repair_a_real_error_and_not_noise(change, noise):
    """Plain least squares on twice as many rows as inputs would add an error as large as the noise."""
    rng = np.random.default_rng(0)
    inputs, original = rng.normal(size=(1, 128, 64)), rng.normal(size=(1, 20, 64)) / 8
    true = original + change * rng.normal(size=original.shape) / 8
    problem = posed(inputs, original, inputs @ true.mT + noise * rng.normal(size=(1, 128, 20)))
    assert np.square(problem.best - true).sum(-1).mean() < 0.05


def test_values_that_are_not_finite_are_refused():
    with pytest.raises(ValueError, match="not finite"):
        posed(np.full((1, 9, 8), np.nan), layer(width=8)[1])


@pytest.mark.parametrize("groups", [1, 3])
@pytest.mark.parametrize("grid", [INT4, Grid(-8, 7, per_output=False), Grid(-127, 127)])
def test_fitted_steps_beat_the_nearest_ones(groups, grid):
    inputs, weights = layer(groups)
    problem = posed(inputs, weights)
    fitted, nearest = (
        problem.with_bias(s) for s in (grids.fitted(problem, problem.best, grid), grids.nearest(weights, grid))
    )
    assert error(inputs, weights, fitted) < error(inputs, weights, nearest) / 5
    assert set(np.unique(fitted.weights)) <= set(range(grid.low, grid.high + 1))
    assert (np.unique(fitted.scales).size > 1) == grid.per_output


def test_zeros_stay_zeros_on_a_grid_and_fixed_scales_stay_fixed():
    inputs, weights = layer()
    free, fixed = np.abs(weights) > 0.6, np.full(weights.shape, 0.5, np.float32)
    problem = posed(inputs, weights * free)
    solution = grids.fitted(problem, zeros.refitted(problem, free), Grid(-8, 7, fixed=fixed), free)
    assert not solution.weights[~free].any()
    assert solution.scales is fixed


@pytest.mark.parametrize("pattern", [Pattern(), Pattern(Block(1, 4)), Pattern(n_of_m=(2, 4))])
def test_fitted_zeros_beat_the_smallest_weights_refitted(pattern):
    inputs, weights = layer()
    problem, free = posed(inputs, weights), np.ones(weights.shape, bool)
    found, keep = zeros.pruned(problem, lambda worth, share: pattern.keep(worth[0], share)[None], 0.5, free)
    by_magnitude = pattern.keep(np.abs(weights[0]), 0.5)[None]
    assert (
        problem.loss(found)
        < problem.loss(zeros.refitted(problem, by_magnitude))
        < problem.loss(weights * by_magnitude) / 5
    )
    assert (keep.mean(), bool(found[~keep].any())) == (0.5, False)
    assert set(keep.reshape(-1, 4).sum(1)) == (
        {2} if pattern.n_of_m else {0, 4} if pattern != Pattern() else set(range(5))
    )


def test_dropping_inputs_is_solved_exactly():
    inputs, weights = layer(width=10)
    problem, kept = posed(inputs, weights), np.arange(10) % 3 > 0
    found = zeros.refitted(problem, np.broadcast_to(kept, weights.shape))
    np.testing.assert_allclose(((found - problem.best) @ problem.h)[..., kept], 0, atol=1e-8)
    assert not found[..., ~kept].any()


def test_units_are_ranked_by_their_true_loss():
    inputs, weights = layer(width=12)
    problem, units = posed(inputs, weights), np.array([0, 1, 2, 3, 4, -1] * 2)
    order, losses = ranked_units([Reader(problem, units)], 5)

    def loss(gone):
        return problem.loss(problem.on_inputs(~np.isin(units, gone)).best)

    assert (order[0],) == min(combinations(range(5), 1), key=loss)
    np.testing.assert_allclose(losses, [loss(order[:count]) for count in range(6)], rtol=1e-3, atol=1e-9)


def test_a_dear_step_is_taken_when_cheap_ones_lie_behind_it():
    harms, saving = [np.array([0, 2.0, 4, 6]), np.array([0, 3.0, 3.1, 9])], np.arange(4.0)
    assert cheapest_steps(harms, [saving, saving]).tolist() == [1, 1, 0, 0, 0, 1]


def test_the_largest_are_kept():
    assert largest(np.array([3.0, 1, 2, 4]), 0.5).tolist() == [True, False, False, True]
