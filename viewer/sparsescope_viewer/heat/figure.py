"""Paints a heatmap with its axes, margins, block grid, values and colour bar."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PySide6.QtCore import QLineF, QPointF, QRectF, QSizeF, Qt
from PySide6.QtGui import QColor, QImage, QLinearGradient, QPainter, QPen

from sparsescope.analysis.heatmap import CLASSES, RAMPS, Mode, Sheet, Tile, render
from sparsescope.sparse.layout import UNBLOCKED, Array, Block
from sparsescope_viewer.widgets import theme
from sparsescope_viewer.widgets.legend import paint_legend
from sparsescope_viewer.widgets.pictures import to_image

LARGEST_CELL = 56
_LEFT, _TOP, _RIGHT, _BOTTOM, _MARGIN = 52, 16, 16, 30, 11
_GRID_FROM, _VALUES_FROM = 7, 40
KEY_HEIGHT = 18
_CENTRE = Qt.AlignmentFlag.AlignCenter


class Patch(NamedTuple):
    tile: Tile
    image: QImage


@dataclass(frozen=True, eq=False)
class Figure:
    """What one heatmap shows. `earlier` is what a diff compares with."""

    sheet: Sheet
    mode: Mode
    block: Block
    title: str = ""
    earlier: Sheet | None = None

    def patch(self, size: QSizeF, window: tuple[int, int, int, int]) -> Patch:
        pixels = max(1, int(size.height())), max(1, int(size.width()))
        tile = render(self.sheet, self.mode, pixels, window, self.block, self.earlier)
        return Patch(tile, to_image(tile.pixels))

    def describe_cell(self, row: int, column: int) -> str:
        cell = self.sheet.numbers.part((slice(row, row + 1), slice(column, column + 1)))
        text = f"{list(self.sheet.index_of(row, column))}  stored {cell.stored.item():.6g}"
        if cell.scale is not None or cell.zero is not None:
            text += f"  real {cell.real().item():.6g}"
        if self.earlier:
            old = self.earlier.numbers.part((slice(row, row + 1), slice(column, column + 1)))
            text += f"  was {old.real().item():.6g}"
        return text


def plot_area(area: QRectF, figure: Figure) -> QRectF:
    """Where the cells go. They fill the room, but none is drawn huge."""
    room = area.adjusted(_LEFT, _TOP + (14 if figure.title else 0), -_RIGHT, -_BOTTOM)
    rows, columns = figure.sheet.shape
    size = room.size().boundedTo(QSizeF(columns * LARGEST_CELL, rows * LARGEST_CELL)).expandedTo(QSizeF(8, 8))
    return QRectF(room.topLeft(), size)


def paint_figure(painter: QPainter, area: QRectF, figure: Figure, window: QRectF, patches: list[Patch]) -> None:
    """`window` is the cells in view. Later patches are finer, and are drawn over earlier ones."""
    plot, colours = plot_area(area, figure), theme.current()
    cell = QSizeF(plot.width() / window.width(), plot.height() / window.height())

    def at(column: float, row: float) -> QPointF:
        return plot.topLeft() + QPointF((column - window.left()) * cell.width(), (row - window.top()) * cell.height())

    painter.save()
    painter.setClipRect(plot)
    for tile, image in patches:
        # Only the pixels in view, so that a deep zoom never scales a whole image.
        seen = window.translated(-tile.left, -tile.top)
        left, top = max(0, int(seen.left() / tile.step.columns)), max(0, int(seen.top() / tile.step.rows))
        right = min(image.width(), math.ceil(seen.right() / tile.step.columns))
        bottom = min(image.height(), math.ceil(seen.bottom() / tile.step.rows))
        if left < right and top < bottom:
            corners = (
                at(tile.left + x * tile.step.columns, tile.top + y * tile.step.rows)
                for x, y in ((left, top), (right, bottom))
            )
            painter.drawImage(QRectF(*corners), image, QRectF(left, top, right - left, bottom - top))
    rows = range(int(window.top()), min(figure.sheet.shape[0], math.ceil(window.bottom())))
    columns = range(int(window.left()), min(figure.sheet.shape[1], math.ceil(window.right())))
    block = figure.block
    if min(cell.width() * block.columns, cell.height() * block.rows) >= _GRID_FROM * (2 if block == UNBLOCKED else 1):
        painter.setPen(QPen(QColor(128, 134, 146, 130), 0))
        lines = [
            QLineF(at(c, rows.start), at(c, rows.stop))
            for c in columns[-columns.start % block.columns :: block.columns]
        ]
        lines += [
            QLineF(at(columns.start, r), at(columns.stop, r)) for r in rows[-rows.start % block.rows :: block.rows]
        ]
        painter.drawLines(lines)
    if cell.width() >= _VALUES_FROM and cell.height() >= 14 and patches:
        _paint_values(painter, figure, patches[-1], rows, columns, QRectF(at(columns.start, rows.start), cell))
    painter.restore()
    if patches:
        _paint_margins(painter, plot, window, patches[-1].tile)
    painter.setPen(colours.edge)
    painter.setBrush(Qt.BrushStyle.NoBrush)
    painter.drawRect(plot)
    _paint_axes(painter, plot, window, figure)
    if figure.title:
        painter.setFont(theme.font(11, bold=True))
        painter.setPen(colours.text)
        title = painter.fontMetrics().elidedText(figure.title, Qt.TextElideMode.ElideMiddle, int(area.width()) - 8)
        painter.drawText(QRectF(area.left(), area.top(), area.width(), 15), _CENTRE, title)


def _paint_values(painter: QPainter, figure: Figure, patch: Patch, rows: range, columns: range, first: QRectF) -> None:
    tile = patch.tile
    values = figure.sheet.numbers.stored[rows.start : rows.stop, columns.start : columns.stop].tolist()
    painter.setFont(theme.font(10))
    for y, row in enumerate(rows):
        for x, column in enumerate(columns):
            pixel = (column - tile.left) // tile.step.columns, (row - tile.top) // tile.step.rows
            if patch.image.valid(*pixel):
                value = values[y][x]
                text = str(value) if isinstance(value, int) and abs(value) < 1e5 else f"{value:.2g}"
                painter.setPen(theme.ink_on(patch.image.pixelColor(*pixel)))
                painter.drawText(first.translated(x * first.width(), y * first.height()), _CENTRE, text)


def _paint_margins(painter: QPainter, plot: QRectF, window: QRectF, tile: Tile) -> None:
    """How full each column is, above the plot, and each row, beside it. A dead one is orange."""
    top = QRectF(plot.left(), plot.top() - _MARGIN - 2, plot.width(), _MARGIN)
    seen = (window.left() - tile.left) / tile.step.columns, window.width() / tile.step.columns
    painter.drawImage(top, _margin(tile.column_density, *seen, plot.width(), is_turned=False))
    side = QRectF(plot.right() + 3, plot.top(), _MARGIN, plot.height())
    seen = (window.top() - tile.top) / tile.step.rows, window.height() / tile.step.rows
    painter.drawImage(side, _margin(tile.row_density, *seen, plot.height(), is_turned=True))


def _margin(density: Array, start: float, length: float, pixels: float, *, is_turned: bool) -> QImage:
    colours, count = theme.current(), max(1, int(pixels))
    places = np.floor(start + (np.arange(count) + 0.5) * length / count).astype(int)
    is_known = (places >= 0) & (places < len(density))
    shares = np.where(is_known, density[np.clip(places, 0, len(density) - 1)], -1)
    levels = np.arange(_MARGIN)[::-1, None] / _MARGIN
    kinds = np.where(shares == 0, 2, shares > levels)
    tones = (theme.mixed(colours.base, colours.line, 0.4), colours.edge, theme.ZEROS)
    rgb = np.array([(tone.red(), tone.green(), tone.blue()) for tone in tones], np.uint8)
    return to_image(rgb[kinds[::-1].T if is_turned else kinds])


def _ticks(start: float, length: float, pixels: float, spacing: int) -> range:
    step = 1 << max(0, math.ceil(math.log2(max(1e-9, length * spacing / pixels))))
    return range(math.ceil(start / step - 1e-9) * step, math.ceil(start + length - 1e-9), step)


def _axis_title(axes: list[int]) -> str:
    return "" if not axes else f"axis {axes[0]}" if len(axes) == 1 else f"axes {axes[0]}–{axes[-1]}"


def _paint_axes(painter: QPainter, plot: QRectF, window: QRectF, figure: Figure) -> None:
    painter.setFont(theme.font(10))
    painter.setPen(theme.current().faint)
    for column in _ticks(window.left(), window.width(), plot.width(), 44):
        x = min(plot.right(), plot.left() + (column + 0.5 - window.left()) * plot.width() / window.width())
        painter.drawText(QRectF(x - 30, plot.bottom() + 2, 60, 13), _CENTRE, str(column))
    for row in _ticks(window.top(), window.height(), plot.height(), 24):
        y = min(plot.bottom(), plot.top() + (row + 0.5 - window.top()) * plot.height() / window.height())
        painter.drawText(QRectF(plot.left() - 52, y - 7, 48, 14), Qt.AlignmentFlag.AlignRight, str(row))
    row_axes, column_axes = figure.sheet.axes()
    painter.drawText(QRectF(plot.center().x() - 50, plot.bottom() + 15, 100, 13), _CENTRE, _axis_title(column_axes))
    painter.save()
    painter.translate(plot.left() - _LEFT + 7, plot.center().y())
    painter.rotate(-90)
    painter.drawText(QRectF(-50, -7, 100, 14), _CENTRE, _axis_title(row_axes))
    painter.restore()


def paint_key(painter: QPainter, area: QRectF, figure: Figure) -> None:
    """The colour bar, or the legend of a mode that has classes."""
    if figure.mode in CLASSES:
        paint_legend(
            painter, area.adjusted(6, 0, 0, 0), [(name, QColor(*rgb)) for name, rgb in CLASSES[figure.mode].items()]
        )
        return
    peak, stops, colours = f"{figure.sheet.peak:.3g}", RAMPS[figure.mode], theme.current()
    unsigned = {Mode.ZEROS: ("all zero", "no zeros"), Mode.MAGNITUDE: ("0", peak)}
    low, high = unsigned.get(figure.mode, (f"−{peak}", f"+{peak}"))
    bar = QRectF(area.left() + 76, area.top() + 4, max(20, area.width() - 152), 9)
    gradient = QLinearGradient(bar.topLeft(), bar.topRight())
    for number, rgb in enumerate(stops):
        gradient.setColorAt(number / (len(stops) - 1), QColor(*rgb))
    painter.setPen(colours.line)
    painter.setBrush(gradient)
    painter.drawRect(bar)
    painter.setFont(theme.font(11))
    painter.setPen(colours.faint)
    painter.drawText(QRectF(area.left(), area.top() + 1, 71, 16), Qt.AlignmentFlag.AlignRight, low)
    painter.drawText(QRectF(bar.right() + 5, area.top() + 1, 71, 16), Qt.AlignmentFlag.AlignLeft, high)
