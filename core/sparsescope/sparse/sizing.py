"""The exact bytes of a layout without encoding it, and the search for the smallest layout."""

import math
import operator
from functools import lru_cache

import numpy as np

from sparsescope.progress import checkpoint
from sparsescope.sparse.layout import UNBLOCKED, Block, Layout, Mask, Shape, index_type, row_axis
from sparsescope.sparse.masks import pool

# What FlatBuffers tables add, with typical padding.
_SPARSITY_TABLE_BYTES = 28
_DENSE_LEVEL_BYTES = 16
_COMPRESSED_LEVEL_BYTES = 52
_BLOCK_MAP_ENTRY_BYTES = 4
_LEAST_TABLE_BYTES = _SPARSITY_TABLE_BYTES + _COMPRESSED_LEVEL_BYTES


def level_bytes(parents: int, entries: int, largest_index: int) -> int:
    """Segments and indices of one compressed level."""
    return (parents + 1) * index_type(entries).itemsize + entries * index_type(largest_index).itemsize


@lru_cache(maxsize=1024)
def table_bytes(layout: Layout) -> int:
    """What a layout adds to the file besides values, segments and indices."""
    compressed = sum(layout.compressed)
    return (
        _SPARSITY_TABLE_BYTES
        + compressed * _COMPRESSED_LEVEL_BYTES
        + (len(layout.compressed) - compressed) * _DENSE_LEVEL_BYTES
        + len(layout.block_map) * _BLOCK_MAP_ENTRY_BYTES
    )


@lru_cache(maxsize=1024)
def _coarsest_divisor(sides: Shape, known: tuple[Shape, ...]) -> Shape:
    return max((finer for finer in known if not any(map(operator.mod, sides, finer))), key=math.prod)


class Occupancy:
    """Where a tensor is not zero, with every coarser view that was asked for remembered."""

    def __init__(self, mask: Mask) -> None:
        self.shape: Shape = mask.shape
        self._pooled: dict[Shape, Mask] = {(1,) * mask.ndim: mask}
        self._counts: dict[Shape, int] = {}
        self._largest: dict[int, int] = {}

    def pooled(self, sides: Shape) -> Mask:
        """Which blocks of these sides hold anything."""
        if sides not in self._pooled:
            finer = _coarsest_divisor(sides, tuple(self._pooled))
            mask = self._pooled[finer]
            for axis, (side, part) in enumerate(zip(sides, finer, strict=True)):
                if side > part:
                    mask = pool(mask, axis, side // part)
            self._pooled[sides] = mask
        return self._pooled[sides]

    def count(self, sides: Shape) -> int:
        if sides not in self._counts:
            self._counts[sides] = int(np.count_nonzero(self.pooled(sides)))
        return self._counts[sides]

    def largest_index(self, axis: int) -> int:
        if axis not in self._largest:
            used = np.flatnonzero(self.pooled((*self.shape[:axis], 1, *self.shape[axis + 1 :])))
            self._largest[axis] = int(used[-1]) if used.size else 0
        return self._largest[axis]

    def encoded_bytes(self, layout: Layout, itemsize: int) -> int:
        """Values, segments and indices, for a layout whose block levels are dense."""
        block = layout.block_sides(len(self.shape))
        sides = list(self.shape)
        stored, total = 1, 0
        for axis, compressed in zip(layout.traversal_order[: len(sides)], layout.compressed, strict=False):
            sides[axis] = block[axis]
            extent = self.shape[axis] // block[axis]
            if compressed:
                entries = self.count(tuple(sides))
                largest = self.largest_index(axis) // block[axis] if extent > 0x100 else 0
                total += level_bytes(stored, entries, largest)
                stored = entries
            else:
                stored *= extent
        return total + stored * math.prod(block) * itemsize


def smallest_layout(occupancy: Occupancy, itemsize: int) -> tuple[Layout, int]:
    """The layout with the fewest bytes, tables included, and its bytes without tables."""
    shape = occupancy.shape
    best, best_bytes, best_total = Layout.blocked(shape), 0, math.inf
    bar, pending = math.inf, [UNBLOCKED]
    # The bytes of values that each block stores at least. A larger block never stores fewer than one inside it.
    floors = {UNBLOCKED: 0}
    for block in pending:
        checkpoint()
        values = floors[block]
        if values + _LEAST_TABLE_BYTES < bar:
            sides, layouts = _layouts(shape, block)
            values = occupancy.count(sides) * block.elements * itemsize
        is_promising = values + _LEAST_TABLE_BYTES < bar
        for layout, tables in layouts if is_promising else ():
            if values + tables < best_total:
                encoded = occupancy.encoded_bytes(layout, itemsize)
                if encoded + tables < best_total:
                    best, best_bytes, best_total = layout, encoded, encoded + tables
        bar = min(best_total, math.prod(shape) * itemsize)
        for larger in _larger_blocks(shape, block):
            if is_promising and larger not in pending:
                pending.append(larger)
            floors[larger] = max(values, floors.get(larger, 0))
    return best, best_bytes


@lru_cache(maxsize=4096)
def _larger_blocks(shape: Shape, block: Block) -> list[Block]:
    rows, columns = block
    grown = (larger for by in (2, 3) for larger in (Block(rows, columns * by), Block(rows * by, columns)))
    return [larger for larger in grown if larger.divides(shape)]


@lru_cache(maxsize=4096)
def _layouts(shape: Shape, block: Block) -> tuple[Shape, list[tuple[Layout, int]]]:
    """The block's sides, and the orders and compressed levels worth trying with it."""
    plain, rank = Layout.blocked(shape, block), len(shape)
    block_levels = plain.traversal_order[rank:]
    channels = sorted({row_axis(shape), rank - 1}, reverse=True)
    spatial = [axis for axis in range(rank) if axis not in channels]

    def ordered(order: list[int], compressed: list[int]) -> Layout:
        levels = (*order, *block_levels)
        return Layout(levels, tuple(axis in compressed for axis in levels), plain.block_map, plain.block_size)

    layouts = []
    for axis in channels:
        others = [other for other in range(rank) if other != axis]
        across = [other for other in channels if other != axis]
        layouts.append(ordered([*others, axis], [axis]))
        if block == (1, 1):
            layouts.append(ordered([axis, *others], [axis]))  # whole channels
            layouts.append(ordered([*across, *spatial, axis], [*across, axis]))  # skips empty segments
        if any(shape[other] > 1 for other in spatial):
            layouts.append(ordered([*across, axis, *spatial], [axis]))  # whole kernels
    if any(shape[axis] > 1 for axis in spatial) and block == (1, 1):
        for axis in spatial:
            layouts.append(ordered([*(other for other in range(rank) if other != axis), axis], [axis]))
    return plain.block_sides(rank), [(layout, table_bytes(layout)) for layout in dict.fromkeys(layouts)]
