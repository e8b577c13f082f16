"""Turns a grid into distances, for nodes of any size. It works along and across the flow, whichever way it runs."""

from collections import defaultdict
from itertools import accumulate, pairwise
from typing import NamedTuple

from sparsescope_viewer.graph.layering import Link
from sparsescope_viewer.graph.sugiyama import Grid

GAP_ALONG, GAP_ACROSS = 20, 22
_LONGEST_SWING_GAP = 90


class Extent(NamedTuple):
    """A node's size. `tail` is the room that it needs after it, for its label."""

    across: float
    along: float
    tail: float = 0


class Stop(NamedTuple):
    layer: int
    across: float


class Band(NamedTuple):
    """The room of one layer. `gap` follows it, for edges to swing in."""

    low: float
    high: float
    length: float
    gap: float


class Spacing(NamedTuple):
    """The middle of each node, and where each link passes each layer from its source to its target."""

    nodes: list[Stop]
    paths: list[list[Stop]]
    bands: list[Band]

    def starts(self) -> list[float]:
        """Where each layer would start in a single column, and where one more would."""
        return [0, *accumulate(band.length + band.gap for band in self.bands)]


def spaced(grid: Grid, extents: list[Extent], links: list[Link]) -> Spacing:
    # The width of whatever is at each place of each layer. An edge that passes has none.
    widths: dict[float, dict[int, float]] = defaultdict(dict)
    for (source, _), bends in grid.bends.items():
        for layer, place in enumerate(bends, grid.nodes[source][0] + 1):
            widths[place][layer] = 0
    for node, (layer, place) in grid.nodes.items():
        widths[place][layer] = extents[node].across
    leftmost, rightmost = _packed(widths, sorted(widths)), _packed(widths, sorted(widths, reverse=True))
    middles = {place: (leftmost[place] - rightmost[place]) / 2 for place in widths}
    nodes = [Stop(grid.nodes[node][0], middles[grid.nodes[node][1]]) for node in range(len(extents))]
    paths = []
    for source, target in links:
        bends_at = enumerate(grid.bends.get((source, target), ()), nodes[source].layer + 1)
        paths.append([nodes[source], *(Stop(layer, middles[place]) for layer, place in bends_at), nodes[target]])
    return Spacing(nodes, paths, _bands(nodes, extents, paths))


def _packed(widths: dict[float, dict[int, float]], places: list[float]) -> dict[float, float]:
    """The middle of each place when all are pushed toward the first. What shares a place stays in line."""
    middles, middle = {}, 0.0
    taken: dict[int, float] = defaultdict(float)
    for place in places:
        middle = middles[place] = max(middle, *(taken[layer] + width / 2 for layer, width in widths[place].items()))
        for layer, width in widths[place].items():
            taken[layer] = middle + width / 2 + GAP_ACROSS
    return middles


def _bands(nodes: list[Stop], extents: list[Extent], paths: list[list[Stop]]) -> list[Band]:
    count = max((stop.layer for stop in nodes), default=-1) + 1
    sides: list[list[float]] = [[] for _ in range(count)]
    lengths, swings = [0.0] * count, [0.0] * count
    for (layer, across), extent in zip(nodes, extents, strict=True):
        sides[layer] += across - extent.across / 2, across + extent.across / 2
        lengths[layer] = max(lengths[layer], extent.along + extent.tail)
    for path in paths:
        for stop, onward in pairwise(path):
            sides[stop.layer].append(stop.across)
            swings[stop.layer] = max(swings[stop.layer], abs(onward.across - stop.across))
    return [
        Band(min(edges, default=0), max(edges, default=0), length, GAP_ALONG + min(swing / 12, _LONGEST_SWING_GAP))
        for edges, length, swing in zip(sides, lengths, swings, strict=True)
    ]
