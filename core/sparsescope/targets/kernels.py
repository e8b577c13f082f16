"""The shape of a table of a runtime's kernels, and what it says about an op."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

from sparsescope.errors import TensorError
from sparsescope.model import Model, Op, Tensor, ops
from sparsescope.sparse.layout import Array
from sparsescope.targets.rules import ANY, Fault, Harm, form

# Stands for an op's first result wherever a slot is asked for.
RESULT = -1
_FLEX_PREFIX = "Flex"


class Site(NamedTuple):
    """An op in its model."""

    model: Model
    op: Op

    def tensor(self, slot: int) -> Tensor | None:
        return self.model.result(self.op) if slot == RESULT else self.model.operand(self.op, slot)

    def tensors(self, *slots: int) -> list[Tensor]:
        """Those of the slots that are filled. With no slots, every operand and result."""
        if slots:
            return [tensor for slot in slots if (tensor := self.tensor(slot))]
        return [self.model.tensors[tensor] for tensor in self.op.inputs + self.op.outputs if tensor is not None]

    def shape(self, slot: int) -> tuple[int, ...]:
        tensor = self.tensor(slot)
        return tensor.shape if tensor else ()

    def integers(self, slot: int) -> Array | None:
        """The flat values of an operand, if it is a readable constant of integers."""
        tensor = self.tensor(slot)
        if tensor is None or not tensor.dtype.is_integer:
            return None
        try:
            return tensor.values().ravel()
        except TensorError:
            return None


# Gives a fault whose `why` names what the op has, such as "more than 10 inputs".
Limit = Callable[[Site], Fault | None]


class Types(NamedTuple):
    """One combination of types: the names allowed in each slot. Other slots, and empty ones, are free."""

    slots: Mapping[int, frozenset[str]]

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads a word per leading operand and one for the result, as in "int8 int8|int4 * -> int8"."""
        operands, _, result = text.partition("->")
        words = dict(enumerate(operands.split())) | {RESULT: result.strip() or ANY}
        return cls({slot: frozenset(word.split("|")) for slot, word in words.items() if word != ANY})

    def fit(self, site: Site) -> bool:
        for slot, names in self.slots.items():
            if (tensor := site.tensor(slot)) and tensor.dtype.label not in names:
                return False
        return True


class Kernel:
    """The combinations of types that a kernel takes, and its other limits."""

    def __init__(self, combinations: list[str], *limits: Limit) -> None:
        self.types = tuple(map(Types.parse, combinations))
        self.limits = limits

    def fault(self, site: Site) -> Fault | None:
        if not any(types.fit(site) for types in self.types):
            return Fault(Harm.FAILS, "")
        return worst(site, self.limits)


@dataclass(frozen=True, eq=False)
class KernelTable:
    """The kernels of a runtime that plans its memory from the shapes in the file."""

    # By op kind, and by custom code for the custom ops that come with the runtime.
    builtin: Mapping[str, Kernel]
    custom: Mapping[str, Kernel]
    # The ops that set their result's extents. Any other trusts the file.
    resizing: frozenset[str]
    # What holds for every kernel.
    limits: tuple[Limit, ...] = ()

    def kernel_of(self, op: Op) -> Kernel | None:
        return self.custom.get(op.custom_code or "") if op.kind == "CUSTOM" else self.builtin.get(op.kind)


def each(names: str, pattern: str = "T -> T") -> list[str]:
    """A combination for each of these types, which takes the place of T."""
    return [pattern.replace("T", name) for name in names.split()]


def worst(site: Site, limits: tuple[Limit, ...]) -> Fault | None:
    faults = [fault for limit in limits if (fault := limit(site))]
    return min(faults, key=lambda fault: list(Harm).index(fault.harm)) if faults else None


def kernel_fault(table: KernelTable, title: str, model: Model, op: Op) -> Fault | None:
    """What goes wrong when the runtime called `title` runs the op. A custom op that an app could add has no fault.

    Only the op's tensors are looked up in `model`, so a pass may ask about an op that it has not added yet.
    """
    kernel, site = table.kernel_of(op), Site(model, op)
    if kernel is None:
        if op.kind != "CUSTOM":
            return Fault(Harm.FAILS, f"{op.kind} is unknown to {title}")
        if (op.custom_code or "").startswith(_FLEX_PREFIX):
            return Fault(Harm.FAILS, f"{op.label} needs TensorFlow's own kernels, which {title} cannot load")
        return None
    fault = worst(site, (kernel.fault, *table.limits))
    if fault is None:
        return None
    name = f"hybrid {op.label}" if ops.is_hybrid(model, op) else op.label
    detail = f" with {fault.why}" if fault.why else ""
    return fault._replace(why=f"{name} ({_types_of(site)}){detail} is not supported by {title}")


def _types_of(site: Site) -> str:
    """Such as "int16, int4, int64 → int16". A type is named once on each side."""
    sides = (
        dict.fromkeys(form(site.model.tensors[tensor]) for tensor in side if tensor is not None)
        for side in (site.op.inputs, site.op.outputs)
    )
    return " → ".join(", ".join(side) or "nothing" for side in sides)
