"""The flash and RAM that a device has for a model, and whether a result fits them."""

import re
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from sparsescope.analysis.arena import arena_of
from sparsescope.analysis.cost import weight_ram_bytes
from sparsescope.analysis.op_costs import live_bytes
from sparsescope.errors import SparsescopeError
from sparsescope.model.shapes import infer
from sparsescope.pipeline import Result

_SIZE = re.compile(r"(\d{1,15}(?:\.\d{1,9})?|\d{1,3}(?:,\d{3}){1,4}) ?(?:([kmg])i?)?(?:b|bytes)?", re.IGNORECASE)
_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}


def parse_size(text: str) -> int:
    """Bytes. K, KB and KiB all mean 1,024, as in a datasheet or a linker script; M and G follow suit."""
    match = _SIZE.fullmatch(text.strip())
    count = Decimal(match[1].replace(",", "")) * _UNITS[(match[2] or "").lower()] if match else Decimal(0)
    if count < 1:
        raise SparsescopeError(f"{text!r} is not a size; write bytes, or such as 32K, 32KB or 1.5MB")
    return int(count)


class Need(NamedTuple):
    """The bytes that a result takes of one kind of memory, what they are, and the limit if there is one."""

    memory: str
    what: str
    bytes: int
    limit: int | None

    @property
    def excess(self) -> int:
        return 0 if self.limit is None else max(0, self.bytes - self.limit)

    def __str__(self) -> str:
        over = f", {self.excess:,} too many" if self.excess else ""
        of = "" if self.limit is None else f" of {self.limit:,}"
        return f"{self.memory} {self.bytes:,}{of} bytes ({self.what}){over}"


class Fit(NamedTuple):
    flash: Need
    ram: Need

    @property
    def fits(self) -> bool:
        return not (self.flash.excess or self.ram.excess)

    @property
    def overrun(self) -> float:
        """The shares by which the limits are passed, added up. It ranks results that do not fit."""
        return sum(need.excess / need.limit for need in self if need.limit)

    @property
    def verdict(self) -> str:
        return "fits" if self.fits else "does not fit"

    def __str__(self) -> str:
        return f"{self.verdict}: {self.flash}; {self.ram}"


@dataclass(frozen=True)
class Room:
    """Limits in bytes. None is no limit."""

    flash: int | None = None
    ram: int | None = None

    def __bool__(self) -> bool:
        return self.flash is not None or self.ram is not None

    def verdict(self, result: Result, measured_arena: int | None = None) -> Fit:
        """It runs nothing. A `measured_arena` counts where it is above the prediction."""
        flash = Need("flash", "the file", result.image().size, self.flash)
        if not result.target.has_arena:
            return Fit(flash, Need("RAM", "weights and the peak of activations", _ram_without_arena(result), self.ram))
        arena = arena_of(result.model)
        what = "the arena"
        if arena.uncounted and measured_arena is None:
            what = f"the arena, less what {', '.join(arena.uncounted)} would take"
        return Fit(flash, Need("RAM", what, max(arena.needed, measured_arena or 0), self.ram))


def _ram_without_arena(result: Result) -> int:
    model = result.model
    live = (size or 0 for graph in model.subgraphs for size in live_bytes(model, graph, infer(model)))
    return weight_ram_bytes(model, result.target) + max(live, default=0)
