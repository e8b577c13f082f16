"""Paints what lies around a heatmap's cells: ticks, titles, margins, heads and channels that never fire."""

import math
from bisect import bisect_left
from typing import NamedTuple

import numpy as np
from PySide6.QtCore import QLineF, QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QImage, QPainter, QPen

from sparsescope.analysis.heatmap import CHANGED, Tile
from sparsescope.sparse.layout import Array
from sparsescope_viewer.heat.marks import Marks
from sparsescope_viewer.widgets import theme
from sparsescope_viewer.widgets.pictures import to_image

LEFT, TOP, RIGHT, BOTTOM = 60, 22, 23, 30
IDLE = QColor(*CHANGED)
_MARGIN, _IDLE_WIDTH, _LINE = 11, 6, 13
_HEAD_LINE = QColor(12, 160, 120)
_CENTRE = Qt.AlignmentFlag.AlignCenter


class Ruler(NamedTuple):
    """The rows or the columns of a plot. `window` is the cells in view."""

    plot: QRectF
    window: QRectF
    is_rows: bool

    @property
    def cells(self) -> tuple[float, float]:
        return (self.window.top(), self.window.bottom()) if self.is_rows else (self.window.left(), self.window.right())

    @property
    def pixels(self) -> tuple[float, float]:
        return (self.plot.top(), self.plot.bottom()) if self.is_rows else (self.plot.left(), self.plot.right())

    def at(self, cell: float) -> float:
        """Where a cell starts, or the nearest end of the plot."""
        return float(np.interp(cell, self.cells, self.pixels))

    def strip(self, start: float, stop: float, distance: float, width: float) -> QRectF:
        """A piece beside the plot, on the side that has no labels."""
        if self.is_rows:
            return QRectF(self.plot.right() + distance, start, width, stop - start)
        return QRectF(start, self.plot.top() - distance - width, stop - start, width)


def paint_ruler(painter: QPainter, ruler: Ruler, title: str, marks: Marks) -> None:
    painter.setFont(theme.font(10))
    first, last = ruler.cells
    heads = [head for head in marks.heads if head.stop > first and head.start < last]
    painter.setPen(QPen(_HEAD_LINE, 1))
    for edge in {edge for head in heads for edge in (head.start, head.stop) if first < edge < last}:
        plot, at = ruler.plot, ruler.at(edge)
        painter.drawLine(
            QLineF(plot.left() - 6, at, plot.right(), at)
            if ruler.is_rows
            else QLineF(at, plot.top(), at, plot.bottom() + 6)
        )
    if len(heads) > 1:
        room = (ruler.pixels[1] - ruler.pixels[0]) / len(heads)
        has_words = ruler.is_rows or room > 44
        texts = [head.label if has_words else head.label.rpartition(" ")[2] for head in heads]
        labels = [((ruler.at(h.start) + ruler.at(h.stop)) / 2, text) for h, text in zip(heads, texts, strict=True)]
        labels, title = labels[:: math.ceil((_LINE - 2 if ruler.is_rows else 16) / room)], f"{title}, by head"
    else:
        labels = [(ruler.at(cell + 0.5), str(cell)) for cell in _ticks(ruler)]
    painter.setPen(theme.current().faint)
    _paint_labels(painter, ruler, labels, title)
    _paint_idle(painter, ruler, marks.idle)


def _ticks(ruler: Ruler) -> range:
    (first, last), (start, stop) = ruler.cells, ruler.pixels
    step = 1 << max(0, math.ceil(math.log2(max(1e-9, (last - first) * (24 if ruler.is_rows else 44) / (stop - start)))))
    return range(math.ceil(first / step - 1e-9) * step, math.ceil(last - 1e-9), step)


def _paint_labels(painter: QPainter, ruler: Ruler, labels: list[tuple[float, str]], title: str) -> None:
    plot = ruler.plot
    for at, text in labels:
        if ruler.is_rows:
            painter.drawText(QRectF(plot.left() - LEFT, at - 7, LEFT - 4, 14), Qt.AlignmentFlag.AlignRight, text)
        else:
            painter.drawText(QRectF(at - 30, plot.bottom() + 2, 60, _LINE), _CENTRE, text)
    length = ruler.pixels[1] - ruler.pixels[0] + 2 * RIGHT
    painter.save()
    painter.translate(
        QPointF(plot.left() - LEFT + 8, plot.center().y())
        if ruler.is_rows
        else QPointF(plot.center().x(), plot.bottom() + 22)
    )
    painter.rotate(-90 * ruler.is_rows)
    painter.setPen(theme.current().text)
    title = painter.fontMetrics().elidedText(title, Qt.TextElideMode.ElideLeft, int(length))
    painter.drawText(QRectF(-length / 2, -7, length, 14), _CENTRE, title)
    painter.restore()


def _paint_idle(painter: QPainter, ruler: Ruler, idle: tuple[int, ...]) -> None:
    first, last = ruler.cells
    seen = np.array(idle[bisect_left(idle, int(first)) : bisect_left(idle, last)])
    starts, stops = (np.interp(edges, ruler.cells, ruler.pixels).round().tolist() for edges in (seen, seen + 1))
    for start, stop in set(zip(starts, stops, strict=True)):
        painter.fillRect(ruler.strip(start, max(stop, start + 1), _MARGIN + 3, _IDLE_WIDTH), IDLE)


def paint_margin(painter: QPainter, ruler: Ruler, tile: Tile) -> None:
    """How full each row or column is. One that is all zeros is orange."""
    density, origin, step = (
        (tile.row_density, tile.top, tile.step.rows)
        if ruler.is_rows
        else (tile.column_density, tile.left, tile.step.columns)
    )
    (first, last), (start, stop) = ruler.cells, ruler.pixels
    count = max(1, int(stop - start))
    places = np.floor((first - origin + (np.arange(count) + 0.5) * (last - first) / count) / step).astype(int)
    shares = np.where((places >= 0) & (places < len(density)), density[np.clip(places, 0, len(density) - 1)], -1)
    painter.drawImage(ruler.strip(start, stop, 2, _MARGIN), _bars(shares, is_turned=ruler.is_rows))


def _bars(shares: Array, *, is_turned: bool) -> QImage:
    colours, levels = theme.current(), np.arange(_MARGIN)[::-1, None] / _MARGIN
    kinds = np.where(shares == 0, 2, shares > levels)
    tones = (theme.mixed(colours.base, colours.line, 0.4), colours.edge, theme.ZEROS)
    rgb = np.array([(tone.red(), tone.green(), tone.blue()) for tone in tones], np.uint8)
    return to_image(rgb[kinds[::-1].T if is_turned else kinds])
