"""What is marked along a heatmap's sides: attention heads, and channels that never fire."""

from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from sparsescope.analysis.axis_names import CHANNELS, OUTPUTS, axis_names
from sparsescope.analysis.heatmap import Sheet
from sparsescope.model import Model, Op
from sparsescope.model.weights import Weight

if TYPE_CHECKING:
    from sparsescope.profiling.figures import IdleChannels


class Head(NamedTuple):
    label: str
    start: int
    stop: int


class Marks(NamedTuple):
    """For the rows, or for the columns."""

    heads: tuple[Head, ...] = ()
    idle: tuple[int, ...] = ()


# By the tensor's axis.
Heads = dict[int, tuple[Head, ...]]


def heads_of(model: Model, weight: Weight) -> Heads:
    """Nothing unless it is a projection of an attention."""
    from sparsescope.findings import head_boundaries, head_labels

    shape = weight.tensor.shape
    if not weight.is_filter or len(shape) != 2:
        return {}
    labels, heads = head_labels(model, weight), {}
    for axis, boundaries in head_boundaries(model, weight).items():
        spans = pairwise([0, *boundaries, shape[axis]])
        heads[axis] = tuple(Head(label, *span) for label, span in zip(labels[axis], spans, strict=True))
    return heads or _heads_that_cannot_be_cut(model, weight)


def _heads_that_cannot_be_cut(model: Model, weight: Weight) -> Heads:
    """A cache fixes their number, so no unit follows them. They still show where the channels are split or joined."""
    layer = weight.uses[0].op
    for axis, step in enumerate((_reader, _maker)):
        reshape = step(model, layer)
        transpose = reshape and reshape.kind == "RESHAPE" and step(model, reshape)
        if not transpose or transpose.kind != "TRANSPOSE":
            continue
        between = transpose.output if step is _maker else transpose.input(0)
        split = () if between is None else model.tensors[between].shape
        if len(split) == 4 and split[2] > 1 and split[2] * split[3] == weight.tensor.shape[axis]:
            return {axis: tuple(Head(f"head {n}", n * split[3], (n + 1) * split[3]) for n in range(split[2]))}
    return {}


def _reader(model: Model, op: Op) -> Op | None:
    readers = model.readers.get(op.output, ()) if op.output is not None else ()
    return readers[0][0] if len(readers) == 1 else None


def _maker(model: Model, op: Op) -> Op | None:
    data = op.input(0)
    return None if data is None else model.producers.get(data)


def marks_for(sheet: Sheet, weight: Weight, heads: Heads, idle: "IdleChannels | None") -> tuple[Marks, Marks]:
    """A side is only marked if it runs along one axis of the tensor."""
    names, shape = axis_names(weight), weight.tensor.shape

    def along(axes: list[int]) -> Marks:
        long_axes = [axis for axis in axes if shape[axis] > 1]
        if len(long_axes) != 1:
            return Marks()
        [axis] = long_axes
        if idle and names[axis] in (OUTPUTS, CHANNELS) and idle.channels == shape[axis]:
            return Marks(heads.get(axis, ()), tuple(sorted(idle.zero + idle.constant)))
        return Marks(heads.get(axis, ()))

    rows, columns = sheet.axes()
    return along(rows), along(columns)
