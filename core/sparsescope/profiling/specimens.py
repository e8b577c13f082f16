"""Small models that stand for a model's ops, to be timed on their own."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import count, cycle, islice
from typing import NamedTuple

from sparsescope.analysis.cost import multiply_adds
from sparsescope.analysis.op_costs import settled_shape, weight_bytes
from sparsescope.model import DType, Model, Op, Options, Tensor
from sparsescope.model.build import GraphBuilder
from sparsescope.model.graph import FileFormat
from sparsescope.model.kinds import Family, kind_of
from sparsescope.model.pieces import piece
from sparsescope.model.shapes import Shapes
from sparsescope.model.weights import weights_of
from sparsescope.runner.engines import Engine

_MOST_COPIES = 16
# An op with fewer multiply-adds and elements than this takes less time than the call that runs it.
_SMALL_WORK = 20_000
# Copies bring their own weights, so that these do not sit in the cache, until they pass this.
_MOST_WEIGHT_BYTES = 32 << 20
_LARGEST_SETTING = 16


class Specimen(NamedTuple):
    """A model that runs an op like `ops` `copies` times. It takes the values of `inputs` in the whole model."""

    ops: Sequence[Op]
    model: Model
    inputs: list[int]
    copies: int


def like_ops(model: Model, ops: Sequence[Op], shapes: Shapes) -> list[list[Op]]:
    """Groups of ops that differ only in the values that they work on, and so take the same time."""
    groups: dict[Hashable, list[Op]] = {}
    for op in ops:
        operands = tuple(None if t is None else _operand_key(model, t, shapes) for t in (*op.inputs, *op.outputs))
        repeats = tuple(map(op.inputs.index, op.inputs))
        key = (op.code, repr(op.options), operands, repeats) if _can_be_copied(model, op) else op.id
        groups.setdefault(key, []).append(op)
    return list(groups.values())


def _can_be_copied(model: Model, op: Op) -> bool:
    kind = kind_of(op)
    is_opaque = op.custom_options is not None or kind.family in (Family.CONTROL, Family.CUSTOM)
    return not is_opaque and all(model.tensors[t].dtype.bits for t in (*op.inputs, *op.outputs) if t is not None)


def _operand_key(model: Model, number: int, shapes: Shapes) -> Hashable:
    tensor, weight = model.tensors[number], weights_of(model).behind.get(number)
    shape = settled_shape(tensor, shapes)
    key = tensor.dtype, number if shape is None else shape, tensor.scale_count, tensor.is_variable
    if weight is None:
        return key
    stored = weight.tensor
    # Small integers are axes, strides and the like, which decide the work.
    is_setting = stored.dtype.is_integer and not stored.is_quantized and stored.elements <= _LARGEST_SETTING
    setting = stored.buffer.data.tobytes() if is_setting and stored.buffer else None
    return key, stored.dtype, stored.layout, stored.stored_bytes, len(weight.chain), setting


def specimen(model: Model, group: Sequence[Op], shapes: Shapes, fresh_ids: Iterator[int], engine: Engine) -> Specimen:
    """Every copy reads the activations of the group's first op."""
    first, constants = group[0], weights_of(model).behind
    operands = [model.tensors[tensor] for tensor in dict.fromkeys(first.inputs) if tensor is not None]
    inputs = [t.id for t in operands if t.id not in constants and not t.is_variable and not _is_handle(t)]
    ops = [*_handle_makers(model, operands), first]
    added: list[Tensor] = []
    for other in islice(cycle(group), 1, _copies(model, group, shapes)):
        results = {t: replace(model.tensors[t], id=next(fresh_ids)) for t in first.outputs if t is not None}
        added += results.values()
        # Another op's quantized constants would not suit the scales of the first one's activations.
        own = zip(first.inputs, other.inputs, strict=True)
        reads = tuple(a if a in inputs else b for a, b in own) if _takes_any_scales(model, first) else first.inputs
        writes = tuple(None if tensor is None else results[tensor].id for tensor in first.outputs)
        ops.append(replace(first, id=next(fresh_ids), inputs=reads, outputs=writes))
    known = {tensor.id: tensor for tensor in added}
    # XNNPACK drops an op whose result is not given out. onert keeps it, and spends longer on an output than on the op.
    given_out = [first] if engine is Engine.ONERT else ops
    made = [known.get(t) or model.tensors[t] for op in given_out for t in op.outputs if t is not None]
    outputs = [tensor.id for tensor in made if not _is_handle(tensor)]
    return Specimen(group, piece(model, ops, inputs, outputs, added), inputs, len(ops) - ops.index(first))


def fresh_ids_for(model: Model) -> Iterator[int]:
    return count(max([-1, *model.tensors, *model.ops]) + 1)


def _copies(model: Model, group: Sequence[Op], shapes: Shapes) -> int:
    op = group[0]
    if not _can_be_copied(model, op):
        return 1
    elements = sum(math.prod(shapes.of(tensor)) for tensor in (*op.inputs, *op.outputs) if tensor is not None)
    if multiply_adds(model, op, shapes) + elements < _SMALL_WORK:
        return _MOST_COPIES
    weights = weight_bytes(model, [op])[op.id]
    results = sum(math.prod(shapes.of(tensor)) for tensor in op.outputs if tensor is not None)
    return min(len(group), _MOST_COPIES, 1 + _MOST_WEIGHT_BYTES // weights) if weights > results else 1


def _takes_any_scales(model: Model, op: Op) -> bool:
    return not any(model.tensors[tensor].is_quantized for tensor in op.outputs if tensor is not None)


def _is_handle(tensor: Tensor) -> bool:
    return tensor.dtype in (DType.RESOURCE, DType.VARIANT)


def _handle_makers(model: Model, operands: Sequence[Tensor]) -> list[Op]:
    """A handle to a variable or a table cannot be passed in, so its op comes along, with what fills it."""
    makers = [model.producers[t.id] for t in operands if _is_handle(t) and t.id in model.producers]
    if not makers:
        return []
    graph = model.subgraphs[model.places[makers[0].id][0]]
    return [*(op for op in graph.ops if op.kind == "CALL_ONCE"), *makers]


def idle_model(file_format: FileFormat) -> Model:
    """It adds one number to itself, so that its time is that of the call."""
    builder = GraphBuilder()
    number = builder.input("x", (1,))
    total = builder.op("ADD", [number, number], [builder.tensor("y", (1,))], Options("AddOptions"))
    return replace(builder.model(total), format=file_format)
