"""A table whose rows open and close. Only the visible ones are listed, which keeps it as quick as a flat table."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Generic

from PySide6.QtCore import Qt
from PySide6.QtGui import QKeyEvent, QMouseEvent

from sparsescope_viewer.widgets.table import INDENT, Branch, Row, Table


class Tree(Table[Row], Generic[Row]):
    """`set_rows` takes the top level. Rows stay open by their key."""

    def __init__(self, name: str, key: Callable[[Row], Hashable], children: Callable[[Row], Sequence[Row]]) -> None:
        self._key, self._children = key, children
        self._open: set[Hashable] = set()
        self._depths: dict[Row, int] = {}
        super().__init__([], name, "")

    def branch(self, row: Row) -> Branch:
        return Branch(self._depths.get(row, 0), self._key(row) in self._open if self._children(row) else None)

    def set_open(self, rows: Iterable[Row], is_open: bool = True) -> None:
        keys = set(map(self._key, rows))
        if (wanted := self._open | keys if is_open else self._open - keys) != self._open:
            self._open = wanted
            self.arrange()

    def close_all(self) -> None:
        self._open = set()
        self.arrange()

    def listed(self, rows: Sequence[Row]) -> list[Row]:
        self._depths = dict(self._visible(rows, 0))
        return list(self._depths)

    def _visible(self, rows: Sequence[Row], depth: int) -> Iterator[tuple[Row, int]]:
        for row in super().listed(rows):
            yield row, depth
            if self._key(row) in self._open:
                yield from self._visible(self._children(row), depth + 1)

    def _toggle(self, row: Row) -> None:
        self.set_open([row], not self.branch(row).is_open)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        point = event.position().toPoint()
        row = self.row_at(point)
        depth, is_open = (0, None) if row is None else self.branch(row)
        is_on_arrow = point.x() - self.columnViewportPosition(0) < (depth + 1) * INDENT + 6
        if row is not None and is_open is not None and is_on_arrow and event.button() is Qt.MouseButton.LeftButton:
            self._toggle(row)
        else:
            super().mousePressEvent(event)

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        if (row := self.row_at(event.position().toPoint())) is not None:
            self._toggle(row)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        number = self.currentIndex().row()
        if number < 0 or event.key() not in (Qt.Key.Key_Left, Qt.Key.Key_Right):
            super().keyPressEvent(event)
            return
        rows = self.source.rows
        depth, is_open = self.branch(rows[number])
        if event.key() == Qt.Key.Key_Right or is_open:
            self.set_open([rows[number]], event.key() == Qt.Key.Key_Right)
        elif depth:
            parent = next(n for n in range(number, -1, -1) if self._depths[rows[n]] < depth)
            self.selectRow(parent)
            self.chosen.emit(rows[parent], 0)
