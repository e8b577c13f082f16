"""The channels, neurons and heads that could be cut, each with all that must go with it."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from sparsescope.model.weights import Weight
from sparsescope.passes.base import Job
from sparsescope.passes.trim.tracing import Tracer
from sparsescope.sparse.layout import Array


class FilterAxis(NamedTuple):
    """`units` has the unit of each place along the axis, or -1 for one that belongs to no unit of this set."""

    weight: Weight
    axis: int
    units: Array


class TiedUnits(NamedTuple):
    """Units that run through the same filter axes, as the channels of tensors joined by a residual ADD do."""

    units: int
    axes: list[FilterAxis]


def find_units(job: Job) -> list[TiedUnits]:
    """Once a unit's weights and biases are zero on all of its axes, `trim-channels` cuts it."""
    trace = Tracer(job, cuts_hybrid_inputs=True)
    trace.run()
    components = trace.liveness.components()
    axes = [
        FilterAxis(weight, axis, labels)
        for weight in job.weights
        if weight.is_filter
        for axis in range(len(weight.tensor.shape))
        if (labels := components.get(trace.axis_of(weight, axis))) is not None
    ]
    paths: dict[int, list[int]] = defaultdict(list)
    for number, (_, _, labels) in enumerate(axes):
        for label in np.unique(labels[labels >= 0]).tolist():
            paths[label].append(number)
    sets: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for label, path in sorted(paths.items()):
        sets[tuple(path)].append(label)
    return [
        TiedUnits(len(labels), [_renumbered(axes[n], np.array(labels)) for n in path]) for path, labels in sets.items()
    ]


def _renumbered(axis: FilterAxis, labels: Array) -> FilterAxis:
    return axis._replace(units=np.where(np.isin(axis.units, labels), np.searchsorted(labels, axis.units), -1))
