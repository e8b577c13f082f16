"""What is learnt while walking a model: the axes of each tensor, their links, and what to rewrite after a cut."""

from collections.abc import Hashable
from typing import NamedTuple

from sparsescope.model import Model, Op, Tensor
from sparsescope.model.kinds.passage import Count
from sparsescope.model.weights import Weight, weights_of
from sparsescope.passes.trim.axes import Axis, Link, pinned
from sparsescope.passes.trim.constants import Layer
from sparsescope.passes.trim.extents import Extents
from sparsescope.passes.trim.levels import compact
from sparsescope.sparse.layout import Array, Mask

Axes = tuple[Axis, ...]
LARGEST_COPY = 1024
HYBRID_INPUTS_OFF = "is hybrid, and hybrid_inputs is off"
_DYNAMIC = "their number is dynamic"


class NotUnderstood(Exception):
    """The op is not in a form whose channels can be followed. The message, if any, says how."""


class Operand(NamedTuple):
    """A small constant, such as a bias, of which one op gets a cut copy."""

    op: Op
    slot: int
    axes: Axes


class Pick(NamedTuple):
    """An input that stays whole, from which a GATHER takes the heads that are left along one axis."""

    op: Op
    slot: int
    number: int
    heads: Axis


class Trace:
    """Without `reads_values`, it holds only what is true of any weights."""

    def __init__(self, model: Model, *, reads_values: bool, cuts_hybrid_inputs: bool) -> None:
        self.model, self.weights, self.extents = model, weights_of(model), Extents(model)
        self.reads_values, self.cuts_hybrid_inputs = reads_values, cuts_hybrid_inputs
        self._unusual = model.overwritten | {t.id for t in model.tensors.values() if self._is_unusual(t)}
        # By tensor id.
        self.axes: dict[int, Axes] = {}
        self.levels: dict[int, Array] = {}
        # Tensors whose last axis adds up to 1.
        self.shares: set[int] = set()
        self.links: list[Link] = []
        self.pins: list[tuple[Axis, Mask]] = []
        # The axes of constants that are cut in place. Tensors on one buffer share them, and so still share it after.
        self.stored: dict[Hashable, Axes] = {}
        # The op ids and slots that read such a constant and follow its cut.
        self.followed: set[tuple[int, int]] = set()
        # The rows and blocks of each tensor of blockwise scales or zero points.
        self.block_grids: dict[int, Axes] = {}
        self.operands: list[Operand] = []
        # The axes of a constant as one op sees it, by the ids of both.
        self.constant_inputs: dict[tuple[int, int], Axes] = {}
        self.picks: list[Pick] = []
        self.counts: dict[int, list[Count]] = {}
        # Ops that list extents, each with the entries that are read.
        self.measures: list[tuple[Op, list[int]]] = []
        self.layers: list[Layer] = []
        self.bias_adders: set[int] = set()
        # For each layer's op, the levels of the columns that it can fold into its bias.
        self.foldable: dict[int, Array] = {}
        # The inputs of hybrid ops, each with the places that may set the range that it is rounded by.
        self.hybrid_inputs: list[tuple[Axis, Mask]] = []
        # By weight id, for the records.
        self.unused_columns: dict[int, Mask] = {}
        self.stopped_filters: dict[int, str] = {}

    def needs_all(self, op: Op) -> str:
        return f"{self.model.op_label(op)} needs all of its channels"

    def plain(self, tensor_id: int | None) -> Tensor:
        """A tensor whose axes can be followed."""
        if tensor_id is None or tensor_id in self._unusual:
            raise NotUnderstood
        return self.model.tensors[tensor_id]

    def _is_unusual(self, tensor: Tensor) -> bool:
        shape = self.extents.first[tensor.id]
        if tensor.is_variable or (shape and min(shape) < 1) or len(shape) != len(self.extents.second[tensor.id]):
            return True
        if tensor.quantization is None or tensor.id in self.weights.behind:
            return False
        return tensor.scale_count > 1 or tensor.quantization_details is not None

    def new_axes(self, tensor: int) -> list[Axis]:
        pairs = zip(self.extents.first[tensor], self.extents.second[tensor], strict=True)
        return [Axis(size) if size == other else pinned(size, _DYNAMIC) for size, other in pairs]

    def is_fixed(self, tensor: int, axis: int) -> bool:
        return self.extents.first[tensor][axis] == self.extents.second[tensor][axis]

    def axes_of(self, tensor: int) -> Axes:
        """Those of a tensor that no followed op made are pinned."""
        if tensor not in self.axes:
            self.axes[tensor] = tuple(map(pinned, self.extents.first[tensor]))
        return self.axes[tensor]

    def input_axes(self, op: Op, slot: int, *, in_place: bool = False) -> Axes:
        tensor = op.inputs[slot]
        assert tensor is not None
        weight = self.weights.behind.get(tensor)
        if weight is None or not weight.tensor.shape or not is_plain_constant(weight):
            return self.axes_of(tensor)
        weight.validate()
        # What cannot be copied for this op alone, or would cost too much to, is cut alike for all of its readers.
        if in_place or weight.chain or (len(weight.tensor.shape) > 1 and weight.tensor.stored_bytes > LARGEST_COPY):
            axes = self.follow_in_place(op, slot, weight)
        else:
            axes = _constant_axes(weight.tensor)
            self.operands.append(Operand(op, slot, axes))
        self.constant_inputs[op.id, tensor] = axes
        return axes

    def follow_in_place(self, op: Op, slot: int, weight: Weight) -> Axes:
        self.followed.add((op.id, slot))
        key = weight.tensor.buffer, weight.tensor.shape
        if key not in self.stored:
            self.stored[key] = _constant_axes(weight.tensor)
        return self.stored[key]

    def stored_axes(self, weight: Weight) -> Axes:
        """Empty for a constant that is not cut in place."""
        return self.stored.get((weight.tensor.buffer, weight.tensor.shape), ())

    def set_result(self, tensor: int, axes: Axes, levels: Array | None = None) -> None:
        """Where the axes do not fit what is known of the tensor, they are pinned."""
        first, second = self.extents.first[tensor], self.extents.second[tensor]
        if tensor in self.axes or first != tuple([axis.size for axis in axes]):
            for axis in axes:
                axis.pin()
            self.axes_of(tensor)
            return
        if first != second:
            for axis, size, other in zip(axes, first, second, strict=True):
                if size != other:
                    axis.pin(_DYNAMIC)
        self.axes[tensor] = axes
        if levels is not None and self.reads_values and (known := compact(levels)) is not None:
            self.levels[tensor] = known

    def pin(self, tensor: int | None, reason: str) -> None:
        for axis in () if tensor is None else self.axes_of(tensor):
            axis.pin(reason)

    def pin_places(self, axis: Axis, places: Mask, reason: str) -> None:
        if places.all():
            axis.pin(reason)
        else:
            self.pins.append((axis, places))
            axis.root.blame = axis.root.blame or reason

    def note_hybrid_input(self, op: Op, axis: Axis, levels: Array) -> None:
        """A zero never sets the range by which a hybrid op rounds its input, so zeros may always go."""
        self.hybrid_inputs.append((axis, levels != 0))
        if not self.cuts_hybrid_inputs:
            self.pin_places(axis, levels != 0, f"{self.model.op_label(op)} {HYBRID_INPUTS_OFF}")

    def cuts_hybrid_range(self) -> bool:
        return any(axis.cut is not None and places[~axis.cut].any() for axis, places in self.hybrid_inputs)

    def all_axes(self) -> list[Axis]:
        """Less some that are known to stay whole."""
        groups = (*self.stored.values(), *self.constant_inputs.values(), *self.axes.values())
        return [axis for axes in groups for axis in axes if not axis.is_whole]


def is_readable(weight: Weight) -> bool:
    return not weight.shuffle and not (weight.tensor.is_sparse and weight.is_read_directly)


def is_plain_constant(weight: Weight) -> bool:
    tensor = weight.tensor
    return tensor.dtype.bits >= 8 and not (tensor.quantization_details or tensor.compression) and is_readable(weight)


def _constant_axes(tensor: Tensor) -> Axes:
    axes = tuple(map(Axis, tensor.shape))
    for axis in axes if tensor.scale_count else ():
        if axis.size == tensor.scale_count:
            axis.keep_at_least(2)  # one would turn per-channel quantization into per-tensor
    return axes
