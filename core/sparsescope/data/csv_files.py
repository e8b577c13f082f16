"""A CSV file as data: a row per sample, and perhaps a column of labels."""

import math
from array import array
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from sparsescope import limits
from sparsescope.data.csv_text import Row, Sheet, number_in, read_sheet
from sparsescope.data.names import label_names, stem_of
from sparsescope.data.source import Offer
from sparsescope.data.storage import PIECE_BYTES, Values, in_memory, spooled
from sparsescope.errors import InputError
from sparsescope.model.entries import EntryPoint
from sparsescope.progress import checkpoint
from sparsescope.sparse.layout import Array
from sparsescope.text import counted, printable, shorten

_INDEX_TITLES = ("", "unnamed_0", "index", "id")
_FLOAT = np.dtype(np.float64)


class Table:
    """The file is parsed once. Which columns are values depends on how many the model takes."""

    def __init__(self, path: Path, label: str) -> None:
        self._path, self._label = path, label
        sheet = read_sheet(path, label)
        self._titles = sheet.titles
        self._numeric = [column for column, is_numeric in enumerate(sheet.is_numeric) if is_numeric]
        texts = [column for column, is_numeric in enumerate(sheet.is_numeric) if not is_numeric]
        texts = [column for column in texts if not (any(self._titles) and self._is_titled_as_index(column))]
        titled = [self._titles.index(title) for title in label_names(self._titles)]
        if len(texts) > 1 and not titled:
            either = " or ".join(map(self._column_name, texts[:4]))
            raise InputError(f'{either} of {label} could each hold the labels; give the right one the title "label"')
        self._label_column = next(iter(titled or texts), None)
        self._has_text_labels = self._label_column in texts
        self._count, self._codes = 0, array("i")
        self._names: dict[str, int] = {}
        self._read = spooled(label, _FLOAT, self._parsed(sheet))
        self._views: dict[tuple[int, ...], Values] = {}

    def _parsed(self, sheet: Sheet) -> Iterator[bytes]:
        marks_seen = {".": False, ",": False}
        for row in sheet.rows:
            where = f"line {row.line} of {self._label}"
            if len(row.cells) != len(self._titles):
                raise InputError(f"{where} has {counted(len(row.cells), 'value')}, but others have {len(self._titles)}")
            cells = [row.cells[column] for column in self._numeric]
            text = "".join(cells)
            marks_seen = {mark: seen or mark in text for mark, seen in marks_seen.items()}
            if marks_seen[","] and (marks_seen["."] or not sheet.may_have_decimal_commas):
                raise InputError(f"in {where}, a comma may mark decimals or thousands; write numbers as 1234.5")
            if self._has_text_labels and self._label_column is not None:
                self._codes.append(self._code(row.cells[self._label_column], where))
            self._count += 1
            if self._count % 1000 == 0:
                checkpoint(f"Reading {where}")
            yield array("d", self._numbers(row, cells)).tobytes()

    def _code(self, name: str, where: str) -> int:
        if not name:
            raise InputError(f"{where} has no label")
        if len(self._names) > limits.CLASSES:
            raise InputError(f"{self._label} names more classes than the limit of {limits.CLASSES:,}")
        return self._names.setdefault(name, len(self._names))

    def _numbers(self, row: Row, cells: list[str]) -> list[float]:
        with suppress(ValueError):  # most rows are plain, and this is several times faster
            numbers = list(map(float, cells))
            if math.isfinite(sum(numbers)):
                return numbers
        return [self._number(row, column) for column in self._numeric]

    def _number(self, row: Row, column: int) -> float:
        number = number_in(row.cells[column])
        if number is None or not math.isfinite(number):
            held = f'"{shorten(printable(row.cells[column]), 30)}"' if row.cells[column] else "nothing"
            where = f"line {row.line} of {self._label}"
            raise InputError(f"{where} holds {held} in {self._column_name(column)}, where a number is needed")
        return number

    def _column_name(self, column: int) -> str:
        return f"column {shorten(printable(self._titles[column]), 30) or column + 1}"

    def _line_of(self, sample: int) -> str:
        row = next(islice(read_sheet(self._path, self._label).rows, sample, None), None)
        return f"line {row.line}" if row else f"sample {sample}"

    def _view(self, columns: list[int]) -> Values:
        """These columns, as an array with a row per sample."""
        place_of = {column: place for place, column in enumerate(self._numeric)}
        places, read_all, width = np.array([place_of[column] for column in columns]), self._read, len(self._numeric)

        def read(start: int, count: int) -> Array:
            first, skipped = divmod(start, len(places))
            rows, step = -(-(skipped + count) // len(places)), max(1, PIECE_BYTES // (width * _FLOAT.itemsize))
            blocks = (read_all((first + row) * width, min(step, rows - row) * width) for row in range(0, rows, step))
            return np.concatenate([block.reshape(-1, width)[:, places].ravel() for block in blocks])[skipped:][:count]

        origin = f"{self._column_name(columns[0])} of {self._label}" if len(columns) == 1 else self._label
        view = Values(origin, (self._count, len(columns)), _FLOAT, read, place=self._line_of)
        return self._views.setdefault(tuple(columns), view)

    def _is_titled_as_index(self, column: int) -> bool:
        return stem_of(self._titles[column]) in _INDEX_TITLES

    def _is_index(self, column: int) -> bool:
        if any(self._titles):
            return self._is_titled_as_index(column)
        values = self._view([column]).read(0, min(self._count, 1000)) if column == 0 else np.zeros(0)
        return values.size > 2 and values[0] in (0, 1) and bool(np.all(np.diff(values) == 1))

    def offer(self, entry: EntryPoint, classes: int | None) -> Offer:
        label = self._label_column
        columns = [column for column in self._numeric if column != label]
        if len(entry.inputs) == 1:
            columns, label = self._for_one_input(entry, columns, classes)
            arrays = {entry.inputs[0][0]: self._view(columns)}
        else:
            arrays = {self._titles[column] or f"column {column + 1}": self._view([column]) for column in columns}
        if label is None:
            return Offer(arrays, is_text=True)
        is_plain = bool(label_names([self._titles[label]]))
        notes = () if is_plain else (f"the labels are {self._column_name(label)}",)
        return Offer({"labels": self._labels(label)} | arrays, notes, is_text=True)

    def _for_one_input(
        self, entry: EntryPoint, columns: list[int], classes: int | None
    ) -> tuple[list[int], int | None]:
        tensor, label = entry.inputs[0][1], self._label_column
        is_free = -1 in (tensor.dynamic_shape[1:] or tensor.dynamic_shape)
        values = [column for column in columns if not self._is_index(column)]
        # Without a title, a column that counts up may as well be the labels.
        spare = label is None and not any(self._titles)
        if is_free or len(columns) > tensor.elements + spare:
            columns = values
        if label is None and not is_free and len(columns) == tensor.elements + 1:
            label = self._untitled_labels(columns, classes)
            columns = [column for column in columns if column != label]
        if not columns or not (is_free or len(columns) == tensor.elements):
            raise InputError(
                f"{self._label} has {counted(len(columns), 'column')} of values, "
                f"but the model expects {tensor.elements:,}: {entry.describe_inputs()}"
            )
        return columns, label

    def _untitled_labels(self, columns: list[int], classes: int | None) -> int:
        spans = {column: self._view([column]).span for column in (columns[0], columns[-1])}
        ends = [column for column, span in spans.items() if span.is_whole]
        if len(ends) > 1:
            ends = [end for end in ends if 0 <= spans[end].low < spans[end].high < (classes or math.inf)]
        if len(ends) != 1:
            raise InputError(
                f"{self._label} has one column more than the model takes, and it is not clear which holds the labels; "
                'give that column the title "label"'
            )
        return ends[0]

    def _labels(self, column: int) -> Values:
        if not self._has_text_labels:
            return self._view([column])
        codes = in_memory(f"{self._column_name(column)} of {self._label}", np.frombuffer(self._codes, np.intc))
        return replace(codes, categories=tuple(self._names), place=self._line_of)
