"""Finds what corresponds to what in two models that come from different files."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import count
from typing import TypeVar

from sparsescope.model import Model, Op, Subgraph, Tensor
from sparsescope.model.graph import TensorIds
from sparsescope.model.kinds import kind_of
from sparsescope.model.weights import weights_of
from sparsescope.progress import checkpoint

_GLIMPSE = 256
_Item = TypeVar("_Item", Op, Tensor)


def with_ids_of(reference: Model, other: Model) -> Model:
    """`other`, renumbered so that what corresponds to a tensor or op of `reference` has its id."""
    matching = _Matching(reference, other)
    for old, new in zip(reference.subgraphs, other.subgraphs, strict=False):
        matching.match(old, new)
    fresh = count(max([-1, *reference.tensors, *reference.ops]) + 1)
    known, items = matching.ids, (*other.tensors, *other.ops)
    return _renumbered(other, {item: known[item] if item in known else next(fresh) for item in items})


class _Matching:
    """Names decide where they can. The ops that are left are aligned by kind and shapes, and bring their tensors."""

    def __init__(self, reference: Model, other: Model) -> None:
        self._reference, self._other = reference, other
        # From the other model's ids to the reference's.
        self.ids: dict[int, int] = {}
        self._taken: set[int] = set()

    def match(self, old: Subgraph, new: Subgraph) -> None:
        self._pair_by(old.tensors, new.tensors, lambda _, tensor: tensor.name or None)
        for ours, theirs in ((old.inputs, new.inputs), (old.outputs, new.outputs)):
            if len(ours) == len(theirs):
                self._pair_all(zip(ours, theirs, strict=True))
        self._pair_by(old.ops, new.ops, self._result_key)
        self._follow_dataflow(old, new)
        for key in (_constants_key, _shape_key, lambda _, op: op.label):
            self._pair_by(old.ops, new.ops, key)
        self._pair_runs(*self._unpaired(old.ops, new.ops))
        for op in new.ops:
            if op.id in self.ids:
                self._pair_operands(self._reference.ops[self.ids[op.id]], op)
        for op in new.ops:
            if op.id in self.ids:
                self._pair_state(self._reference.ops[self.ids[op.id]], op)
        self._pair_by(old.tensors, new.tensors, lambda _, tensor: (tensor.name, tensor.shape))

    def _pair_all(self, pairs: Iterable[tuple[int | None, int | None]]) -> None:
        for old, new in pairs:
            if old is not None and new is not None and old not in self._taken and new not in self.ids:
                self.ids[new] = old
                self._taken.add(old)

    def _unpaired(self, old: Sequence[_Item], new: Sequence[_Item]) -> tuple[list[_Item], list[_Item]]:
        return [item for item in old if item.id not in self._taken], [item for item in new if item.id not in self.ids]

    def _pair_by(self, old: Sequence[_Item], new: Sequence[_Item], key: Callable[[Model, _Item], Hashable]) -> None:
        """Those with one key pair up in order, if both models have as many. The key None matches nothing."""
        checkpoint()
        groups: dict[Hashable, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        ours, theirs = self._unpaired(old, new)
        for item in ours:
            groups[key(self._reference, item)][0].append(item.id)
        for item in theirs:
            groups[key(self._other, item)][1].append(item.id)
        for shared, (first, second) in groups.items():
            if shared is not None and len(first) == len(second):
                self._pair_all(zip(first, second, strict=True))

    def _result_key(self, model: Model, op: Op) -> Hashable:
        result = op.output if model is self._reference or op.output is None else self.ids.get(op.output)
        return None if result is None else (op.kind, result)

    def _follow_dataflow(self, old: Subgraph, new: Subgraph) -> None:
        """Pairs ops that read the same results and constants, in whatever order the files have them."""
        waiting: dict[Hashable, list[Op]] = defaultdict(list)
        for op in reversed(self._unpaired(old.ops, new.ops)[0]):
            waiting[op.label, _constants_key(self._reference, op), *_computed_inputs(self._reference, op)].append(op)
        for op in new.ops if waiting else ():
            checkpoint()
            if op.id not in self.ids:
                sources = map(self.ids.get, _computed_inputs(self._other, op))
                if twins := waiting.get((op.label, _constants_key(self._other, op), *sources)):
                    self._pair_all([(twins.pop().id, op.id)])
            if op.id in self.ids:
                self._pair_operands(self._reference.ops[self.ids[op.id]], op)

    def _pair_state(self, old: Op, new: Op) -> None:
        """Variables and intermediates are no op's results."""
        self._pair_all(zip(old.intermediates or (), new.intermediates or (), strict=False))
        for slot in range(len(new.inputs)):
            ours, theirs = self._reference.operand(old, slot), self._other.operand(new, slot)
            if ours and theirs and ours.is_variable and theirs.is_variable:
                self._pair_all([(ours.id, theirs.id)])

    def _pair_runs(self, old: list[Op], new: list[Op]) -> None:
        """Where one model has more ops of a kind, the longest runs of like ops decide."""
        keys = [_shape_key(self._reference, op) for op in old], [_shape_key(self._other, op) for op in new]
        for first, second, length in SequenceMatcher(None, *keys).get_matching_blocks():
            self._pair_all((old[first + n].id, new[second + n].id) for n in range(length))

    def _pair_operands(self, old: Op, new: Op) -> None:
        self._pair_all(zip(old.outputs, new.outputs, strict=False))
        for slot in range(min(len(old.inputs), len(new.inputs))):
            ours, theirs = weights_of(self._reference).of(old, slot), weights_of(self._other).of(new, slot)
            if ours and theirs:
                self._pair_all([(ours.id, theirs.id)])


