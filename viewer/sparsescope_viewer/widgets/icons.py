"""Line icons on a grid of 16, in a colour that reads in both themes."""

from PySide6.QtCore import QPointF, Qt
from PySide6.QtGui import QColor, QIcon, QPainter, QPen, QPixmap

_INK, _SCALE = QColor("#3f82de"), 4
# Each stroke is a run of points, and `|` lifts the pen.
_STROKES = {
    "open": "2,13 2,3 6,3 7.5,5 13,5 13,7 | 2,13 4.5,7.5 15,7.5 12.5,13 2,13",
    "export": "8,10 8,2 | 5,5 8,2 11,5 | 2.5,9 2.5,13.5 13.5,13.5 13.5,9",
    "undo": "5.5,2.5 2,6 5.5,9.5 | 2,6 10,6 12.5,7 13.6,9.5 12.5,12 10,13 7,13",
    "redo": "10.5,2.5 14,6 10.5,9.5 | 14,6 6,6 3.5,7 2.4,9.5 3.5,12 6,13 9,13",
    "data": "2,3 14,3 14,13 2,13 2,3 | 2,6.3 14,6.3 | 2,9.7 14,9.7 | 6,3 6,13",
    "optimize": "9.5,1.5 3.5,9 7.5,9 6.5,14.5 12.5,7 8.5,7 9.5,1.5",
    "up": "3.5,10.5 8,6 12.5,10.5",
    "down": "3.5,6 8,10.5 12.5,6",
}


def icon(name: str) -> QIcon:
    picture = QPixmap(16 * _SCALE, 16 * _SCALE)
    picture.fill(Qt.GlobalColor.transparent)
    with QPainter(picture) as painter:
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.scale(_SCALE, _SCALE)
        painter.setPen(QPen(_INK, 1.5, Qt.PenStyle.SolidLine, Qt.PenCapStyle.RoundCap, Qt.PenJoinStyle.RoundJoin))
        for stroke in _STROKES[name].split("|"):
            points = (point.split(",") for point in stroke.split())
            painter.drawPolyline([QPointF(float(x), float(y)) for x, y in points])
    return QIcon(picture)
