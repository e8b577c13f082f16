"""The widget that shows a graph: pan, zoom, minimap, clicks and arrow keys."""

import numpy as np
from PySide6.QtCore import QEvent, QObject, QPointF, QRectF, QSizeF, Qt, Signal
from PySide6.QtGui import (
    QColor,
    QHelpEvent,
    QImage,
    QKeyEvent,
    QMouseEvent,
    QNativeGestureEvent,
    QPainter,
    QPaintEvent,
    QTransform,
    QWheelEvent,
)
from PySide6.QtWidgets import QToolTip, QWidget

from sparsescope_viewer.graph.geometry import Geometry
from sparsescope_viewer.graph.painter import GraphPainter, Look, row_rects
from sparsescope_viewer.widgets import theme
from sparsescope_viewer.widgets.basics import tip

ZOOM_STEP = 1.25
_CLOSEST = 4.0
_DRAG_FROM = 4
_MINIMAP_LONG, _MINIMAP_SHORT = 150, 44


class Camera(QObject):
    """The point of the graph at the centre of the view, and the zoom. Canvases that share one are linked."""

    moved = Signal()

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.centre, self.zoom = QPointF(), 1.0

    def look_at(self, centre: QPointF, zoom: float | None = None) -> None:
        self.centre, self.zoom = centre, zoom or self.zoom
        self.moved.emit()


