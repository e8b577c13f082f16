"""A sortable table over a list of Python objects, which stays quick with a hundred thousand rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from PySide6.QtCore import QAbstractTableModel, QItemSelectionModel, QModelIndex, QPersistentModelIndex, Qt, Signal
from PySide6.QtGui import QColor, QFontMetrics, QKeyEvent, QKeySequence, QPainter, QPaintEvent
from PySide6.QtWidgets import (
    QAbstractItemView,
    QApplication,
    QHeaderView,
    QStyle,
    QStyledItemDelegate,
    QStyleOptionViewItem,
    QTableView,
)

from sparsescope_viewer.widgets import theme
from sparsescope_viewer.widgets.basics import tip

Row = TypeVar("Row")
Index = QModelIndex | QPersistentModelIndex
_Role = Qt.ItemDataRole
_ROOT = QModelIndex()


@dataclass(frozen=True)
class Column(Generic[Row]):
    """`width` is in characters, and 0 shares what is left. `bar` gives a share to draw under the text."""

    title: str
    text: Callable[[Row], str]
    width: int = 0
    key: Callable[[Row], Any] | None = None
    help: str = ""
    tooltip: Callable[[Row], str] | None = None
    bar: Callable[[Row], float] | None = None
    fill: Callable[[Row], QColor | None] | None = None
    tick: Callable[[Row], bool | None] | None = None
    is_number: bool = False
    is_path: bool = False


class RowsModel(QAbstractTableModel, Generic[Row]):
    ticked = Signal(object, bool)

    def __init__(self, columns: Sequence[Column[Row]]) -> None:
        super().__init__()
        self.columns = columns
        self.rows: list[Row] = []

    def rowCount(self, parent: Index = _ROOT) -> int:
        return 0 if parent.isValid() else len(self.rows)

    def columnCount(self, parent: Index = _ROOT) -> int:
        return 0 if parent.isValid() else len(self.columns)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = _Role.DisplayRole) -> Any:
        if orientation is Qt.Orientation.Horizontal and role == _Role.DisplayRole:
            return self.columns[section].title
        if orientation is Qt.Orientation.Horizontal and role == _Role.ToolTipRole:
            return tip(self.columns[section].help)
        return None

    def data(self, index: Index, role: int = _Role.DisplayRole) -> Any:
        answer = _ANSWERS.get(role)
        return answer(self.columns[index.column()], self.rows[index.row()]) if answer else None

    def flags(self, index: Index) -> Qt.ItemFlag:
        has_tick = index.isValid() and self.columns[index.column()].tick
        return _TICKABLE if has_tick else _SELECTABLE

    def setData(self, index: Index, value: Any, role: int = _Role.EditRole) -> bool:
        if role == _Role.CheckStateRole:
            self.ticked.emit(self.rows[index.row()], Qt.CheckState(value) is Qt.CheckState.Checked)
        return role == _Role.CheckStateRole


def _tick(column: Column[Row], row: Row) -> Qt.CheckState | None:
    ticked = column.tick(row) if column.tick else None
    return None if ticked is None else Qt.CheckState.Checked if ticked else Qt.CheckState.Unchecked


_SELECTABLE = Qt.ItemFlag.ItemIsEnabled | Qt.ItemFlag.ItemIsSelectable
_TICKABLE = _SELECTABLE | Qt.ItemFlag.ItemIsUserCheckable
_RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
_LEFT = Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter
_ANSWERS: dict[int, Callable[[Column[Any], Any], Any]] = {
    _Role.DisplayRole: lambda column, row: column.text(row),
    _Role.ToolTipRole: lambda column, row: tip((column.tooltip or column.text)(row)),
    _Role.CheckStateRole: _tick,
}


def _fitted_path(text: str, metrics: QFontMetrics, width: int) -> str:
    """A name too long for its cell loses its last parts first, since its numbered part tells it from others."""
    kept = text
    while len(kept) < 1000 and metrics.horizontalAdvance(text) > width:
        kept = kept.rpartition("/")[0]
        if not any(char.isdigit() for char in kept):
            break
        text = f"{kept}/…"
    return text


class _CellDelegate(QStyledItemDelegate):
    """Paints a cell in one call. Qt's own delegate would come back to Python for each of seven roles."""

    def __init__(self, table: "Table[Any]") -> None:
        super().__init__(table)
        self._source = table.source

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: Index) -> None:
        column, row = self._source.columns[index.column()], self._source.rows[index.row()]
        colours, cell, metrics = theme.current(), option.rect, option.fontMetrics
        is_selected = option.state & QStyle.StateFlag.State_Selected
        fill = colours.accent if is_selected else column.fill(row) if column.fill else None
        if fill:
            painter.fillRect(cell, fill)
        area, text = cell.adjusted(3, 0, -3, 0), column.text(row)
        text = _fitted_path(text, metrics, area.width()) if column.is_path else text
        shortening = Qt.TextElideMode.ElideMiddle if column.is_path else Qt.TextElideMode.ElideRight
        painter.setPen(theme.ink_on(fill) if fill else colours.text)
        painter.drawText(
            area, _RIGHT if column.is_number else _LEFT, metrics.elidedText(text, shortening, area.width())
        )
        if column.bar:
            painter.fillRect(area.left(), cell.bottom() - 3, area.width(), 3, colours.line)
            painter.fillRect(area.left(), cell.bottom() - 3, round(area.width() * column.bar(row)), 3, theme.ZEROS)


