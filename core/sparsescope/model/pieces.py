"""Models made from parts of a model, to look inside it as it runs."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from sparsescope.model.graph import Model, Op, Subgraph
from sparsescope.model.kinds import called_subgraphs
from sparsescope.model.tensor import Tensor
from sparsescope.model.weights import weights_of

_NOTHING = Subgraph((), (), (), ())


def tapped(model: Model, subgraph: int, tensors: Iterable[int]) -> Model:
    """The model with these tensors as further outputs of a subgraph, so that a runtime keeps their values."""
    graph = model.subgraphs[subgraph]
    graph = replace(graph, outputs=tuple(dict.fromkeys((*graph.outputs, *tensors))))
    graphs = (*model.subgraphs[:subgraph], graph, *model.subgraphs[subgraph + 1 :])
    return replace(model, subgraphs=graphs, metadata=(), metadata_buffers=None, attachments=None)


def piece(
    model: Model, ops: Sequence[Op], inputs: Sequence[int], outputs: Sequence[int], added: Iterable[Tensor] = ()
) -> Model:
    """A model whose first subgraph has just these ops, and those that prepare their constants.

    `added` are tensors that the model lacks, or that replace its own.
    """
    behind = weights_of(model).behind
    chosen: dict[int, Op] = {}
    for op in ops:
        for tensor in op.inputs:
            if tensor is not None and tensor in behind:
                chosen.update((step.id, step) for step in _preparing(model, tensor))
        chosen[op.id] = op
    used = [*inputs, *outputs]
    used += [t for op in chosen.values() for t in (*op.inputs, *op.outputs, *(op.intermediates or ())) if t is not None]
    known = {tensor.id: tensor for tensor in added}
    tensors = {tensor: known.get(tensor) or model.tensors[tensor] for tensor in used}
    for details in [tensor.quantization_details for tensor in tensors.values() if tensor.quantization_details]:
        tensors.update((t, model.tensors[t]) for t in (details.scales, details.zero_points) if t is not None)
    graph = Subgraph(tuple(tensors.values()), tuple(chosen.values()), tuple(inputs), tuple(outputs))
    return Model((graph, *_called_by(model, ops)), model.format)


def _preparing(model: Model, tensor: int) -> list[Op]:
    """The DENSIFY, DEQUANTIZE and the like that lead from a stored constant to this form of it."""
    producer = model.producers.get(tensor)
    source = producer.input(0) if producer else None
    return [] if producer is None or source is None else [*_preparing(model, source), producer]


def _called_by(model: Model, ops: Sequence[Op]) -> list[Subgraph]:
    """The later subgraphs in their places, since ops call them by number. Those that are never called are empty."""
    called: set[int] = set()
    pending = list(ops)
    for op in pending:
        for _, number in called_subgraphs(op):
            if number not in called and 0 < number < len(model.subgraphs):
                called.add(number)
                pending += model.subgraphs[number].ops
    return [model.subgraphs[n] if n in called else _NOTHING for n in range(1, max(called, default=0) + 1)]


def has_state(model: Model) -> bool:
    """Whether one call leaves anything behind for the next."""
    return any(t.is_variable for t in model.tensors.values()) or any(
        op.kind == "ASSIGN_VARIABLE" for op in model.ops.values()
    )


def shape_arithmetic(model: Model) -> set[int]:
    """Tensors that follow from shapes and constants alone."""
    constants = weights_of(model).behind
    found: set[int] = set()
    for op in model.ops.values():
        sources = [tensor for tensor in op.inputs if tensor is not None and tensor not in constants]
        if op.kind in ("SHAPE", "RANK") or (sources and found.issuperset(sources)):
            found.update(tensor for tensor in op.outputs if tensor is not None)
    return found
