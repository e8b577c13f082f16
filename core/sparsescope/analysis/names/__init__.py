"""A short, unique layer name for every op and weight, and a place in a tree of modules."""

import re
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

from sparsescope.analysis.names.naming import Naming
from sparsescope.analysis.names.spelling import LONGEST
from sparsescope.analysis.names.tree import Module, Path, grow
from sparsescope.model import Model, Op, Tensor
from sparsescope.model.weights import Weight, weights_of

__all__ = ["LONGEST", "Module", "Names", "inherit", "names_of", "op_place"]

_SUBGRAPH = re.compile(r"@\d+")


class Names:
    """No two ops have the same name, and no two weights unless subgraphs share them."""

    def __init__(self, model: Model) -> None:
        naming = Naming(model)
        if lineage := _lineages.get(model):
            earlier = names_of(lineage.source)
            naming.keep(earlier._names, earlier._modules, lineage.first_new_id)
        else:
            naming.read_raw_names()
        naming.name_the_rest()
        self._names: dict[int, str] = naming.names
        self._modules: dict[int, Path] = naming.modules
        # The model itself is not held, or it would never be forgotten.
        self._ops = model.ops
        self._producers = model.producers
        self._weights = weights_of(model).behind

    def op(self, op: Op) -> str:
        return self._names[op.id]

    def weight(self, weight: Weight | int) -> str:
        """Takes a weight, or the id of its tensor, stored or as DENSIFY or DEQUANTIZE gives it."""
        return self._names[self._weights[weight].id if isinstance(weight, int) else weight.id]

    def tensor(self, tensor: Tensor) -> str:
        """A weight's name, or that of the op that makes the tensor. Inputs and state keep their raw names."""
        if tensor.id in self._weights:
            return self.weight(tensor.id)
        return self.op(self._producers[tensor.id]) if tensor.id in self._producers else tensor.label

    def selectors(self, tensor: Tensor) -> set[str]:
        """What picks a tensor: its layer name, each layer or module above that, and these without an `@`."""
        weight, name = self._weights.get(tensor.id), self.tensor(tensor)
        ops = [use.op for use in weight.uses] if weight else [op] if (op := self._producers.get(tensor.id)) else []
        if not ops:
            return {name} if weight else set()
        paths = [name.split("/"), _SUBGRAPH.sub("", name).split("/"), *(self._modules[op.id] for op in ops)]
        return {"/".join(path[: depth + 1]) for path in paths for depth in range(len(path))}

    def module_of(self, op: Op) -> Path:
        """The path of the module that has this op among its `ops`."""
        return self._modules[op.id]

    @cached_property
    def root(self) -> Module:
        """The ops of all subgraphs. Signatures that run the same layers share their modules."""
        return grow((op, self._modules[op.id]) for op in self._ops.values())


class _Lineage(NamedTuple):
    source: Model
    # An edit may reuse the highest ids once their owners are gone, so ids from here on are not the source's.
    first_new_id: int


_known: WeakKeyDictionary[Model, Names] = WeakKeyDictionary()
_lineages: WeakKeyDictionary[Model, _Lineage] = WeakKeyDictionary()


def names_of(model: Model) -> Names:
    if model not in _known:
        _known[model] = Names(model)
    return _known[model]


def inherit(new: Model, old: Model) -> None:
    """Lets an edited model keep its names. None is worked out yet, and only the first model of a chain is held."""
    if new is not old:
        free = max([-1, *old.tensors, *old.ops]) + 1
        source, first_new_id = _lineages.get(old, (old, free))
        _lineages[new] = _Lineage(source, min(free, first_new_id))


def op_place(model: Model, op: Op) -> str:
    """Names an op for a message, such as "conv2d_1, op 3 (CONV_2D)"."""
    return f"{names_of(model).op(op)}, {model.op_label(op)}"
