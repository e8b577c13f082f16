"""Prunes single weights, blocks or N of M on data: spreads the zeros by sensitivity, and refits the rest."""

from dataclasses import replace

import numpy as np

from sparsescope.analysis.cost import multiply_adds
from sparsescope.analysis.zeros import count_zeros
from sparsescope.fitting.calibration import Calibration
from sparsescope.fitting.goals import Goal
from sparsescope.fitting.layer import Layer
from sparsescope.fitting.sensitivity import SHARES, remembered, zero_harms
from sparsescope.model.weights import Weight
from sparsescope.passes.base import Job
from sparsescope.passes.fitted_layers import NOT_FINITE, calibrated, fitted_layer, refit_in
from sparsescope.passes.prune import magnitude
from sparsescope.solvers.budget import cheapest_steps
from sparsescope.solvers.masks import Pattern
from sparsescope.text import counted, percent


def prune(job: Job, weights: list[Weight], pattern: Pattern, share: float, *, by_work: bool) -> None:
    with calibrated(job) as calibration:
        layers, others = [], dict[str, list[Weight]]()
        for weight in weights:
            found = fitted_layer(calibration, weight)
            if isinstance(found, str):
                others.setdefault(found, []).append(weight)
            else:
                layers.append(found)
        for why, unfitted in others.items():
            magnitude.prune(job, unfitted, pattern, share, why)
        if not layers:
            return
        layers.sort(key=lambda layer: job.model.places[layer.op.id])
        is_even = pattern.n_of_m is not None or share >= SHARES[-1]
        shares = dict.fromkeys(layers, share) if is_even else _spread(calibration, layers, pattern, share, by_work)
        goals = {
            layer.op.id: Goal.for_layer(layer, grid=layer.grid, pattern=pattern, share=own)
            for layer, own in shares.items()
        }
        is_pruned = [own > count_zeros(layer.weight) / layer.weight.tensor.elements for layer, own in shares.items()]
        fitted = refit_in(job, calibration, goals) if any(is_pruned) or pattern != Pattern() else None
    for layer in layers:
        tensor = layer.weight.tensor
        before = percent(count_zeros(layer.weight) / tensor.elements)
        if fitted is None or layer.op.id not in fitted:
            job.skipped(tensor, f"at {before} zeros it is already pruned this far" if fitted is None else NOT_FINITE)
            continue
        after = percent(count_zeros(replace(layer.weight, tensor=job.edit.tensor(tensor.id))) / tensor.elements)
        job.applied(tensor, f"{before} → {after} zeros, refitted on {counted(len(calibration.numbers), 'sample')}")


def _spread(
    calibration: Calibration, layers: list[Layer], pattern: Pattern, share: float, by_work: bool
) -> dict[Layer, float]:
    """Each layer's share of zeros, such that together they have `share`."""
    key = pattern, *(layer.op.id for layer in layers)
    harms = remembered(calibration, key, lambda: zero_harms(calibration, layers, pattern))
    layers = [layer for layer in layers if layer.op.id in harms]
    if not layers:
        return {}
    model, shapes = calibration.model, calibration.shapes
    sizes = np.array([multiply_adds(model, x.op, shapes) if by_work else x.weight.tensor.elements for x in layers])
    steps = cheapest_steps([harms[layer.op.id] for layer in layers], [SHARES * size for size in sizes])
    # The last step is taken only in part, so that the whole comes out right.
    taken = np.clip(share * sizes.sum() / SHARES[1] - (np.cumsum(sizes[steps]) - sizes[steps]), 0, sizes[steps])
    totals = np.bincount(steps, taken, len(layers)) * SHARES[1] / np.maximum(1, sizes)
    return dict(zip(layers, totals.tolist(), strict=True))
