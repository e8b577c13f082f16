"""Ops that keep values from one invocation to the next."""

from collections.abc import Callable
from functools import partial

from sparsescope.model.graph import Model, Op
from sparsescope.model.kinds.kind import Family, OpKind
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


_recurrent = partial(OpKind, family=Family.RECURRENT)
_rnn = partial(
    _recurrent, operands=("input", "weights", "recurrent", "bias"), state=_slots(4), version=_if_hybrid(2, 3)
)

RECORDS = (
    _rnn("RNN", since("1.5 1.14 2.3")),
    _rnn("UNIDIRECTIONAL_SEQUENCE_RNN", since("1.14 1.14 2.3")),
    _rnn("BIDIRECTIONAL_SEQUENCE_RNN", since("1.14 1.14 2.3"), state=_slots(4, 8)),
    _recurrent(
        "SVDF",
        since("1.5 1.14 2.2 2.3"),
        operands=("input", "features", "time", "bias"),
        state=_slots(4),
        version=highest(by_type(int8=3), _if_hybrid(2, 4)),
    ),
    # Its operands have no names, because the basic kernel has others than the full one.
    _recurrent("LSTM", since("1.7 1.10 1.14 2.3"), state=_lstm_state, version=_lstm_version),
    _recurrent(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        since("1.13.1 1.14 2.3 2.12"),
        operands=_LSTM_OPERANDS,
        state=_slots(18, 19),
        version=highest(_if_hybrid(2, 3, weights=2), by_option(diagonal_recurrent_tensors=4), _int16_lstm_version),
    ),
    _recurrent(
        "BIDIRECTIONAL_SEQUENCE_LSTM",
        since("1.14 1.14 1.14"),
        operands=_LSTM_OPERANDS,
        state=_slots(35, 36, 37, 38),
        version=_if_hybrid(2, 3),
    ),
    _recurrent("GRU", operands=("input", "recurrent", "recurrent bias", "weights", "bias")),
    _recurrent("VAR_HANDLE", since("2.6")),
    _recurrent("READ_VARIABLE", since("2.6"), operands=("variable",)),
    _recurrent("ASSIGN_VARIABLE", since("2.6"), operands=("variable", "value")),
)
