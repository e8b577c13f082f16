"""Turns part of a weight matrix into colours. Many elements to a pixel are pooled, never sampled."""

from enum import Enum
from math import lcm
from typing import NamedTuple

import numpy as np

from sparsescope.model.weights import Numbers, Weight
from sparsescope.progress import parallel_map
from sparsescope.sparse.layout import UNBLOCKED, Array, Block, Mask, matrix_shape, row_axis
from sparsescope.sparse.masks import pool, row_chunks

Colour = tuple[int, int, int]
# Blue and orange stay apart for every common kind of colour blindness.
BLANK: Colour = (247, 247, 244)
INK: Colour = (16, 58, 112)
PARTLY: Colour = (86, 160, 220)
WASTED: Colour = (238, 154, 24)
CHANGED: Colour = (204, 62, 130)
_SIGNED: tuple[Colour, ...] = ((20, 66, 140), (104, 166, 216), BLANK, (244, 164, 84), (160, 52, 10))
_MAGNITUDE: tuple[Colour, ...] = (BLANK, (244, 208, 100), (60, 164, 140), (44, 84, 140), (50, 10, 80))
_PEAK_SAMPLE = 1 << 18


class Mode(Enum):
    ZEROS = "Zeros"
    VALUES = "Values"
    MAGNITUDE = "Magnitude"
    BLOCKS = "Blocks"
    DIFF = "Diff"
    CHANGE = "Change"


RAMPS = {Mode.ZEROS: (BLANK, INK), Mode.VALUES: _SIGNED, Mode.MAGNITUDE: _MAGNITUDE, Mode.CHANGE: _SIGNED}
CLASSES = {
    Mode.BLOCKS: {"empty block": BLANK, "wasted zero": WASTED, "partly filled": PARTLY, "full block": INK},
    Mode.DIFF: {"zero in both": BLANK, "now zero": WASTED, "changed": CHANGED, "same": PARTLY},
}


class Slicing(NamedTuple):
    """Two axes of a tensor to show, and an index for every axis; those of the shown two are ignored."""

    rows: int
    columns: int
    indices: tuple[int, ...]


class Sheet(NamedTuple):
    """A weight as a matrix. `peak` is the real value at the end of the colour bar."""

    numbers: Numbers
    tensor_shape: tuple[int, ...]
    slicing: Slicing | None
    peak: float

    @property
    def shape(self) -> tuple[int, int]:
        rows, columns = self.numbers.stored.shape
        return rows, columns

    def index_of(self, row: int, column: int) -> tuple[int, ...]:
        """The tensor's own index for a cell."""
        if self.slicing is None:
            return tuple(map(int, np.unravel_index(row * self.shape[1] + column, self.tensor_shape)))
        shown = {self.slicing.rows: row, self.slicing.columns: column}
        return tuple(shown.get(axis, index) for axis, index in enumerate(self.slicing.indices))

    def axes(self) -> tuple[list[int], list[int]]:
        """The tensor's axes along the rows and along the columns."""
        if self.slicing:
            return [self.slicing.rows], [self.slicing.columns]
        rank = len(self.tensor_shape)
        split = row_axis(self.tensor_shape) + 1 if rank > 1 else 0
        return list(range(split)), list(range(split, rank))


def sheet_of(weight: Weight, slicing: Slicing | None = None, *, stored_order: bool = False) -> Sheet:
    """Raises TensorError if the values cannot be read."""
    numbers, shape = weight.numbers(stored_order=stored_order), weight.tensor.shape
    if slicing is None:
        numbers = numbers.reshape(matrix_shape(shape))
    else:
        shown = (slicing.rows, slicing.columns)
        numbers = numbers.part(tuple(slice(None) if a in shown else i for a, i in enumerate(slicing.indices)))
        numbers = numbers.transpose() if slicing.rows > slicing.columns else numbers
    return Sheet(numbers, shape, slicing, _peak(numbers))


