"""A sortable table over a list of Python objects, which stays quick with a hundred thousand rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from PySide6.QtCore import (
    QAbstractTableModel,
    QItemSelectionModel,
    QModelIndex,
    QPersistentModelIndex,
    QPoint,
    QPointF,
    QSignalBlocker,
    Qt,
    Signal,
)
from PySide6.QtGui import QColor, QKeyEvent, QKeySequence, QPainter, QPaintEvent, QPen, QResizeEvent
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
from sparsescope_viewer.widgets.eliding import fitted_name

Row = TypeVar("Row")
Index = QModelIndex | QPersistentModelIndex
_Role = Qt.ItemDataRole
_ROOT = QModelIndex()
INDENT = 12
_NARROWEST_SHARED, _MOST_MEASURED_ROWS = 130, 100


class Branch(NamedTuple):
    """A row's place in a tree. `is_open` is None if it holds nothing."""

    depth: int
    is_open: bool | None


@dataclass(frozen=True)
class Column(Generic[Row]):
    """`width` is in characters, and 0 shares what is left. `bar` gives a share to draw under the text."""

    title: str
    text: Callable[[Row], str]
    width: int = 0
    key: Callable[[Row], Any] | None = None
    help: str = ""
    tooltip: Callable[[Row], str] | None = None
    bar: Callable[[Row], float | None] | None = None
    fill: Callable[[Row], QColor | None] | None = None
    tick: Callable[[Row], bool | None] | None = None
    is_number: bool = False
    is_path: bool = False
    branch: Callable[[Row], Branch] | None = None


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
        if section >= len(self.columns):
            return None
        if role == _Role.InitialSortOrderRole:
            return Qt.SortOrder.DescendingOrder.value if self.columns[section].is_number else None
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


def _paint_arrow(painter: QPainter, centre: QPointF, is_open: bool) -> None:
    offsets = [(-3.5, -1.5), (0, 2), (3.5, -1.5)] if is_open else [(-1.5, -3.5), (2, 0), (-1.5, 3.5)]
    painter.save()
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    painter.setPen(QPen(painter.pen().color(), 1.4))
    painter.drawPolyline([centre + QPointF(*offset) for offset in offsets])
    painter.restore()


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
        painter.setPen(theme.ink_on(fill) if fill else colours.text)
        if column.branch:
            depth, is_open = column.branch(row)
            area.setLeft(area.left() + (depth + 1) * INDENT + 2)
            if is_open is not None:
                _paint_arrow(painter, QPointF(area.left() - 8, cell.center().y() + 1), is_open)
        if column.is_path:
            text = fitted_name(text, metrics, area.width())
        else:
            text = metrics.elidedText(text, Qt.TextElideMode.ElideRight, area.width())
        painter.drawText(area, _RIGHT if column.is_number else _LEFT, text)
        if column.bar and (share := column.bar(row)) is not None:
            painter.fillRect(area.left(), cell.bottom() - 3, area.width(), 3, colours.line)
            painter.fillRect(area.left(), cell.bottom() - 3, round(area.width() * share), 3, theme.ZEROS)


