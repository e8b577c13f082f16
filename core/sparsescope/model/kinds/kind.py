"""The record that holds what is known of one kind of op."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from enum import StrEnum
from typing import NamedTuple

from sparsescope.model.graph import Op
from sparsescope.model.kinds.passage import Passage
from sparsescope.model.kinds.scaling import Scaling
from sparsescope.model.kinds.shaped import CountRule, FoldRule, ShapeRule
from sparsescope.model.kinds.versions import Release, VersionRule


class Family(StrEnum):
    LAYER = "Layer"
    RECURRENT = "Recurrent"
    ACTIVATION = "Activation"
    POOL = "Pool"
    SHAPE = "Shape"
    MATH = "Math"
    QUANTIZATION = "Quantization"
    CONTROL = "Control"
    CUSTOM = "Custom"


class Filter(NamedTuple):
    """The slots of an op that multiplies its data by weights, and the channel axes of those weights."""

    data: int
    weights: int
    bias: int
    output_axis: int
    input_axis: int

    @property
    def mixes_channels(self) -> bool:
        return self.input_axis != self.output_axis


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class OpKind:
    """`name` is the schema's. A rule that is None says that nothing is known."""

    name: str
    # The first TensorFlow Lite release that has each op version, from version 1 on.
    releases: tuple[Release | None, ...] = ()
    _: KW_ONLY
    family: Family
    # Names of the leading inputs. An op may have more inputs, or fewer.
    operands: tuple[str, ...] = ()
    filter: Filter | None = None
    # The slot of the table that it picks from, and those of the matrices that it multiplies. A constant there is a
    # weight too, though no filter: it has no bias, and is not fitted.
    table: int | None = None
    factors: tuple[int, ...] = ()
    # The slots of the inputs that an op updates in place.
    state: Callable[[Op], tuple[int, ...]] | None = None
    # The option fields that hold the numbers of subgraphs to run.
    calls: tuple[str, ...] = ()
    # Whether it stands for the subgraph that it calls, whose inputs are then its own.
    is_composite: bool = False
    version: VersionRule | None = None
    shape: ShapeRule | None = None
    # Computes small results from known values, as the runtime would. Only ops used in shape arithmetic have one.
    fold: FoldRule | None = None
    # Whether it folds from the shape of its input, so that the values need not be known.
    folds_from_shape: bool = False
    multiply_adds: CountRule | None = None
    # How its scales are tied when it computes in int8. An op with no rule is left in float.
    int8: Scaling | None = None
    passage: Passage | None = None

    def operand_name(self, slot: int) -> str | None:
        return self.operands[slot] if slot < len(self.operands) else None

    def __repr__(self) -> str:
        return f"OpKind({self.name})"
