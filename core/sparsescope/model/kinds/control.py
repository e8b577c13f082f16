"""Ops that run other subgraphs, or code that is not in the model."""

from functools import partial

from sparsescope.model.kinds.kind import Family, OpKind
from sparsescope.model.kinds.shaped import (
    ShapedOp,
    SomeShapes,
    fixed_shape,
)
from sparsescope.model.kinds.versions import (
    since,
)


def _agreed(branches: list[SomeShapes]) -> SomeShapes:
    return [shapes[0] if len(set(shapes)) == 1 else None for shapes in zip(*branches, strict=True)]


def _if_shapes(op: ShapedOp) -> SomeShapes:
    arguments = op.some_shapes()[1:]
    return _agreed([op.around.call(op.option(field, 0), arguments) for field in _BRANCHES])


def _case_shapes(op: ShapedOp) -> SomeShapes:
    arguments = op.some_shapes()[1:]
    return _agreed([op.around.call(number, arguments) for number in op.option("branch_subgraph_indices") or ()])


def _composite_shapes(op: ShapedOp) -> SomeShapes:
    return op.around.call(op.option("decomposition_subgraph_index", 0), op.some_shapes())


def _loop_shapes(op: ShapedOp) -> SomeShapes:
    """The shapes that the body leaves as they are. Each turn drops those that changed, until none does."""
    body, condition = (op.option(field, 0) for field in _LOOP)
    carried = op.some_shapes()
    while True:
        results = op.around.call(body, carried)
        # A Keras RNN rebuilds its sequence from slices that move with the step, so only the file knows the total.
        declared = map(fixed_shape, op.around.results_of(body))
        after = [fixed if shape is None else shape for shape, fixed in zip(results, declared, strict=True)]
        kept = list(_agreed([carried, after]))
        if kept == carried:
            op.around.call(condition, carried)
            return carried
        carried = kept


_control = partial(OpKind, family=Family.CONTROL)
_BRANCHES = ("then_subgraph_index", "else_subgraph_index")
_LOOP = ("body_subgraph_index", "cond_subgraph_index")

RECORDS = (
    _control("IF", since("1.15"), operands=("condition",), calls=_BRANCHES, shape=_if_shapes),
    _control(
        "STABLEHLO_CASE", since("2.17"), operands=("branch",), calls=("branch_subgraph_indices",), shape=_case_shapes
    ),
    _control("WHILE", since("1.15"), calls=_LOOP, shape=_loop_shapes),
    _control("STABLEHLO_WHILE", calls=_LOOP, shape=_loop_shapes),
    _control(
        "STABLEHLO_COMPOSITE",
        since("2.17"),
        calls=("decomposition_subgraph_index",),
        is_composite=True,
        shape=_composite_shapes,
    ),
    _control("CALL", calls=("subgraph",)),
    _control("CALL_ONCE", since("2.5"), calls=("init_subgraph_index",)),
    _control("STABLEHLO_CUSTOM_CALL", calls=("called_computations",)),
    _control("RUN_MODEL"),
    OpKind("DELEGATE", family=Family.CUSTOM),
    OpKind("PLACEHOLDER_FOR_GREATER_OP_CODES", family=Family.CUSTOM),
)
