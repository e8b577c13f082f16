"""The shapes that tensors have when the model runs, worked out from its inputs by each op's rule.

Stored shapes cannot be trusted for this: converters write 1 for every extent that they do not know.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from sparsescope.errors import TensorError
from sparsescope.model.dtypes import DType
from sparsescope.model.graph import Model, Op
from sparsescope.model.kinds import kind_of
from sparsescope.model.kinds.shaped import DAMAGE, FoldRule, ShapedOp, ShapeRule, SomeShapes, Unfit, Unknown
from sparsescope.model.tensor import Tensor
from sparsescope.progress import checkpoint
from sparsescope.sparse.layout import Array, Shape

# Values are read and folded only up to this many elements.
MOST_FOLDED = 256
_FOLDED_TYPES = frozenset(dtype for dtype in DType if dtype.is_integer and not dtype.is_packed) | {
    DType.BOOL,
    DType.FLOAT32,
}
_HIGHEST_RANK = 32
_LARGEST_EXTENT = 2**31 - 1
# These bound the work on subgraphs that call each other.
_MOST_RUNS_OF_A_SUBGRAPH = 6
_DEEPEST_CALL = 32
_OPS_PER_CHECKPOINT = 256


class Misfit(NamedTuple):
    """An op that cannot accept its inputs. `reason` calls it "it"."""

    op: Op
    reason: str


@dataclass(frozen=True, slots=True, eq=False)
class Shapes:
    """All by tensor id. A subgraph that runs at several shapes keeps only what is the same in every run."""

    # Every tensor's shape: the stored one for those in `unknown`.
    by_id: Mapping[int, Shape]
    unknown: frozenset[int]
    # The small results of ops that depend only on constants and on shapes.
    values: Mapping[int, Array]
    # The first one met. What depends on it is unknown.
    misfit: Misfit | None

    def of(self, tensor: Tensor | int) -> Shape:
        return self.by_id[tensor if isinstance(tensor, int) else tensor.id]


_at_stored_inputs: WeakKeyDictionary[Model, Shapes] = WeakKeyDictionary()


def infer(model: Model, input_shapes: Mapping[int, Shape] | None = None) -> Shapes:
    """`input_shapes` is by tensor id, for the inputs of any signature. The others keep their stored shapes."""
    if input_shapes:
        return _Inference(model).finish(input_shapes)
    if model not in _at_stored_inputs:
        _at_stored_inputs[model] = _Inference(model).finish({})
    return _at_stored_inputs[model]


def stale(model: Model) -> list[Tensor]:
    """Tensors whose stored shape is not their true one, which matters to a runtime that trusts the file."""
    shapes = infer(model).by_id
    return [tensor for tensor in model.tensors.values() if shapes[tensor.id] != tensor.shape]


class _Findings(NamedTuple):
    """What is known of one subgraph's tensors."""

    shapes: dict[int, Shape]
    values: dict[int, Array]

    def common(self, other: "_Findings") -> "_Findings":
        shapes = {t: shape for t, shape in self.shapes.items() if other.shapes.get(t) == shape}
        values = {t: v for t, v in self.values.items() if t in other.values and np.array_equal(v, other.values[t])}
        return _Findings(shapes, values)


