"""Ops that read or write by index or by key."""

from functools import partial
from typing import Any

import numpy as np

from sparsescope.model.graph import Model, Op
from sparsescope.model.kinds.kind import Family, OpKind
from sparsescope.model.kinds.passage import Route, Run, copied
from sparsescope.model.kinds.scaling import SAME
from sparsescope.model.kinds.shaped import (
    ShapedOp,
    SomeShapes,
    Unfit,
    Unknown,
    axis_in,
    given_by,
)
from sparsescope.model.kinds.versions import (
    by_option,
    by_type,
    highest,
    is_per_channel,
    since,
)
from sparsescope.text import dims


def _embedding_version(model: Model, op: Op) -> int:
    return 4 if is_per_channel(model, op, 1) else by_type(1, int4=4, int2=5)(model, op)


def _embedding_shape(op: ShapedOp) -> SomeShapes:
    return [(*op.shape(0, rank=1), *op.shape(1)[1:])]


def _gather_shape(op: ShapedOp) -> SomeShapes:
    table, indices = op.shape(0), op.shape(1)
    axis = axis_in(len(table), op.option("axis", 0))
    # A negative count of batch dimensions is from the end of the indices, as it is in a slice.
    return [(*table[:axis], *indices[op.option("batch_dims", 0) :], *table[axis + 1 :])]


def _gather_routes(op: ShapedOp) -> list[Route]:
    if op.option("batch_dims"):
        raise Unknown
    rank = len(op.shape(0))
    axis = axis_in(rank, op.option("axis", 0))
    return [Route([*map(Run, range(axis)), *[None] * len(op.shape(1)), *map(Run, range(axis + 1, rank))])]


def _gather_values(op: ShapedOp) -> Any:
    table, indices = op.value(0), op.value(1)
    if op.option("batch_dims") or (indices < 0).any():
        raise Unknown
    return np.take(table, indices, op.option("axis", 0))


def _gather_nd_shape(op: ShapedOp) -> SomeShapes:
    table, indices = op.shape(0), op.shape(1)
    if indices[-1] > len(table):
        raise Unfit(f"its indices address {indices[-1]} dimensions of {dims(table)}")
    return [(*indices[:-1], *table[indices[-1] :])]


def _gather_nd_routes(op: ShapedOp) -> list[Route]:
    *picks, depth = op.shape(1)
    return [Route([*[None] * len(picks), *map(Run, range(depth, len(op.shape(0))))])]


def _gather_nd_values(op: ShapedOp) -> Any:
    table, indices = op.value(0), op.value(1)
    if (indices < 0).any():
        raise Unknown
    return table[tuple(np.moveaxis(indices, -1, 0))]


def _hashtable_lookup_shapes(op: ShapedOp) -> SomeShapes:
    queries = op.shape(0, rank=1)
    return [(*queries, *op.shape(2)[1:]), queries]


_layer = partial(OpKind, family=Family.LAYER)
_shape_op = partial(OpKind, family=Family.SHAPE)
_math = partial(OpKind, family=Family.MATH)
_GATHER = highest(by_type(int8=2, bool=3, int16=4, int4=7, float8=8), by_option(batch_dims=5), by_type(1, int16=6))
_GATHER_ND = highest(by_type(string=2, int16=3, bool=5, float8=6), by_type(1, int16=4))

RECORDS = (
    _layer(
        "EMBEDDING_LOOKUP",
        since("1.13 1.14 1.14 2.18 2.21"),
        operands=("indices", "table"),
        table=1,
        version=_embedding_version,
        shape=_embedding_shape,
    ),
    _layer("EMBEDDING_LOOKUP_SPARSE", since("1.5"), operands=("ids", "indices", "shape", "factors", "table")),
    _layer("CONCAT_EMBEDDINGS"),
    _shape_op(
        "GATHER",
        since("1.6 1.14 1.15 2.4 2.5 2.13 2.15 2.23"),
        operands=("table", "indices"),
        table=0,
        version=_GATHER,
        shape=_gather_shape,
        fold=_gather_values,
        passage=copied(_gather_routes),
        int8=SAME,
    ),
    _shape_op(
        "GATHER_ND",
        since("1.14 2.3 2.5 2.13 2.16 2.23"),
        operands=("table", "indices"),
        table=0,
        version=_GATHER_ND,
        shape=_gather_nd_shape,
        fold=_gather_nd_values,
        passage=copied(_gather_nd_routes),
    ),
    _shape_op("BCQ_GATHER", operands=("scales", "bits", "indices", "clusters")),
    _shape_op("SCATTER_ND", since("2.1"), operands=("indices", "updates", "shape"), shape=given_by(2)),
    _shape_op(
        "SPARSE_TO_DENSE",
        since("1.9 1.14 1.15"),
        operands=("indices", "shape", "values", "default"),
        version=by_type(2, int64=2, int8=3, uint8=3),
        shape=given_by(1),
    ),
    _math("HASHTABLE_LOOKUP", since("1.5"), operands=("queries", "keys", "values"), shape=_hashtable_lookup_shapes),
    _math("HASHTABLE", since("2.5"), shape=lambda op: [(1,)]),
    _math("HASHTABLE_FIND", since("2.5"), operands=("table", "keys", "default"), shape=lambda op: [op.shape(1)]),
    _math("HASHTABLE_IMPORT", since("2.5"), operands=("table", "keys", "values")),
    _math("HASHTABLE_SIZE", since("2.5"), operands=("table",), shape=lambda op: [(1,)]),
    _math("LSH_PROJECTION", since("1.5")),
    _math("SKIP_GRAM", since("1.5")),
)
