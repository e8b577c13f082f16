"""Prunes single weights, blocks or N of M on data: spreads the zeros by sensitivity, and refits the rest."""

from dataclasses import replace

import numpy as np

from sparsescope.analysis.cost import multiply_adds
from sparsescope.analysis.zeros import count_zeros
from sparsescope.fitting.calibration import Calibration
from sparsescope.fitting.goals import Goal
from sparsescope.fitting.layer import Layer
from sparsescope.fitting.sensitivity import SHARES, Outlook, remembered, zero_harms
from sparsescope.model.weights import Weight
from sparsescope.passes.base import Job
from sparsescope.passes.fitted_layers import NOT_FINITE, calibrated, fitted_layer, refit_in
from sparsescope.passes.prune import magnitude
from sparsescope.solvers.budget import cheapest_steps
from sparsescope.solvers.masks import Pattern
from sparsescope.text import counted, percent


def prune(job: Job, weights: list[Weight], pattern: Pattern, share: float, *, by_work: bool) -> None:
    with calibrated(job) as calibration:
        layers, others = [], dict[Weight, str]()
        for weight in weights:
            found = fitted_layer(calibration, weight)
            if isinstance(found, str):
                others[weight] = found
            else:
                layers.append(found)
        # All at once, so that those which share a buffer still do.
        magnitude.prune(job, list(others), pattern, share, others)
        if not layers:
            return
        is_even = pattern.n_of_m is not None or share >= SHARES[-1]
        shares = (
            dict.fromkeys(layers, share) if is_even else _Order(calibration, layers, pattern, by_work).spread(share)
        )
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


def outlook(calibration: Calibration, weights: list[Weight], pattern: Pattern, *, by_work: bool) -> Outlook:
    found = (fitted_layer(calibration, weight) for weight in weights)
    order = _Order(calibration, [layer for layer in found if isinstance(layer, Layer)], pattern, by_work)
    added = np.zeros(order.steps.size)
    for number, harms in enumerate(order.harms):
        added[order.steps == number] = np.diff(harms)
    shares = np.cumsum([0, *order.sizes[order.steps]]) * SHARES[1] / max(1, order.sizes.sum())
    halves = {
        layer.op.id: float(harms[SHARES.size // 2]) for layer, harms in zip(order.layers, order.harms, strict=True)
    }
    return Outlook(SHARES, np.interp(SHARES, shares, np.cumsum([0, *added])), halves)


class _Order:
    """Which layer takes each further hundredth of zeros, from the cheapest step to the dearest."""

    def __init__(self, calibration: Calibration, layers: list[Layer], pattern: Pattern, by_work: bool) -> None:
        model, shapes = calibration.model, calibration.shapes
        layers = sorted(layers, key=lambda layer: model.places[layer.op.id])
        key = pattern, *(layer.op.id for layer in layers)
        harms = remembered(calibration, key, lambda: zero_harms(calibration, layers, pattern))
        self.layers = [layer for layer in layers if layer.op.id in harms]
        self.harms = [harms[layer.op.id] for layer in self.layers]
        sizes = [multiply_adds(model, x.op, shapes) if by_work else x.weight.tensor.elements for x in self.layers]
        self.sizes = np.array(sizes, np.int64)
        self.steps = cheapest_steps(self.harms, [SHARES * size for size in sizes])

    def spread(self, share: float) -> dict[Layer, float]:
        """Each layer's share of zeros, such that together they have `share`. The last step is taken in part."""
        sizes = self.sizes[self.steps]
        taken = np.clip(share * self.sizes.sum() / SHARES[1] - (np.cumsum(sizes) - sizes), 0, sizes)
        totals = np.bincount(self.steps, taken, len(self.layers)) * SHARES[1] / np.maximum(1, self.sizes)
        return dict(zip(self.layers, totals.tolist(), strict=True))