def scaled_to_change(sheet: Sheet, earlier: Sheet) -> Sheet:
    """The sheet with a colour bar for Mode.CHANGE, on which even rounding shows."""
    return sheet._replace(peak=_peak(sheet.numbers, earlier.numbers))


def _change(numbers: Numbers, old: Numbers | None) -> Array:
    return numbers.real() if old is None else numbers.real() - old.real()


def _peak(numbers: Numbers, old: Numbers | None = None) -> float:
    """A high percentile of the magnitudes, so that one outlier does not wash out the rest."""
    rows = slice(None, None, max(1, numbers.stored.size // _PEAK_SAMPLE))
    magnitudes = np.abs(_change(numbers.part(rows), old and old.part(rows)))
    magnitudes = magnitudes[np.isfinite(magnitudes) & (magnitudes > 0)]
    rank = int(magnitudes.size * 0.995)
    return float(np.partition(magnitudes, rank)[rank]) if magnitudes.size else 1.0


class Tile(NamedTuple):
    """A pixel per `step` elements of a window of a sheet, with the share that is not zero along each side."""

    top: int
    left: int
    rows: int
    columns: int
    step: Block
    pixels: Array
    row_density: Array
    column_density: Array


def render(
    sheet: Sheet,
    mode: Mode,
    size: tuple[int, int],
    window: tuple[int, int, int, int] | None = None,
    block: Block = UNBLOCKED,
    earlier: Sheet | None = None,
) -> Tile:
    """At most about `size` (height, width) RGB pixels for `window` (top, left, rows, columns).

    The window grows to whole pixels and blocks. `earlier` is what Mode.DIFF and Mode.CHANGE compare with.
    """
    top, left, rows, columns = window or (0, 0, *sheet.shape)
    step = Block(max(1, -(-rows // size[0])), max(1, -(-columns // size[1])))
    block = block if mode is Mode.BLOCKS else UNBLOCKED
    if block != UNBLOCKED:  # whole blocks to a pixel, or the two grids would beat against each other
        step = Block(
            *(side if side < whole else -(-side // whole) * whole for side, whole in zip(step, block, strict=True))
        )
    unit = Block(lcm(step.rows, block.rows), lcm(step.columns, block.columns))
    bottom = min(sheet.shape[0], -(-(top + rows) // unit.rows) * unit.rows)
    right = min(sheet.shape[1], -(-(left + columns) // unit.columns) * unit.columns)
    top, left = top - top % unit.rows, left - left % unit.columns
    region = slice(top, bottom), slice(left, right)
    numbers, old = sheet.numbers.part(region), earlier.numbers.part(region) if earlier else None

    def pooled(run: list[slice]) -> list[list[Array]]:
        return [_pool(numbers.part(chunk), old.part(chunk) if old else None, mode, step, block) for chunk in run]

    chunks = list(row_chunks(bottom - top, right - left, unit.rows))
    runs = [chunks[start : start + 16] for start in range(0, len(chunks), 16)]
    parts = [part for run in parallel_map(pooled, runs, numbers.stored.size) for part in run]
    filled, *layers = (np.concatenate(layer) for layer in zip(*parts, strict=True))
    heights, widths = (
        np.minimum(side, extent - np.arange(0, extent, side))
        for side, extent in zip(step, numbers.stored.shape, strict=True)
    )
    area = np.outer(heights, widths).astype(np.float32)
    pixels = _colours(mode, filled / area, layers, area, sheet.peak)
    row_density, column_density = filled.sum(1) / area.sum(1), filled.sum(0) / area.sum(0)
    return Tile(top, left, bottom - top, right - left, step, pixels, row_density, column_density)


def _reduce(
    ufunc: np.ufunc, values: Array, step: Block, row_type: type | None = None, final_type: type | None = None
) -> Array:
    """Rows first, which numpy does at memory speed, and then the few that are left along the columns."""
    if step.rows > 1:
        whole = len(values) // step.rows * step.rows
        parts = [ufunc.reduce(values[:whole].reshape(-1, step.rows, values.shape[1]), 1, row_type)]
        if whole < len(values):
            parts.append(ufunc.reduce(values[whole:], 0, row_type, keepdims=True))
        values = np.concatenate(parts)
    if step.columns == 1:
        return values.astype(final_type or values.dtype, copy=False)
    return np.asarray(ufunc.reduceat(values, np.arange(0, values.shape[1], step.columns), 1, final_type))


def _count(mask: Mask, step: Block) -> Array:
    return _reduce(np.add, mask.view(np.uint8), step, np.uint8 if step.rows < 256 else np.uint32, np.float32)


def _count_blocks(blocks: Mask, block: Block, step: Block, shape: tuple[int, ...]) -> Array:
    """For each pixel, the elements that lie in these blocks."""
    if not (
        step.rows % block.rows or step.columns % block.columns or shape[0] % block.rows or shape[1] % block.columns
    ):
        return _count(blocks, Block(step.rows // block.rows, step.columns // block.columns)) * block.elements
    rows, columns = (np.arange(extent) // side for extent, side in zip(shape, block, strict=True))
    return _count(blocks.take(columns, 1).take(rows, 0), step)


def _pool(numbers: Numbers, old: Numbers | None, mode: Mode, step: Block, block: Block) -> list[Array]:
    mask = numbers.nonzero()
    filled = _count(mask, step)
    if mode is Mode.BLOCKS:
        stored, gappy = (pool(pool(source, 0, block.rows), 1, block.columns) for source in (mask, ~mask))
        return [filled, *(_count_blocks(blocks, block, step, mask.shape) for blocks in (stored, ~gappy))]
    if mode is Mode.DIFF and old is not None:
        changed = mask & ~np.isclose(numbers.real(), old.real(), rtol=1e-6, atol=0, equal_nan=True)
        return [filled, _count(old.nonzero() & ~mask, step), _count(changed, step)]
    if mode is Mode.MAGNITUDE:
        return [filled, _reduce(np.add, np.abs(numbers.real()), step)]
    if mode in (Mode.VALUES, Mode.CHANGE):  # a mean would cancel out, so a pixel shows its most extreme value
        real = _change(numbers, old if mode is Mode.CHANGE else None)
        high, low = _reduce(np.maximum, real, step), _reduce(np.minimum, real, step)
        return [filled, np.where(high >= -low, high, low)]
    return [filled]


def ramp(stops: tuple[Colour, ...]) -> Array:
    """257 colours, so that the middle stop is one of them."""
    places, shades = np.linspace(0, 1, len(stops)), np.linspace(0, 1, 257)
    return (
        np.stack([np.interp(shades, places, channel) for channel in zip(*stops, strict=True)], -1)
        .round()
        .astype(np.uint8)
    )


def _colours(mode: Mode, density: Array, layers: list[Array], area: Array, peak: float) -> Array:
    if mode in CLASSES and layers:
        first, second = layers[0] / area, layers[1] / area
        if mode is Mode.BLOCKS:
            shares = [1 - first, first - density, density - second, second]
        else:
            shares = [1 - density - first, first, second, density - second]
        mixed = np.stack(shares, -1) @ np.array(list(CLASSES[mode].values()), np.float32)
        return np.asarray(mixed.round(), np.uint8)
    shade = density
    if mode is Mode.MAGNITUDE:
        shade = layers[0] / (area * peak)
    elif mode in (Mode.VALUES, Mode.CHANGE):
        shade = 0.5 + layers[0] / (2 * peak)
    # Rounding up keeps a lone weight among thousands of zeros off the colour of none.
    index = np.ceil(np.clip(np.nan_to_num(shade, nan=1), 0, 1) * 256).astype(np.intp)
    return np.asarray(ramp(RAMPS.get(mode, RAMPS[Mode.ZEROS])).take(index, 0))
