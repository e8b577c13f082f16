"""The widget that shows a graph: pan, zoom, clicks and keys."""

import numpy as np
from PySide6.QtCore import QEvent, QPointF, QRectF, QSizeF, Qt, Signal
from PySide6.QtGui import (
    QHelpEvent,
    QKeyEvent,
    QMouseEvent,
    QNativeGestureEvent,
    QPainter,
    QPaintEvent,
    QResizeEvent,
    QTransform,
    QWheelEvent,
)
from PySide6.QtWidgets import QToolTip, QWidget

from sparsescope_viewer.graph.camera import Camera
from sparsescope_viewer.graph.geometry import Geometry
from sparsescope_viewer.graph.look import Look
from sparsescope_viewer.graph.minimap import Minimap
from sparsescope_viewer.graph.node_painter import row_rects
from sparsescope_viewer.graph.painter import CARD_ZOOM, GraphPainter
from sparsescope_viewer.graph.placing import FRAME_HEADER
from sparsescope_viewer.graph.wrapping import READABLE_ZOOM
from sparsescope_viewer.widgets import theme
from sparsescope_viewer.widgets.basics import tip

ZOOM_STEP = 1.25
_SURVEY_ZOOM, _READING_ZOOM, _CLOSEST = 0.5, 0.9, 4.0
_DRAG_FROM, _ROOM_FOR_HEADER = 4, 112
_ARROWS = {Qt.Key.Key_Left: (0, -1), Qt.Key.Key_Right: (0, 1), Qt.Key.Key_Up: (1, -1), Qt.Key.Key_Down: (1, 1)}