class GraphCanvas(QWidget):
    # A node's place in the diagram (or None), and the number of the row that was hit (or None).
    picked = Signal(object, object)
    entered = Signal(int, int)
    left = Signal()

    def __init__(self, camera: Camera) -> None:
        super().__init__()
        self.camera = camera
        self.graph: Geometry | None = None
        self.look: Look | None = None
        self.caption = ""
        self.has_minimap = True
        self._painter = GraphPainter()
        self._minimap: QImage | None = None
        self._press: tuple[QPointF, QPointF] | None = None
        self._is_dragging = self._is_on_minimap = False
        camera.moved.connect(self.update)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        self.setAccessibleName("Op graph")
        self.setMinimumSize(120, 80)

    def show_graph(self, graph: Geometry | None, look: Look | None) -> None:
        if graph is not self.graph or not (look and self.look and look.colouring is self.look.colouring):
            self._minimap = None
        self.graph, self.look = graph, look
        self.update()

    # The view

    def transform(self) -> QTransform:
        zoom, centre = self.camera.zoom, self.camera.centre
        return QTransform(zoom, 0, 0, zoom, self.width() / 2 - centre.x() * zoom, self.height() / 2 - centre.y() * zoom)

    def visible_area(self) -> QRectF:
        return self.transform().inverted()[0].mapRect(QRectF(self.rect()))

    def _fitting_zoom(self) -> float:
        bounds = self.graph.bounds if self.graph else QRectF(self.rect())
        return min(1.0, self.width() / bounds.width(), self.height() / bounds.height())

    def fit(self) -> None:
        if self.graph:
            self.camera.look_at(self.graph.bounds.center(), self._fitting_zoom())

    def start_at(self, node: int) -> None:
        """A readable zoom, with the node near the start of the view, or the whole graph if that is readable."""
        assert self.graph is not None
        zoom = self._fitting_zoom()
        if zoom >= 0.7:
            self.fit()
            return
        box, bounds, zoom = self.graph.rect(node), self.graph.bounds, 0.9
        half_width, half_height = self.width() / 2 / zoom, self.height() / 2 / zoom
        if self.graph.is_vertical:
            x = bounds.center().x() if bounds.width() <= 2 * half_width else box.center().x()
            self.camera.look_at(QPointF(x, box.top() - 36 + half_height), zoom)
        else:
            self.camera.look_at(QPointF(box.left() - 24 + half_width, box.center().y()), zoom)

    def reveal(self, node: int) -> None:
        assert self.graph is not None
        box = self.graph.rect(node)
        if not self.visible_area().contains(box):
            self.camera.look_at(box.center())

    def zoom_by(self, factor: float, anchor: QPointF | None = None) -> None:
        camera = self.camera
        zoom = min(_CLOSEST, max(self._fitting_zoom() / 2, camera.zoom * factor))
        offset = QPointF() if anchor is None else anchor - QRectF(self.rect()).center()
        self._pan_to(camera.centre + offset / camera.zoom - offset / zoom, zoom)

    def _pan_to(self, centre: QPointF, zoom: float | None = None) -> None:
        """The graph can be pushed to the edge of the view, but not lost."""
        if self.graph:
            x, y = (side * 0.4 / (zoom or self.camera.zoom) for side in (self.width(), self.height()))
            room = self.graph.bounds.adjusted(-x, -y, x, y)
            centre = QPointF(
                min(max(centre.x(), room.left()), room.right()), min(max(centre.y(), room.top()), room.bottom())
            )
        self.camera.look_at(centre, zoom)

    # Painting

    def paintEvent(self, event: QPaintEvent) -> None:
        colours = theme.current()
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), colours.canvas)
            if self.graph and self.look:
                painter.save()
                painter.setTransform(self.transform())
                self._painter.paint(painter, self.graph, self.look, self.visible_area(), self.camera.zoom)
                painter.restore()
                self._paint_minimap(painter)
            if self.caption:
                painter.setFont(theme.font(11, bold=True))
                area = painter.boundingRect(QRectF(8, 6, self.width() - 16, 40), 0, self.caption)
                painter.fillRect(area.adjusted(-4, -2, 4, 2), colours.canvas)
                painter.setPen(colours.faint)
                painter.drawText(area, 0, self.caption)
            painter.setPen(colours.accent if self.hasFocus() else colours.line)
            painter.drawRect(self.rect().adjusted(0, 0, -1, -1))

    def minimap_area(self) -> QRectF | None:
        """None while the whole graph is in view."""
        if (
            not self.graph
            or not self.has_minimap
            or self.visible_area().contains(self.graph.bounds.adjusted(9, 9, -9, -9))
        ):
            return None
        longest = min(_MINIMAP_LONG, self.height() - 16, self.width() / 3)
        size = self.graph.bounds.size().scaled(longest, longest, Qt.AspectRatioMode.KeepAspectRatio)
        size = size.expandedTo(QSizeF(_MINIMAP_SHORT, _MINIMAP_SHORT))
        return QRectF(QPointF(self.width() - size.width() - 8, self.height() - size.height() - 8), size)

    def _to_minimap(self, area: QRectF) -> QTransform:
        assert self.graph is not None
        bounds = self.graph.bounds
        x, y = area.width() / bounds.width(), area.height() / bounds.height()
        return QTransform(x, 0, 0, y, area.left() - bounds.left() * x, area.top() - bounds.top() * y)

    def _paint_minimap(self, painter: QPainter) -> None:
        area, colours = self.minimap_area(), theme.current()
        if area is None:
            return
        if self._minimap is None:
            self._minimap = self._draw_minimap(area.size())
        painter.fillRect(area, colours.base)
        painter.drawImage(area, self._minimap)
        painter.setPen(colours.line)
        painter.drawRect(area)
        frame = self._to_minimap(area).mapRect(self.visible_area()).adjusted(-1, -1, 1, 1).intersected(area)
        painter.setPen(colours.accent)
        painter.setBrush(QColor.fromRgba(colours.accent.rgb() & 0x28FFFFFF))
        painter.drawRect(frame)
        painter.setBrush(Qt.BrushStyle.NoBrush)

    def _draw_minimap(self, size: QSizeF) -> QImage:
        """A mark per node, set straight into the pixels, so that any graph takes a millisecond or two."""
        assert self.graph is not None and self.look is not None
        graph, look, bounds = self.graph, self.look, self.graph.bounds
        width, height = (max(1, round(side * self.devicePixelRatioF())) for side in (size.width(), size.height()))
        shown = np.flatnonzero(graph.node_sides & look.sides)
        scale = np.array([width / bounds.width(), height / bounds.height()] * 2)
        corners = ((graph.boxes[shown] - [bounds.left(), bounds.top()] * 2) * scale).astype(int)
        colours = np.array([colour.rgba() for colour in look.colouring.palette], np.uint32)[
            look.colouring.shades[shown]
        ]
        pixels = np.zeros((height, width), np.uint32)
        _, distinct = np.unique(corners[:, 0] * height + corners[:, 1], return_index=True)
        for (left, top, right, bottom), colour in zip(
            corners[distinct].tolist(), colours[distinct].tolist(), strict=True
        ):
            pixels[top : max(bottom, top + 1), left : max(right, left + 1)] = colour
        return QImage(pixels.data, width, height, QImage.Format.Format_ARGB32).copy()

    # Input

    def hit(self, position: QPointF) -> tuple[int, int | None] | None:
        """The node under a point of the widget, and the number of the row there."""
        if not self.graph or not self.look:
            return None
        point, slack = self.transform().inverted()[0].map(position), 2 / self.camera.zoom
        spot = QRectF(point, QSizeF()).adjusted(-slack, -slack, slack, slack)
        for node in self.graph.nodes_in(spot).tolist():
            if self.graph.node_sides[node] & self.look.sides and self.graph.rect(node).intersects(spot):
                rows = row_rects(self.graph.rect(node), self.graph.diagram.nodes[node].card_on(self.look.side))
                return node, next((number for number, (_, area) in enumerate(rows) if area.contains(point)), None)
        return None

    def mousePressEvent(self, event: QMouseEvent) -> None:
        area = self.minimap_area()
        self._press, self._is_dragging = (event.position(), self.camera.centre), False
        self._is_on_minimap = area is not None and area.contains(event.position())
        if self._is_on_minimap:
            self.mouseMoveEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self._press is None:
            return
        moved = event.position() - self._press[0]
        if self._is_on_minimap and (area := self.minimap_area()):
            self._pan_to(self._to_minimap(area).inverted()[0].map(event.position()))
        elif self._is_dragging or moved.manhattanLength() >= _DRAG_FROM:
            self._is_dragging = True
            self._pan_to(self._press[1] - moved / self.camera.zoom)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        is_click = self._press is not None and not self._is_dragging and not self._is_on_minimap
        self._press = None
        if is_click and event.button() is Qt.MouseButton.LeftButton:
            self.picked.emit(*(self.hit(event.position()) or (None, None)))

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        if found := self.hit(event.position()):
            self.entered.emit(found[0], -1 if found[1] is None else found[1])

    def wheelEvent(self, event: QWheelEvent) -> None:
        if event.modifiers() & Qt.KeyboardModifier.ControlModifier:
            self.zoom_by(ZOOM_STEP ** (event.angleDelta().y() / 120), event.position())
            return
        moved = QPointF(event.pixelDelta() if not event.pixelDelta().isNull() else event.angleDelta())
        is_sideways = bool(event.modifiers() & Qt.KeyboardModifier.ShiftModifier)
        if self.graph and is_sideways == self.graph.is_vertical and not moved.x():
            moved = QPointF(moved.y(), 0)
        self._pan_to(self.camera.centre - moved / self.camera.zoom)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        key, is_shifted = event.key(), bool(event.modifiers() & Qt.KeyboardModifier.ShiftModifier)
        selected = self.look.selected if self.look else None
        if key in (Qt.Key.Key_Plus, Qt.Key.Key_Equal) or (is_shifted and key == Qt.Key.Key_Up):
            self.zoom_by(ZOOM_STEP)
        elif key == Qt.Key.Key_Minus or (is_shifted and key == Qt.Key.Key_Down):
            self.zoom_by(1 / ZOOM_STEP)
        elif key == Qt.Key.Key_Space:
            self.fit()
        elif key in (Qt.Key.Key_Return, Qt.Key.Key_Enter) and selected is not None:
            self.entered.emit(selected, -1)
        elif key == Qt.Key.Key_Backspace:
            self.left.emit()
        elif key in _ARROWS:
            if (node := self._neighbour(selected, *_ARROWS[Qt.Key(key)])) is not None:
                self.picked.emit(node, None)
        else:
            super().keyPressEvent(event)

    def _neighbour(self, node: int | None, axis: int, sign: int) -> int | None:
        """Along the flow, the nearest producer or consumer. Across it, the nearest node that way."""
        graph, look = self.graph, self.look
        if graph is None or look is None:
            return None
        choices = np.flatnonzero(graph.node_sides & look.sides)
        if node is None:
            return int(choices[0]) if len(choices) else None
        offsets = (graph.boxes[:, :2] + graph.boxes[:, 2:] - graph.boxes[node, :2] - graph.boxes[node, 2:]) / 2
        if axis == graph.is_vertical:
            choices = np.intersect1d(
                choices, (graph.diagram.targets if sign > 0 else graph.diagram.sources).get(node, [])
            )
        else:
            choices = choices[offsets[choices, axis] * sign > 1]
        distances = np.abs(offsets[choices.astype(int)]) @ ((1, 4) if graph.is_vertical else (4, 1))
        return int(choices[distances.argmin()]) if len(choices) else None

    def event(self, event: QEvent) -> bool:
        if isinstance(event, QNativeGestureEvent) and event.gestureType() is Qt.NativeGestureType.ZoomNativeGesture:
            self.zoom_by(1 + event.value(), event.position())
            return True
        if isinstance(event, QHelpEvent) and event.type() is QEvent.Type.ToolTip:
            found = self.hit(QPointF(event.pos()))
            text = self.graph.diagram.describe(found[0], self.look.side) if found and self.graph and self.look else ""
            QToolTip.showText(event.globalPos(), tip(text), self)
            return True
        return super().event(event)


_ARROWS = {Qt.Key.Key_Left: (0, -1), Qt.Key.Key_Right: (0, 1), Qt.Key.Key_Up: (1, -1), Qt.Key.Key_Down: (1, 1)}
