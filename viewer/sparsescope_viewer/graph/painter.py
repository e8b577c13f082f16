"""Paints the part of a graph that is in view."""

import numpy as np
from PySide6.QtCore import QLineF, QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPainterPath, QPen, QPolygonF, QTransform

from sparsescope.progress import checkpoint
from sparsescope.sparse.layout import Array
from sparsescope_viewer.graph.colouring import CHANGES
from sparsescope_viewer.graph.geometry import Geometry
from sparsescope_viewer.graph.look import Look
from sparsescope_viewer.graph.node_painter import NodePainter
from sparsescope_viewer.graph.outline import AFTER, BEFORE
from sparsescope_viewer.widgets import theme

# From this zoom on, the text of a card can be read. Below it, a node shows its name at a fixed size.
CARD_ZOOM = 0.78
_SHAPE_ZOOM = 0.44
_MOST_SMOOTHED, _MOST_STUBS = 400, 64
_DIMMED = 0.22


class GraphPainter:
    def __init__(self) -> None:
        self._nodes = NodePainter()

    def paint(self, painter: QPainter, geometry: Geometry, look: Look, area: QRectF, view: QTransform) -> None:
        """`area` is in the graph's own units, and `view` maps those to the painter's."""
        self._nodes.follow_theme()
        zoom, nodes = view.m11(), geometry.nodes_in(area)
        nodes = nodes[geometry.node_sides[nodes] & look.sides > 0]
        # From afar, nodes are painted without the zoom, so that their text keeps its size.
        is_near = zoom >= CARD_ZOOM
        unzoomed = painter.transform()
        zoomed = view * unzoomed
        for_nodes, to_box = (zoomed, QTransform()) if is_near else (unzoomed, view)
        painter.save()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setTransform(for_nodes)
        for node in nodes[geometry.is_frame[nodes]].tolist():
            self._nodes.frame(painter, geometry, look, node, to_box, area)
        painter.setTransform(zoomed)
        self._wires(painter, geometry, look, geometry.segments.within(area))
        self._stubs(painter, geometry, look)
        painter.setTransform(for_nodes)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        for node in nodes[~geometry.is_frame[nodes]].tolist():
            checkpoint()
            box = to_box.mapRect(geometry.rect(node))
            painter.setOpacity(1 if look.traced is None or look.traced[node] else _DIMMED)
            if is_near:
                self._nodes.card(painter, geometry, look, node)
            else:
                self._nodes.tag(painter, geometry, look, node, box)
                if zoom >= _SHAPE_ZOOM and geometry.is_vertical:
                    self._nodes.result_below(painter, geometry.diagram.nodes[node].card_on(look.side), box)
            if severity := look.severities.get(node):
                self._nodes.finding(painter, box, severity, 16 if is_near else 9)
        painter.setOpacity(1)
        painter.setTransform(zoomed)
        self._highlights(painter, geometry, look, nodes, zoom)
        painter.restore()

    def _wires(self, painter: QPainter, geometry: Geometry, look: Look, segments: Array) -> None:
        colours = theme.current()
        segments = segments[geometry.wire_sides[geometry.segments.wires[segments]] & look.sides > 0]
        wires = geometry.segments.wires[segments]
        nowhere = np.zeros(len(wires), bool)
        dimmed = nowhere if look.traced_wires is None else ~look.traced_wires[wires]
        sides = geometry.wire_sides[wires] * look.marks_changes
        # The first pen that claims a segment draws it, and the last is drawn first.
        pens = [
            (nowhere if look.lit_wires is None else look.lit_wires[wires], _cosmetic(colours.accent, 1.6)),
            (dimmed, _cosmetic(theme.mixed(colours.canvas, colours.edge, _DIMMED), 1)),
            (sides == 1 << BEFORE, _cosmetic(QColor(CHANGES["removed"]), 1, Qt.PenStyle.DashLine)),
            (sides == 1 << AFTER, _cosmetic(QColor(CHANGES["added"]), 1)),
            (~nowhere, _cosmetic(colours.edge, 1)),
        ]
        claims = np.argmax([claimed for claimed, _ in pens], 0)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing, len(segments) <= _MOST_SMOOTHED)
        for number, (_, pen) in reversed(list(enumerate(pens))):
            chosen = segments[claims == number]
            painter.setPen(pen)
            painter.setBrush(Qt.BrushStyle.NoBrush)
            for line in geometry.segments.lines[chosen].tolist():
                painter.drawPath(_curve(line, geometry.is_vertical))
            painter.setPen(Qt.PenStyle.NoPen)
            painter.setBrush(pen.color())
            for line in geometry.segments.lines[chosen[geometry.segments.has_arrow[chosen]]].tolist():
                painter.drawPolygon(_arrow(line.p2(), geometry.is_vertical))

    def _stubs(self, painter: QPainter, geometry: Geometry, look: Look) -> None:
        """The links of the selected node that are otherwise only named."""
        painter.setPen(_cosmetic(theme.current().accent, 1, Qt.PenStyle.DotLine))
        for source, target in [link for link in geometry.diagram.stubs if look.selected in link][:_MOST_STUBS]:
            if geometry.node_sides[source] & look.sides and geometry.node_sides[target] & look.sides:
                painter.drawLine(geometry.rect(source).center(), geometry.rect(target).center())

    def _highlights(self, painter: QPainter, geometry: Geometry, look: Look, nodes: Array, zoom: float) -> None:
        painter.setBrush(Qt.BrushStyle.NoBrush)
        gap = max(4, 2.5 / zoom)
        painter.setPen(_cosmetic(theme.ZEROS, 2))
        for node in set(look.matches).intersection(nodes.tolist()):
            painter.drawRoundedRect(geometry.rect(node).adjusted(-gap, -gap, gap, gap), 8, 8)
        if look.selected is not None and geometry.node_sides[look.selected] & look.sides:
            painter.setPen(_cosmetic(theme.current().accent, 2.5))
            painter.drawRoundedRect(geometry.rect(look.selected).adjusted(-gap, -gap, gap, gap), 8, 8)


def _cosmetic(colour: QColor, width: float, style: Qt.PenStyle = Qt.PenStyle.SolidLine) -> QPen:
    pen = QPen(colour, width, style)
    pen.setCosmetic(True)
    return pen


def _curve(line: QLineF, is_vertical: bool) -> QPainterPath:
    start, end = line.p1(), line.p2()
    pull = QPointF(0, line.dy() * 0.6) if is_vertical else QPointF(line.dx() * 0.6, 0)
    path = QPainterPath(start)
    if line.dx() and line.dy():
        path.cubicTo(start + pull, end - pull, end)
    else:
        path.lineTo(end)
    return path


def _arrow(tip: QPointF, is_vertical: bool) -> QPolygonF:
    wings = ((-3.5, -6), (3.5, -6)) if is_vertical else ((-6, -3.5), (-6, 3.5))
    return QPolygonF([tip, *(tip + QPointF(*wing) for wing in wings)])
