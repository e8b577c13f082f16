"""A row of colours with their meanings."""

from PySide6.QtCore import QRectF, QSize, Qt
from PySide6.QtGui import QColor, QFontMetricsF, QPainter, QPaintEvent, QResizeEvent
from PySide6.QtWidgets import QSizePolicy, QWidget

from sparsescope_viewer.widgets import theme

Entries = list[tuple[str, QColor]]
LINE = 16


def _places(entries: Entries, width: float) -> list[QRectF]:
    metrics, places = QFontMetricsF(theme.font(11)), list[QRectF]()
    x = y = 0.0
    for text, _ in entries:
        needed = metrics.horizontalAdvance(text) + 23
        if x and x + needed - 8 > width:
            x, y = 0, y + LINE
        places.append(QRectF(x, y, needed, LINE))
        x += needed
    return places


def paint_legend(painter: QPainter, area: QRectF, entries: Entries) -> None:
    colours = theme.current()
    painter.setFont(theme.font(11))
    for (text, colour), place in zip(entries, _places(entries, area.width()), strict=True):
        place.translate(area.topLeft())
        swatch = QRectF(place.left(), place.top() + 3, 10, 10)
        painter.fillRect(swatch.adjusted(-1, -1, 1, 1), colours.line)
        painter.fillRect(swatch, colour)
        painter.setPen(colours.faint)
        painter.drawText(place.adjusted(14, 0, 0, 0), Qt.AlignmentFlag.AlignVCenter, text)


class Legend(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.entries: Entries = []
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)

    def show_entries(self, entries: Entries) -> None:
        self.entries = entries
        self.updateGeometry()
        self.update()

    def sizeHint(self) -> QSize:
        places = _places(self.entries, self.width() - 2)
        return QSize(100, round(places[-1].bottom()) if places else LINE)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self.updateGeometry()

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            paint_legend(painter, QRectF(self.rect()).adjusted(2, 0, 0, 0), self.entries)
