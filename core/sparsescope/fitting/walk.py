"""Steps a source and its changed copy through their layers side by side, posing each layer's problem in a child."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from sparsescope.data.input_roles import is_mask
from sparsescope.data.values import converted
from sparsescope.fitting.calibration import Calibration
from sparsescope.fitting.goals import Goal
from sparsescope.fitting.layer import Layer, layer_of
from sparsescope.fitting.rows import Reading
from sparsescope.fitting.walker import Advance, Question, Walker
from sparsescope.isolation import Remote, remote
from sparsescope.model import DType, Model, Op, Tensor
from sparsescope.model.pieces import has_state, piece
from sparsescope.model.weights import weights_of
from sparsescope.progress import checkpoint
from sparsescope.runner.engines import Engine
from sparsescope.runner.programs import program_of, time_limit

# A solver's time follows the size of a layer, not the multiply-adds of the model.
_SOLVER_SECONDS = 1800


class _Stream:
    """How far one model has been run, and which of its tensors have been refitted."""

    def __init__(self, model: Model, subgraph: int, number: int) -> None:
        self.model, self.refitted, self._number = model, dict[int, Tensor](), number
        graph, constants = model.subgraphs[subgraph], weights_of(model).behind
        self.inputs = list(graph.inputs)
        self._ops = [op for op in graph.ops if op.output not in constants]
        self._places = {op.id: place for place, op in enumerate(self._ops)}
        self._last_read = {
            tensor: place
            for place, op in enumerate(self._ops)
            for tensor in op.inputs
            if tensor is not None and tensor not in constants and not model.tensors[tensor].is_variable
        }
        self._reached = 0
        # Handles and lists cannot pass from one piece to the next, so such a model runs whole each time.
        self._runs_whole = any(tensor.dtype in (DType.RESOURCE, DType.VARIANT) for tensor in graph.tensors)

    def is_known_before(self, op: Op, tensor: int) -> bool:
        producer = self.model.producers.get(tensor)
        return tensor in self.inputs or (
            producer is not None and self._places.get(producer.id, len(self._ops)) < self._places[op.id]
        )

    def advance_to(self, op: Op, wanted: list[int]) -> Advance | None:
        place = self._places[op.id]
        ops = self._ops if self._runs_whole else self._ops[self._reached : place]
        self._reached = place
        made = {tensor for step in ops for tensor in step.outputs if tensor is not None}
        kept = (
            {*self.inputs, *wanted} if self._runs_whole else {t for t, last in self._last_read.items() if last >= place}
        )
        read = (tensor for step in ops for tensor in step.inputs if tensor is not None and tensor in self._last_read)
        inputs, outputs = [tensor for tensor in dict.fromkeys(read) if tensor not in made], sorted(made & kept)
        if not outputs:
            return None
        part = piece(self.model, ops, inputs, outputs, self.refitted.values())
        return Advance(self._number, program_of(part, Engine.XNNPACK), inputs, outputs, kept, has_state(part))


class Walk:
    """Layers must be posed in the order of execution."""

    def __init__(self, calibration: Calibration, models: list[Model], walker: Remote[Walker]) -> None:
        self.walker, self._calibration = walker, calibration
        self._streams = [_Stream(model, calibration.subgraph, number) for number, model in enumerate(models)]
        feed, source = calibration.feed, models[0]
        ports = [tensor for _, tensor in feed.entry.inputs]
        mask = next((n for n, port in enumerate(feed.entry.inputs) if is_mask(source, *port)), None)
        for batch in feed.batches(calibration.numbers):
            for number, stream in enumerate(self._streams):
                twins = dict(zip(self._streams[0].inputs, stream.inputs, strict=True))
                own = [stream.model.tensors[twins[tensor.id]] for tensor in ports]
                values = [list(map(converted, sample, ports, own)) for sample in batch]
                walker.call(Walker.give, number, [tensor.id for tensor in own], values, mask)

    def pose(self, layer: Layer) -> bool:
        """Leaves the problem of a layer of the last model in the walker, under its op's id. False if there is none."""
        source = self._streams[0].model
        original = layer if len(self._streams) == 1 else layer_of(source, source.ops[layer.op.id])
        if original is None or original.arrangement != layer.arrangement:
            return False
        layers = [original, layer][: len(self._streams)]
        data = [own.data for own in layers]
        found = [self._addend(stream, own) for stream, own in zip(self._streams, layers, strict=True)]
        addends = [tensor for tensor in found if tensor] if len(found) > 1 and all(found) else []
        advances = [
            stream.advance_to(own.op, [tensor.id for tensor in (own.data, addend) if tensor])
            for stream, own, addend in zip(self._streams, layers, found, strict=True)
        ]
        self.walker.call(Walker.advance, list(filter(None, advances)), len(self._calibration.numbers))
        bias = (original if original.bias and layer.bias else layer).real_bias()
        question = Question(Reading.of(layer), data, addends, original.matrix(), bias, layer.bias is not None)
        return self.walker.call(Walker.pose, layer.op.id, question)

    def keep(self, tensors: list[Tensor]) -> None:
        """Later layers of the last model see these refitted tensors at work."""
        self._streams[-1].refitted.update((tensor.id, tensor) for tensor in tensors)

    def _addend(self, stream: _Stream, layer: Layer) -> Tensor | None:
        """What a residual ADD joins the layer's plain result to, if that is already known."""
        model, op, shapes = stream.model, layer.op, self._calibration.shapes
        while op is layer.op or op.kind == "RESHAPE":
            readers = model.readers.get(op.output, []) if op.output is not None else []
            if (
                len(readers) != 1
                or op.option("fused_activation_function", "NONE") != "NONE"
                or op.output in model.exposed
            ):
                return None
            result, (op, slot) = op.output, readers[0]
        other = model.operand(op, 1 - slot) if op.kind == "ADD" else None
        if other is None or result is None or not stream.is_known_before(layer.op, other.id):
            return None
        old, new = (shapes.by_id.get(tensor) or model.tensors[tensor].shape for tensor in (other.id, result))
        return other if old == new else None


@contextmanager
def walking(calibration: Calibration, changed: Model | None = None) -> Iterator[Walk]:
    """Without `changed`, each problem is the layer's own, with no earlier errors to make up for."""
    models = [calibration.model, changed] if changed else [calibration.model]
    seconds = time_limit(calibration.model, 2 * len(calibration.numbers)) + _SOLVER_SECONDS
    with remote(Walker, len(models), seconds=seconds) as walker:
        yield Walk(calibration, models, walker)


def refit(calibration: Calibration, changed: Model, goals: Mapping[int, Goal]) -> dict[int, list[Tensor]]:
    """For each op of `changed` that has a goal and finite values, its refitted tensors. Raises SparsescopeError.

    `changed` comes from the calibration's model, with the same inputs in any type, and the same ids and shapes for
    those ops.
    """
    found: dict[int, list[Tensor]] = {}
    layers = [layer_of(changed, op) for op in changed.subgraphs[calibration.subgraph].ops if op.id in goals]
    with walking(calibration, changed) as walk:
        for number, layer in enumerate(filter(None, layers), 1):
            checkpoint(f"Fitting layer {number} of {len(layers)}")
            if walk.pose(layer):
                solution = walk.walker.call(Walker.solve, layer.op.id, goals[layer.op.id])
                walk.walker.call(Walker.forget, [layer.op.id])
                found[layer.op.id] = layer.holding(solution)
                walk.keep(found[layer.op.id])
    return found
