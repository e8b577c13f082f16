"""Splits a CSV file into its titles and rows, as spreadsheets and pandas write them."""

import csv
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from sparsescope import limits
from sparsescope.data.names import label_names
from sparsescope.errors import InputError
from sparsescope.text import size

_FIRST_ROWS = 20
_WORDS_FOR_NUMBERS = {"true": 1.0, "false": 0.0}


class Row(NamedTuple):
    line: int
    cells: list[str]


class Sheet(NamedTuple):
    """`titles` and `is_numeric` have an item per column. A column without a title has ""."""

    titles: list[str]
    is_numeric: list[bool]
    rows: Iterator[Row]
    may_have_decimal_commas: bool


def number_in(cell: str) -> float | None:
    try:
        return float(cell.replace(",", "" if "." in cell else ".").replace("−", "-"))
    except ValueError:
        return _WORDS_FOR_NUMBERS.get(cell.lower())


def read_sheet(path: Path, label: str) -> Sheet:
    lines = _lines(path, label)
    first_lines = list(islice(lines, 2 * _FIRST_ROWS))
    delimiter = _delimiter([line for line in first_lines if line.strip()])
    rows = _rows(chain(first_lines, lines), delimiter, label)
    first = list(islice(rows, _FIRST_ROWS))
    # Titles come first, so among equally common forms the last is that of the data.
    forms = Counter(tuple(number_in(cell) is not None for cell in row.cells) for row in reversed(first))
    is_numeric = next((list(form) for form, _ in forms.most_common() if any(form)), [])
    headings: list[list[str]] = []
    while first and _is_heading(first[0].cells, is_numeric, is_titled=len(is_numeric) in map(len, headings)):
        headings.append(first.pop(0).cells)
    if not first:
        raise InputError(f"{label} has no rows of numbers")
    return Sheet(_titles(headings, len(is_numeric)), is_numeric, chain(first, rows), delimiter != ",")


def _titles(headings: list[list[str]], width: int) -> list[str]:
    """From the row that is most like titles, and not a caption above them or units below."""
    wide = [cells for cells in headings if len(cells) >= width or len(cells) == width - 1 > 1]
    cells = max(wide, key=lambda cells: (len(cells) == width, bool(label_names(cells))), default=[])
    return [""] * (width - len(cells)) + cells[:width]  # R gives its row names no title


def _lines(path: Path, label: str) -> Iterator[str]:
    try:
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            while line := file.readline(limits.CSV_LINE_BYTES + 1):
                if "\0" in line:
                    raise InputError(f"{label} is not UTF-8 text; save it as CSV in UTF-8")
                if len(line) > limits.CSV_LINE_BYTES:
                    raise InputError(f"{label} has a line longer than the limit of {size(limits.CSV_LINE_BYTES)}")
                yield line
    except OSError as error:
        raise InputError(f"cannot read {label}: {error.strerror or error}") from error


def _delimiter(lines: list[str]) -> str:
    """The first that most of the later lines have. Commas come late, since they may be decimal."""
    later = [line.strip() for line in lines[len(lines) // 2 :]]
    return next((mark for mark in "\t;|, " if 2 * sum(mark in line for line in later) > len(later)), ",")


def _rows(lines: Iterator[str], delimiter: str, label: str) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield Row(reader.line_num, cells)
    except csv.Error as error:
        raise InputError(f"cannot read line {reader.line_num} of {label}: {error}") from error


def _is_heading(cells: list[str], is_numeric: list[bool], *, is_titled: bool) -> bool:
    numbers = [cell for cell in cells if number_in(cell) is not None]
    if not numbers:
        return True
    if is_titled:
        return False
    # pandas numbers the columns that have no name.
    is_counting = numbers == [str(number) for number in range(len(numbers))]
    words = [cell for cell, numeric in zip(cells, is_numeric, strict=False) if numeric and number_in(cell) is None]
    is_caption = bool(words) and len(cells) < len(is_numeric) - 1
    return is_caption or bool(label_names(cells)) or (is_counting and (len(numbers) > 3 or bool(words)))
