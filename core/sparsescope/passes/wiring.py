"""Connects a constant to its readers: directly, through DENSIFY, or through DENSIFY and a RESHAPE."""

from dataclasses import replace
from enum import Enum
from functools import cache

from sparsescope.errors import WriteError
from sparsescope.formats import serialize
from sparsescope.model import Model, Op, Options, Tensor
from sparsescope.model.biases import ACTIVATION, bias_adder
from sparsescope.model.weights import Use, Weight
from sparsescope.passes.base import Job
from sparsescope.targets.xnnpack import has_hybrid_use

_UNPACKING = ("DENSIFY", "RESHAPE")
# What the tables of one more op and its result take in a file.
_OP_BYTES = 84
_RESHAPE_OPTIONS_BYTES = 28
# What the ADD that holds the bias of an FC takes.
ADD_BYTES = _OP_BYTES + 32
# Estimates of table bytes are this good for a model, plus this good for each tensor.
_MODEL_SLACK, _TENSOR_SLACK = 1024, 64


class Wiring(Enum):
    """The value is what the wiring adds to the file."""

    DIRECT = 0
    DENSIFY = _OP_BYTES
    # XNNPACK refuses some ops whose weights come straight from DENSIFY, and passes over them after this.
    DETOUR = 2 * _OP_BYTES + _RESHAPE_OPTIONS_BYTES


def wiring_of(weight: Weight) -> Wiring | None:
    """How the weight reaches its readers now, or None if they differ."""
    found = {sum(op.kind in _UNPACKING for op in use.via) for use in weight.uses}
    return {0: Wiring.DIRECT, 1: Wiring.DENSIFY, 2: Wiring.DETOUR}.get(found.pop()) if len(found) == 1 else None


def consumers(weight: Weight) -> list[tuple[Op, int]]:
    """The ops that take the weight in its stored type, once any DENSIFY has unpacked it."""
    found = {}
    for use in weight.uses:
        first = next((op for op in use.via if op.kind not in _UNPACKING), None)
        op, slot = (use.op, use.slot) if first is None else (first, 0)
        found[op.id, slot] = op, slot
    return list(found.values())


def is_past_xnnpack(tensor: Tensor, wiring: Wiring | None) -> bool:
    """Whether XNNPACK leaves the readers of a tensor that is wired so to the builtin kernels."""
    return tensor.is_sparse and wiring is not Wiring.DENSIFY


def split_off_bias(model: Model, use: Use) -> Op | None:
    """The ADD that holds the bias of an FC behind DENSIFY."""
    return bias_adder(model, use.op) if use.is_filter and use.goes_through("DENSIFY") else None


def split_bias(job: Job, op: Op) -> None:
    """Moves the bias and the activation of a float FC to an ADD after it."""
    edit, bias, result = job.edit, job.model.operand(op, 2), job.model.result(op)
    assert bias is not None and result is not None
    products = edit.add_tensor(op, result, f"unbiased_{result.id}")
    plain = _with_activation(edit.op(op.id), "NONE")
    edit.set_op(replace(plain, inputs=(*plain.inputs[:2], None), outputs=(products.id, *op.outputs[1:])))
    edit.add_op(op, "ADD", [products, bias], result, options=_add_options(op.option(ACTIVATION, "NONE")), after=True)


@cache
def _add_options(activation: str) -> Options:
    return Options("AddOptions", {ACTIVATION: activation})


def _join_bias(job: Job, op: Op, add: Op) -> None:
    edit, products = job.edit, job.model.result(op)
    assert products is not None
    joined = _with_activation(edit.op(op.id), add.option(ACTIVATION, "NONE"))
    edit.set_op(replace(joined, inputs=(*joined.inputs[:2], edit.op(add.id).input(1)), outputs=add.outputs))
    edit.remove(add)
    edit.remove(products)


def _with_activation(op: Op, activation: str) -> Op:
    if op.option(ACTIVATION, "NONE") == activation:
        return op
    return op.with_options("FullyConnectedOptions", **{ACTIVATION: activation})


def unpack(job: Job, source: Tensor, before: Op, *, detour: bool = False) -> Tensor:
    """Adds a DENSIFY of `source` ahead of an op, and gives its dense result."""
    dense = job.edit.add_tensor(before, source, f"dense_{source.id}", buffer=None, sparsity=None)
    job.edit.add_op(before, "DENSIFY", [source], dense)
    if not detour:
        return dense
    reshaped = job.edit.add_tensor(before, dense, f"detour_{source.id}")
    job.edit.add_op(before, "RESHAPE", [dense], reshaped, options=Options("ReshapeOptions", {"new_shape": dense.shape}))
    return reshaped


def store(job: Job, weight: Weight, contents: Tensor, wiring: Wiring) -> None:
    """Gives the weight the buffer and sparsity of `contents`, and wires its readers to suit."""
    stored = weight.tensor.holding(contents)
    job.edit.set_tensor(stored)
    readers = consumers(weight)
    if wiring is not wiring_of(weight) and readers:
        first = min((op for op, _ in readers), key=lambda op: job.model.places[op.id])
        source = stored if wiring is Wiring.DIRECT else unpack(job, stored, first, detour=wiring is Wiring.DETOUR)
        for op, slot in readers:
            job.edit.set_input(op, slot, source)
    if wiring is Wiring.DIRECT:
        for use in weight.uses:
            if add := split_off_bias(job.model, use):
                _join_bias(job, use.op, add)
    is_moved = is_past_xnnpack(weight.tensor, wiring_of(weight)) != is_past_xnnpack(stored, wiring)
    if is_moved and has_hybrid_use(job.model, weight):
        job.changes_rounding()


def keep_only_if_smaller(job: Job, estimated_gain: int) -> None:
    """Where the gain is too slight to trust an estimate, measures the file and undoes a change that grows it."""
    changed = sum(record.applied for record in job.records)
    if not changed or estimated_gain > _MODEL_SLACK + _TENSOR_SLACK * changed:
        return
    try:
        is_smaller = serialize(job.edit.finish()).size < serialize(job.model).size
    except WriteError:  # not in this format, and the export will say so if it matters
        return
    if not is_smaller:
        job.take_back("with the tables that this needs, the file would be no smaller")
