"""Tells the extents that are fixed from those that follow the size of the input, by trying two sizes."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, TypeVar

from sparsescope.model import Model, Op, Tensor
from sparsescope.model.kinds.shaped import ShapedOp, SomeShapes, Unknown
from sparsescope.model.shapes import MOST_FOLDED, Shapes, infer
from sparsescope.model.weights import weights_of
from sparsescope.sparse.layout import Array, Shape

# Sizes to try for a free first axis and for the other free axes. A model may refuse some, as too short or too long.
_TRIAL_SIZES = ((2, 64), (3, 5), (5, 224), (3, 256), (2, 2))
_Result = TypeVar("_Result")


class _Trial(NamedTuple):
    shapes: Mapping[int, Shape]
    values: Mapping[int, Array]


class Extents:
    """`first` and `second` hold each tensor's shape in the two trials. An extent that nothing fixes is -1 in one."""

    def __init__(self, model: Model) -> None:
        self._model, self._constants = model, weights_of(model).stored
        first, second = _two_trials(model)
        self.first, self.second, self.values = first.by_id, second.by_id, first.values
        if unknown := first.unknown | second.unknown:
            stored = [model.tensors[tensor] for tensor in unknown]
            self.first = {**first.by_id, **{tensor.id: tensor.shape for tensor in stored}}
            self.second = {**second.by_id, **{tensor.id: _declared(tensor) for tensor in stored}}
        self._trials = [_Trial(self.first, first.values)]
        if second is not first or self.first != self.second:
            self._trials.append(_Trial(self.second, second.values))

    def in_first_trial(self, op: Op) -> ShapedOp:
        return ShapedOp(op, self._model.tensors, self.first, self.values, self)

    def in_each_trial(self, rule: Callable[[ShapedOp], _Result], op: Op) -> list[_Result]:
        return [rule(ShapedOp(op, self._model.tensors, shapes, values, self)) for shapes, values in self._trials]

    def constant(self, tensor: int) -> Array:
        weight = self._constants.get(tensor)
        if weight is None or weight.tensor.is_sparse or weight.tensor.elements > MOST_FOLDED:
            raise Unknown
        return weight.values()

    def call(self, subgraph: int, arguments: SomeShapes) -> SomeShapes:
        raise Unknown

    def results_of(self, subgraph: int) -> list[Tensor]:
        raise Unknown


def _declared(tensor: Tensor) -> Shape:
    return tensor.dynamic_shape if len(tensor.dynamic_shape) == len(tensor.shape) else (-1,) * len(tensor.shape)


def _two_trials(model: Model) -> tuple[Shapes, Shapes]:
    fitting: list[Shapes] = []
    refused: list[Shapes] = []
    for trial in _trials(model):
        (refused if trial.misfit else fitting).append(trial)
        if len(fitting) == 2:
            break
    best = fitting + sorted(refused, key=lambda trial: len(trial.unknown))
    return best[0], best[:2][-1]


def _trials(model: Model) -> Iterator[Shapes]:
    yield infer(model)
    inputs = [model.tensors[tensor] for graph in model.subgraphs for tensor in graph.inputs]
    free = [tensor for tensor in inputs if min(_declared(tensor), default=0) < 0]
    for batch, length in _TRIAL_SIZES if free else ():
        yield infer(model, {tensor.id: _resized(tensor, batch, length) for tensor in free})


def _resized(tensor: Tensor, batch: int, length: int) -> Shape:
    """A free extent never stays as it is stored, or it would pass for a fixed one."""
    sizes = [batch, *[length] * (len(tensor.shape) - 1)]
    extents = zip(tensor.shape, _declared(tensor), sizes, strict=True)
    return tuple(stored if declared >= 0 else size * (1 + (size == stored)) for stored, declared, size in extents)
