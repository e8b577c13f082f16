"""Axes of tensors, and the ways in which the places along one depend on those along another."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from sparsescope.sparse.layout import Array, Mask

LONGEST_AXIS = 1 << 24


class Axis:
    """A list of places, such as channels or heads. Tensors that must lose the same places share one."""

    __slots__ = ("_merged_into", "blame", "fewest", "holds_heads", "is_whole", "keep", "multiple", "size")

    def __init__(self, size: int) -> None:
        self.size = size
        self.is_whole = not 1 < size <= LONGEST_AXIS
        # Why places must stay, if an op or an option says so.
        self.blame: str | None = None
        self.fewest = self.multiple = 1
        self.holds_heads = False
        # The places that stay, once solved. It is None if all do.
        self.keep: Mask | None = None
        self._merged_into: Axis | None = None

    @property
    def root(self) -> "Axis":
        """The axis that stands for all that were merged with this one."""
        root = self._merged_into
        if root is None:
            return self
        while root._merged_into is not None:
            root = root._merged_into
        # A residual stream merges an axis per block, so each on the way is spared the same walk.
        axis = self
        while axis._merged_into is not None:
            axis._merged_into, axis = root, axis._merged_into
        return root

    def pin(self, reason: str | None = None) -> None:
        root = self.root
        root.is_whole, root.blame = True, root.blame or reason

    def merge(self, other: "Axis") -> None:
        root, other = self.root, other.root
        if root is other:
            return
        if root.size != other.size:
            root.pin(other.blame)
            other.pin(root.blame)
            return
        other._merged_into = root
        root.is_whole |= other.is_whole
        root.holds_heads |= other.holds_heads
        root.blame = root.blame or other.blame
        root.keep_at_least(other.fewest, other.multiple)

    def keep_at_least(self, fewest: int, multiple: int = 1) -> None:
        root = self.root
        root.fewest, root.multiple = max(root.fewest, fewest), max(root.multiple, multiple)

    @property
    def cut(self) -> Mask | None:
        return self.root.keep


def pinned(size: int, reason: str | None = None) -> Axis:
    axis = Axis(size)
    axis.is_whole, axis.blame = True, reason
    return axis


@dataclass(frozen=True, slots=True, eq=False)
class Part:
    """Place i of `part` lives exactly when place places[i] of `whole` does."""

    part: Axis
    whole: Axis
    places: Array | slice

    @property
    def axes(self) -> Sequence[Axis]:
        return self.part, self.whole

    def revived(self, keeps: Sequence[Mask]) -> Iterator[Mask]:
        part, whole = keeps
        reached = np.zeros(whole.size, bool)
        if isinstance(self.places, slice):
            reached[self.places] = part
        else:
            reached[self.places[part]] = True
        yield (whole | reached)[self.places]
        yield reached


@dataclass(frozen=True, slots=True, eq=False)
class Regrouping:
    """Two ways to lay out the same elements. An element lives when its place on every axis does."""

    before: Sequence[Axis]
    after: Sequence[Axis]

    @property
    def axes(self) -> Sequence[Axis]:
        return *self.before, *self.after

    def revived(self, keeps: Sequence[Mask]) -> Iterator[Mask]:
        sides = keeps[: len(self.before)], keeps[len(self.before) :]
        before, after = (reduce(np.logical_and.outer, side).reshape(-1) for side in sides)
        for side in sides:
            grid = (before | after).reshape([keep.size for keep in side])
            for axis in range(grid.ndim):
                yield np.asarray(grid.any(tuple(other for other in range(grid.ndim) if other != axis)))


@dataclass(frozen=True, slots=True, eq=False)
class Need:
    """A live row of a filter needs the columns whose bits are set in its row of `bits`."""

    rows: Axis
    columns: Axis
    bits: Array

    @property
    def axes(self) -> Sequence[Axis]:
        return self.rows, self.columns

    def revived(self, keeps: Sequence[Mask]) -> Iterator[Mask]:
        rows, columns = keeps
        yield rows
        yield np.unpackbits(np.bitwise_or.reduce(self.bits[rows], axis=0), count=columns.size).view(bool)


# `revived` takes the live places of each of `axes`, and gives for each those that must live because of them.
Link = Part | Regrouping | Need
