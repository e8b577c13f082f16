"""What goes into the arena's head, and for how long."""

from collections.abc import Mapping
from typing import NamedTuple

from sparsescope.model import Model, Op, Tensor
from sparsescope.model.kinds import called_subgraphs
from sparsescope.model.metadata import planned_offsets
from sparsescope.progress import checkpoint
from sparsescope.targets.micro_memory import aligned, scratch_buffers, tensor_bytes

# Micro gives all that no op of a called subgraph touches this one moment.
_NEVER = -1
_DEEPEST_CALL = 64


class Block(NamedTuple):
    """A tensor, or else an op's scratch. It lives from step `first` to `last`. `offset` is from the file's plan."""

    tensor: Tensor | None
    size: int
    first: int
    last: int
    offset: int | None = None


class Timeline(NamedTuple):
    """Each op is a step. `spans` has the steps of each op of the first subgraph, with those of what it calls."""

    blocks: tuple[Block, ...]
    spans: Mapping[Op, range]
    steps: int


def timeline_of(model: Model) -> Timeline:
    walk = _Walk(model)
    walk.visit(0, depth=0)
    offsets = planned_offsets(model)
    blocks = []
    for tensor in model.tensors.values():
        size, offset = aligned(tensor_bytes(model, tensor)), offsets.get(tensor.id)
        if tensor.buffer is not None or not size or (tensor.is_variable and offset is None):
            continue
        first = walk.first.get(tensor.id, _NEVER)
        last = walk.last.get(tensor.id, _NEVER)
        if tensor.is_variable:
            first, last = 0, walk.step
        blocks.append(Block(tensor, size, first, last, offset))
    for op in model.ops.values():
        span = walk.spans.get(op, range(_NEVER, _NEVER + 1))
        blocks += [Block(None, aligned(size), span[0], span[-1]) for size in scratch_buffers(model, op) if size > 0]
    return Timeline(tuple(blocks), {op: walk.spans[op] for op in model.subgraphs[0].ops}, walk.step + 1)


class _Walk:
    """Counts steps through the ops and into the subgraphs that they call."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._visited: set[int] = set()
        self.step = 0
        self.first: dict[int | None, int] = {}
        self.last: dict[int | None, int] = {}
        self.spans: dict[Op, range] = {}

    def visit(self, number: int, depth: int) -> None:
        graph = self._model.subgraphs[number]
        if number in self._visited or depth > _DEEPEST_CALL:
            self._use(*(tensor.id for tensor in graph.tensors if tensor.id in self.first))
            return
        self._visited.add(number)
        self._make(*graph.inputs)
        for op in graph.ops:
            checkpoint()
            start = self.step = self.step + 1
            self._make(*op.outputs)
            # A loop's condition comes before its body.
            for _, called in sorted(called_subgraphs(op), key=lambda call: call[0] != "cond"):
                self.step += 1
                self.visit(called, depth + 1)
            self._use(*op.inputs, *op.outputs)
            self.spans[op] = range(start, self.step + 1)
        self._make(*graph.outputs)

    def _make(self, *tensors: int | None) -> None:
        for tensor in tensors:
            self.first.setdefault(tensor, self.step)
        self._use(*tensors)

    def _use(self, *tensors: int | None) -> None:
        self.last.update(dict.fromkeys(tensors, self.step))