class Table(QTableView, Generic[Row]):
    # A row that the user moved to, and its column.
    chosen = Signal(object, int)

    def __init__(self, columns: Sequence[Column[Row]], name: str, when_empty: str) -> None:
        super().__init__()
        self.when_empty = when_empty
        self.source = RowsModel[Row](())
        self._delegate = _CellDelegate(self)
        self._given: Sequence[Row] = ()
        self._sorted_by: str | None = None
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
        self.unsort()
        header.setSortIndicatorClearable(True)
        header.sortIndicatorChanged.connect(self._sort)
        self.setHorizontalScrollMode(QAbstractItemView.ScrollMode.ScrollPerPixel)
        self.pressed.connect(self._announce)
        self.set_columns(columns)

    def set_columns(self, columns: Sequence[Column[Row]]) -> None:
        """The rows stay sorted by the column of the same title."""
        titles = [column.title for column in columns]
        if titles == [column.title for column in self.source.columns]:
            self.source.columns = columns
            self.viewport().update()
            if self._sorted_by in titles:
                self.arrange()
            return
        self.source.beginResetModel()
        self.source.columns = columns
        self.source.endResetModel()
        header = self.horizontalHeader()
        for number, column in enumerate(columns):
            header.resizeSection(number, column.width * self.fontMetrics().horizontalAdvance("0") + 6)
            if not column.tick:
                self.setItemDelegateForColumn(number, self._delegate)
        with QSignalBlocker(header):
            place = titles.index(self._sorted_by) if self._sorted_by in titles else -1
            header.setSortIndicator(place, header.sortIndicatorOrder())
        self.arrange()

    def set_rows(self, rows: Sequence[Row]) -> None:
        self._given = rows
        self.arrange()

    def row_at(self, point: QPoint) -> Row | None:
        index = self.indexAt(point)
        return self.source.rows[index.row()] if index.isValid() else None

    def _share_width(self) -> None:
        widths = [self.columnWidth(n) for n, column in enumerate(self.source.columns) if column.width]
        for number in (n for n, column in enumerate(self.source.columns) if not column.width):
            self.setColumnWidth(number, max(self._narrowest(number), self.viewport().width() - sum(widths)))

    def _narrowest(self, number: int) -> int:
        """A short table may give up the room that none of its texts needs."""
        column, rows = self.source.columns[number], self.source.rows
        if not 0 < len(rows) <= _MOST_MEASURED_ROWS:
            return _NARROWEST_SHARED
        needs = (
            self.fontMetrics().horizontalAdvance(column.text(row)) + (self.branch(row).depth + 2) * INDENT
            for row in rows
        )
        return min(_NARROWEST_SHARED, max(needs))

    def branch(self, row: Row) -> Branch:
        return Branch(0, None)

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._share_width()

    def mark(self, is_marked: Callable[[Row], bool], *, scroll: bool = True) -> None:
        """Selects the first row that passes, now and whenever the rows change, without announcing it."""
        self._is_marked, rows, current = is_marked, self.source.rows, self.currentIndex()
        if not current.isValid() or not is_marked(rows[current.row()]):
            current = self.source.index(next((number for number, row in enumerate(rows) if is_marked(row)), -1), 0)
        found = current.row()
        flags = QItemSelectionModel.SelectionFlag.ClearAndSelect | QItemSelectionModel.SelectionFlag.Rows
        self.setAutoScroll(False)
        self.selectionModel().setCurrentIndex(current, flags)
        self.setAutoScroll(True)
        if scroll and found >= 0 and not 0 <= self.rowViewportPosition(found) < self.viewport().height() - 20:
            self.scrollTo(current, QAbstractItemView.ScrollHint.PositionAtCenter)

    def unsort(self) -> None:
        self.horizontalHeader().setSortIndicator(-1, Qt.SortOrder.AscendingOrder)

    def _sort(self, section: int) -> None:
        self._sorted_by = self.source.columns[section].title if section >= 0 else None
        self.arrange()
        self.scrollToTop()

    def listed(self, rows: Sequence[Row]) -> list[Row]:
        """The rows to show, in their order."""
        column = next((column for column in self.source.columns if column.title == self._sorted_by), None)
        is_descending = self.horizontalHeader().sortIndicatorOrder() is Qt.SortOrder.DescendingOrder
        return sorted(rows, key=column.key or column.text, reverse=is_descending) if column else list(rows)

    def arrange(self) -> None:
        rows, scrolled = self.listed(self._given), self.verticalScrollBar().value()
        self.source.beginResetModel()
        self.source.rows = rows
        self.source.endResetModel()
        self._share_width()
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
                painter.drawText(self.viewport().rect(), Qt.AlignmentFlag.AlignCenter, self.when_empty)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.matches(QKeySequence.StandardKey.Copy) and self.currentIndex().isValid():
            current = self.source.rows[self.currentIndex().row()]
            QApplication.clipboard().setText("\t".join(column.text(current) for column in self.source.columns))
            return
        before = self.currentIndex()
        super().keyPressEvent(event)
        if self.currentIndex() != before or event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            self._announce(self.currentIndex())
