"""How a sparse tensor is laid out, with its indices (`Sparsity`) and without (`Layout`)."""

import math
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sparsescope.errors import SparsescopeError, TensorError

Array = NDArray[Any]
Mask = NDArray[np.bool_]
Shape = tuple[int, ...]

_LARGEST_BLOCK_SIDE = 65536
_INDEX_TYPES: list[np.dtype[Any]] = [np.dtype(np.uint8), np.dtype(np.uint16), np.dtype(np.int32)]


def row_axis(shape: Shape) -> int:
    """The axis that a block's rows run along: output channels, or a depthwise filter's width."""
    return len(shape) - 2 if len(shape) > 2 and shape[0] == 1 else 0


@lru_cache(maxsize=1024)
def matrix_shape(shape: Shape) -> tuple[int, int]:
    """The tensor as a matrix, in the same element order."""
    split = row_axis(shape) + 1 if len(shape) > 1 else 0
    return math.prod(shape[:split]), math.prod(shape[split:])


def index_type(largest: int) -> np.dtype[Any]:
    return _INDEX_TYPES[(largest > 0xFF) + (largest > 0xFFFF)]


class Block(NamedTuple):
    """A block config, such as 1x4."""

    rows: int
    columns: int

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"\s*(\d{1,9})\s*[xX×*]\s*(\d{1,9})\s*", text)
        if not match or not all(0 < int(side) <= _LARGEST_BLOCK_SIDE for side in match.groups()):
            raise SparsescopeError(
                f"{text!r} is not a block config; write rows x columns, "
                f"each from 1 to {_LARGEST_BLOCK_SIDE}, such as 1x4"
            )
        return cls(int(match[1]), int(match[2]))

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns}"

    @property
    def elements(self) -> int:
        return self.rows * self.columns

    def divides(self, shape: Shape) -> bool:
        if len(shape) < 2:
            return bool(shape) and self.rows == 1 and shape[0] % self.columns == 0
        return shape[row_axis(shape)] % self.rows == 0 and shape[-1] % self.columns == 0


UNBLOCKED = Block(1, 1)


class Layout(NamedTuple):
    """A way to store a tensor of rank n, with k blocked axes, as n + k levels.

    `traversal_order` and `compressed` have an entry per level; a compressed level is SPARSE_CSR.
    `block_map` and `block_size` have one per blocked axis.
    """

    traversal_order: tuple[int, ...]
    compressed: tuple[bool, ...]
    block_map: tuple[int, ...] = ()
    block_size: tuple[int, ...] = ()

    @staticmethod
    @lru_cache(maxsize=1024)
    def blocked(shape: Shape, block: Block = UNBLOCKED) -> "Layout":
        """The layout that kernels read: axes in their own order, and only the last one compressed."""
        rank = len(shape)
        sides = [(row_axis(shape), block.rows), (rank - 1, block.columns)]
        sides = [(axis, side) for axis, side in sides if side > 1]
        levels = range(rank + len(sides))
        return Layout(
            tuple(levels),
            tuple([level == rank - 1 for level in levels]),
            tuple([axis for axis, _ in sides]),
            tuple([side for _, side in sides]),
        )

    def block_sides(self, rank: int) -> Shape:
        sides = [1] * rank
        for axis, side in zip(self.block_map, self.block_size, strict=True):
            sides[axis] = side
        return tuple(sides)

    def level_sizes(self, shape: Shape) -> Shape:
        """The extent of each level. Raises TensorError if the layout does not fit the shape."""
        rank, order = len(shape), self.traversal_order
        levels = rank + len(self.block_map)
        if not rank or len(order) != levels or len(self.compressed) != levels:
            raise TensorError(f"its sparse layout has {len(self.compressed)} levels, but needs {levels}")
        if sorted(order[:rank]) + sorted(order[rank:]) != list(range(levels)):
            raise TensorError(f"its sparse traversal order {list(order)} is not an order of its axes")
        if len(self.block_size) != len(set(self.block_map) & set(range(rank))) or levels != rank + len(self.block_size):
            raise TensorError(f"its sparse block map {list(self.block_map)} does not name distinct axes")
        extents = [*shape, *self.block_size]
        for axis, side in zip(self.block_map, self.block_size, strict=True):
            if side < 1 or shape[axis] % side:
                raise TensorError(f"its sparse blocks of {side} do not divide axis {axis}, of {shape[axis]}")
            extents[axis] //= side
        return tuple([extents[axis] for axis in order])

    @lru_cache(maxsize=1024)  # noqa: B019
    def describe(self, shape: Shape) -> str:
        """Names what is stored or left out as one. The order of the indices changes only the size."""
        sides = self.block_sides(len(shape))
        block = Block(math.prod(sides[:-1]), sides[-1])
        last = max((level for level, csr in enumerate(self.compressed) if csr), default=len(self.compressed))
        together = math.prod(self.level_sizes(shape)[last + 1 :])
        if together <= block.elements:
            return "unblocked" if block == UNBLOCKED else f"{block} blocks"
        axis = self.traversal_order[last]
        is_channel = axis in (0, len(shape) - 1) and together * shape[axis] == math.prod(shape)
        return "whole channels" if is_channel else f"groups of {together:,} weights"


class Level(NamedTuple):
    """DENSE, with a size, or SPARSE_CSR, with segments and indices (and a size, if it is a block level)."""

    size: int = 0
    compressed: bool = False
    segments: Array | None = None
    indices: Array | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Sparsity:
    """A tensor's sparse metadata, as the file holds it."""

    traversal_order: tuple[int, ...]
    block_map: tuple[int, ...]
    levels: tuple[Level, ...]

    @property
    def layout(self) -> Layout:
        rank = len(self.traversal_order) - len(self.block_map)
        sizes = {axis: level.size for axis, level in zip(self.traversal_order, self.levels, strict=False)}
        return Layout(
            self.traversal_order,
            tuple([level.compressed for level in self.levels]),
            self.block_map,
            tuple([sizes.get(rank + block, 0) for block in range(len(self.block_map))]),
        )

    @property
    def nbytes(self) -> int:
        return sum([v.nbytes for level in self.levels for v in (level.segments, level.indices) if v is not None])
