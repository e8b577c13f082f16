"""Finds orders of the first subgraph's ops in which fewer bytes are alive at once."""

from collections.abc import Iterator
from typing import NamedTuple

from sparsescope.model import Model, Op
from sparsescope.model.kinds import called_subgraphs, state_uses
from sparsescope.model.weights import weights_of
from sparsescope.progress import checkpoint
from sparsescope.targets.micro_memory import is_known, scratch_buffers, tensor_bytes

_STATEFUL = ("ASSIGN_VARIABLE", "READ_VARIABLE", "VAR_HANDLE", "CIRCULAR_BUFFER")
# The search keeps the best partial orders, as many as this number of steps allows.
_STEPS, _WIDEST_BEAM = 12_000, 64
_MOST_CHOICES = 8


def frugal_orders(model: Model) -> Iterator[tuple[Op, ...]]:
    """Other orders that give the same results. Ops that touch state keep their order among themselves."""
    graph = model.subgraphs[0]
    if not _is_plain_dataflow(model):
        return
    constants = weights_of(model).behind
    preparing = {
        op for op in graph.ops if op.outputs and all(t in constants and t in model.readers for t in op.outputs)
    }
    working = [op for op in graph.ops if op not in preparing]
    orders = [working, _Search(model, working).best_order()] if len(working) <= _STEPS else [working]
    for order in dict.fromkeys(_with_preparation(model, order, preparing) for order in orders):
        if order != graph.ops and len(order) == len(graph.ops):
            yield order


def _is_plain_dataflow(model: Model) -> bool:
    """Whether each tensor is written once, before it is read."""
    return not model.overwritten and all(
        model.places[source.id] < model.places[op.id] for op in model.subgraphs[0].ops for source in _sources(model, op)
    )


def _with_preparation(model: Model, order: list[Op], preparing: set[Op]) -> tuple[Op, ...]:
    """Each op that only unpacks a constant comes just before its first reader."""
    done: dict[Op, None] = {}

    def add(op: Op) -> None:
        for source in _sources(model, op):
            if source in preparing and source not in done:
                add(source)
        done[op] = None

    for op in order:
        add(op)
    return tuple(done)


def _sources(model: Model, op: Op) -> list[Op]:
    return [model.producers[tensor] for tensor in op.inputs if tensor is not None and tensor in model.producers]


def _touches_state(model: Model, op: Op) -> bool:
    has_variable = any(model.tensors[t].is_variable for t in op.inputs + op.outputs if t is not None)
    has_effects = op.label in _STATEFUL or not is_known(op) or any(called_subgraphs(op))
    return has_variable or has_effects or any(state_uses(op))


class _Partial(NamedTuple):
    """The start of an order. A set of ops is a number with one bit for each."""

    peak: int
    live: int
    done: int
    ready: tuple[int, ...]
    last: int = -1
    before: "_Partial | None" = None


class _Search:
    """A beam search, in which two starts that have run the same ops are one."""

    def __init__(self, model: Model, working: list[Op]) -> None:
        self._ops = working
        graph, constants = model.subgraphs[0], weights_of(model).behind
        number = {op: n for n, op in enumerate(working)}
        self._waits_for = [0] * len(working)
        self._followers: list[list[int]] = [[] for _ in working]
        stateful: list[Op] = []
        for n, op in enumerate(working):
            earlier = {source for source in _sources(model, op) if source in number}
            if _touches_state(model, op):
                earlier.update(stateful)
                stateful = [op]
            for source in earlier:
                self._waits_for[n] |= 1 << number[source]
                self._followers[number[source]].append(n)

        def size(tensor: int | None) -> int:
            found = None if tensor is None else model.tensors[tensor]
            return tensor_bytes(model, found) if found and not found.buffer and not found.is_variable else 0

        readers = {
            tensor: sum({1 << number[op] for op, _ in uses if op in number})
            for tensor, uses in model.readers.items()
            if tensor not in constants and tensor not in graph.outputs
        }
        # For each op: what it adds while it runs, what of that stays, and the inputs that it may be the last to read.
        self._extra = [
            sum(map(size, op.outputs))
            + sum(scratch_buffers(model, op))
            + sum(size(t) for t in op.inputs if t in constants)
            for op in working
        ]
        self._kept = [sum(size(t) for t in op.outputs if t in readers or t in graph.outputs) for op in working]
        self._read = [[(size(t), readers[t]) for t in set(op.inputs) if t in readers] for op in working]
        self._at_start = sum(size(t) for t in graph.inputs if t in readers or t in graph.outputs)

    def best_order(self) -> list[Op]:
        ready = tuple(n for n, waits in enumerate(self._waits_for) if not waits)
        beam = [_Partial(self._at_start, self._at_start, 0, ready)]
        width = min(_WIDEST_BEAM, _STEPS // max(1, len(self._ops)))
        for _ in self._ops:
            checkpoint()
            longer = (self._after(start, n) for start in beam for n in start.ready[:_MOST_CHOICES])
            best: dict[int, _Partial] = {}
            for start in sorted(longer, key=lambda found: (found.peak, found.live)):
                best.setdefault(start.done, start)
            beam = list(best.values())[:width]
        order, end = [], beam[0]
        while end.before:
            order.append(self._ops[end.last])
            end = end.before
        return order[::-1]

    def _after(self, start: _Partial, n: int) -> _Partial:
        done = start.done | 1 << n
        freed = sum(size for size, readers in self._read[n] if done & readers == readers)
        now_ready = [f for f in self._followers[n] if done & self._waits_for[f] == self._waits_for[f]]
        ready = (*now_ready, *(other for other in start.ready if other != n))
        peak = max(start.peak, start.live + self._extra[n])
        return _Partial(peak, start.live + self._kept[n] - freed, done, ready, n, start)
