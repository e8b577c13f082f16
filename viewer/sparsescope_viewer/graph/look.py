"""Everything besides geometry that decides how a graph is painted."""

from dataclasses import dataclass, field

import numpy as np

from sparsescope.sparse.layout import Array
from sparsescope_viewer.graph.colouring import Colouring
from sparsescope_viewer.graph.geometry import Geometry
from sparsescope_viewer.graph.groups import items_of


@dataclass
class Look:
    """Nodes and wires go by their place."""

    colouring: Colouring
    side: int
    # A bit for each side whose nodes are drawn.
    sides: int
    marks_changes: bool = False
    selected: int | None = None
    selected_tensor: int | None = None
    lit_wires: Array | None = None
    matches: list[int] = field(default_factory=list)
    # Which nodes and wires stay bright while tracing.
    traced: Array | None = None
    traced_wires: Array | None = None
    severities: dict[int, str] = field(default_factory=dict)

    def select(self, graph: Geometry, node: int | None, *, is_tracing: bool) -> None:
        self.selected = node
        self.lit_wires = self.traced = self.traced_wires = None
        if node is None:
            return
        diagram = graph.diagram
        keys = {item.key for item in items_of(diagram.nodes[node].member)}
        self.lit_wires = np.array(
            [any((a in keys) != (b in keys) for a, b in wire.links) for wire in graph.wires], bool
        )
        if is_tracing:
            reached = diagram.outline.connected(list(keys))
            self.traced = graph.is_frame.copy()
            self.traced[[diagram.places[key] for key in reached]] = True
            self.traced_wires = np.array([any(map(reached.issuperset, wire.links)) for wire in graph.wires], bool)