class GraphCanvas(QWidget):
    # A node's place in the diagram (or None), and the number of the row that was hit (or None).
    picked = Signal(object, object)
    # A group that was clicked.
    toggled = Signal(int)
    entered = Signal(int, int)
    left = Signal()
    # Whether to open every group, or close them.
    all_toggled = Signal(bool)
    fit_asked = Signal()
    resized = Signal()

    def __init__(self, camera: Camera) -> None:
        super().__init__()
        self.camera = camera
        self.graph: Geometry | None = None
        self.look: Look | None = None
        self.caption = ""
        self.has_minimap = True
        self._painter = GraphPainter()
        self._minimap: Minimap | None = None
        self._press: tuple[QPointF, QPointF] | None = None
        self._is_dragging = self._is_on_minimap = False
        camera.moved.connect(self.update)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        self.setMouseTracking(True)
        self.setAccessibleName("Op graph")
        self.setMinimumSize(120, 80)

    def show_graph(self, graph: Geometry | None, look: Look | None) -> None:
        self.graph, self.look = graph, look
        self._minimap = Minimap(graph, look) if graph and look and self.has_minimap else None
        self.update()

    # The view

    def transform(self) -> QTransform:
        zoom, centre = self.camera.zoom, self.camera.centre
        return QTransform(zoom, 0, 0, zoom, self.width() / 2 - centre.x() * zoom, self.height() / 2 - centre.y() * zoom)

    def visible_area(self) -> QRectF:
        return self.transform().inverted()[0].mapRect(QRectF(self.rect()))

    def _fitting_zoom(self) -> float:
        return self.graph.fitting_zoom(QSizeF(self.size())) if self.graph else 1

    def fit(self) -> None:
        """Asks for a layout that can be read whole."""
        self.fit_asked.emit()

    def show_whole(self) -> None:
        if self.graph:
            self.camera.look_at(self.graph.bounds.center(), self._fitting_zoom())

    def start_at(self, node: int, *, is_wanted: bool) -> None:
        """A node that the user asked for is shown as a card. Otherwise as much is shown as can be read."""
        assert self.graph is not None
        is_narrow = self.graph.is_vertical and self.graph.bounds.width() * CARD_ZOOM <= self.width()
        zoom = _READING_ZOOM if is_wanted else CARD_ZOOM if is_narrow else _SURVEY_ZOOM
        if self._fitting_zoom() >= (CARD_ZOOM if is_wanted else READABLE_ZOOM):
            self.show_whole()
            return
        box = self.graph.rect(node)
        seen = QRectF(QPointF(), QSizeF(self.size()) / zoom)
        seen.moveCenter(box.center())
        # No more empty canvas than need be.
        self.camera.look_at(seen.center() + _shift_into(seen, self.graph.bounds), zoom)

    def approach(self, node: int) -> None:
        """Zooms in on a node, unless its card can be read already."""
        if self.graph and self.camera.zoom < CARD_ZOOM:
            self.camera.look_at(self.graph.rect(node).center(), _READING_ZOOM)

    def centre_on(self, node: int) -> None:
        """With as much of the group around it as there is room for."""
        assert self.graph is not None
        box, seen, frame = self.graph.rect(node), self.visible_area(), self.graph.diagram.nodes[node].parent
        seen.moveCenter(box.center())
        if frame is not None:
            seen.translate(-_shift_into(self.graph.rect(frame).adjusted(-8, -8, 8, 8), seen))
            seen.translate(-_shift_into(box.adjusted(-16, -_ROOM_FOR_HEADER, 16, 16), seen))
        self.camera.look_at(seen.center())

    def reveal(self, node: int) -> None:
        """A node that is partly in view is moved in just far enough, and one that is not is centred."""
        assert self.graph is not None
        box, seen = self.graph.rect(node).adjusted(-8, -8, 8, 8), self.visible_area()
        box.setHeight(min(box.height(), seen.height()))
        if not seen.contains(box):
            self.camera.look_at(seen.center() - _shift_into(box, seen) if seen.intersects(box) else box.center())

    def zoom_by(self, factor: float, anchor: QPointF | None = None) -> None:
        camera = self.camera
        zoom = min(_CLOSEST, max(min(READABLE_ZOOM, camera.zoom), camera.zoom * factor))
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

    def resizeEvent(self, event: QResizeEvent) -> None:
        self.resized.emit()

    # Painting

    def paintEvent(self, event: QPaintEvent) -> None:
        colours = theme.current()
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), colours.canvas)
            if self.graph and self.look:
                self._painter.paint(painter, self.graph, self.look, self.visible_area(), self.transform())
            if self._minimap and (corner := self.minimap_area()):
                self._minimap.paint(painter, corner, self.visible_area())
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
            or not self._minimap
            or self.visible_area().contains(self.graph.bounds.adjusted(9, 9, -9, -9))
        ):
            return None
        return self._minimap.area(QSizeF(self.size()))

    # Input

    def hit(self, position: QPointF) -> tuple[int, int | None] | None:
        """The node under a point of the widget, and the number of the row there. Of a frame, only the header counts."""
        graph, look = self.graph, self.look
        if not graph or not look:
            return None
        point, slack = self.transform().inverted()[0].map(position), 2 / self.camera.zoom
        spot = QRectF(point, QSizeF()).adjusted(-slack, -slack, slack, slack)
        for node in graph.nodes_in(spot).tolist():
            box = QRectF(graph.rect(node))
            if graph.is_frame[node]:
                box.setHeight(FRAME_HEADER)
            if graph.node_sides[node] & look.sides and box.intersects(spot):
                rows = row_rects(box, graph.diagram.nodes[node].card_on(look.side))
                under = [number for number, (_, area) in enumerate(rows) if area.contains(point)]
                return node, under[0] if under and self.camera.zoom >= CARD_ZOOM else None
        return None

    def _group_at(self, position: QPointF) -> int | None:
        found = self.hit(position)
        return found[0] if found and self.graph and self.graph.diagram.nodes[found[0]].is_group else None

    def mousePressEvent(self, event: QMouseEvent) -> None:
        area = self.minimap_area()
        self._press, self._is_dragging = (event.position(), self.camera.centre), False
        self._is_on_minimap = area is not None and area.contains(event.position())
        if self._is_on_minimap:
            self.mouseMoveEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self._press is None:
            is_on_group = self._group_at(event.position()) is not None
            self.setCursor(Qt.CursorShape.PointingHandCursor if is_on_group else Qt.CursorShape.ArrowCursor)
            return
        moved = event.position() - self._press[0]
        if self._is_on_minimap and self._minimap and (area := self.minimap_area()):
            self._pan_to(self._minimap.transform(area).inverted()[0].map(event.position()))
        elif self._is_dragging or moved.manhattanLength() >= _DRAG_FROM:
            self._is_dragging = True
            self._pan_to(self._press[1] - moved / self.camera.zoom)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        is_click = self._press is not None and not self._is_dragging and not self._is_on_minimap
        self._press = None
        if not is_click or event.button() is not Qt.MouseButton.LeftButton:
            return
        if (group := self._group_at(event.position())) is not None:
            self.toggled.emit(group)
        else:
            self.picked.emit(*(self.hit(event.position()) or (None, None)))

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        # The first click has opened or closed a group already.
        if (found := self.hit(event.position())) and self._group_at(event.position()) is None:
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
        elif key in (Qt.Key.Key_Asterisk, Qt.Key.Key_Slash):
            self.all_toggled.emit(key == Qt.Key.Key_Asterisk)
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
        choices = np.flatnonzero((graph.node_sides & look.sides > 0) & ~graph.is_frame)
        if node is None:
            return int(choices[0]) if len(choices) else None
        offsets = (graph.boxes[:, :2] + graph.boxes[:, 2:] - graph.boxes[node, :2] - graph.boxes[node, 2:]) / 2
        if level := graph.diagram.nodes[node].level:  # into an open group, at its first op
            inside = np.intersect1d(choices, level.nodes).tolist() or choices[choices > node].tolist()
            return next(
                (place for place in inside if not graph.diagram.nodes[place].card_on(look.side).is_terminal),
                None,
            )
        if axis == graph.is_vertical:
            choices = np.intersect1d(choices, graph.diagram.neighbours(node, is_onward=sign > 0))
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


def _shift_into(inner: QRectF, outer: QRectF) -> QPointF:
    """The least move that puts one rectangle inside another. Where it is too large, it is centred."""
    offset = outer.center() - inner.center()
    x, y = max(0, outer.width() - inner.width()) / 2, max(0, outer.height() - inner.height()) / 2
    return offset - QPointF(min(x, max(-x, offset.x())), min(y, max(-y, offset.y())))
