"""Follows channels through ops that move elements: axis by axis, or by splitting and merging axes."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sparsescope.model import Op, Tensor
from sparsescope.model.kinds.passage import Regrouped, Repeat, Route, Routed, Run
from sparsescope.passes.trim.axes import LONGEST_AXIS, Axis, Part, Regrouping, pinned
from sparsescope.passes.trim.levels import MOST_LEVELS, activated, carried, common_along, varying
from sparsescope.passes.trim.trace import Axes, NotUnderstood, Trace
from sparsescope.sparse.layout import Array, Shape


class _Arrival(NamedTuple):
    """An input's levels with the result's axes, and where it starts along each on which it is not the whole."""

    levels: Array
    runs: dict[int, tuple[int, int]]


def follow_routes(trace: Trace, op: Op, passage: Routed) -> set[int]:
    routes = _steady_routes(trace, op, passage)
    inputs = {route.slot: trace.plain(op.input(route.slot)) for route in routes}
    results = [trace.plain(tensor) for tensor in op.outputs]
    input_axes = {slot: trace.input_axes(op, slot) for slot in inputs}
    result_axes = [trace.new_axes(result.id) for result in results]
    for route in routes:
        _link(trace, op, route, input_axes[route.slot], result_axes[route.result])
    for axes in result_axes[1:] if passage.has_equal_results else ():
        for first, axis in zip(result_axes[0], axes, strict=True):
            first.merge(axis)
    has_levels = passage.filler == 0 or any(tensor.id in trace.levels for tensor in inputs.values())
    for number, result in enumerate(results):
        levels = None
        if has_levels:
            arrivals = [_arrival(trace, passage, r, inputs[r.slot], result) for r in routes if r.result == number]
            levels = activated(_gathered(arrivals, trace.extents.first[result.id], passage.filler), op)
        trace.set_result(result.id, tuple(result_axes[number]), levels)
    if passage.gives_shares and results[0].dtype.is_float:
        trace.shares.add(results[0].id)
    return set(inputs)


def _steady_routes(trace: Trace, op: Op, passage: Routed) -> list[Route]:
    """An axis has no source if that would depend on the size of the input."""
    first, *others = trace.extents.in_each_trial(passage.routes, op)
    for second in others:
        first = [
            one._replace(sources=[a if a == b else None for a, b in zip(one.sources, two.sources, strict=True)])
            for one, two in zip(first, second, strict=True)
        ]
    if not first:
        raise NotUnderstood
    return first


def _link(trace: Trace, op: Op, route: Route, inputs: Axes, results: list[Axis]) -> None:
    data, result = op.inputs[route.slot], op.outputs[route.result]
    assert data is not None and result is not None
    mixed = dict(enumerate(inputs))
    for number, (source, axis) in enumerate(zip(route.sources, results, strict=True)):
        if isinstance(source, Run) and trace.is_fixed(data, source.axis) and trace.is_fixed(result, number):
            _link_run(trace, mixed.pop(source.axis), axis, source.start)
        elif not isinstance(source, Repeat):
            axis.pin(trace.needs_all(op) if number == len(results) - 1 else None)
    for axis in mixed.values():
        if not axis.root.is_whole:
            axis.pin(trace.needs_all(op))


def _link_run(trace: Trace, source: Axis, result: Axis, start: int) -> None:
    if start == 0 and source.size == result.size:
        source.merge(result)
        return
    part, whole, offset = (result, source, start) if result.size < source.size else (source, result, -start)
    if not 0 <= offset <= whole.size - part.size or whole.size > LONGEST_AXIS:
        raise NotUnderstood
    trace.links.append(Part(part, whole, slice(offset, offset + part.size)))


def _arrival(trace: Trace, passage: Routed, route: Route, data: Tensor, result: Tensor) -> _Arrival:
    shape, after = trace.extents.first[data.id], trace.extents.first[result.id]
    levels = carried(trace.levels.get(data.id), passage, data, result)
    levels = varying(len(shape)) if levels is None else levels
    kept = {
        number: source
        for number, source in enumerate(route.sources)
        if isinstance(source, Run) and trace.is_fixed(data.id, source.axis) and trace.is_fixed(result.id, number)
    }
    order = [source.axis for source in kept.values()]
    mixed = [axis for axis in range(len(shape)) if axis not in order]
    levels = common_along(levels, mixed)
    extents = [levels.shape[kept[number].axis] if number in kept else 1 for number in range(len(after))]
    levels = levels.transpose(order + mixed).reshape(extents)
    runs = {}
    for number, (axis, start) in kept.items():
        if shape[axis] < after[number]:
            runs[number] = -start, shape[axis] - start
        elif levels.shape[number] > 1:
            levels = levels.take(range(start, start + after[number]), number)
    if passage.filler is not None and len(kept) < len(after):  # an axis that is not fixed may be padded too
        levels = np.where(levels == passage.filler, levels, np.nan)
    return _Arrival(levels, runs)


def _gathered(arrivals: list[_Arrival], shape: Shape, filler: float | None) -> Array:
    """The levels of a result. Where several inputs or the filler fall on one level, they must agree."""
    if len(arrivals) == 1 and not arrivals[0].runs:
        return arrivals[0].levels
    extents = list(np.broadcast_shapes(*(_outside(arrival) for arrival in arrivals)))
    for levels, runs in arrivals:
        for axis in runs:
            # Padding around an image is not worth a level for each pixel.
            if filler is None or axis == len(shape) - 1 or levels.shape[axis] > 1:
                extents[axis] = shape[axis]
    if math.prod(extents) > MOST_LEVELS:
        return varying(len(shape))
    gathered, is_set = np.full(extents, np.nan if filler is None else float(filler)), np.zeros(extents, bool)
    for levels, runs in arrivals:
        where = tuple(slice(*runs[axis]) if axis in runs and n > 1 else slice(None) for axis, n in enumerate(extents))
        is_shared = is_set[where] | any(extents[axis] == 1 for axis in runs)
        gathered[where] = np.where(is_shared & (gathered[where] != levels), np.nan, levels)
        is_set[where] = True
    return gathered


def _outside(arrival: _Arrival) -> Shape:
    return tuple(1 if axis in arrival.runs else extent for axis, extent in enumerate(arrival.levels.shape))


class Layout(NamedTuple):
    """A shape in both trials."""

    first: Shape
    second: Shape


def follow_regrouping(trace: Trace, op: Op, passage: Regrouped) -> set[int]:
    data, result, extents = trace.plain(op.input(0)), trace.plain(op.output), trace.extents
    after = Layout(extents.first[result.id], extents.second[result.id])
    levels = carried(trace.levels.get(data.id), passage, data, result)
    before = trace.input_axes(op, 0)
    axes, levels = regrouped(trace, data, before, levels, after)
    if passage.drops_ones(extents.in_first_trial(op)):
        for axis in axes:
            axis.keep_at_least(2)
    trace.set_result(result.id, axes, levels)
    if data.id in trace.shares and axes[-1:] == before[-1:]:
        trace.shares.add(result.id)
    return {0}


def regrouped(trace: Trace, data: Tensor, axes: Axes, levels: Array | None, after: Layout) -> tuple[Axes, Array | None]:
    """The axes and levels that a tensor has when its elements are laid out in another shape."""
    before = Layout(trace.extents.first[data.id], trace.extents.second[data.id])
    if before == after and min(after.second, default=0) >= 0:
        return axes, levels
    made: list[Axis] = []
    # The extents of the levels: spread out before the change, and after it.
    spread: list[int] = []
    landed: list[int] = []
    for old, new in _groups(before, after):
        sizes = after.first[new]
        is_fixed = before.first[old] == before.second[old] and sizes == after.second[new]
        is_followed = is_fixed and math.prod(before.first[old]) == math.prod(sizes) <= LONGEST_AXIS
        made += _regroup(trace, axes[old], sizes) if is_followed else _pin_group(axes[old], sizes)
        if levels is not None:
            levels = levels if is_followed else common_along(levels, range(old.start, old.stop))
            differs = math.prod(levels.shape[old]) > 1
            spread += before.first[old] if differs else levels.shape[old]
            landed += sizes if differs else [1] * len(sizes)
    if levels is None or math.prod(landed) > MOST_LEVELS:
        return tuple(made), None
    return tuple(made), np.broadcast_to(levels, spread).reshape(landed)


def _groups(before: Layout, after: Layout) -> Iterator[tuple[slice, slice]]:
    """The shortest runs of axes that hold the same elements in both layouts."""
    ends = _tails(after)
    borders = {(0, 0), (len(before.first), len(after.first))}
    borders |= {(axis, ends[tail]) for tail, axis in _tails(before).items() if tail in ends}
    for (old, new), (old_end, new_end) in pairwise(sorted(borders)):
        yield slice(old, old_end), slice(new, new_end)


def _tails(layout: Layout) -> dict[tuple[int, int], int]:
    """For the number of elements in the last few axes, in both trials, the first of those axes."""
    tails: dict[tuple[int, int], int] = {}
    first = second = 1
    for axis in reversed(range(len(layout.first))):
        if layout.second[axis] < 0:
            break
        first, second = first * layout.first[axis], second * layout.second[axis]
        tails.setdefault((first, second), axis)
    return tails


def _regroup(trace: Trace, axes: Sequence[Axis], sizes: Shape) -> list[Axis]:
    before = [axis for axis in axes if axis.size > 1]
    if len(before) == 1 and before[0].size in sizes:
        return [before[0] if size > 1 else Axis(1) for size in sizes]
    if all(axis.root.is_whole for axis in before):
        return _pin_group(axes, sizes)
    made = [Axis(size) for size in sizes]
    trace.links.append(Regrouping(before, [axis for axis in made if axis.size > 1]))
    return made


def _pin_group(axes: Sequence[Axis], sizes: Shape) -> list[Axis]:
    for axis in axes:
        axis.pin("they are merged with a dynamic extent" if not axis.root.is_whole else None)
    return [pinned(size, axes[-1].root.blame if axes else None) for size in sizes]
