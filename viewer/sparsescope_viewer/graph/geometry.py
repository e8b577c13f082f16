"""Where every node and piece of edge lies on the canvas, as arrays that can be culled at once."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from PySide6.QtCore import QLineF, QRectF, QSizeF

from sparsescope.progress import checkpoint
from sparsescope.sparse.layout import Array
from sparsescope_viewer.graph.diagram import Diagram, Wire
from sparsescope_viewer.graph.placing import LABEL_HEIGHT, LABEL_WIDTH, STEM, Placement, Route
from sparsescope_viewer.graph.spacing import Extent

_MARGIN = 16


class Segments(NamedTuple):
    """The straight or swinging pieces of all wires. `ends` has rows of (x0, y0, x1, y1)."""

    ends: Array
    lines: Array
    wires: Array
    has_arrow: Array

    def within(self, area: QRectF) -> Array:
        x0, y0, x1, y1 = self.ends.T
        outside = ((x0 < area.left()) & (x1 < area.left())) | ((x0 > area.right()) & (x1 > area.right()))
        outside |= ((y0 < area.top()) & (y1 < area.top())) | ((y0 > area.bottom()) & (y1 > area.bottom()))
        return np.flatnonzero(~outside)


class Geometry(NamedTuple):
    """`boxes` has a row of (left, top, right, bottom) for each node. Sides are a bit for each that has the thing."""

    diagram: Diagram
    is_vertical: bool
    bounds: QRectF
    boxes: Array
    rects: list[QRectF]
    node_sides: Array
    is_frame: Array
    wires: list[Wire]
    wire_sides: Array
    segments: Segments

    def nodes_in(self, area: QRectF) -> Array:
        """Nodes whose box or label touches the area."""
        left, top, right, bottom = self.boxes.T
        reach = (0, STEM + LABEL_HEIGHT) if self.is_vertical else (STEM + LABEL_WIDTH, 0)
        inside = (left <= area.right()) & (right + reach[0] >= area.left())
        return np.flatnonzero(inside & (top <= area.bottom()) & (bottom + reach[1] >= area.top()))

    def rect(self, node: int) -> QRectF:
        return self.rects[node]

    def fitting_zoom(self, view: QSizeF) -> float:
        return min(1.0, view.width() / self.bounds.width(), view.height() / self.bounds.height())


def place(diagram: Diagram, view: QSizeF, *, is_vertical: bool) -> Geometry:
    room = Extent(view.width(), view.height()) if is_vertical else Extent(view.height(), view.width())
    placement = Placement(diagram, room, is_vertical=is_vertical)
    corners = np.array(placement.corners, float).reshape(-1, 2)
    sizes = np.array([(extent.across, extent.along) for extent in placement.extents], float).reshape(-1, 2)
    boxes = _on_canvas(np.hstack([corners, corners + sizes]), is_vertical)
    segments = _segments(placement.routes, is_vertical)
    checkpoint()
    points = np.concatenate([boxes.reshape(-1, 2), segments.ends.reshape(-1, 2), np.zeros((1, 2))])
    low, high = points.min(0) - _MARGIN, points.max(0) + _MARGIN
    wires, sides = [route.wire for route in placement.routes], diagram.outline.links
    return Geometry(
        diagram,
        is_vertical,
        QRectF(*low.tolist(), *(high - low).tolist()),
        boxes,
        [QRectF(left, top, right - left, bottom - top) for left, top, right, bottom in boxes.tolist()],
        np.array([bool(node.cards[0]) | bool(node.cards[1]) << 1 for node in diagram.nodes], int),
        np.array([node.level is not None for node in diagram.nodes], bool),
        wires,
        np.array([sum({sides[link] & bit for link in wire.links for bit in (1, 2)}) for wire in wires], int),
        segments,
    )


def _on_canvas(pairs: Array, is_vertical: bool) -> Array:
    """Rows of two (across, along) points, as two (x, y) points."""
    return np.asfortranarray(pairs if is_vertical else pairs[:, [1, 0, 3, 2]])


def _segments(routes: list[Route], is_vertical: bool) -> Segments:
    pairs, wires, has_arrow = [], [], []
    for number, route in enumerate(routes):
        checkpoint()
        pieces = [(*start, *end) for start, end in pairwise(route.points) if start != end]
        pairs += pieces
        wires += [number] * len(pieces)
        has_arrow += [route.has_arrow and piece is pieces[-1] for piece in pieces]
    ends = _on_canvas(np.array(pairs, float).reshape(-1, 4), is_vertical)
    lines = np.fromiter((QLineF(*pair) for pair in ends.tolist()), object, len(ends))
    return Segments(ends, lines, np.array(wires, int), np.array(has_arrow, bool))
