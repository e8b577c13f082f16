"""Small bar and line charts."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from PySide6.QtCore import QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QKeyEvent, QMouseEvent, QPainter, QPaintEvent, QPen
from PySide6.QtWidgets import QWidget

from sparsescope_viewer.widgets import theme

_RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter


class Series(NamedTuple):
    title: str
    xs: Sequence[float]
    ys: Sequence[float]
    word_x: Callable[[float], str]
    word_y: Callable[[float], str]
    is_bars: bool = False


class Chart(QWidget):
    """The y axis starts at zero. A click, or an arrow key, chooses one of the xs."""

    chosen = Signal(float)

    def __init__(self, *, is_choosable: bool = False) -> None:
        super().__init__()
        self.series: Series | None = None
        self.marker: float | None = None
        self.message = ""
        self.setMinimumSize(140, 80)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus if is_choosable else Qt.FocusPolicy.NoFocus)

    def show_series(self, series: Series | None, message: str = "") -> None:
        self.series, self.message = series if series and len(series.xs) > 1 else None, message
        self.setAccessibleName(series.title if series else message)
        self.update()

    def _plot(self) -> QRectF:
        return QRectF(self.rect()).adjusted(58, 22, -24, -20)

    def point(self, x: float, y: float) -> QPointF:
        assert self.series is not None
        plot, xs = self._plot(), self.series.xs
        across, up = (x - xs[0]) / ((xs[-1] - xs[0]) or 1), y / (max(self.series.ys) or 1)
        return QPointF(plot.left() + across * plot.width(), plot.bottom() - up * plot.height())

    def paintEvent(self, event: QPaintEvent) -> None:
        colours, series, plot = theme.current(), self.series, self._plot()
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), colours.base)
            painter.setPen(colours.faint)
            if series is None:
                painter.drawText(self.rect(), Qt.AlignmentFlag.AlignCenter | Qt.TextFlag.TextWordWrap, self.message)
                return
            painter.setFont(theme.font(10))
            for share in (0, 0.5, 1):
                x, y = series.xs[0] + share * (series.xs[-1] - series.xs[0]), share * max(series.ys)
                at = self.point(x, y)
                painter.fillRect(QRectF(plot.left(), at.y(), plot.width(), 1), colours.line)
                painter.drawText(QRectF(0, at.y() - 7, plot.left() - 6, 14), _RIGHT, series.word_y(y))
                painter.drawText(
                    QRectF(at.x() - 40, plot.bottom() + 4, 80, 14), Qt.AlignmentFlag.AlignCenter, series.word_x(x)
                )
            painter.setFont(theme.font(11, bold=True))
            painter.setPen(colours.text)
            painter.drawText(QRectF(6, 2, self.width() - 8, 15), 0, series.title)
            self._paint_data(painter, series, plot)

    def _paint_data(self, painter: QPainter, series: Series, plot: QRectF) -> None:
        colours = theme.current()
        points = [self.point(x, y) for x, y in zip(series.xs, series.ys, strict=True)]
        if series.is_bars:
            width = plot.width() / len(points) * 0.85
            for point in points:
                painter.fillRect(
                    QRectF(point.x() - width / 2, point.y(), width, plot.bottom() - point.y()), colours.accent
                )
            return
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        if self.marker is not None:
            x = min(plot.right(), self.point(self.marker, 0).x())
            painter.fillRect(QRectF(x - 1, plot.top(), 3 if self.hasFocus() else 2, plot.height()), theme.ZEROS)
        painter.setPen(QPen(colours.accent, 1.8))
        painter.drawPolyline(points)
        painter.setBrush(colours.base)
        for point in points:
            painter.drawEllipse(point, 2.5, 2.5)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if self.series:
            self.chosen.emit(min(self.series.xs, key=lambda x: abs(self.point(x, 0).x() - event.position().x())))

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if self.series is None or self.marker is None or event.key() not in (Qt.Key.Key_Left, Qt.Key.Key_Right):
            super().keyPressEvent(event)
        elif event.key() == Qt.Key.Key_Left:
            self.chosen.emit(max((x for x in self.series.xs if x < self.marker), default=self.marker))
        else:
            self.chosen.emit(min((x for x in self.series.xs if x > self.marker), default=self.marker))
