"""Makes the layout that a request calls for. It runs off the GUI thread."""

from typing import NamedTuple

from PySide6.QtCore import QSizeF

from sparsescope_viewer.graph.diagram import Diagram
from sparsescope_viewer.graph.geometry import Geometry, place
from sparsescope_viewer.graph.groups import GroupKey, root_of
from sparsescope_viewer.graph.outline import Outline
from sparsescope_viewer.state.scene import Scene, Selection


class LayoutRequest(NamedTuple):
    scene: Scene
    subgraph: int
    is_folded: bool
    is_vertical: bool
    view: QSizeF
    # None opens every group.
    opened: frozenset[GroupKey] | None
    # The groups that hide this are opened too.
    revealed: Selection
    # Groups are closed, the innermost first, until the whole graph fits at this zoom.
    least_zoom: float = 0


def key_of(outline: Outline, selection: Selection) -> int | None:
    """The item that stands for a selection."""
    op, tensor = selection
    if op is not None and op not in outline.items:
        return next(
            (reader for reader, hidden in outline.folded.items() if op in hidden and reader in outline.items), None
        )
    keys = [op] if op is not None else [] if tensor is None else [tensor, ~tensor]
    return next((key for key in keys if key in outline.items), None)


def lay_out(request: LayoutRequest, earlier: Diagram | None) -> Geometry:
    """What `earlier` has worked out is used again, if it is of the same subgraph."""
    known = earlier and earlier.outline
    if (
        earlier
        and known
        and known.scene is request.scene
        and (known.subgraph, known.is_folded) == (request.subgraph, request.is_folded)
    ):
        outline, root = known, earlier.root
    else:
        outline = Outline(request.scene, request.subgraph, is_folded=request.is_folded)
        root = root_of(outline)
    opened = {group.key for group in root.walk()} if request.opened is None else set(request.opened)
    if (key := key_of(outline, request.revealed)) is not None:
        opened.update(group.key for group in root.groups_around(key))
    while True:
        diagram = Diagram(outline, root, opened)
        graph = place(diagram, request.view, is_vertical=request.is_vertical)
        if graph.fitting_zoom(request.view) >= request.least_zoom or not diagram.opened:
            return graph
        parents = {
            diagram.nodes[node.parent].member.key for node in diagram.nodes if node.level and node.parent is not None
        }
        opened = {key for key in diagram.opened if key in parents}
