"""Ops that keep values from one invocation to the next."""

import math
from collections.abc import Callable
from functools import partial

from sparsescope.model.graph import Model, Op
from sparsescope.model.kinds.kind import Family, OpKind
from sparsescope.model.kinds.shaped import (
    ShapedOp,
    ShapeRule,
    SizedOp,
    SomeShapes,
    Unfit,
    as_declared,
)
from sparsescope.model.kinds.versions import (
    HYBRID,
    INT16_BY_INT8,
    VersionRule,
    by_option,
    by_type,
    highest,
    layer_types,
    since,
)
from sparsescope.sparse.layout import Shape
from sparsescope.text import dims

_GATES = ("input", "forget", "cell", "output")
_LSTM_OPERANDS = (
    "input",
    *(f"{gate} weights" for gate in _GATES),
    *(f"{gate} recurrent" for gate in _GATES),
    *(f"{gate} peephole" for gate in ("input", "forget", "output")),
    *(f"{gate} bias" for gate in _GATES),
    "projection",
    "projection bias",
)


def _slots(*slots: int) -> Callable[[Op], tuple[int, ...]]:
    return lambda op: slots


def _is_basic_lstm(op: Op) -> bool:
    return len(op.inputs) == 5


def _lstm_state(op: Op) -> tuple[int, ...]:
    return (1, 4) if _is_basic_lstm(op) else (18, 19)


def _if_hybrid(symmetric: int, asymmetric: int, weights: int = 1) -> VersionRule:
    def rule(model: Model, op: Op) -> int:
        if layer_types(model, op, weights) != HYBRID:
            return 1
        return asymmetric if op.option("asymmetric_quantize_inputs") else symmetric

    return rule


def _int16_lstm_version(model: Model, op: Op) -> int:
    return 5 if layer_types(model, op, weights=2) == INT16_BY_INT8 else 1


def _lstm_version(model: Model, op: Op) -> int:
    if op.option("kernel_type") == "BASIC":
        return 2
    return max(_if_hybrid(3, 4, weights=2)(model, op), _int16_lstm_version(model, op))


_variable = partial(OpKind, family=Family.RECURRENT)


def _per_step(op: ShapedOp, width: int) -> Shape:
    """A row of `width` for each row of the input, whichever of time and batch comes first."""
    data, weights = op.shape(0), op.shape(1 if op.has(1) else 2, rank=2)
    if data[-1:] != weights[1:]:
        raise Unfit(f"its weights take rows of {weights[1]}, and its input is {dims(data)}")
    return (*data[:-1], width)


def _with_state(op: ShapedOp, state: int, recurrent: int) -> Shape:
    """The result of one direction, which is as wide as the rows that its recurrent weights take."""
    result = _per_step(op, op.shape(recurrent, rank=2)[1])
    batch = result[1] if len(result) == 3 and op.option("time_major") else result[0]
    if op.has(state) and math.prod(op.shape(state)) != batch * result[-1]:
        raise Unfit(f"its state is {dims(op.shape(state))}, which does not fit a batch of {batch}")
    return result


def _one_way(state: int, recurrent: int) -> ShapeRule:
    return lambda op: [_with_state(op, state, recurrent)]


def _both_ways(state: int, recurrent: int, backward_recurrent: int) -> ShapeRule:
    def rule(op: ShapedOp) -> SomeShapes:
        *steps, forward = _with_state(op, state, recurrent)
        backward = op.shape(backward_recurrent, rank=2)[1]
        return [(*steps, forward + backward)] if op.option("merge_outputs") else [(*steps, forward), (*steps, backward)]

    return rule


def _lstm_shapes(op: ShapedOp) -> SomeShapes:
    if not _is_basic_lstm(op.op):
        return [_with_state(op, state=18, recurrent=8)]
    batch, (gates, joined) = op.shape(0, rank=2)[0], op.shape(2, rank=2)
    return [op.shape(1), op.shape(4), (batch, joined), (batch, gates)]


def _svdf_shape(op: ShapedOp) -> SomeShapes:
    return [_per_step(op, op.shape(1, rank=2)[0] // op.option("rank", 0))]


def _gru_shape(op: ShapedOp) -> SomeShapes:
    data, units = op.shape(0, rank=3), op.shape(1, rank=2)[1]
    return [(*data[:2], units)] if op.option("return_sequences") else as_declared(op)


def _matrices_per_step(op: SizedOp) -> int:
    """Each step multiplies by every matrix that is not state."""
    slots = (2,) if op.op.kind == "LSTM" and _is_basic_lstm(op.op) else range(1, len(op.op.inputs))
    shapes = [op.shape(slot) for slot in slots if op.has(slot) and not op.tensor(slot).is_variable]
    return math.prod(op.shape(0)[:-1]) * sum(math.prod(shape) for shape in shapes if len(shape) == 2)


_recurrent = partial(OpKind, family=Family.RECURRENT, multiply_adds=_matrices_per_step)
_rnn = partial(
    _recurrent, operands=("input", "weights", "recurrent", "bias"), state=_slots(4), version=_if_hybrid(2, 3)
)

RECORDS = (
    _rnn("RNN", since("1.5 1.14 2.3"), shape=_one_way(state=4, recurrent=2)),
    _rnn("UNIDIRECTIONAL_SEQUENCE_RNN", since("1.14 1.14 2.3"), shape=_one_way(state=4, recurrent=2)),
    _rnn(
        "BIDIRECTIONAL_SEQUENCE_RNN",
        since("1.14 1.14 2.3"),
        state=_slots(4, 8),
        shape=_both_ways(state=4, recurrent=2, backward_recurrent=6),
    ),
    _recurrent(
        "SVDF",
        since("1.5 1.14 2.2 2.3"),
        operands=("input", "features", "time", "bias"),
        state=_slots(4),
        version=highest(by_type(int8=3), _if_hybrid(2, 4)),
        shape=_svdf_shape,
    ),
    # Its operands have no names, because the basic kernel has others than the full one.
    _recurrent("LSTM", since("1.7 1.10 1.14 2.3"), state=_lstm_state, version=_lstm_version, shape=_lstm_shapes),
    _recurrent(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        since("1.13.1 1.14 2.3 2.12"),
        operands=_LSTM_OPERANDS,
        state=_slots(18, 19),
        version=highest(_if_hybrid(2, 3, weights=2), by_option(diagonal_recurrent_tensors=4), _int16_lstm_version),
        shape=_one_way(state=18, recurrent=8),
    ),
    _recurrent(
        "BIDIRECTIONAL_SEQUENCE_LSTM",
        since("1.14 1.14 1.14"),
        operands=_LSTM_OPERANDS,
        state=_slots(35, 36, 37, 38),
        version=_if_hybrid(2, 3),
        shape=_both_ways(state=35, recurrent=8, backward_recurrent=25),
    ),
    _recurrent("GRU", operands=("input", "recurrent", "recurrent bias", "weights", "bias"), shape=_gru_shape),
    _variable(
        "VAR_HANDLE", since("2.6"), shape=lambda op: [op.tensors[t].shape for t in op.op.outputs if t is not None]
    ),
    _variable("READ_VARIABLE", since("2.6"), operands=("variable",), shape=as_declared),
    _variable("ASSIGN_VARIABLE", since("2.6"), operands=("variable", "value")),
)
