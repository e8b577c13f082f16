"""Prunes whole channels, neurons and heads on data, so that `trim-channels` can cut them."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sparsescope.analysis.cost import multiply_adds
from sparsescope.fitting.calibration import Calibration
from sparsescope.fitting.goals import Goal
from sparsescope.fitting.layer import Layer
from sparsescope.fitting.sensitivity import Outlook, Ranking, UnitSet, remembered, unit_rankings
from sparsescope.model.kinds import kind_of
from sparsescope.model.weights import Weight
from sparsescope.passes.base import Job
from sparsescope.passes.fitted_layers import calibrated, fitted_layer, refit_in
from sparsescope.passes.prune.magnitude import masked, output_axis, silence_biases
from sparsescope.passes.trim import FilterAxis, TiedUnits, find_units
from sparsescope.solvers.budget import cheapest_steps
from sparsescope.sparse.layout import Array, Mask
from sparsescope.text import counted, percent

# For each filter that loses anything, the places that it keeps along each axis.
_Kept = dict[Weight, dict[int, Mask]]
# A set is cut in no more steps than this, and a narrow one in no fewer, whatever width the kernels like.
_MOST_STEPS, _FEWEST_STEPS = 64, 4
_MOST_FORECASTS = 200


@dataclass(frozen=True, eq=False)
class _Ladder:
    """A set of units, and how many of them are gone at each level."""

    tied: TiedUnits
    ranking: Ranking
    gone: Array


def prune(job: Job, weights: list[Weight], share: float, *, by_work: bool) -> None:
    with calibrated(job) as calibration:
        found = {weight: fitted_layer(calibration, weight) for weight in weights}
        layers = {weight: layer for weight, layer in found.items() if isinstance(layer, Layer)}
        ladders = _ladders(job, calibration, layers)
        sizes = {weight: _size(calibration, weight, by_work) for weight in weights}
        kept = _spread(ladders, sizes, share)
        goals = {layer.op.id: _goal(layer, kept.get(weight, {})) for weight, layer in layers.items()} if kept else {}
        for weight, axes in kept.items():
            job.edit.set_tensor(masked(weight, _mask(weight, axes))[0] or weight.tensor)
            if output_axis(weight) in axes:
                silence_biases(job, weight, axes[output_axis(weight)])
        fitted = refit_in(job, calibration, goals) if goals else set()
    how = f"refitted on {counted(len(calibration.numbers), 'sample')}"
    for weight, layer in found.items():
        is_fitted = isinstance(layer, Layer) and layer.op.id in fitted
        if weight in kept or is_fitted:
            job.applied(weight.tensor, ", ".join([_described(weight, kept.get(weight, {})), *[how] * is_fitted]))
        else:
            job.skipped(weight.tensor, layer if isinstance(layer, str) else "none of its channels can go")
    if (reached := _saved(kept, sizes) / max(1, sum(sizes.values()))) < share - 0.005:
        job.note("model", f"only {percent(reached)} could go, since the other channels cannot be cut")


def _size(calibration: Calibration, weight: Weight, by_work: bool) -> int:
    work = (multiply_adds(calibration.model, use.op, calibration.shapes) for use in weight.uses)
    return sum(work) if by_work else weight.tensor.elements


def _is_read_along(axis: FilterAxis) -> bool:
    slots = next(kind_of(use.op).filter for use in axis.weight.uses if use.is_filter)
    return slots is not None and slots.mixes_channels and axis.axis == slots.input_axis


def _ladders(job: Job, calibration: Calibration, layers: dict[Weight, Layer]) -> list[_Ladder]:
    """For each set of units whose readers can all be refitted without them."""
    tied_sets, sets = [], []
    for tied in find_units(job):
        readers = list(filter(_is_read_along, tied.axes))
        if tied.units > 1 and readers and all(axis.weight in layers for axis in readers):
            tied_sets.append(tied)
            inputs = {
                layers[w]: np.tile(units, w.tensor.elements // w.tensor.shape[0] // units.size)
                for w, _, units in readers
            }
            sets.append(UnitSet(tied.units, inputs))
    key = "units", *((found.units, *(layer.op.id for layer in found.readers)) for found in sets)
    rankings = remembered(calibration, key, lambda: unit_rankings(calibration, sets)) if sets else []
    pairs = zip(tied_sets, rankings, strict=True)
    return [_Ladder(tied, ranking, _levels(tied, job.target.channel_multiple)) for tied, ranking in pairs if ranking]


def _levels(tied: TiedUnits, multiple: int) -> Array:
    """How many units may go, so that those left are a width that the kernels like."""
    channels = min(int(np.count_nonzero(axis.units >= 0)) for axis in tied.axes) // tied.units
    step = max(1, multiple // max(1, channels))
    while step > 1 and tied.units < _FEWEST_STEPS * step:
        step //= 2
    step *= -(-tied.units // (step * _MOST_STEPS))
    # One channel would turn per-channel quantization into per-tensor.
    widths = [width for width in range(step, tied.units, step) if width * channels > 1]
    return np.array([0, *(tied.units - width for width in reversed(widths))])


def _kept(ladders: Sequence[_Ladder], levels: Sequence[int]) -> _Kept:
    kept: _Kept = {}
    for ladder, level in zip(ladders, levels, strict=True):
        for weight, axis, units in ladder.tied.axes if level else ():
            stays = ~np.isin(units, ladder.ranking.order[: ladder.gone[level]])
            kept.setdefault(weight, {})[axis] = stays & kept.get(weight, {}).get(axis, True)
    return kept


def _saved(kept: _Kept, sizes: dict[Weight, int]) -> float:
    return sum(
        sizes.get(w, 0) * (1 - float(np.prod([keep.mean() for keep in axes.values()]))) for w, axes in kept.items()
    )


def _levels_in_turn(ladders: list[_Ladder], sizes: dict[Weight, int]) -> list[list[int]]:
    """The level of each ladder after 0, 1, 2 and so on of the cheapest steps, which are priced on the whole model."""
    savings = [ladder.gone * _saved(_kept([ladder], [-1]), sizes) / max(1, ladder.gone[-1]) for ladder in ladders]
    steps = cheapest_steps([ladder.ranking.harm[ladder.gone] for ladder in ladders], savings)
    return [np.bincount(steps[:count], minlength=len(ladders)).tolist() for count in range(steps.size + 1)]


def _spread(ladders: list[_Ladder], sizes: dict[Weight, int], share: float) -> _Kept:
    """The first of those that saves at least this share, or else the last."""
    turns, wanted = _levels_in_turn(ladders, sizes), share * sum(sizes.values())
    first = bisect_left(turns, wanted, hi=len(turns) - 1, key=lambda levels: _saved(_kept(ladders, levels), sizes))
    return _kept(ladders, turns[first])


def outlook(job: Job, calibration: Calibration, weights: list[Weight], *, by_work: bool) -> Outlook:
    found = {weight: fitted_layer(calibration, weight) for weight in weights}
    ladders = _ladders(job, calibration, {w: layer for w, layer in found.items() if isinstance(layer, Layer)})
    sizes = {weight: _size(calibration, weight, by_work) for weight in weights}
    turns = _levels_in_turn(ladders, sizes)
    turns = turns[:: -(-len(turns) // _MOST_FORECASTS)]
    shares = [_saved(_kept(ladders, levels), sizes) / max(1, sum(sizes.values())) for levels in turns]
    harms = [sum(x.ranking.harm[x.gone[level]] for x, level in zip(ladders, levels, strict=True)) for levels in turns]
    halves = {
        use.op.id: float(ladder.ranking.harm[ladder.tied.units // 2])
        for ladder in ladders
        for axis in filter(_is_read_along, ladder.tied.axes)
        for use in axis.weight.uses
    }
    return Outlook(np.array(shares), np.array(harms, float), halves)


def _mask(weight: Weight, axes: dict[int, Mask]) -> Mask:
    shape = weight.tensor.shape
    keep = np.ones(shape, bool)
    for axis, stays in axes.items():
        keep &= stays.reshape([-1 if other == axis else 1 for other in range(len(shape))])
    return keep


def _goal(layer: Layer, axes: dict[int, Mask]) -> Goal:
    return Goal.for_layer(layer, grid=layer.grid).within(layer.arrangement.matrix(_mask(layer.weight, axes)))


def _described(weight: Weight, axes: dict[int, Mask]) -> str:
    sides = {axis: "output" if axis == output_axis(weight) else "input" for axis in sorted(axes)}
    parts = [f"{np.count_nonzero(~axes[axis]):,} of {axes[axis].size:,} {side}" for axis, side in sides.items()]
    return f"{' and '.join(parts)} channels zeroed" if parts else "keeps its channels"
