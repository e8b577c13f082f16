"""Collects changes to a model, and makes the new model that shares everything else with the old."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from sparsescope.model.graph import Model, Op, Options, Subgraph
from sparsescope.model.kinds import needed_version
from sparsescope.model.metadata import carry_over
from sparsescope.model.tensor import Tensor
from sparsescope.model.weights import weights_of


class Edit:
    """`model` stays as it was; `op` and `tensor` give the versions with the changes so far."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.dropped_metadata: list[str] = []
        self._tensors: dict[int, Tensor] = {}
        self._ops: dict[int, Op] = {}
        self._new_tensors: dict[int, list[int]] = defaultdict(list)
        self._before: dict[int, list[int]] = defaultdict(list)
        self._after: dict[int, list[int]] = defaultdict(list)
        self._removed: set[int] = set()
        self._ids = count(max([-1, *model.tensors, *model.ops]) + 1)
        self._names: set[str] | None = None

    def tensor(self, tensor_id: int) -> Tensor:
        return self._tensors.get(tensor_id) or self.model.tensors[tensor_id]

    def op(self, op_id: int) -> Op:
        return self._ops.get(op_id) or self.model.ops[op_id]

    def set_tensor(self, tensor: Tensor) -> None:
        self._tensors[tensor.id] = tensor

    def set_op(self, op: Op) -> None:
        self._ops[op.id] = op

    def set_input(self, op: Op, slot: int, tensor: Tensor) -> None:
        self.set_op(self.op(op.id).with_input(slot, tensor.id))

    def add_tensor(self, beside: Op, like: Tensor, name: str, **changes: Any) -> Tensor:
        """A copy of `like` in the subgraph of an op, with a new id and a name that no other tensor has."""
        if self._names is None:
            self._names = {tensor.name for tensor in self.model.tensors.values()}
        new_id = next(self._ids)
        while name in self._names:
            name = f"{name}_{new_id}"
        self._names.add(name)
        tensor = replace(like, id=new_id, name=name, has_name=True, index=None, **changes)
        self._tensors[new_id] = tensor
        self._new_tensors[self.model.places[beside.id][0]].append(new_id)
        return tensor

    def add_op(
        self,
        beside: Op,
        kind: str,
        sources: Sequence[Tensor],
        result: Tensor,
        *,
        options: Options | None = None,
        custom_code: str | None = None,
        after: bool = False,
        first: bool = False,
    ) -> None:
        """An op of one output, just before (or after) an op of the model, and last (or first) of those added there."""
        op = Op(
            next(self._ids),
            kind,
            tuple(source.id for source in sources),
            (result.id,),
            options,
            custom_code=custom_code,
        )
        self._ops[op.id] = op
        added = (self._after if after else self._before)[beside.id]
        added.insert(0 if first else len(added), op.id)

    def remove(self, item: Op | Tensor) -> None:
        self._removed.add(item.id)

    def finish(self) -> Model:
        """The changed model, less the constants that the changes left unread."""
        if not (self._tensors or self._ops or self._removed):
            return self.model
        graphs = tuple(self._subgraph(number, graph) for number, graph in enumerate(self.model.subgraphs))
        changed = self._with_true_versions(replace(self.model, subgraphs=graphs, op_codes=()))
        model, self.dropped_metadata = carry_over(self.model, changed)
        return model

    def _with_true_versions(self, model: Model) -> Model:
        """Gives each op that the changes touched the version that it now needs."""
        is_untouched = self._tensors.keys().isdisjoint
        touched = (op for op in model.ops.values() if op.id in self._ops or not is_untouched(op.inputs + op.outputs))
        versions = {op.id: version for op in touched if (version := needed_version(model, op)) != op.version}
        if not versions:
            return model
        # A converter gives all ops of a kind the highest version among them, whose reason may now be gone.
        stale = {self.model.ops[op_id].code for op_id in versions if op_id in self.model.ops}
        versions |= {op.id: needed_version(model, op) for op in model.ops.values() if op.code in stale}

        def renewed(op: Op) -> Op:
            return op if versions.get(op.id, op.version) == op.version else replace(op, version=versions[op.id])

        return replace(model, subgraphs=tuple(replace(g, ops=tuple(map(renewed, g.ops))) for g in model.subgraphs))

    def _subgraph(self, number: int, graph: Subgraph) -> Subgraph:
        op_ids = [
            op_id
            for op in graph.ops
            for op_id in (*self._before.get(op.id, ()), op.id, *self._after.get(op.id, ()))
            if op_id not in self._removed
        ]
        ops = self._without_orphans(graph, [self.op(op_id) for op_id in op_ids])
        tensor_ids = [*(tensor.id for tensor in graph.tensors), *self._new_tensors[number]]
        tensors = [self.tensor(tensor_id) for tensor_id in tensor_ids if tensor_id not in self._removed]
        return replace(graph, tensors=tuple(tensors), ops=tuple(ops))

    def _without_orphans(self, graph: Subgraph, ops: list[Op]) -> list[Op]:
        """Drops the constants, and the ops that prepared them, that lost their last reader."""
        model, constants = self.model, weights_of(self.model).behind
        reads = Counter(tensor for op in ops for tensor in op.inputs)
        producers = {op.output: op for op in ops}
        # A result that nothing ever read goes with its DENSIFY, once that has nothing sparse to unpack.
        idle = [op.output for op in ops if op.kind == "DENSIFY" and not self._unpacks_sparse(op)]
        suspects = [tensor.id for tensor in graph.tensors if tensor.id in constants and tensor.id in model.readers]
        suspects += [tensor for tensor in idle if tensor is not None]
        for tensor in suspects:
            if reads[tensor] or tensor in model.exposed or tensor in self._removed:
                continue
            self._removed.add(tensor)
            if producer := producers.get(tensor):
                self._removed.add(producer.id)
                reads.subtract(producer.inputs)
                suspects += [source for source in producer.inputs if source in constants and source is not None]
        return [op for op in ops if op.id not in self._removed]

    def _unpacks_sparse(self, op: Op) -> bool:
        source = op.input(0)
        return source is not None and self.tensor(source).is_sparse