class Table(QTableView, Generic[Row]):
    # A row that the user moved to, and its column.
    chosen = Signal(object, int)

    def __init__(self, columns: Sequence[Column[Row]], name: str, when_empty: str) -> None:
        super().__init__()
        self._when_empty = when_empty
        self.source = RowsModel(columns)
        self._given: Sequence[Row] = ()
        self._is_marked: Callable[[Row], bool] = lambda row: False
        self.setModel(self.source)
        self.setAccessibleName(name)
        self.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        self.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
        self.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.setTabKeyNavigation(False)
        self.setShowGrid(False)
        self.setWordWrap(False)
        self.verticalHeader().hide()
        self.verticalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Fixed)
        self.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 8)
        header = self.horizontalHeader()
        header.setHighlightSections(False)
        header.setMinimumSectionSize(20)
        header.setSortIndicatorShown(True)
        header.setSortIndicator(-1, Qt.SortOrder.AscendingOrder)
        header.sortIndicatorChanged.connect(self._arrange)
        for number, column in enumerate(columns):
            if column.width:
                header.resizeSection(number, column.width * self.fontMetrics().horizontalAdvance("0") + 4)
            else:
                header.setSectionResizeMode(number, QHeaderView.ResizeMode.Stretch)
            if not column.tick:
                self.setItemDelegateForColumn(number, _CellDelegate(self))
        self.pressed.connect(self._announce)

    def set_rows(self, rows: Sequence[Row]) -> None:
        self._given = rows
        self._arrange()

    def mark(self, is_marked: Callable[[Row], bool], *, scroll: bool = True) -> None:
        """Selects the first row that passes, now and whenever the rows change, without announcing it."""
        self._is_marked, rows, current = is_marked, self.source.rows, self.currentIndex()
        if current.isValid() and is_marked(rows[current.row()]):
            return
        found = next((number for number, row in enumerate(rows) if is_marked(row)), -1)
        flags = QItemSelectionModel.SelectionFlag.ClearAndSelect | QItemSelectionModel.SelectionFlag.Rows
        self.setAutoScroll(scroll)
        self.selectionModel().setCurrentIndex(self.source.index(found, 0), flags)
        self.setAutoScroll(True)

    def _arrange(self) -> None:
        header, scrolled = self.horizontalHeader(), self.verticalScrollBar().value()
        rows = list(self._given)
        if 0 <= header.sortIndicatorSection() < len(self.source.columns):
            column = self.source.columns[header.sortIndicatorSection()]
            rows.sort(
                key=column.key or column.text, reverse=header.sortIndicatorOrder() is Qt.SortOrder.DescendingOrder
            )
        self.source.beginResetModel()
        self.source.rows = rows
        self.source.endResetModel()
        self.mark(self._is_marked, scroll=False)
        self.verticalScrollBar().setValue(scrolled)

    def _announce(self, index: QModelIndex) -> None:
        if index.isValid():
            self.chosen.emit(self.source.rows[index.row()], index.column())

    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        if not self.source.rows:
            with QPainter(self.viewport()) as painter:
                painter.setPen(theme.current().faint)
                painter.drawText(self.viewport().rect(), Qt.AlignmentFlag.AlignCenter, self._when_empty)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.matches(QKeySequence.StandardKey.Copy) and self.currentIndex().isValid():
            current = self.source.rows[self.currentIndex().row()]
            QApplication.clipboard().setText("\t".join(column.text(current) for column in self.source.columns))
            return
        before = self.currentIndex()
        super().keyPressEvent(event)
        if self.currentIndex() != before or event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            self._announce(self.currentIndex())