def _computed_inputs(model: Model, op: Op) -> list[int]:
    constants = weights_of(model).behind
    return [t for t in op.inputs if t is not None and t not in constants and not model.tensors[t].is_variable]


def _constants_key(model: Model, op: Op) -> Hashable:
    """It tells like layers apart, even if a file without names has them in another order."""
    weights = (weights_of(model).of(op, slot) for slot in range(len(op.inputs)))
    buffers = [weight.tensor.buffer.data for weight in weights if weight and weight.tensor.buffer]
    return (op.label, *(data[:: data.size // _GLIMPSE + 1].tobytes() for data in buffers)) if buffers else None


def _shape_key(model: Model, op: Op) -> Hashable:
    slots = kind_of(op).filter
    tensors = model.operand(op, slots.weights) if slots else None, model.result(op)
    return op.label, *(tensor and tensor.shape for tensor in tensors)


def _renumbered(other: Model, ids: dict[int | None, int]) -> Model:
    def mapped(operands: TensorIds) -> TensorIds:
        return tuple(ids.get(tensor) for tensor in operands)

    def renumbered(tensor: Tensor) -> Tensor:
        quantization = tensor.quantization
        if quantization and (details := quantization.details):
            details = replace(details, scales=ids.get(details.scales), zero_points=ids.get(details.zero_points))
            quantization = replace(quantization, details=details)
        return replace(tensor, id=ids[tensor.id], quantization=quantization)

    def rewired(op: Op) -> Op:
        intermediates = op.intermediates and mapped(op.intermediates)
        return replace(
            op,
            id=ids[op.id],
            inputs=mapped(op.inputs),
            outputs=mapped(op.outputs),
            intermediates=intermediates,
        )

    graphs = tuple(
        replace(
            graph,
            tensors=tuple(map(renumbered, graph.tensors)),
            ops=tuple(map(rewired, graph.ops)),
            inputs=tuple(ids[tensor] for tensor in graph.inputs),
            outputs=tuple(ids[tensor] for tensor in graph.outputs),
        )
        for graph in other.subgraphs
    )
    signatures = tuple(
        replace(
            signature,
            inputs=tuple((name, ids[tensor]) for name, tensor in signature.inputs),
            outputs=tuple((name, ids[tensor]) for name, tensor in signature.outputs),
        )
        for signature in other.signatures
    )
    model = replace(other, subgraphs=graphs, signatures=signatures)
    object.__setattr__(model, "origin", other.origin)  # ids are not in the file, so it is still that file
    return model
