"""Shows one of the library's charts. It is drawn on a worker, so matplotlib never holds up the window."""

import math
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtCore import QEvent, QPointF, QRectF, Qt, Signal
from PySide6.QtGui import (
    QContextMenuEvent,
    QHelpEvent,
    QImage,
    QKeyEvent,
    QMouseEvent,
    QPainter,
    QPaintEvent,
    QPen,
    QResizeEvent,
    QShowEvent,
)
from PySide6.QtWidgets import QMenu, QSizePolicy, QToolTip, QWidget

from sparsescope.formats import replacing
from sparsescope_viewer.state.document import Document
from sparsescope_viewer.widgets import theme
from sparsescope_viewer.widgets.basics import tip
from sparsescope_viewer.widgets.pictures import to_image

if TYPE_CHECKING:
    from sparsescope.charts.canvas import Chart, Spot

# It imports the chart's module, which must happen on the worker.
ChartMaker = Callable[[], "Chart"]
_REACH, _RING = 24, 8


def _colours() -> list[str]:
    """In the order of the fields of `Ink`."""
    now = theme.current()
    return [colour.name() for colour in (now.base, now.text, now.faint, now.line, now.accent, now.good, now.bad)]


def area_of(spot: "Spot") -> QRectF:
    return QRectF(QPointF(spot.left, spot.top), QPointF(spot.right, spot.bottom))


class ChartView(QWidget):
    """`name` goes into the name of its file. A click or an arrow key chooses a spot, by its key."""

    chosen = Signal(object)

    def __init__(self, document: Document, name: str) -> None:
        super().__init__()
        self._document, self.name = document, name
        self._make: ChartMaker | None = None
        self._image: QImage | None = None
        self.spots: list[Spot] = []
        self._marks: tuple[Hashable, ...] = ()
        self.message = ""
        self.setAccessibleName(name)
        self.setMinimumSize(140, 80)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)

    @property
    def has_chart(self) -> bool:
        return self._make is not None

    def show_chart(self, make: ChartMaker) -> None:
        """The last picture stays until this one is drawn."""
        self._make, self.message = make, "Drawing…"
        self._draw()

    def say(self, message: object) -> None:
        self._document.tasks.cancel(self.channel)
        self._make, self._image, self.spots, self.message = None, None, [], str(message)
        self.update()

    @property
    def marked(self) -> Hashable:
        drawn = {spot.key for spot in self.spots}
        return next((key for key in self._marks if key in drawn), None)

    def mark(self, *keys: Hashable) -> None:
        """Outlines the first of these that the chart has."""
        self._marks = keys
        self.update()

    def ask_to_save(self) -> None:
        make, colours, width, height = self._make, _colours(), self.width(), self.height()

        def save(path: Path) -> None:
            from sparsescope.charts.canvas import Ink, encoded

            assert make is not None
            content = encoded(make(), width, height, Ink(*colours), "svg" if path.suffix.lower() == ".svg" else "png")
            with replacing(path) as draft:
                draft.write_bytes(content)

        self._document.requests.save_picture.emit(self.name, save)

    @property
    def channel(self) -> str:
        return f"chart {self.name}"

    def _draw(self) -> None:
        make = self._make
        if make is None or not self.isVisible():
            return
        colours, width, height, scale = _colours(), self.width(), self.height(), self.devicePixelRatioF()

        def work() -> "tuple[QImage, list[Spot]]":
            from sparsescope.charts.canvas import Ink, render

            picture = render(make(), width, height, Ink(*colours), scale)
            return to_image(picture.pixels), picture.spots

        def done(made: "tuple[QImage, list[Spot]]") -> None:
            self._image, self.spots = made
            self.update()

        self._document.tasks.start(self.channel, work, done, failed=self.say)
        self.update()

    def _spot_at(self, point: QPointF) -> "Spot | None":
        """The innermost that holds the point, or else the nearest within reach."""

        def distance(spot: "Spot") -> float:
            x, y = point.x(), point.y()
            return math.hypot(max(spot.left - x, 0, x - spot.right), max(spot.top - y, 0, y - spot.bottom))

        nearest = min(reversed(self.spots), key=distance, default=None)
        return nearest if nearest and distance(nearest) <= _REACH else None

    def paintEvent(self, event: QPaintEvent) -> None:
        colours = theme.current()
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), colours.base)
            if self._image is None:
                painter.setPen(colours.faint)
                room = self.rect().adjusted(16, 0, -16, 0)
                painter.drawText(room, Qt.AlignmentFlag.AlignCenter | Qt.TextFlag.TextWordWrap, self.message)
                return
            painter.drawImage(self.rect(), self._image)  # stretched, until it is redrawn for a new size
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            marked = self.marked
            # Two strokes, so that one of them shows on any fill.
            for pen in (QPen(colours.base, 5), QPen(colours.accent if self.hasFocus() else colours.text, 2)):
                painter.setPen(pen)
                for area in (area_of(spot) for spot in self.spots if spot.key == marked):
                    if area.isNull():
                        painter.drawEllipse(area.center(), _RING, _RING)
                    else:
                        painter.drawRect(area)

    def event(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent):
            spot = self._spot_at(QPointF(event.pos()))
            QToolTip.showText(event.globalPos(), tip(spot.tip) if spot else "", self)
            return True
        if event.type() in (QEvent.Type.PaletteChange, QEvent.Type.DevicePixelRatioChange):
            self._draw()
        return super().event(event)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._draw()

    def showEvent(self, event: QShowEvent) -> None:
        self._draw()

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if event.button() is Qt.MouseButton.LeftButton and (spot := self._spot_at(event.position())):
            self.chosen.emit(spot.key)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        keys = list(dict.fromkeys(spot.key for spot in self.spots))
        if not keys or event.key() not in (Qt.Key.Key_Left, Qt.Key.Key_Right):
            super().keyPressEvent(event)
            return
        step = 1 if event.key() == Qt.Key.Key_Right else -1
        place = keys.index(self.marked) + step if self.marked in keys else 0
        self.chosen.emit(keys[max(0, min(place, len(keys) - 1))])

    def contextMenuEvent(self, event: QContextMenuEvent) -> None:
        if self.has_chart:
            menu = QMenu(self)
            menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
            menu.addAction("Save chart…", self.ask_to_save)
            menu.popup(event.globalPos())
