"""Ops that read or write by index or by key."""

from functools import partial

from sparsescope.model.graph import Model, Op
from sparsescope.model.kinds.kind import Family, OpKind
from sparsescope.model.kinds.versions import (
    by_option,
    by_type,
    highest,
    is_per_channel,
    since,
)


def _embedding_version(model: Model, op: Op) -> int:
    return 4 if is_per_channel(model, op, 1) else by_type(1, int4=4, int2=5)(model, op)


_layer = partial(OpKind, family=Family.LAYER)
_shape_op = partial(OpKind, family=Family.SHAPE)
_math = partial(OpKind, family=Family.MATH)
_GATHER = highest(by_type(int8=2, bool=3, int16=4, int4=7, float8=8), by_option(batch_dims=5), by_type(1, int16=6))
_GATHER_ND = highest(by_type(string=2, int16=3, bool=5, float8=6), by_type(1, int16=4))

RECORDS = (
    _layer(
        "EMBEDDING_LOOKUP", since("1.13 1.14 1.14 2.18 2.21"), operands=("indices", "table"), version=_embedding_version
    ),
    _layer("EMBEDDING_LOOKUP_SPARSE", since("1.5"), operands=("ids", "indices", "shape", "factors", "table")),
    _layer("CONCAT_EMBEDDINGS"),
    _shape_op("GATHER", since("1.6 1.14 1.15 2.4 2.5 2.13 2.15 2.23"), operands=("table", "indices"), version=_GATHER),
    _shape_op("GATHER_ND", since("1.14 2.3 2.5 2.13 2.16 2.23"), operands=("table", "indices"), version=_GATHER_ND),
    _shape_op("BCQ_GATHER", operands=("scales", "bits", "indices", "clusters")),
    _shape_op("SCATTER_ND", since("2.1"), operands=("indices", "updates", "shape")),
    _shape_op(
        "SPARSE_TO_DENSE",
        since("1.9 1.14 1.15"),
        operands=("indices", "shape", "values", "default"),
        version=by_type(2, int64=2, int8=3, uint8=3),
    ),
    _math("HASHTABLE_LOOKUP", since("1.5"), operands=("queries", "keys", "values")),
    *(_math(name, since("2.5")) for name in ("HASHTABLE", "HASHTABLE_FIND", "HASHTABLE_IMPORT", "HASHTABLE_SIZE")),
    _math("LSH_PROJECTION", since("1.5")),
    _math("SKIP_GRAM", since("1.5")),
)
