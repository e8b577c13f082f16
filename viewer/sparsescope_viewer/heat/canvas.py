"""The widget that shows one heatmap, or two with linked pan and zoom."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from PySide6.QtCore import QEvent, QPointF, QRectF, QSizeF, Qt, Signal
from PySide6.QtGui import QKeyEvent, QMouseEvent, QPainter, QPaintEvent, QResizeEvent, QWheelEvent
from PySide6.QtWidgets import QWidget

from sparsescope_viewer.heat.figure import KEY_HEIGHT, LARGEST_CELL, Figure, Patch, paint_figure, paint_key, plot_area
from sparsescope_viewer.heat.marks import Marks
from sparsescope_viewer.state.tasks import Tasks
from sparsescope_viewer.widgets import theme
from sparsescope_viewer.widgets.pictures import save_picture

_WHOLE = QRectF(0, 0, 1, 1)
_ZOOM_STEP = 1.4
_SAVED_SIZE = QSizeF(760, 720)
_ARROWS = {Qt.Key.Key_Left: (-1, 0), Qt.Key.Key_Right: (1, 0), Qt.Key.Key_Up: (0, -1), Qt.Key.Key_Down: (0, 1)}


def _panes(area: QRectF, count: int) -> list[QRectF]:
    width = area.width() / max(1, count)
    return [QRectF(area.left() + n * width, area.top(), width, area.height() - KEY_HEIGHT) for n in range(count)]


def _cells(view: QRectF, figure: Figure) -> QRectF:
    rows, columns = figure.sheet.shape
    return QRectF(view.left() * columns, view.top() * rows, view.width() * columns, view.height() * rows)


def _patch(figure: Figure, pane: QRectF, view: QRectF, ratio: float) -> Patch:
    cells, (rows, columns) = _cells(view, figure), figure.sheet.shape
    top, left = min(rows - 1, int(cells.top())), min(columns - 1, int(cells.left()))
    window = (
        top,
        left,
        max(1, min(rows, math.ceil(cells.bottom())) - top),
        max(1, min(columns, math.ceil(cells.right())) - left),
    )
    return figure.patch(plot_area(pane, figure).size() * ratio, window)


def _patches(figures: list[Figure], area: QRectF, view: QRectF, ratio: float) -> list[Patch]:
    return [_patch(figure, pane, view, ratio) for figure, pane in zip(figures, _panes(area, len(figures)), strict=True)]


def _paint(painter: QPainter, area: QRectF, figures: list[Figure], view: QRectF, patches: list[list[Patch]]) -> None:
    painter.fillRect(area, theme.current().base)
    for figure, pane, layers in zip(figures, _panes(area, len(figures)), patches, strict=True):
        paint_figure(painter, pane, figure, _cells(view, figure), layers)
    paint_key(painter, QRectF(area.left(), area.bottom() - KEY_HEIGHT, area.width(), KEY_HEIGHT), figures[-1])


class HeatCanvas(QWidget):
    """`view` is the part in sight, as shares of the whole, so that tensors of other shapes stay linked."""

    hovered = Signal(str)

    def __init__(self, tasks: Tasks) -> None:
        super().__init__()
        self._tasks = tasks
        self.figures: list[Figure] = []
        self.message = ""
        self.view = _WHOLE
        self._overviews: list[Patch] = []
        self._details: list[Patch] = []
        self._drag: tuple[QPointF, QRectF] | None = None
        self._is_stale = self._is_sharpening = False
        self.setMouseTracking(True)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setAccessibleName("Heatmap")
        self.setMinimumSize(180, 120)

    def overview_maker(self) -> Callable[[list[Figure]], list[Patch]]:
        """A function that any thread can call for the first pictures of some figures."""
        return partial(_patches, area=QRectF(self.rect()), view=_WHOLE, ratio=self.devicePixelRatioF())

    def show_figures(self, figures: list[Figure], overviews: list[Patch], *, keeps_view: bool) -> None:
        self._tasks.cancel("heat detail")
        self._is_sharpening = False
        self.figures, self._overviews, self._details, self.message = figures, overviews, [], ""
        self._set_view(self.view if keeps_view else _WHOLE)

    def show_marks(self, marks: list[tuple[Marks, Marks]]) -> None:
        self.figures = [replace(figure, marks=each) for figure, each in zip(self.figures, marks, strict=True)]
        self.update()

    def show_message(self, message: str) -> None:
        self.show_figures([], [], keeps_view=False)
        self.message = message

    def saver(self) -> Callable[[Path], None] | None:
        figures, view = self.figures, self.view
        area = QRectF(0, 0, _SAVED_SIZE.width() * len(figures), _SAVED_SIZE.height())

        def save(path: Path) -> None:
            patches = [[patch] for patch in _patches(figures, area, view, 2)]
            save_picture(
                path, area.width(), area.height(), lambda painter: _paint(painter, area, figures, view, patches)
            )

        return save if figures else None

    def paintEvent(self, event: QPaintEvent) -> None:
        colours, area = theme.current(), QRectF(self.rect())
        with QPainter(self) as painter:
            if self.figures:
                layers = [[whole, *self._details[n : n + 1]] for n, whole in enumerate(self._overviews)]
                _paint(painter, area, self.figures, self.view, layers)
            else:
                painter.fillRect(area, colours.base)
                painter.setPen(colours.faint)
                painter.drawText(
                    area.adjusted(16, 0, -16, 0), Qt.AlignmentFlag.AlignCenter | Qt.TextFlag.TextWordWrap, self.message
                )
            if self.hasFocus():
                painter.setPen(colours.accent)
                painter.setBrush(Qt.BrushStyle.NoBrush)
                painter.drawRect(self.rect().adjusted(0, 0, -1, -1))

    # The view

    def plots(self) -> list[tuple[Figure, QRectF]]:
        panes = _panes(QRectF(self.rect()), len(self.figures))
        return [(figure, plot_area(pane, figure)) for figure, pane in zip(self.figures, panes, strict=True)]

    def _plot_near(self, position: QPointF) -> tuple[Figure, QRectF]:
        return min(self.plots(), key=lambda found: abs(found[1].center().x() - position.x()))

    def _set_view(self, view: QRectF) -> None:
        left, top = min(max(view.left(), 0), 1 - view.width()), min(max(view.top(), 0), 1 - view.height())
        self.view = QRectF(left, top, view.width(), view.height())
        self.update()
        self._sharpen()

    def _sharpen(self) -> None:
        """Pools the part in view again. While one such job runs, only the latest view waits for it."""
        self._is_stale = self._is_sharpening
        if self._is_sharpening:
            return
        needs_detail = False
        for (figure, plot), (tile, _) in zip(self.plots(), self._overviews, strict=True):
            cells, pixels = _cells(self.view, figure), plot.size() * self.devicePixelRatioF()
            for step, extent, room in zip(
                tile.step, (cells.height(), cells.width()), (pixels.height(), pixels.width()), strict=True
            ):
                wanted = math.ceil(extent / max(1, int(room)))
                needs_detail |= wanted > step or (step > wanted * 2 or (step > wanted and self.view != _WHOLE))
        if not needs_detail:
            self._details = []
            return
        work = partial(_patches, self.figures, QRectF(self.rect()), self.view, self.devicePixelRatioF())
        self._is_sharpening = True
        self._tasks.start("heat detail", work, self._show_details, failed=lambda _: self._show_details([]))

    def _show_details(self, details: list[Patch]) -> None:
        self._details, self._is_sharpening = details, False
        self.update()
        if self._is_stale:
            self._sharpen()

    def zoom_by(self, factor: float, anchor: QPointF | None = None) -> None:
        if not self.figures:
            return
        figure, plot = self._plot_near(anchor or QPointF())
        (rows, columns), view = figure.sheet.shape, self.view
        offset = (anchor or plot.center()) - plot.topLeft()
        x, y = min(1, max(0, offset.x() / plot.width())), min(1, max(0, offset.y() / plot.height()))
        width = min(1, max(view.width() / factor, plot.width() / LARGEST_CELL / columns))
        height = min(1, max(view.height() / factor, plot.height() / LARGEST_CELL / rows))
        left, top = view.left() + x * (view.width() - width), view.top() + y * (view.height() - height)
        self._set_view(QRectF(left, top, width, height))

    def fit(self) -> None:
        self._set_view(_WHOLE)

    # Input

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._sharpen()

    def wheelEvent(self, event: QWheelEvent) -> None:
        self.zoom_by(_ZOOM_STEP ** (event.angleDelta().y() / 120), event.position())

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._drag = event.position(), self.view

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        self._drag = None

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        self.fit()

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if not self.figures:
            return
        figure, plot = self._plot_near(event.position())
        if self._drag:
            moved, view = event.position() - self._drag[0], self._drag[1]
            self._set_view(
                view.translated(-moved.x() * view.width() / plot.width(), -moved.y() * view.height() / plot.height())
            )
        if not plot.contains(event.position()):
            self.hovered.emit("")
            return
        cells, offset = _cells(self.view, figure), event.position() - plot.topLeft()
        rows, columns = figure.sheet.shape
        row = min(rows - 1, int(cells.top() + offset.y() / plot.height() * cells.height()))
        column = min(columns - 1, int(cells.left() + offset.x() / plot.width() * cells.width()))
        self.hovered.emit(figure.describe_cell(row, column))

    def leaveEvent(self, event: QEvent) -> None:
        self.hovered.emit("")

    def keyPressEvent(self, event: QKeyEvent) -> None:
        key = event.key()
        if key in (Qt.Key.Key_Plus, Qt.Key.Key_Equal, Qt.Key.Key_Minus):
            self.zoom_by(1 / _ZOOM_STEP if key == Qt.Key.Key_Minus else _ZOOM_STEP)
        elif key == Qt.Key.Key_Space:
            self.fit()
        elif key in _ARROWS:
            x, y = _ARROWS[Qt.Key(key)]
            self._set_view(self.view.translated(x * self.view.width() / 5, y * self.view.height() / 5))
        else:
            super().keyPressEvent(event)
