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
_ONE_TRIED_SHARE = (0.6,)
_TINY = 1e-30
# In a model that rounds its activations, any change makes them round anew. That noise would drown the effect of a
# slight change, so one below this share of the weights' size is magnified to it, and its effect scaled back.
_CLEAR_CHANGE, _LARGEST_GAIN = 0.5, 4
_Trial = dict[Layer, Solution]
_surveys: WeakKeyDictionary[Model, dict[Hashable, Any]] = WeakKeyDictionary()


class UnitSet(NamedTuple):
    """Channels, neurons or heads that are ranked together. Each reader has the unit of each input, or -1."""

    units: int
    readers: dict[Layer, Array]


class Ranking(NamedTuple):
    """The units in the order to drop them, and the divergence once the first 0, 1, 2 and so on are gone."""

    order: Array
    harm: Array


class Outlook(NamedTuple):
    """The divergence foreseen at each rising share of a prune, and by op that of losing half."""

    shares: Array
    harms: Array
    by_op: dict[int, float]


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
    with walking(prober.others) as walk:
        for layer in _posed(walk, layers):
            goal = Goal.for_layer(layer, pattern=pattern)
            losses, solutions = walk.walker.call(Walker.zero_path, layer.op.id, goal, _PATH_SHARES, _TRIED_ZEROS)
            walk.walker.call(Walker.forget, [layer.op.id])
            # Up to a layer's present zeros the loss is nil, and so is the harm.
            curve = np.interp(SHARES, (0, *_PATH_SHARES), np.cbrt(np.maximum.accumulate([0, *losses]))) ** 3
            tried = [losses[_PATH_SHARES.index(share)] for share in _TRIED_ZEROS]
            harms[layer.op.id] = _scaled(curve, tried, prober, [{layer: solution} for solution in solutions])
    return harms


def grid_harms(calibration: Calibration, grids: dict[Layer, Grid]) -> dict[int, float]:
    """By op, the divergence if that layer alone is fitted to its grid."""
    prober, trials = Prober(calibration, len(grids)), {}
    with walking(prober.others) as walk:
        for layer in _posed(walk, list(grids)):
            solution = walk.walker.call(Walker.solve, layer.op.id, Goal.for_layer(layer, grid=grids[layer]))
            walk.walker.call(Walker.forget, [layer.op.id])
            trials[layer.op.id] = {layer: solution}
    return dict(zip(trials, _measured(prober, list(trials.values())), strict=True))


def unit_rankings(calibration: Calibration, sets: Sequence[UnitSet]) -> list[Ranking | None]:
    """None for a set that a layer with values that are not finite reads."""
    tried = _ONE_TRIED_SHARE if calibration.is_slow else _TRIED_UNITS
    prober = Prober(calibration, len(sets) * len(tried))
    layers = list({layer for found in sets for layer in found.readers})
    rankings: list[Ranking | None] = [None] * len(sets)
    posed: set[Layer] = set()
    with walking(prober.others) as walk:
        for layer in _posed(walk, layers):
            posed.add(layer)
            for number, found in enumerate(sets):
                if layer in found.readers and posed.issuperset(found.readers):
                    rankings[number] = _ranking(walk, prober, found, tried)
            waiting = {
                reader for found, done in zip(sets, rankings, strict=True) if not done for reader in found.readers
            }
            walk.walker.call(Walker.forget, [reader.op.id for reader in posed - waiting])
            posed &= waiting
    return rankings


def _ranking(walk: Walk, prober: Prober, found: UnitSet, tried: Sequence[float]) -> Ranking:
    readers = {layer.op.id: units for layer, units in found.readers.items()}
    order, losses = walk.walker.call(Walker.rank_units, readers, found.units)
    counts = sorted({max(1, round(share * found.units)) for share in tried})
    trials: list[_Trial] = [{} for _ in counts]
    for count, trial in zip(counts, trials, strict=True):
        for layer, units in found.readers.items():
            goal = Goal.for_layer(layer).within(~np.isin(units, order[:count]))
            trial[layer] = walk.walker.call(Walker.solve, layer.op.id, goal)
    return Ranking(order, _scaled(losses, losses[counts].tolist(), prober, trials))


def _posed(walk: Walk, layers: Sequence[Layer]) -> Iterator[Layer]:
    for number, layer in enumerate(sorted(layers, key=lambda layer: layer.model.places[layer.op.id]), 1):
        checkpoint(f"Measuring the sensitivity of layer {number} of {len(layers)}")
        if walk.pose(layer):
            yield layer


def _measured(prober: Prober, trials: list[_Trial]) -> list[float]:
    gains = list(map(_gain, trials))
    stored = [
        [t for pair in trial.items() for t in _stored(*pair, gain)] for trial, gain in zip(trials, gains, strict=True)
    ]
    return [found / gain**2 for found, gain in zip(prober.divergences(stored), gains, strict=True)]


def _gain(trial: _Trial) -> float:
    if not any(layer.data.is_quantized for layer in trial):
        return 1
    changes = (
        float(np.linalg.norm(s.real() - x.matrix()) / (np.linalg.norm(x.matrix()) or 1)) for x, s in trial.items()
    )
    return float(np.clip(_CLEAR_CHANGE / max(_TINY, *changes), 1, _LARGEST_GAIN))


def _stored(layer: Layer, solution: Solution, gain: float) -> list[Tensor]:
    weights, bias = layer.matrix(), layer.real_bias()
    return layer.holding(
        layer.rounded(weights + gain * (solution.real() - weights), bias + gain * (solution.bias - bias))
    )


def _scaled(losses: Array, tried: list[float], prober: Prober, trials: list[_Trial]) -> Array:
    """A layer's losses as divergence, by the ratio of the two in the nearest trials, whose losses are `tried`."""
    if not prober.can_tell:
        return losses
    ratios = np.log(np.clip(_measured(prober, trials), _TINY, 1 / _TINY) / np.maximum(tried, _TINY))
    ratio = np.exp(np.interp(np.log(np.maximum(losses, _TINY)), np.log(np.maximum(tried, _TINY)), ratios))
    return np.maximum.accumulate(losses * ratio)
