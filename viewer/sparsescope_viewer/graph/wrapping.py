"""Breaks a long graph into columns, as a newspaper does, so that the whole of it can be read at once."""

from collections import Counter
from itertools import pairwise
from typing import NamedTuple

from sparsescope_viewer.graph.spacing import Extent, Spacing

LANE = 6
# Below this zoom, a node has too little room for its name.
READABLE_ZOOM = 0.36
_GUTTER = 36
_MOST_COLUMNS = 16
# A graph that fits at this zoom gets no more columns. Each must gain this much, to be worth its detour.
_GOOD_ZOOM, _WORTHWHILE = 0.55, 1.06
# How many crossing edges a cut would take, sooner than miss its ideal place by a whole column.
_UNEVENNESS_COST = 6


class Column(NamedTuple):
    """`shift` moves the across of its layers into place. Edges to the next column run up from `high` on."""

    layers: range
    shift: float
    high: float
    length: float


def columns_of(spacing: Spacing, room: Extent | None) -> list[Column]:
    """The columns that show best in a view of this size. Without one, there is one column."""
    crossing = Counter(stop.layer for path in spacing.paths for stop in path[1:])
    best = single = _columns(spacing, [], crossing)
    if room is None:
        return best
    for count in range(2, min(_MOST_COLUMNS, len(spacing.bands) // 2) + 1):
        if _zoom(best, room) >= _GOOD_ZOOM:
            break
        columns = _columns(spacing, _cuts(spacing.starts(), count, crossing), crossing)
        if _zoom(columns, room) > _zoom(best, room) * _WORTHWHILE:
            best = columns
    # Where one tall group keeps the whole from being read anyway, columns beside it would only be detours.
    return best if _zoom(best, room) >= min(READABLE_ZOOM, 2 * _zoom(single, room)) else single


def extent_of(columns: list[Column]) -> Extent:
    return Extent(columns[-1].high, max(column.length for column in columns))


def _zoom(columns: list[Column], room: Extent) -> float:
    extent = extent_of(columns)
    return min(room.across / (extent.across + _GUTTER), room.along / (extent.along + 2 * _GUTTER))


def _cuts(starts: list[float], count: int, crossing: Counter[int]) -> list[int]:
    """The first layer of each column after the first."""
    cuts = [0]
    for remaining in range(count, 1, -1):
        length = (starts[-1] - starts[cuts[-1]]) / remaining
        costs = {
            layer: crossing[layer] + _UNEVENNESS_COST * abs(starts[layer] - starts[cuts[-1]] - length) / length
            for layer in range(cuts[-1] + 1, len(starts) - 1)
        }
        if costs:
            cuts.append(min(costs, key=costs.__getitem__))
    return cuts[1:]


def _columns(spacing: Spacing, cuts: list[int], crossing: Counter[int]) -> list[Column]:
    columns, edge, starts = [], 0.0, spacing.starts()
    for first, end in pairwise([0, *cuts, len(spacing.bands)]):
        bands = spacing.bands[first:end]
        low, high = min((band.low for band in bands), default=0), max((band.high for band in bands), default=0)
        length = starts[end] - starts[first] - bands[-1].gap if bands else 0
        columns.append(Column(range(first, end), edge - low, edge + high - low, length))
        edge += high - low + _GUTTER + LANE * max(0, crossing[end] - 1)
    return columns