class _Inference:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._inputs = {tensor for graph in model.subgraphs for tensor in graph.inputs}
        self._constants: dict[int, Array] = {}
        self._possible: set[Shape] = set()
        self._findings: dict[int, _Findings] = {}
        # What each subgraph returned, by the shapes that it was given.
        self._returned: dict[int, dict[tuple[Shape | None, ...], SomeShapes]] = {}
        self._running: list[int] = []
        self._put_off: set[int] = set()
        self._misfit: Misfit | None = None

    def finish(self, input_shapes: Mapping[int, Shape]) -> Shapes:
        model = self._model
        entries = {0, *(signature.subgraph for signature in model.signatures)}
        with np.errstate(all="ignore"):
            for number in sorted(range(len(model.subgraphs)), key=lambda number: number not in entries):
                if number in entries or number not in self._findings:
                    inputs = model.subgraphs[number].inputs
                    self.call(number, [tuple(map(int, input_shapes.get(t, model.tensors[t].shape))) for t in inputs])
            self._run_put_off()
        known = {t: shape for found in self._findings.values() for t, shape in found.shapes.items()}
        values = {t: value for found in self._findings.values() for t, value in found.values.items()}
        unknown = frozenset(model.tensors.keys() - known.keys())
        return Shapes(known | {t: model.tensors[t].shape for t in unknown}, unknown, values, self._misfit)

    def constant(self, tensor: int) -> Array:
        if tensor not in self._constants:
            self._constants[tensor] = self._read(self._model.tensors[tensor])
        return self._constants[tensor]

    def results_of(self, subgraph: int) -> list[Tensor]:
        return [self._model.tensors[tensor] for tensor in self._model.subgraphs[subgraph].outputs]

    def call(self, subgraph: int, arguments: SomeShapes) -> SomeShapes:
        if not 0 <= subgraph < len(self._model.subgraphs):
            raise Unfit(f"it runs subgraph {subgraph}, which the model lacks")
        graph = self._model.subgraphs[subgraph]
        if len(arguments) != len(graph.inputs):
            raise Unfit(f"it gives {len(arguments)} inputs to a subgraph that takes {len(graph.inputs)}")
        if subgraph in self._running or len(self._running) >= _DEEPEST_CALL:
            self._put_off.add(subgraph)
            return [None] * len(graph.outputs)
        returned, given = self._returned.setdefault(subgraph, {}), tuple(arguments)
        if given not in returned and len(returned) >= _MOST_RUNS_OF_A_SUBGRAPH:
            given = (None,) * len(given)
        if given not in returned:
            self._running.append(subgraph)
            found = self._run(subgraph, given)
            self._running.pop()
            returned[given] = [found.shapes.get(tensor) for tensor in graph.outputs]
            self._findings[subgraph] = found.common(self._findings[subgraph]) if subgraph in self._findings else found
        return returned[given]

    def _run_put_off(self) -> None:
        """A call that was not followed may have any shapes, so its subgraph keeps only what holds for all."""
        while self._put_off:
            number = self._put_off.pop()
            self.call(number, [None] * len(self._model.subgraphs[number].inputs))

    def _run(self, number: int, arguments: SomeShapes) -> _Findings:
        model, graph = self._model, self._model.subgraphs[number]
        given: dict[int, Shape | None] = {t.id: t.shape for t in graph.tensors if t.id not in model.producers}
        given.update(zip(graph.inputs, arguments, strict=True))
        found = _Findings({t: s for t, s in given.items() if s is not None and self._is_possible(s)}, {})
        for position, op in enumerate(graph.ops):
            if position % _OPS_PER_CHECKPOINT == 0:
                checkpoint()
            kind = kind_of(op)
            if kind.shape is not None:
                shaped = ShapedOp(op, model.tensors, found.shapes, found.values, self)
                has_shapes = self._apply(kind.shape, shaped, found)
                if has_shapes and kind.fold and (kind.folds_from_shape or not self._reads_live_data(op, found)):
                    self._fold(kind.fold, shaped, found)
        return found

    def _reads_live_data(self, op: Op, found: _Findings) -> bool:
        """True of most ops, and much quicker than trying to fold them."""
        producers = self._model.producers
        return any(tensor in producers and tensor not in found.values for tensor in op.inputs)

    def _apply(self, rule: ShapeRule, shaped: ShapedOp, found: _Findings) -> bool:
        """Notes the shapes of an op's results, and says whether its rule gave any."""
        try:
            results = rule(shaped)
            for tensor, shape in zip(shaped.op.outputs, results, strict=False):
                if tensor is not None and shape is not None and tensor not in self._model.overwritten:
                    if shape not in self._possible and not self._is_possible(shape):
                        raise Unfit("its result would have a negative extent, or be too large")
                    found.shapes[tensor] = shape
        except Unknown:
            return False
        except (Unfit, *DAMAGE) as error:
            reason = str(error) if isinstance(error, Unfit) else "its operands or options are not of the form it takes"
            self._misfit = self._misfit or Misfit(shaped.op, reason)
            return False
        return True

    def _is_possible(self, shape: Shape) -> bool:
        if shape not in self._possible:
            if len(shape) > _HIGHEST_RANK or not all(0 <= extent <= _LARGEST_EXTENT for extent in shape):
                return False
            self._possible.add(shape)
        return True

    def _fold(self, rule: FoldRule, shaped: ShapedOp, found: _Findings) -> None:
        results = []
        for tensor in shaped.op.outputs:
            if (
                tensor is None
                or tensor not in found.shapes
                or not _is_foldable(shaped.tensors[tensor], found.shapes[tensor])
            ):
                return
            results.append(shaped.tensors[tensor])
        if not results or shaped.option("fused_activation_function", "NONE") != "NONE":
            return
        try:
            folded = rule(shaped)
            for result, value in zip(results, folded if isinstance(folded, list) else [folded], strict=True):
                value = np.asarray(value).astype(result.dtype.numpy).reshape(found.shapes[result.id])
                value.setflags(write=False)
                found.values[result.id] = value
        except (Unknown, Unfit, *DAMAGE):  # such as an index out of range, which is for the runtime to refuse
            pass

    def _read(self, tensor: Tensor) -> Array:
        if tensor.id in self._model.producers or tensor.id in self._inputs or tensor.is_variable or tensor.is_sparse:
            raise Unknown
        if not self._is_possible(tensor.shape) or not _is_foldable(tensor, tensor.shape):
            raise Unknown
        try:
            return tensor.values() if tensor.elements else np.zeros(tensor.shape, tensor.dtype.numpy)
        except TensorError:
            raise Unknown from None


def _is_foldable(tensor: Tensor, shape: Shape) -> bool:
    # An empty tensor can have huge extents, which NumPy would still loop over or allocate for.
    size = math.prod(shape) or math.prod(extent or 1 for extent in shape)
    return size <= MOST_FOLDED and tensor.dtype in _FOLDED_TYPES and not tensor.is_quantized
