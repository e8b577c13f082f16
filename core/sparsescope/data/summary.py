"""What was loaded, for the user to look over."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sparsescope.data.columns import Column
from sparsescope.data.images import frame_of, thumbnail
from sparsescope.data.reading import Reading
from sparsescope.data.storage import number_text
from sparsescope.data.values import has_steps, real_bounds
from sparsescope.model import Tensor
from sparsescope.sparse.layout import Array
from sparsescope.text import counted, dims, printable, shorten

_SHOWN_SAMPLES, _SHOWN_VALUES = 8, 8


class ClassCount(NamedTuple):
    number: int
    name: str
    samples: int


class Preview(NamedTuple):
    """One sample of the first input. `image` has bytes by height, width and RGB, and is None for other data."""

    number: int
    class_name: str | None
    image: Array | None
    values: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Summary:
    """`value_range` is of the first input, as the data has it. Each basis is a phrase, or "" if all was plain."""

    label: str
    count: int
    classes: tuple[ClassCount, ...]
    value_range: tuple[float, float] | None
    range_basis: str
    class_basis: str
    notes: tuple[str, ...]
    previews: tuple[Preview, ...]

    @property
    def headline(self) -> str:
        classes = {0: "no labels", 1: "1 class"}.get(len(self.classes), f"{len(self.classes):,} classes")
        values = ", values " + " to ".join(map(number_text, self.value_range)) if self.value_range else ""
        return f"{counted(self.count, 'sample')}, {classes}{values}"

    def __str__(self) -> str:
        return "; ".join(filter(None, (self.headline, self.range_basis, self.class_basis, *self.notes)))


def summary_of(reading: Reading, label: str) -> Summary:
    tensor = reading.entry.inputs[0][1]
    for _, other in reading.entry.inputs:  # token ids say more than the mask that sorts before them
        if _width(reading.columns[other.id]) > 1 >= _width(reading.columns[tensor.id]):
            tensor = other
    column, (labels, names, class_basis) = reading.columns[tensor.id], reading.labels

    def name(number: int) -> str:
        return printable(names[number]) if number < len(names) else str(number)

    found, counts = np.unique([] if labels is None else labels, return_counts=True)
    classes = tuple(ClassCount(n, name(n), count) for n, count in zip(found.tolist(), counts.tolist(), strict=True))
    shown = np.linspace(0, reading.count - 1, min(reading.count, _SHOWN_SAMPLES)).round().astype(int).tolist()
    previews = tuple(_preview(column, tensor, n, None if labels is None else name(int(labels[n]))) for n in shown)
    value_range = column.values.span[:2] if column.values.is_real else None
    resized = (f"resized from {dims(column.stack.held)}",) if column.stack.is_resized else ()
    notes = (*reading.notes, *resized)
    return Summary(
        label, reading.count, classes, value_range, _range_basis(column, tensor), class_basis, notes, previews
    )


def _width(column: Column) -> float:
    return column.values.span.high - column.values.span.low if column.values.is_real else 0


def _range_basis(column: Column, tensor: Tensor) -> str:
    if column.stored_as:
        return f"taken as stored {column.stored_as.dtype} values"
    if column.pixels:
        return f"pixels run from {column.pixels.range}, {column.pixels.basis}"
    if has_steps(tensor) and column.values.is_real:
        (low, high), span = real_bounds(tensor), column.values.span
        if span.high > high + (high - low) / 2 or span.low < low - (high - low) / 2:
            return f"clipped to the input's {number_text(low)} to {number_text(high)}"
    return ""


def _preview(column: Column, tensor: Tensor, number: int, class_name: str | None) -> Preview:
    sample, frame = column.stack.sample(column.values, number), frame_of(tensor)
    first = sample.ravel()[:_SHOWN_VALUES].tolist()
    if not column.values.is_real:
        return Preview(number, class_name, None, tuple(shorten(printable(str(value))) for value in first))
    image = None
    if frame:
        pixels = frame.upright(sample)
        if not column.pixels:
            finite = np.nan_to_num(pixels.astype(np.float32)).astype(float)
            pixels = np.rint((finite - finite.min()) * 255 / (np.ptp(finite) or 1))
        image = thumbnail(pixels.astype(np.uint8))
    return Preview(number, class_name, image, tuple(map(number_text, first)))
