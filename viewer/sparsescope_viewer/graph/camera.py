"""Which part of the graph is in view."""

from PySide6.QtCore import QObject, QPointF, Signal


class Camera(QObject):
    """The point of the graph at the centre of the view, and the zoom. Canvases that share one are linked."""

    moved = Signal()

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.centre, self.zoom = QPointF(), 1.0

    def look_at(self, centre: QPointF, zoom: float | None = None) -> None:
        self.centre, self.zoom = centre, zoom or self.zoom
        self.moved.emit()
