"""The whole graph in a corner of the canvas, with the part in view marked."""

import numpy as np
from PySide6.QtCore import QPointF, QRectF, QSizeF, Qt
from PySide6.QtGui import QColor, QImage, QPainter, QTransform

from sparsescope_viewer.graph.geometry import Geometry
from sparsescope_viewer.graph.look import Look
from sparsescope_viewer.widgets import theme

_LONG, _SHORT, _INSET = 120, 40, 8


class Minimap:
    def __init__(self, graph: Geometry, look: Look) -> None:
        self._graph, self._look = graph, look
        self._image: QImage | None = None

    def area(self, canvas: QSizeF) -> QRectF:
        longest = min(_LONG, canvas.height() / 4, canvas.width() / 4)
        size = self._graph.bounds.size().scaled(longest, longest, Qt.AspectRatioMode.KeepAspectRatio)
        size = size.expandedTo(QSizeF(_SHORT, _SHORT))
        return QRectF(QPointF(canvas.width() - size.width() - _INSET, canvas.height() - size.height() - _INSET), size)

    def transform(self, area: QRectF) -> QTransform:
        bounds = self._graph.bounds
        x, y = area.width() / bounds.width(), area.height() / bounds.height()
        return QTransform(x, 0, 0, y, area.left() - bounds.left() * x, area.top() - bounds.top() * y)

    def paint(self, painter: QPainter, area: QRectF, seen: QRectF) -> None:
        colours, size = theme.current(), (area.size() * painter.device().devicePixelRatioF()).toSize()
        if self._image is None or self._image.size() != size:
            self._image = self._draw(size.width(), size.height())
        painter.fillRect(area, colours.base)
        painter.drawImage(area, self._image)
        painter.setPen(colours.line)
        painter.drawRect(area)
        painter.setPen(colours.accent)
        painter.setBrush(QColor.fromRgba(colours.accent.rgb() & 0x28FFFFFF))
        painter.drawRect(self.transform(area).mapRect(seen).adjusted(-1, -1, 1, 1).intersected(area))
        painter.setBrush(Qt.BrushStyle.NoBrush)

    def _draw(self, width: int, height: int) -> QImage:
        """A mark per node, set straight into the pixels, so that any graph takes a millisecond or two."""
        graph, colouring, bounds = self._graph, self._look.colouring, self._graph.bounds
        shown = np.flatnonzero((graph.node_sides & self._look.sides > 0) & ~graph.is_frame)
        scale = np.array([width / bounds.width(), height / bounds.height()] * 2)
        corners = ((graph.boxes[shown] - [bounds.left(), bounds.top()] * 2) * scale).astype(int)
        colours = np.array([colour.rgba() for colour in colouring.palette], np.uint32)[colouring.shades[shown]]
        pixels = np.zeros((height, width), np.uint32)
        _, distinct = np.unique(corners[:, 0] * height + corners[:, 1], return_index=True)
        for (left, top, right, bottom), colour in zip(
            corners[distinct].tolist(), colours[distinct].tolist(), strict=True
        ):
            pixels[top : max(bottom, top + 1), left : max(right, left + 1)] = colour
        return QImage(pixels.data, width, height, QImage.Format.Format_ARGB32).copy()
