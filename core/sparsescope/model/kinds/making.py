"""Ops that make a tensor from a shape, or a shape from a tensor."""

import math
from functools import partial

import numpy as np

from sparsescope.model.kinds.kind import Family, OpKind
from sparsescope.model.kinds.passage import Measured
from sparsescope.model.kinds.scaling import SAME
from sparsescope.model.kinds.shaped import (
    ShapedOp,
    SomeShapes,
    Unfit,
    axis_in,
    broadcast,
    given_by,
    like_input,
)
from sparsescope.model.kinds.versions import (
    by_type,
    since,
)
from sparsescope.sparse.layout import Array, Shape


def _broadcast_args_shape(op: ShapedOp) -> SomeShapes:
    return [max(op.shape(0, rank=1), op.shape(1, rank=1))]


def _broadcast_args_values(op: ShapedOp) -> Shape:
    return broadcast(tuple(op.ints(0)), tuple(op.ints(1)))


def _range_shape(op: ShapedOp) -> SomeShapes:
    start, limit, step = (op.value(slot).reshape(()) for slot in range(3))
    if step == 0 or (limit != start and (limit > start) != (step > 0)):
        raise Unfit(f"it cannot count from {start} to {limit} in steps of {step}")
    if start.dtype.kind == "f":
        return [(math.ceil((limit - start) / step),)]
    return [(len(range(int(start), int(limit), int(step))),)]


def _range_values(op: ShapedOp) -> Array:
    """The kernel adds the step again and again, which rounds differently from multiplying it."""
    steps = np.full(op.result_shape(), op.value(2))
    steps[:1] = op.value(0)
    return np.cumsum(steps)


def _one_hot_shape(op: ShapedOp) -> SomeShapes:
    indices = op.shape(0)
    axis = axis_in(len(indices) + 1, op.option("axis", 0))
    return [(*indices[:axis], op.number(1), *indices[axis:])]


_shape_op = partial(OpKind, family=Family.SHAPE)
_of_shape = partial(_shape_op, operands=("input",), folds_from_shape=True)
_math = partial(OpKind, family=Family.MATH)

RECORDS = (
    _of_shape(
        "SHAPE",
        since("1.10"),
        shape=lambda op: [(len(op.shape(0)),)],
        fold=lambda op: op.shape(0),
        passage=Measured(),
        int8=SAME,
    ),
    _of_shape("RANK", since("1.14"), shape=lambda op: [()], fold=lambda op: len(op.shape(0))),
    _of_shape("ZEROS_LIKE", since("1.12"), shape=like_input, fold=lambda op: np.zeros(op.result_shape())),
    _shape_op(
        "BROADCAST_ARGS",
        since("2.6"),
        operands=("left", "right"),
        shape=_broadcast_args_shape,
        fold=_broadcast_args_values,
    ),
    _shape_op(
        "FILL",
        since("1.13 2.3 2.5 2.12 2.23"),
        operands=("shape", "value"),
        version=by_type(1, bool=2, string=2, int8=3, int16=3, float16=4, float8=5),
        shape=given_by(0),
        fold=lambda op: np.full(op.result_shape(), op.value(1)),
    ),
    _math(
        "RANGE",
        since("1.13 2.14"),
        operands=("start", "limit", "step"),
        version=by_type(int64=2),
        shape=_range_shape,
        fold=_range_values,
    ),
    _math("ONE_HOT", since("1.11"), operands=("indices", "depth", "on", "off"), shape=_one_hot_shape),
    _math("RANDOM_UNIFORM", since("2.8"), operands=("shape",), shape=given_by(0)),
    _math("RANDOM_STANDARD_NORMAL", since("2.8"), operands=("shape",), shape=given_by(0)),
    _math(
        "MULTINOMIAL",
        since("2.8"),
        operands=("logits", "count"),
        shape=lambda op: [(op.shape(0, rank=2)[0], op.number(1))],
    ),
)
