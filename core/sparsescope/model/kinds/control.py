"""Ops that run other subgraphs, or code that is not in the model."""

from functools import partial

from sparsescope.model.kinds.kind import Family, OpKind
from sparsescope.model.kinds.versions import (
    since,
)

_control = partial(OpKind, family=Family.CONTROL)
_LOOP = ("body_subgraph_index", "cond_subgraph_index")

RECORDS = (
    _control("IF", since("1.15"), operands=("condition",), calls=("then_subgraph_index", "else_subgraph_index")),
    _control("STABLEHLO_CASE", since("2.17"), operands=("branch",), calls=("branch_subgraph_indices",)),
    _control("WHILE", since("1.15"), calls=_LOOP),
    _control("STABLEHLO_WHILE", calls=_LOOP),
    _control("STABLEHLO_COMPOSITE", since("2.17"), calls=("decomposition_subgraph_index",)),
    _control("CALL", calls=("subgraph",)),
    _control("CALL_ONCE", since("2.5"), calls=("init_subgraph_index",)),
    _control("STABLEHLO_CUSTOM_CALL", calls=("called_computations",)),
    _control("RUN_MODEL"),
    OpKind("DELEGATE", family=Family.CUSTOM),
    OpKind("PLACEHOLDER_FOR_GREATER_OP_CODES", family=Family.CUSTOM),
)
