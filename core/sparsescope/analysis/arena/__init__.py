"""The arena that TFLite Micro needs for a model, worked out from the file as the runtime's allocator would."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple
from weakref import WeakKeyDictionary

from sparsescope.analysis.arena.blocks import Block, Timeline, timeline_of
from sparsescope.analysis.arena.bookkeeping import DEVICE, HOST, planning_bytes, tail_bytes
from sparsescope.analysis.arena.placing import extent, place_as_micro
from sparsescope.model import Model, Op
from sparsescope.targets.micro_memory import is_known

__all__ = ["Arena", "Block", "Moment", "arena_of"]


class Moment(NamedTuple):
    """The bytes that must be in the head while an op of the first subgraph runs."""

    op: Op
    live_bytes: int


@dataclass(frozen=True, eq=False)
class Arena:
    """The head holds activations and scratch. The tail holds state, and the runtime's records."""

    head: int
    tail: int
    # The least arena that the model loads in. The planner works in the head, so a tiny head can make this the larger.
    needed: int
    # The same with 32-bit pointers.
    needed_on_device: int
    # Ops whose own memory is not counted, since Micro lacks them or they are custom.
    uncounted: tuple[str, ...]
    timeline: Timeline
    # Where each block of the timeline lies in the head.
    offsets: list[int]

    @property
    def total(self) -> int:
        """What the runtime reports as used, with 64-bit pointers."""
        return self.head + self.tail

    @cached_property
    def curve(self) -> tuple[Moment, ...]:
        """In the order of execution. No plan that keeps live tensors apart has a head below its peak."""
        return tuple(Moment(op, self._live[self._fullest_step(op)]) for op in self.timeline.spans)

    @property
    def peak(self) -> Moment | None:
        return max(self.curve, key=lambda moment: moment.live_bytes, default=None)

    def live_at(self, op: Op) -> list[Block]:
        """What an op of the curve has in the head, the largest first."""
        step = self._fullest_step(op)
        live = (block for block in self.timeline.blocks if block.first <= step <= block.last)
        return sorted(live, key=lambda block: -block.size)

    def _fullest_step(self, op: Op) -> int:
        return max(self.timeline.spans[op], key=self._live.__getitem__)

    @cached_property
    def _live(self) -> list[int]:
        changes = [0] * (self.timeline.steps + 1)
        for block in self.timeline.blocks:
            if block.first >= 0:
                changes[block.first] += block.size
                changes[block.last + 1] -= block.size
        return list(accumulate(changes))


_known: WeakKeyDictionary[Model, Arena] = WeakKeyDictionary()


def arena_of(model: Model) -> Arena:
    """For the reference kernels."""
    if model not in _known:
        timeline = timeline_of(model)
        offsets = place_as_micro(timeline.blocks)
        head = extent(timeline.blocks, offsets)
        tails = [tail_bytes(model, timeline, sizes) for sizes in (HOST, DEVICE)]
        needed = [
            max(head + tail, planning_bytes(model, timeline, sizes, tail))
            for sizes, tail in zip((HOST, DEVICE), tails, strict=True)
        ]
        uncounted = tuple(sorted({op.label for op in model.ops.values() if not is_known(op)}))
        _known[model] = Arena(head, tails[0], needed[0], needed[1], uncounted, timeline, offsets)
    return _known[model]
