"""Finds the residual blocks of a graph whose names say nothing."""

from collections.abc import Iterator, Set

from sparsescope.analysis.names.operands import only_moves
from sparsescope.analysis.names.tree import Path
from sparsescope.model import Model, Op

_LONGEST_DETOUR = 4


def residual_blocks(model: Model, ops: list[Op], layers: Set[int]) -> dict[int, Path]:
    """The module of each op that is in a block. Attention and the branch after it make one block."""
    modules: dict[int, Path] = {}
    path: Path = ()
    count = done = 0
    for start, end in _branches(model, ops, layers):
        between, branch = ops[done:start], ops[max(start, done) : end]
        if path and not any(op.id in layers for op in between):  # a norm or an activation after the sum
            modules.update((op.id, path[:1]) for op in between)
        if any(op.kind in ("SOFTMAX", "ATTENTION") for op in branch):
            path, count = (f"layers.{count}", "attention"), count + 1
        elif path[1:] == ("attention",):
            path = (path[0], "mlp")
        else:
            path, count = (f"layers.{count}",), count + 1
        modules.update((op.id, path) for op in branch)
        done = end
    return modules


def _branches(model: Model, ops: list[Op], layers: Set[int]) -> Iterator[tuple[int, int]]:
    """The range of ops from each fork to the ADD that joins a layer's result to it again."""
    made_at = {tensor: position for position, op in enumerate(ops) for tensor in op.outputs}
    for position, op in enumerate(ops):
        if op.kind != "ADD" or len(op.inputs) != 2 or not all(tensor in made_at for tensor in op.inputs):
            continue
        early, late = sorted(made_at[tensor] for tensor in op.inputs)
        for _ in range(_LONGEST_DETOUR):
            if only_moves(ops[late]) and ops[late].id not in layers:
                late = made_at.get(ops[late].input(0), late)
        if ops[late].id not in layers or late >= position:
            continue
        # A shortcut may have a layer of its own, and then the fork is before that.
        for side in (early, late):
            source = ops[side].input(0)
            if ops[side].id in layers and source is not None and len(model.readers[source]) > 1:
                early = min(early, made_at.get(source, -1))
        yield early + 1, position + 1
