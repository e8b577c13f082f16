"""Ops that combine or choose among the elements along axes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from sparsescope.model.dtypes import DType
from sparsescope.model.graph import Model, Op
from sparsescope.model.kinds.kind import Family, OpKind
from sparsescope.model.kinds.passage import Keeps, Route, Routed, all_but
from sparsescope.model.kinds.scaling import FREE, SAME
from sparsescope.model.kinds.shaped import (
    FoldRule,
    ShapedOp,
    SomeShapes,
    Unfit,
    Unknown,
    as_declared,
    axis_in,
    like_input,
    without_axes,
)
from sparsescope.model.kinds.versions import (
    by_type,
    operand_type,
    since,
)


def _top_k_version(model: Model, op: Op) -> int:
    types = [model.tensors[tensor].dtype for tensor in op.inputs + op.outputs if tensor is not None]
    return 3 if DType.INT16 in types else 2 if operand_type(model, op, 0) is DType.INT8 else 1


def _reduced_axes(op: ShapedOp) -> set[int]:
    rank = len(op.shape(0))
    return {axis_in(rank, axis) for axis in op.ints(1)} if rank else set()


def _reduced_shape(op: ShapedOp) -> SomeShapes:
    shape, axes = op.shape(0), _reduced_axes(op)
    if op.option("keep_dims"):
        return [tuple(1 if axis in axes else extent for axis, extent in enumerate(shape))]
    return [without_axes(shape, axes)]


def _reduced_routes(op: ShapedOp) -> list[Route]:
    sources = all_but(len(op.shape(0)), _reduced_axes(op))
    return [Route(sources if op.option("keep_dims") else [source for source in sources if source is not None])]


def _reduced_by(function: Callable[..., Any]) -> FoldRule:
    def rule(op: ShapedOp) -> Any:
        value = op.value(0)
        if value.dtype.kind == "f":  # the order of the arithmetic would matter
            raise Unknown
        return function(value, axis=tuple(_reduced_axes(op)))

    return rule


def _arg_shape(op: ShapedOp) -> SomeShapes:
    return [without_axes(op.shape(0), [op.number(1)])]


def _segment_sum_shape(op: ShapedOp) -> SomeShapes:
    return [(max(op.ints(1), default=-1) + 1, *op.shape(0)[1:])]


def _unsorted_segments_shape(op: ShapedOp) -> SomeShapes:
    return [(op.number(2), *op.shape(0)[len(op.shape(1)) :])]


def _segment_products(op: ShapedOp) -> Any:
    """The converter merges the extents of a shape with it."""
    values, segments = op.value(0), op.value(1)
    if values.dtype.kind == "f":
        raise Unknown
    return np.array([values[segments == segment].prod(0) for segment in range(op.number(2))])


def _spectrum_shape(op: ShapedOp) -> SomeShapes:
    height, width = op.ints(1, 2)
    return [(*op.shape(0)[:-2], height, width // 2 + 1)]


def _top_k_shapes(op: ShapedOp) -> SomeShapes:
    shape, count = op.shape(0), op.number(1)
    if count > shape[-1]:
        raise Unfit(f"it cannot take the top {count} of {shape[-1]}")
    return [(*shape[:-1], count)] * 2


def _suppression_shapes(op: ShapedOp) -> SomeShapes:
    """Indices and perhaps scores, padded to the most boxes allowed, and then how many are real."""
    return [*[(op.number(2),)] * (len(op.op.outputs) - 1), ()]


_reduction = partial(OpKind, family=Family.POOL, operands=("input", "axes"), shape=_reduced_shape)
_segments = partial(OpKind, family=Family.POOL, operands=("input", "segments", "count"), shape=_unsorted_segments_shape)
_math = partial(OpKind, family=Family.MATH)
_suppression = partial(
    _math, operands=("boxes", "scores", "count", "overlap", "threshold", "sigma"), shape=_suppression_shapes
)
_AMONG_VALUES = Routed(routes=_reduced_routes, keeps=Keeps.VALUE)
_INT8_INT16 = by_type(int8=2, int16=3)

RECORDS = (
    _reduction("MEAN", since("1.6 1.14 2.4"), version=_INT8_INT16, passage=_AMONG_VALUES, int8=FREE),
    _reduction(
        "SUM",
        since("1.10 1.15"),
        version=by_type(int8=2),
        fold=_reduced_by(np.sum),
        passage=Routed(routes=_reduced_routes, keeps=Keeps.ZERO),
        int8=FREE,
    ),
    _reduction("REDUCE_PROD", since("1.11 2.6"), version=by_type(int8=2, int16=2), fold=_reduced_by(np.prod)),
    _reduction(
        "REDUCE_MAX",
        since("1.11 1.14 2.5"),
        version=_INT8_INT16,
        fold=_reduced_by(np.max),
        passage=_AMONG_VALUES,
        int8=SAME,
    ),
    _reduction(
        "REDUCE_MIN",
        since("1.11 1.14 2.5"),
        version=_INT8_INT16,
        fold=_reduced_by(np.min),
        passage=_AMONG_VALUES,
        int8=SAME,
    ),
    _reduction("REDUCE_ANY", since("1.11"), fold=_reduced_by(np.any), passage=Routed(routes=_reduced_routes)),
    _reduction("REDUCE_ALL", since("2.6"), fold=_reduced_by(np.all), passage=Routed(routes=_reduced_routes)),
    _reduction("ARG_MAX", since("1.9 1.14 2.9"), version=by_type(int8=2, bool=3), shape=_arg_shape, int8=SAME),
    _reduction("ARG_MIN", since("1.9 1.14 2.9"), version=by_type(int8=2, bool=3), shape=_arg_shape, int8=SAME),
    _segments("SEGMENT_SUM", since("2.2"), shape=_segment_sum_shape),
    *(_segments(f"UNSORTED_SEGMENT_{name}", since("2.10")) for name in ("SUM", "MAX")),
    _segments("UNSORTED_SEGMENT_PROD", since("2.10"), fold=_segment_products),
    _segments("UNSORTED_SEGMENT_MIN", since("2.11")),
    OpKind("REDUCE_WINDOW", since("2.15"), family=Family.POOL, shape=as_declared),
    _math("CUMSUM", since("2.4"), operands=("input", "axis"), shape=like_input),
    _math("RFFT2D", since("2.5"), operands=("input", "lengths"), shape=_spectrum_shape),
    _math("TOPK_V2", since("1.7 1.14 2.13"), operands=("input", "count"), version=_top_k_version, shape=_top_k_shapes),
    _math("UNIQUE", since("1.14"), operands=("input",), shape=lambda op: [None, op.shape(0)]),
    _math(
        "WHERE",
        since("1.14 2.8"),
        operands=("condition",),
        version=by_type(bool=1, otherwise=2),
        shape=lambda op: [np.argwhere(op.value(0)).shape],
        fold=lambda op: np.argwhere(op.value(0)),
    ),
    _suppression("NON_MAX_SUPPRESSION_V4", since("2.1")),
    _suppression("NON_MAX_SUPPRESSION_V5", since("2.1")),
)
