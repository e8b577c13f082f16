"""The layered layout itself. It runs in a child process: the library holds the GIL, and can abort."""

import threading
from typing import Any, NamedTuple

_STACK_BYTES = 256 << 20  # the library recurses once per layer
_MOST_EDGES_FOR_BEST_LAYOUT = 1500
_SPACING = 100


class Grid(NamedTuple):
    """Each node's layer and its place across it, in node widths; and the places where each edge bends."""

    nodes: dict[int, tuple[int, float]]
    bends: dict[tuple[int, int], list[float]]


def arrange(graphs: list[list[tuple[int, int]]]) -> list[Grid]:
    """For acyclic graphs without repeated edges, whose nodes are numbered from 0."""
    found: list[Grid] = []
    threading.stack_size(_STACK_BYTES)
    worker = threading.Thread(target=lambda: found.extend(map(_arrange, graphs)))
    worker.start()
    worker.join()
    return found


def _arrange(edges: list[tuple[int, int]]) -> Grid:
    from fast_sugiyama import from_edges

    is_small = len(edges) <= _MOST_EDGES_FOR_BEST_LAYOUT
    parts: Any = from_edges(
        edges,
        vertex_spacing=_SPACING,
        dummy_vertices=True,
        dummy_size=0.1,
        ranking_type="minimize" if is_small else "up",
        transpose=is_small,
        check_layout=False,
    )
    real = {node for edge in edges for node in edge}
    grid, offset = Grid({}, {}), 0.0
    for positions, _, _, pieces in sorted(parts, key=lambda part: min(node for node, _ in part[0])):
        left, right = min(x for _, (x, _) in positions), max(x for _, (x, _) in positions)
        top = max(y for _, (_, y) in positions)
        places = {node: (round((top - y) / _SPACING), offset + (x - left) / _SPACING) for node, (x, y) in positions}
        onward = {source: target for source, target in pieces if source not in real}
        for source, target in pieces:
            bends = []
            while source in real and target not in real:
                bends.append(places[target][1])
                target = onward[target]
            if bends:
                grid.bends[source, target] = bends
        grid.nodes.update((node, place) for node, place in places.items() if node in real)
        offset += (right - left) / _SPACING + 1
    return grid
