"""How much each layer's zeros, channels or precision would move the outputs.

A layer's own loss is known at every level from its problem. A trial or two of the whole model say what that loss is
worth at the outputs.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from sparsescope.fitting.calibration import Calibration
from sparsescope.fitting.divergence import Prober
from sparsescope.fitting.goals import Goal
from sparsescope.fitting.layer import Layer
from sparsescope.fitting.walk import Walk, walking
from sparsescope.fitting.walker import Walker
from sparsescope.model import Model, Tensor
from sparsescope.progress import checkpoint
from sparsescope.solvers.grids import Grid
from sparsescope.solvers.masks import Pattern
from sparsescope.solvers.problem import Solution
from sparsescope.sparse.layout import Array

_Result = TypeVar("_Result")
SHARES = np.linspace(0, 0.99, 100)
_PATH_SHARES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.88, 0.94, 0.99)
_TRIED_ZEROS, _TRIED_UNITS = (0.5, 0.8), (0.25, 0.6)
_TINY = 1e-30
_surveys: WeakKeyDictionary[Model, dict[Hashable, Any]] = WeakKeyDictionary()


class UnitSet(NamedTuple):
    """Channels, neurons or heads that are ranked together. Each reader has the unit of each input, or -1."""

    units: int
    readers: dict[Layer, Array]


class Ranking(NamedTuple):
    """The units in the order to drop them, and the divergence once the first 0, 1, 2 and so on are gone."""

    order: Array
    harm: Array


def remembered(calibration: Calibration, key: Hashable, survey: Callable[[], _Result]) -> _Result:
    """A slider or a search asks for the same survey many times."""
    known = _surveys.setdefault(calibration.model, {})
    if (key := (calibration.samples, key)) not in known:
        known[key] = survey()
    result: _Result = known[key]
    return result


def zero_harms(calibration: Calibration, layers: Sequence[Layer], pattern: Pattern) -> dict[int, Array]:
    """By op, the divergence at each of SHARES. A layer whose values are not finite is left out."""
    prober, harms = Prober(calibration, len(layers) * len(_TRIED_ZEROS)), {}
    with walking(calibration) as walk:
        for layer in _posed(walk, layers):
            goal = Goal.for_layer(layer, pattern=pattern)
            losses, solutions = walk.walker.call(Walker.zero_path, layer.op.id, goal, _PATH_SHARES, _TRIED_ZEROS)
            walk.walker.call(Walker.forget, [layer.op.id])
            measured = prober.divergences([_stored(layer, solution) for solution in solutions])
            # Up to a layer's present zeros the loss is nil, and so is the harm.
            curve = np.interp(SHARES, (0, *_PATH_SHARES), np.cbrt(np.maximum.accumulate([0, *losses]))) ** 3
            harms[layer.op.id] = _scaled(curve, [losses[_PATH_SHARES.index(s)] for s in _TRIED_ZEROS], measured)
    return harms


def grid_harms(calibration: Calibration, grids: dict[Layer, Grid]) -> dict[int, float]:
    """By op, the divergence if that layer alone is fitted to its grid."""
    prober, trials = Prober(calibration, len(grids)), {}
    with walking(calibration) as walk:
        for layer in _posed(walk, list(grids)):
            solution, _ = walk.walker.call(Walker.solve, layer.op.id, Goal.for_layer(layer, grid=grids[layer]))
            walk.walker.call(Walker.forget, [layer.op.id])
            trials[layer.op.id] = _stored(layer, solution)
    return dict(zip(trials, prober.divergences(list(trials.values())), strict=True))


def unit_rankings(calibration: Calibration, sets: Sequence[UnitSet]) -> list[Ranking | None]:
    """None for a set that a layer with values that are not finite reads."""
    model, prober = calibration.model, Prober(calibration, len(sets) * len(_TRIED_UNITS))
    layers = sorted({layer for found in sets for layer in found.readers}, key=lambda layer: model.places[layer.op.id])
    rankings: list[Ranking | None] = [None] * len(sets)
    posed: set[Layer] = set()
    with walking(calibration) as walk:
        for layer in _posed(walk, layers):
            posed.add(layer)
            for number, found in enumerate(sets):
                if layer in found.readers and posed.issuperset(found.readers):
                    rankings[number] = _ranking(walk, prober, found)
            waiting = {
                reader for found, done in zip(sets, rankings, strict=True) if not done for reader in found.readers
            }
            walk.walker.call(Walker.forget, [reader.op.id for reader in posed - waiting])
            posed &= waiting
    return rankings


def _ranking(walk: Walk, prober: Prober, found: UnitSet) -> Ranking:
    readers = {layer.op.id: units for layer, units in found.readers.items()}
    order, losses = walk.walker.call(Walker.rank_units, readers, found.units)
    counts = sorted({max(1, round(share * found.units)) for share in _TRIED_UNITS})
    trials: list[list[Tensor]] = [[] for _ in counts]
    for count, trial in zip(counts, trials, strict=True):
        for layer, units in found.readers.items():
            goal = Goal.for_layer(layer).within(~np.isin(units, order[:count]))
            trial += _stored(layer, walk.walker.call(Walker.solve, layer.op.id, goal)[0])
    return Ranking(order, _scaled(losses, losses[counts].tolist(), prober.divergences(trials)))


def _posed(walk: Walk, layers: Sequence[Layer]) -> Iterator[Layer]:
    for number, layer in enumerate(layers, 1):
        checkpoint(f"Measuring the sensitivity of layer {number} of {len(layers)}")
        if walk.pose(layer):
            yield layer


def _stored(layer: Layer, solution: Solution) -> list[Tensor]:
    return layer.holding(layer.rounded(solution.real(), solution.bias))


def _scaled(losses: Array, tried: list[float], measured: list[float]) -> Array:
    """A layer's losses as divergence, by the ratio of the two in the nearest trials."""
    ratios = np.log(np.clip(measured, _TINY, 1 / _TINY) / np.maximum(tried, _TINY))
    ratio = np.exp(np.interp(np.log(np.maximum(losses, _TINY)), np.log(np.maximum(tried, _TINY)), ratios))
    return np.maximum.accumulate(losses * ratio)
