"""Ops that combine or choose among the elements along axes."""

from functools import partial

from sparsescope.model.dtypes import DType
from sparsescope.model.graph import Model, Op
from sparsescope.model.kinds.kind import Family, OpKind
from sparsescope.model.kinds.versions import (
    by_type,
    operand_type,
    since,
)


def _top_k_version(model: Model, op: Op) -> int:
    types = [model.tensors[tensor].dtype for tensor in op.inputs + op.outputs if tensor is not None]
    return 3 if DType.INT16 in types else 2 if operand_type(model, op, 0) is DType.INT8 else 1


_reduction = partial(OpKind, family=Family.POOL, operands=("input", "axes"))
_segments = partial(OpKind, family=Family.POOL, operands=("input", "segments", "count"))
_math = partial(OpKind, family=Family.MATH)
_suppression = partial(_math, operands=("boxes", "scores", "count", "overlap", "threshold", "sigma"))
_INT8_INT16 = by_type(int8=2, int16=3)

RECORDS = (
    _reduction("MEAN", since("1.6 1.14 2.4"), version=_INT8_INT16),
    _reduction("SUM", since("1.10 1.15"), version=by_type(int8=2)),
    _reduction("REDUCE_PROD", since("1.11 2.6"), version=by_type(int8=2, int16=2)),
    _reduction("REDUCE_MAX", since("1.11 1.14 2.5"), version=_INT8_INT16),
    _reduction("REDUCE_MIN", since("1.11 1.14 2.5"), version=_INT8_INT16),
    _reduction("REDUCE_ANY", since("1.11")),
    _reduction("REDUCE_ALL", since("2.6")),
    _reduction("ARG_MAX", since("1.9 1.14 2.9"), version=by_type(int8=2, bool=3)),
    _reduction("ARG_MIN", since("1.9 1.14 2.9"), version=by_type(int8=2, bool=3)),
    _segments("SEGMENT_SUM", since("2.2")),
    *(_segments(f"UNSORTED_SEGMENT_{name}", since("2.10")) for name in ("SUM", "PROD", "MAX")),
    _segments("UNSORTED_SEGMENT_MIN", since("2.11")),
    OpKind("REDUCE_WINDOW", since("2.15"), family=Family.POOL),
    _math("CUMSUM", since("2.4"), operands=("input", "axis")),
    _math("RFFT2D", since("2.5"), operands=("input", "lengths")),
    _math("TOPK_V2", since("1.7 1.14 2.13"), operands=("input", "count"), version=_top_k_version),
    _math("UNIQUE", since("1.14"), operands=("input",)),
    _math("WHERE", since("1.14 2.8"), operands=("condition",), version=by_type(bool=1, otherwise=2)),
    _suppression("NON_MAX_SUPPRESSION_V4", since("2.1")),
    _suppression("NON_MAX_SUPPRESSION_V5", since("2.1")),
)
