"""The channels, neurons and heads that could be cut, each with all that must go with it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from sparsescope.model import Model
from sparsescope.model.weights import Weight
from sparsescope.passes.base import Job
from sparsescope.passes.trim.axes import Axis, Part, Regrouping
from sparsescope.passes.trim.liveness import Liveness
from sparsescope.passes.trim.trace import Trace
from sparsescope.passes.trim.tracing import follow_channels
from sparsescope.sparse.layout import Array

Noun = Literal["head", "neuron", "channel"]


class FilterAxis(NamedTuple):
    """`units` has the unit of each place along the axis, or -1 for one that belongs to no unit of this set."""

    weight: Weight
    axis: int
    units: Array


class TiedUnits(NamedTuple):
    """Units that run through the same filter axes, as the channels of tensors joined by a residual ADD do.

    Heads that share their keys and values are one unit.
    """

    units: int
    axes: list[FilterAxis]
    noun: Noun


def find_units(job: Job) -> list[TiedUnits]:
    """Once a unit's weights and biases are zero on all of its axes, `trim-channels` cuts it."""
    return units_of(job.model, job.selects_weight)


def units_of(model: Model, is_selected: Callable[[Weight], bool] = lambda weight: True) -> list[TiedUnits]:
    """It reads no weights."""
    trace = Trace(model, reads_values=False, cuts_hybrid_inputs=True)
    follow_channels(trace, is_selected)
    labels_of = _labels(Liveness(trace.all_axes(), trace.links, trace.pins))
    heads = {label for axis, labels in labels_of.items() if axis.holds_heads for label in labels.tolist()}
    axes = [
        FilterAxis(weight, number, labels_of[axis.root])
        for weight in trace.weights
        if weight.is_filter
        for number, axis in enumerate(trace.stored_axes(weight))
        if axis.root in labels_of
    ]
    paths: dict[int, list[int]] = defaultdict(list)
    for number, (_, _, labels) in enumerate(axes):
        for label in np.unique(labels[labels >= 0]).tolist():
            paths[label].append(number)
    sets: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for label, path in sorted(paths.items()):
        sets[tuple(path)].append(label)
    found = []
    for numbers, members in sets.items():
        tied = [_renumbered(axes[number], np.array(members)) for number in numbers]
        is_flat = all(len(axis.weight.tensor.shape) == 2 for axis in tied)
        found.append(
            TiedUnits(len(members), tied, "head" if members[0] in heads else "neuron" if is_flat else "channel")
        )
    return found


def _renumbered(axis: FilterAxis, labels: Array) -> FilterAxis:
    return axis._replace(units=np.where(np.isin(axis.units, labels), np.searchsorted(labels, axis.units), -1))


def _labels(liveness: Liveness) -> dict[Axis, Array]:
    """For each axis a label per place, equal for places that go together, and -1 for those that must stay."""
    ends = np.cumsum([1, *(axis.size for axis in liveness.keep)])
    # Node 0 stands for every place that stays.
    nodes = {
        axis: np.where(stays, 0, np.arange(start, start + axis.size))
        for (axis, stays), start in zip(liveness.keep.items(), ends, strict=False)
    }
    # Keeping the least that can be kept shows which axes can lose nothing, such as a batch.
    liveness.settle()
    pairs = list(_pairs(liveness, nodes))
    labels = np.arange(ends[-1])
    first, second = (np.concatenate([labels[:1], *(pair[side] for pair in pairs)]) for side in (0, 1))
    while (labels[first] != labels[second]).any():
        lower, higher = np.sort([labels[first], labels[second]], 0)
        np.minimum.at(labels, higher, lower)
        while (labels[labels] != labels).any():
            labels = labels[labels]
    return {axis: labels[places] - 1 for axis, places in nodes.items()}


def _pairs(liveness: Liveness, nodes: dict[Axis, Array]) -> Iterator[tuple[Array, Array]]:
    for link in liveness.links:
        if isinstance(link, Part):
            yield nodes[link.part.root], nodes[link.whole.root][link.places]
        elif isinstance(link, Regrouping):
            yield _outermost(link.before, nodes), _outermost(link.after, nodes)


def _outermost(axes: Sequence[Axis], nodes: dict[Axis, Array]) -> Array:
    """Each element's node on the first axis that can lose places: its head, rather than its place in the head."""
    along = next((number for number, axis in enumerate(axes) if axis.cut is not None), 0)
    spread = nodes[axes[along].root].reshape([-1 if number == along else 1 for number in range(len(axes))])
    return np.broadcast_to(spread, [axis.size for axis in axes]).reshape(-1)
