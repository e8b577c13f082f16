"""What each op costs that can be counted without running it."""

import math
from collections.abc import Iterable
from itertools import accumulate

from sparsescope.analysis.cost import multiply_adds
from sparsescope.model import Model, Op, Subgraph, Tensor
from sparsescope.model.kinds import Family, called_subgraphs, kind_of
from sparsescope.model.shapes import Shapes
from sparsescope.model.weights import Weight, weights_of
from sparsescope.sparse.layout import Shape


def settled_shape(tensor: Tensor, shapes: Shapes) -> Shape | None:
    """None where no rule gives the shape and the file holds only a placeholder."""
    return None if tensor.id in shapes.unknown and min(tensor.dynamic_shape, default=0) < 0 else shapes.of(tensor)


def known_multiply_adds(model: Model, op: Op, shapes: Shapes) -> int | None:
    """An op that runs other subgraphs has none of its own."""
    kind = kind_of(op)
    if kind.multiply_adds is None:
        return None if kind.family is Family.CUSTOM else 0
    tensors = (model.tensors[tensor] for tensor in (*op.inputs, *op.outputs) if tensor is not None)
    if any(settled_shape(tensor, shapes) is None for tensor in tensors):
        return None
    return multiply_adds(model, op, shapes)


def weight_bytes(model: Model, ops: Iterable[Op]) -> dict[int, int]:
    """By op id, the stored bytes of its constants. Those that are shared count for the first op to use them."""
    weights, found = weights_of(model), {}
    seen: set[object] = set()
    for op in ops:
        used = [] if op.output in weights.behind else [weights.of(op, slot) for slot in range(len(op.inputs))]
        found[op.id] = 0
        for tensor in (tensor for weight in used if weight for tensor in _stored_tensors(weight)):
            found[op.id] += 0 if tensor.buffer in seen else tensor.stored_bytes
            seen.add(tensor.buffer)
    return found


def _stored_tensors(weight: Weight) -> list[Tensor]:
    return [tensor for tensor in (weight.tensor, weight.scales, weight.zero_points) if tensor]


def lifetimes(model: Model, graph: Subgraph) -> dict[int, tuple[int, int]]:
    """For each activation and each state, the positions of the first and the last op during which it must exist."""
    last_op = len(graph.ops) - 1
    first, last = dict.fromkeys(graph.inputs, 0), dict.fromkeys(graph.inputs, 0)
    for position, op in enumerate(graph.ops):
        for used in (*op.inputs, *op.outputs):
            if used is not None:
                first.setdefault(used, 0 if model.tensors[used].is_variable else position)
                last[used] = last_op if model.tensors[used].is_variable else position
    last.update(dict.fromkeys(graph.outputs, last_op))
    return {tensor: (first[tensor], last[tensor]) for tensor in first.keys() - weights_of(model).behind.keys()}


def live_bytes(model: Model, graph: Subgraph, shapes: Shapes) -> list[int | None]:
    """For each op, the bytes of the subgraph's activations and state that must exist while it runs."""
    # How the bytes, and the number of tensors of unknown size, change at each op.
    steps, unknown_steps = [0] * (len(graph.ops) + 2), [0] * (len(graph.ops) + 2)
    for number, (first, last) in lifetimes(model, graph).items():
        tensor = model.tensors[number]
        shape = settled_shape(tensor, shapes)
        changes, amount = (unknown_steps, 1) if shape is None else (steps, tensor.dtype.bytes_for(math.prod(shape)))
        changes[first] += amount
        changes[last + 1] -= amount
    totals = zip(graph.ops, accumulate(steps), accumulate(unknown_steps), strict=False)
    return [None if unknown else total for _, total, unknown in totals]


def reachable_ops(model: Model, subgraph: int) -> list[Op]:
    """The ops of a subgraph and of those that it runs, each once."""
    ops, seen = list(model.subgraphs[subgraph].ops), {subgraph}
    for op in ops:
        for _, called in called_subgraphs(op):
            if called not in seen:
                seen.add(called)
                ops.extend(model.subgraphs[called].ops)
    return ops
