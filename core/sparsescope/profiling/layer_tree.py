"""A model's modules, ops and constants as one tree, in which each constant stands once."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from sparsescope.analysis.names import Module, names_of
from sparsescope.analysis.names.tree import grow
from sparsescope.analysis.zeros import WeightSummary
from sparsescope.model import Model, Op
from sparsescope.model.kinds import called_subgraphs
from sparsescope.model.weights import weights_of
from sparsescope.progress import checkpoint
from sparsescope.text import printable


class Totals(NamedTuple):
    """`zeros` is among the `values` of matrices and filters, so that biases and shapes do not blur it."""

    bytes: int = 0
    zeros: int = 0
    values: int = 0

    @property
    def sparsity(self) -> float | None:
        return self.zeros / self.values if self.values else None


@dataclass(frozen=True, slots=True, eq=False)
class Node:
    """A module, an op or a constant. `name` is its layer name, and `title` the part of that below its parent.

    `ops` and `weights` are the ids of all that it holds, in the order of execution.
    """

    name: str
    title: str
    totals: Totals
    ops: tuple[int, ...] = ()
    weights: tuple[int, ...] = ()
    children: tuple["Node", ...] = ()
    op: Op | None = None
    weight: WeightSummary | None = None
    # For a module in a model with several signatures, the title of the one that it is under.
    signature: str = ""

    @property
    def is_module(self) -> bool:
        return self.op is None and self.weight is None

    @property
    def is_signature(self) -> bool:
        return bool(self.signature) and self.signature == self.name

    @property
    def key(self) -> int | str:
        """The same for this node in any model that passes make of this one."""
        if self.op or self.weight:
            return self.op.id if self.op else self.weights[0]
        return f"{self.signature}\n{self.name}" if self.signature else self.name

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()


def layer_tree(model: Model, summaries: Mapping[int, WeightSummary]) -> Node:
    """A shared constant is under its first reader. Ops that only unpack a constant are left out.

    Of several signatures, each has a branch of its own, since no one run takes the time of them all.
    """
    builder, names, owners = _Builder(model, summaries), names_of(model), _signatures_by_subgraph(model)
    branches: dict[str, list[Op]] = {}
    for number, graph in enumerate(model.subgraphs):
        branches.setdefault(owners.get(number, ""), []).extend(graph.ops)
    nodes = []
    for signature, ops in branches.items():
        inside = builder.contents(grow((op, names.module_of(op)) for op in ops), signature)
        nodes += [_joined(signature, signature, inside, signature)] if signature and inside else inside
    return _joined("", "", [*nodes, *builder.unread_constants()])


def _signatures_by_subgraph(model: Model) -> dict[int, str]:
    """The first signature that runs each subgraph, if there are several to tell apart."""
    owners = {s.subgraph: f"signature {printable(s.key or str(s.subgraph))}" for s in reversed(model.signatures)}
    if len(owners) < 2:
        return {}
    reached = sorted(owners)
    for caller in reached:
        for _, called in (call for op in model.subgraphs[caller].ops for call in called_subgraphs(op)):
            if called not in owners and 0 <= called < len(model.subgraphs):
                owners[called] = owners[caller]
                reached.append(called)
    return owners


class _Builder:
    def __init__(self, model: Model, summaries: Mapping[int, WeightSummary]) -> None:
        self._model, self._names, self._weights = model, names_of(model), weights_of(model)
        self._unplaced = dict(summaries)
        self._buffers: set[object] = set()
        self._ops = {op.id: self._op(op) for op in model.ops.values() if op.output not in self._weights.behind}

    def contents(self, module: Module, signature: str) -> list[Node]:
        nodes = [self._ops[op.id] for op in module.ops if op.id in self._ops]
        callers = {node.name.partition("@")[0]: node for node in nodes if node.op and any(called_subgraphs(node.op))}
        bodies: dict[Node, Node] = {}
        for child in module.children:
            inside = self.contents(child, signature)
            name = "/".join(child.path)
            if name in callers and inside:
                bodies[callers[name]] = _joined(name, "↳ its body", inside, signature)
            elif len(inside) > 1:
                nodes.append(_joined(name, child.name, inside, signature))
            else:
                nodes += (_retitled(node, f"{child.name}/{node.title}", module) for node in inside)
        nodes.sort(key=self._place)
        return [each for node in nodes for each in (node, bodies.get(node)) if each]

    def _place(self, node: Node) -> tuple[int, int]:
        """That of its middle op, since a module's first may only fetch a variable at the very start."""
        places = sorted(self._model.places[op] for op in node.ops)
        own = [place for place in places if place[0] == places[0][0]]
        return own[len(own) // 2]

    def unread_constants(self) -> list[Node]:
        return [self._constant(summary, "") for summary in self._unplaced.values()]

    def _op(self, op: Op) -> Node:
        checkpoint()
        name, read = self._names.op(op), (self._weights.of(op, slot) for slot in range(len(op.inputs)))
        own = (self._unplaced.pop(weight.id, None) for weight in read if weight)
        constants = tuple(self._constant(summary, name) for summary in own if summary)
        title = _below(name, "/".join(self._names.module_of(op)))
        weights = tuple(weight for constant in constants for weight in constant.weights)
        return Node(name, title, _sum(constants), (op.id,), weights, constants, op)

    def _constant(self, summary: WeightSummary, layer: str) -> Node:
        weight, name = summary.weight, self._names.weight(summary.weight)
        stored = [tensor for tensor in (weight.tensor, weight.scales, weight.zero_points) if tensor]
        size = sum(tensor.stored_bytes for tensor in stored if tensor.buffer not in self._buffers)
        is_counted = summary.is_layer and weight.tensor.buffer not in self._buffers
        self._buffers.update(tensor.buffer for tensor in stored)
        totals = Totals(size, summary.zeros or 0, weight.tensor.elements) if is_counted else Totals(size)
        title = "weights" if name == layer else _below(name, layer)
        return Node(name, title, totals, weights=(weight.id,), weight=summary)


def _below(name: str, parent: str) -> str:
    """A name that is its module's own is known by its last part."""
    return name.rpartition("/")[2] if name == parent else name.removeprefix(f"{parent}/")


def _retitled(node: Node, module_title: str, parent: Module) -> Node:
    """For a node that takes the place of a module that held nothing else."""
    title = module_title if node.is_module else _below(node.name, "/".join(parent.path))
    return replace(node, title=title)


def _joined(name: str, title: str, children: list[Node], signature: str = "") -> Node:
    ops = tuple(op for child in children for op in child.ops)
    weights = tuple(weight for child in children for weight in child.weights)
    return Node(name, title, _sum(tuple(children)), ops, weights, tuple(children), signature=signature)


def _sum(nodes: tuple[Node, ...]) -> Totals:
    return Totals(*map(sum, zip(*(node.totals for node in nodes), strict=True)))
