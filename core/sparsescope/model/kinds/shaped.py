"""An op with the shapes and small values of its operands, as rules see it, and parts that several rules share."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from sparsescope.model.graph import Op
from sparsescope.model.tensor import Tensor
from sparsescope.sparse.layout import Array, Shape
from sparsescope.text import dims

# A shape per tensor, with None for one that is not known.
SomeShapes = Sequence[Shape | None]


class Unknown(Exception):
    """A rule needs a shape or a value that only running the model would give."""


class Unfit(Exception):
    """An op cannot accept its inputs. The message says why, and calls the op "it"."""


class Surroundings(Protocol):
    """What a rule may need from outside its op."""

    def constant(self, tensor: int) -> Array:
        """The values of a small constant. Raises Unknown for any other tensor."""

    def call(self, subgraph: int, arguments: SomeShapes) -> SomeShapes:
        """The shapes that a subgraph returns."""

    def results_of(self, subgraph: int) -> list[Tensor]:
        """The output tensors of a subgraph."""


@dataclass(slots=True)
class SizedOp:
    """An op and the shapes of its tensors. `known` leaves out those that are not known."""

    op: Op
    tensors: Mapping[int, Tensor]
    known: Mapping[int, Shape]

    def option(self, name: str, default: Any = None) -> Any:
        return self.op.option(name, default)

    def has(self, slot: int) -> bool:
        return self.op.input(slot) is not None

    def tensor(self, slot: int) -> Tensor:
        return self.tensors[self._input(slot)]

    def shape(self, slot: int, rank: int | None = None) -> Shape:
        shape = self.known.get(self._input(slot))
        if shape is None:
            raise Unknown
        if rank is not None and len(shape) != rank:
            raise Unfit(f"its input {slot} is {dims(shape)}, and must have {rank} dimensions")
        return shape

    def shapes(self) -> list[Shape]:
        return [self.shape(slot) for slot in range(len(self.op.inputs))]

    def some_shapes(self) -> list[Shape | None]:
        return [None if tensor is None else self.known.get(tensor) for tensor in self.op.inputs]

    def result_shape(self) -> Shape:
        """For the rules that come after the shape rule."""
        shape = None if self.op.output is None else self.known.get(self.op.output)
        if shape is None:
            raise Unknown
        return shape

    def _input(self, slot: int) -> int:
        inputs = self.op.inputs
        if slot >= len(inputs) or (tensor := inputs[slot]) is None:
            raise Unfit(f"its input {slot} is missing")
        return tensor


@dataclass(slots=True)
class ShapedOp(SizedOp):
    """Adds the small values that are known before the model runs."""

    folded: Mapping[int, Array]
    around: Surroundings

    def value(self, slot: int) -> Array:
        tensor = self._input(slot)
        return self.folded[tensor] if tensor in self.folded else self.around.constant(tensor)

    def values(self) -> list[Array]:
        return [self.value(slot) for slot in range(len(self.op.inputs))]

    def ints(self, slot: int, count: int | None = None) -> list[int]:
        value = self.value(slot)
        if value.dtype.kind not in "iu":
            raise Unfit(f"its input {slot} must hold integers")
        if count is not None and value.size != count:
            raise Unfit(f"its input {slot} holds {value.size} values, and must hold {count}")
        numbers: list[int] = value.reshape(-1).tolist()
        return numbers

    def number(self, slot: int) -> int:
        return self.ints(slot, 1)[0]


# The shapes of the leading outputs. Rules raise Unknown or Unfit.
ShapeRule = Callable[[ShapedOp], SomeShapes]
# The values of the one output, or a list with those of each. The caller gives them their type and shape.
FoldRule = Callable[[ShapedOp], Any]
CountRule = Callable[[SizedOp], int]
# What rules raise on operands too damaged to deserve a reason of their own, such as weights with no dimensions.
DAMAGE = (ArithmeticError, LookupError, TypeError, ValueError)


def like_input(op: ShapedOp) -> SomeShapes:
    return [op.shape(0)]


def given_by(slot: int) -> ShapeRule:
    """The result's shape is the value of an operand."""
    return lambda op: [tuple(op.ints(slot))]


def as_declared(op: ShapedOp) -> SomeShapes:
    """For ops whose results the runtime does not resize."""
    results = (None if tensor is None else op.tensors[tensor] for tensor in op.op.outputs)
    return [fixed_shape(tensor) if tensor else None for tensor in results]


def fixed_shape(tensor: Tensor) -> Shape | None:
    """The stored shape, unless an extent is free or the rank is not declared."""
    is_ranked = bool(tensor.shape) or tensor.has_rank
    return tensor.shape if is_ranked and min(tensor.dynamic_shape, default=0) >= 0 else None


def same_values(op: ShapedOp) -> Array:
    return op.value(0)


def axis_in(rank: int, axis: int) -> int:
    """The axis counted from the front."""
    if not -rank <= axis < rank:
        raise Unfit(f"it names axis {axis} of {rank}")
    return axis % rank


def with_extent(shape: Shape, axis: int, extent: int) -> Shape:
    return (*shape[:axis], extent, *shape[axis + 1 :])


def without_axes(shape: Shape, axes: Iterable[int]) -> Shape:
    dropped = {axis_in(len(shape), axis) for axis in axes}
    return tuple([extent for axis, extent in enumerate(shape) if axis not in dropped])


def broadcast(left: Shape, right: Shape) -> Shape:
    if left == right or not right:
        return left
    rank = max(len(left), len(right))
    extents = []
    for a, b in zip((1,) * (rank - len(left)) + left, (1,) * (rank - len(right)) + right, strict=True):
        if a != b and a != 1 and b != 1:
            raise Unfit(f"it cannot broadcast {dims(left)} with {dims(right)}")
        extents.append(b if a == 1 else a)
    return tuple(extents)


def window_positions(op: SizedOp, extents: Shape, window: Shape) -> Shape:
    """Where a window fits along height and width, or depth too, under the op's padding, strides and dilations."""
    positions = []
    for letter, extent, taps in zip("dhw"[-len(window) :], extents, window, strict=True):
        stride, dilation = op.option(f"stride_{letter}", 0), op.option(f"dilation_{letter}_factor", 1)
        if stride < 1 or dilation < 1:
            raise Unfit("its strides and dilations must be at least 1")
        span = (taps - 1) * dilation + 1 if op.option("padding") == "VALID" else 1
        if 0 < extent < span:
            raise Unfit(f"its {dims(window)} window does not fit in {dims(extents)} without padding")
        positions.append(max(0, (extent - span) // stride + 1))
    return tuple(positions)
