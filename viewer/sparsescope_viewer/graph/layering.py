"""Chooses which edges to lay out, and puts nodes on a grid."""

import math
from collections import Counter, defaultdict
from typing import NamedTuple

from sparsescope.errors import SparsescopeError
from sparsescope.isolation import run_isolated
from sparsescope_viewer.graph import sugiyama
from sparsescope_viewer.graph.sugiyama import Grid

Link = tuple[int, int]
LAYOUT_SECONDS = 10.0
# A source that is read in this many layers, such as a mask, is only linked to the nearest.
_FEWEST_FANNED_LAYERS = 5
_MOST_REMEMBERED = 1024


class Shape(NamedTuple):
    """A graph without cycles, whose nodes are numbered from 0."""

    nodes: int
    links: tuple[Link, ...]


# Blocks repeat, and most changes to a pipeline leave the graph's shape alone.
remembered: dict[Shape, Grid] = {}


def ranks_of(count: int, links: set[Link]) -> list[int]:
    """Each node's layer. In a cycle, which groups can form, the nodes' order decides."""
    onward: dict[int, list[int]] = defaultdict(list)
    waiting, ranks = [0] * count, [0] * count
    for source, target in links:
        onward[source].append(target)
        waiting[target] += 1
    follows_merge = [sources > 1 for sources in waiting]
    done: dict[int, None] = {}
    for seed in (*(node for node in range(count) if not waiting[node]), *range(count)):
        ready = [] if seed in done else [seed]
        while ready:
            node = ready.pop()
            done[node] = None
            for target in onward[node]:
                if target not in done:
                    ranks[target] = max(ranks[target], ranks[node] + 1)
                    follows_merge[target] |= follows_merge[node]
                    waiting[target] -= 1
                    if not waiting[target]:
                        ready.append(target)
    # What only prepares an input goes right above its reader, however late that comes.
    for node in reversed(done):
        if onward[node] and not follows_merge[node]:
            ranks[node] = max(ranks[node], min([ranks[target] for target in onward[node]]) - 1)
    return ranks


def stubs_among(count: int, links: set[Link]) -> set[Link]:
    """The links that would clutter the picture, or cannot be routed downward."""
    ranks = ranks_of(count, links)
    stubs = {(source, target) for source, target in links if ranks[target] <= ranks[source]}
    read_in: dict[int, set[int]] = defaultdict(set)
    for source, target in links - stubs:
        read_in[source].add(ranks[target])
    nearest = {source: min(layers) for source, layers in read_in.items() if len(layers) >= _FEWEST_FANNED_LAYERS}
    return stubs | {(source, target) for source, target in links if ranks[target] > nearest.get(source, math.inf)}


def grids_of(shapes: list[Shape]) -> list[Grid]:
    """All at once, since the layout runs in another process."""
    grids = {shape: remembered.get(shape) for shape in shapes}
    hard = [shape for shape, grid in grids.items() if grid is None and not _is_chain(shape)]
    try:
        edges = [list(shape.links) for shape in hard]
        found = (
            dict(zip(hard, run_isolated(sugiyama.arrange, edges, seconds=LAYOUT_SECONDS), strict=True)) if hard else {}
        )
    except SparsescopeError:
        found = {}
    made = {shape: grid or _with_loose_nodes(shape, found.get(shape) or _plain(shape)) for shape, grid in grids.items()}
    if len(remembered) > _MOST_REMEMBERED:
        remembered.clear()
    remembered.update(made)
    return [made[shape] for shape in shapes]


def _is_chain(shape: Shape) -> bool:
    sources, targets = {source for source, _ in shape.links}, {target for _, target in shape.links}
    return len(sources) == len(targets) == len(shape.links) and len(sources - targets) <= 1


def _plain(shape: Shape) -> Grid:
    """Nodes in order within each layer. It is the best layout of a chain, and a usable one of anything."""
    ranks = ranks_of(shape.nodes, set(shape.links))
    filled: Counter[int] = Counter()
    grid = Grid({}, {})
    for node in sorted({node for link in shape.links for node in link}):
        grid.nodes[node] = ranks[node], filled[ranks[node]]
        filled[ranks[node]] += 1
    for source, target in shape.links:
        if passed := range(ranks[source] + 1, ranks[target]):
            grid.bends[source, target] = [filled[layer] for layer in passed]
            filled.update(passed)
    return grid


def _with_loose_nodes(shape: Shape, grid: Grid) -> Grid:
    """Nodes without links go in rows beside the rest."""
    loose = [node for node in range(shape.nodes) if node not in grid.nodes]
    places = [place for _, place in grid.nodes.values()] + [place for bends in grid.bends.values() for place in bends]
    beside, per_row = max(places, default=-1) + 1, max(2, round(math.sqrt(len(loose) / 2)))
    for number, node in enumerate(loose):
        grid.nodes[node] = number // per_row, beside + number % per_row
    return grid
