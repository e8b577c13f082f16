"""How channels pass through an op, along any axis. An op with no passage needs all of its channels."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from sparsescope.model.kinds.shaped import ShapedOp, axis_in
from sparsescope.sparse.layout import Array


class Keeps(Enum):
    """What is known of a result whose input is the same for every sample."""

    NOTHING = auto()
    ZERO = auto()
    # For quantized tensors, the stored integer.
    VALUE = auto()


class Run(NamedTuple):
    """Place i of the result is place `start` + i along this axis of the input, where the input has one."""

    axis: int
    start: int = 0


class Repeat(NamedTuple):
    """Every place of the result is a copy of the one place that the input has."""


# Where an axis of a result comes from. None is for one whose places mix or choose among those of the input.
Source = Run | Repeat | None


class Route(NamedTuple):
    """The source of each axis of one result, in one input. The input's other axes are needed whole."""

    sources: Sequence[Source]
    slot: int = 0
    result: int = 0


class Count(NamedTuple):
    """An entry of an integer operand, or of an option, that counts the places in `span` along an axis."""

    holder: int | str
    entry: int
    tensor: int | None
    axis: int
    span: slice = slice(None)
    # What to add to the entry to get that count, as for a bound that is given from the end.
    shift: int = 0


@dataclass(frozen=True, kw_only=True)
class Passage:
    keeps: Keeps = Keeps.NOTHING
    keeps_quantized: Keeps = Keeps.NOTHING
    counts: Callable[[ShapedOp], Iterable[Count]] | None = None


@dataclass(frozen=True, kw_only=True)
class Elementwise(Passage):
    """Each element comes from those at the same place, after broadcasting."""

    # The arithmetic, for working out a result from constant inputs.
    function: Callable[..., Array] | None = None
    # Whether a zero in any one input makes the result zero.
    zero_wins: bool = False


@dataclass(frozen=True, kw_only=True)
class Routed(Passage):
    """Axes move, shrink, grow or go, each by itself."""

    routes: Callable[[ShapedOp], list[Route]]
    # The value of places that no input fills, if there are any. NaN is one that is not known.
    filler: float | None = None
    has_equal_results: bool = False
    # Whether the last axis of the result adds up to 1.
    gives_shares: bool = False


@dataclass(frozen=True, kw_only=True)
class Regrouped(Passage):
    """The same elements in the same order, with axes split or merged."""

    keeps: Keeps = Keeps.VALUE
    keeps_quantized: Keeps = Keeps.VALUE
    # Whether the op would drop any other axis that came down to one place.
    drops_ones: Callable[[ShapedOp], bool] = lambda op: False


@dataclass(frozen=True, kw_only=True)
class Filtered(Passage):
    """The last axis meets the weights that the record's `filter` describes."""

    # Whether the input is read as rows of the filter's width, whatever its shape.
    reads_rows: bool = False
    # Whether a tap of the filter may meet padding.
    pads: Callable[[ShapedOp], bool] = lambda op: False


@dataclass(frozen=True, kw_only=True)
class MatrixProduct(Passage):
    """The last two axes are multiplied as matrices, and the others are broadcast."""

    # The option that transposes each input.
    transposed_by: tuple[str, str]


@dataclass(frozen=True, kw_only=True)
class Measured(Passage):
    """The result lists the extents of the input."""


def copied(
    routes: Callable[[ShapedOp], list[Route]],
    counts: Callable[[ShapedOp], Iterable[Count]] | None = None,
    *,
    filler: float | None = None,
    has_equal_results: bool = False,
) -> Routed:
    """For an op that moves stored values and computes nothing."""
    return Routed(
        routes=routes,
        counts=counts,
        keeps=Keeps.VALUE,
        keeps_quantized=Keeps.VALUE,
        filler=filler,
        has_equal_results=has_equal_results,
    )


def all_but(rank: int, axes: Iterable[int]) -> list[Source]:
    """Each axis stays where it is, and these are mixed."""
    mixed = {axis_in(rank, axis) for axis in axes}
    return [None if axis in mixed else Run(axis) for axis in range(rank)]


def mixing(*axes: int) -> Callable[[ShapedOp], list[Route]]:
    return lambda op: [Route(all_but(len(op.shape(0)), axes))]


def extents_in(holder: int | str, op: ShapedOp, entries: Iterable[int]) -> list[Count]:
    """For a list of the result's extents, in which -1 stands for whatever is left."""
    return [Count(holder, axis, op.op.output, axis) for axis, extent in enumerate(entries) if extent != -1]
