"""A short, unique layer name for every op and weight, and a place in a tree of modules."""

from functools import cached_property
from weakref import WeakKeyDictionary

from sparsescope.analysis.names.tree import Module, Path, grow
from sparsescope.model import Model, Op
from sparsescope.model.weights import Weight, weights_of
from sparsescope.text import printable

__all__ = ["LONGEST", "Module", "Names", "names_of"]

LONGEST = 48


class Names:
    def __init__(self, model: Model) -> None:
        self._ops = tuple(model.ops.values())
        self._names: dict[int, str] = {}
        self._modules: dict[int, Path] = {}
        self._taken: set[str] = set()
        for op in self._ops:
            result = model.result(op)
            parts = printable(result.name if result else "").split(";")[0].split("/")[-4:]
            self._modules[op.id] = tuple(parts[:-1])
            self._claim(op.id, "/".join(parts) or op.kind.lower())
        for weight in weights_of(model):
            layer = self._names[weight.uses[0].op.id] if weight.uses else "constant"
            self._claim(weight.id, f"{layer}/constant")

    def _claim(self, item: int, wanted: str) -> None:
        name = wanted[-LONGEST:]
        if name in self._taken:
            name = f"{name}.{item}"[-LONGEST:]
        self._taken.add(name)
        self._names[item] = name

    def op(self, op: Op) -> str:
        return self._names[op.id]

    def weight(self, weight: Weight | int) -> str:
        return self._names[weight if isinstance(weight, int) else weight.id]

    def module_of(self, op: Op) -> Path:
        """The path of the module that has this op among its `ops`."""
        return self._modules[op.id]

    @cached_property
    def root(self) -> Module:
        return grow((op, self._modules[op.id]) for op in self._ops)


_known: WeakKeyDictionary[Model, Names] = WeakKeyDictionary()


def names_of(model: Model) -> Names:
    if model not in _known:
        _known[model] = Names(model)
    return _known[model]
