"""Paints a heatmap with its block grid, values and colour bar."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from PySide6.QtCore import QLineF, QPointF, QRectF, QSizeF, Qt
from PySide6.QtGui import QColor, QImage, QLinearGradient, QPainter, QPen

from sparsescope.analysis.axis_names import axis_names
from sparsescope.analysis.heatmap import CLASSES, RAMPS, Mode, Sheet, Tile, render
from sparsescope.model.weights import Weight
from sparsescope.sparse.layout import UNBLOCKED, Block
from sparsescope_viewer.heat import rulers
from sparsescope_viewer.heat.marks import Marks
from sparsescope_viewer.widgets import theme
from sparsescope_viewer.widgets.legend import paint_legend
from sparsescope_viewer.widgets.pictures import to_image

LARGEST_CELL = 64
_GRID_FROM, _VALUES_FROM, _BYTES_FROM = 7, 40, 28
KEY_HEIGHT = 18
_CENTRE = Qt.AlignmentFlag.AlignCenter


class Patch(NamedTuple):
    tile: Tile
    image: QImage


@dataclass(frozen=True, eq=False)
class Figure:
    """What one heatmap shows. `earlier` is what a diff compares with. `weight` is None for a shuffled order."""

    weight: Weight | None
    sheet: Sheet
    mode: Mode
    block: Block
    title: str = ""
    earlier: Sheet | None = None
    marks: tuple[Marks, Marks] = (Marks(), Marks())

    def axis_titles(self) -> list[str]:
        """For the rows and for the columns."""
        if self.weight is None:
            return ["stored rows", "stored columns"]
        names, shape = axis_names(self.weight), self.weight.tensor.shape
        sides = ([names[axis] for axis in axes if shape[axis] > 1] for axes in self.sheet.axes())
        return [" × ".join(side).replace("× kernel ", "× ") for side in sides]

    def patch(self, size: QSizeF, window: tuple[int, int, int, int]) -> Patch:
        pixels = max(1, int(size.height())), max(1, int(size.width()))
        tile = render(self.sheet, self.mode, pixels, window, self.block, self.earlier)
        return Patch(tile, to_image(tile.pixels))

    def describe_cell(self, row: int, column: int) -> str:
        cell = self.sheet.numbers.part((slice(row, row + 1), slice(column, column + 1)))
        text = f"{list(self.sheet.index_of(row, column))}  stored {_number(cell.stored.item(), 6)}"
        if cell.scale is not None or cell.zero is not None:
            text += f"  real {cell.real().item():.6g}"
        if self.earlier:
            old = self.earlier.numbers.part((slice(row, row + 1), slice(column, column + 1)))
            text += f"  was {old.real().item():.6g}"
        return text


def _number(value: float, digits: int) -> str:
    return str(int(value)) if isinstance(value, int) else f"{value:.{digits}g}"


def plot_area(area: QRectF, figure: Figure) -> QRectF:
    """Where the cells go."""
    room = area.adjusted(rulers.LEFT, rulers.TOP + (14 if figure.title else 0), -rulers.RIGHT, -rulers.BOTTOM)
    return QRectF(room.topLeft(), room.size().expandedTo(QSizeF(8, 8)))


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
    are_bytes = figure.sheet.numbers.stored.itemsize == 1 and figure.mode is not Mode.CHANGE
    if cell.width() >= (_BYTES_FROM if are_bytes else _VALUES_FROM) and cell.height() >= 14 and patches:
        _paint_values(painter, figure, patches[-1], rows, columns, QRectF(at(columns.start, rows.start), cell))
    painter.restore()
    for is_rows, title, marks in zip((True, False), figure.axis_titles(), figure.marks, strict=True):
        ruler = rulers.Ruler(plot, window, is_rows)
        rulers.paint_ruler(painter, ruler, title, marks)
        if patches:
            rulers.paint_margin(painter, ruler, patches[-1].tile)
    painter.setPen(colours.edge)
    painter.setBrush(Qt.BrushStyle.NoBrush)
    painter.drawRect(plot)
    if figure.title:
        painter.setFont(theme.font(11, bold=True))
        painter.setPen(colours.text)
        title = painter.fontMetrics().elidedText(figure.title, Qt.TextElideMode.ElideMiddle, int(area.width()) - 8)
        painter.drawText(QRectF(area.left(), area.top(), area.width(), 15), _CENTRE, title)


def _paint_values(painter: QPainter, figure: Figure, patch: Patch, rows: range, columns: range, first: QRectF) -> None:
    tile = patch.tile
    seen = slice(rows.start, rows.stop), slice(columns.start, columns.stop)
    numbers = figure.sheet.numbers.part(seen)
    is_change = figure.mode is Mode.CHANGE
    values = (
        numbers.real() - figure.earlier.numbers.part(seen).real() if figure.earlier and is_change else numbers.stored
    ).tolist()
    painter.setFont(theme.font(10))
    metrics = painter.fontMetrics()
    for y, row in enumerate(rows):
        for x, column in enumerate(columns):
            pixel = (column - tile.left) // tile.step.columns, (row - tile.top) // tile.step.rows
            text = _number(values[y][x], 2)
            if patch.image.valid(*pixel) and metrics.horizontalAdvance(text) <= first.width():
                painter.setPen(theme.ink_on(patch.image.pixelColor(*pixel)))
                painter.drawText(first.translated(x * first.width(), y * first.height()), _CENTRE, text)


def paint_key(painter: QPainter, area: QRectF, figure: Figure) -> None:
    """The colour bar, or the legend of a mode that has classes."""
    if figure.mode in CLASSES:
        paint_legend(
            painter, area.adjusted(6, 0, 0, 0), [(name, QColor(*rgb)) for name, rgb in CLASSES[figure.mode].items()]
        )
        return
    numbers, stops, colours = figure.sheet.numbers, RAMPS[figure.mode], theme.current()
    is_whole = numbers.stored.dtype.kind in "iub" and numbers.scale is None and figure.sheet.peak.is_integer()
    peak = _number(int(figure.sheet.peak) if is_whole else figure.sheet.peak, 3)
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
