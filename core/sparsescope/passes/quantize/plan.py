"""Decides which float ops come to compute in int8, and at what scales."""

from collections.abc import Mapping

import numpy as np

from sparsescope.data.values import has_steps
from sparsescope.model import DType, Op, Tensor
from sparsescope.model.biases import ACTIVATION
from sparsescope.model.kinds import Family, kind_of
from sparsescope.model.kinds.scaling import SAME, Scaling, Step
from sparsescope.model.weights import Use, Weight
from sparsescope.passes.base import LEFT_OUT, Job
from sparsescope.passes.quantize.forms import fault_with, output_axis, storages
from sparsescope.passes.quantize.steps import Groups, Range, as_int8, step_for
from sparsescope.passes.quantize.weights import unreadable
from sparsescope.targets import gpu

_CLAMPS = ("NONE", "RELU", "RELU6", "RELU_N1_TO_1")
CONVERSIONS = ("QUANTIZE", "DEQUANTIZE")


class Plan:
    """For one subgraph. `int8` has the ops that change, and `reasons` says why others stay in float."""

    def __init__(self, job: Job, subgraph: int, ranges: Mapping[int, Range], *, int8_io: bool) -> None:
        self._job, self._model, self._ranges = job, job.model, dict(ranges)
        self.graph = job.model.subgraphs[subgraph]
        self.ops = [op for op in self.graph.ops if op.output not in job.weights.behind and self._has_floats(op)]
        for op in filter(self._is_conversion, self.ops):  # the source's own scales need no data
            if op.kind == "DEQUANTIZE" or len(self._model.readers[self.floats(op.inputs)[0]]) == 1:
                self._ranges.setdefault(self.floats(op.inputs + op.outputs)[0], (0, 0))
        # The inputs and outputs that become int8.
        self.ports = {t for t in self.graph.inputs + self.graph.outputs if int8_io and t in self._ranges}
        self.reasons = {op.id: reason for op in self.ops if (reason := self._obstacle(op))}
        while True:  # what a kernel makes of its scales is known only once they are chosen
            self.int8 = self._worthwhile()
            self._groups = self._grouped()
            faults = {op.id: fault for op in self.int8.values() if (fault := self._fault(op))}
            if not faults:
                break
            self.reasons |= faults

    def floats(self, tensors: tuple[int | None, ...]) -> list[int]:
        """The float activations among these."""
        found = (self._model.tensors[t] for t in tensors if t is not None and t not in self._job.weights.behind)
        return [tensor.id for tensor in found if tensor.dtype is DType.FLOAT32]

    def step(self, tensor: int) -> Step:
        return self._groups.step(tensor)

    def input_step(self, op: Op, tensor: int) -> Step:
        """The step at which an int8 op reads one of its float operands."""
        if _scaling(op).is_shared and (results := self.floats(op.outputs)):
            return self.step(results[0])
        if weight := self._job.weights.behind.get(tensor):
            real = weight.numbers().real()
            return step_for(float(real.min()), float(real.max()))
        return self.step(tensor)

    def weights_use(self, op: Op) -> tuple[Weight, Use] | None:
        """The constant that a layer multiplies by."""
        weight = self._job.weights.of(op, 1) if kind_of(op).family is Family.LAYER else None
        for use in weight.uses if weight else ():
            if weight and use.op is op and use.slot == 1 and output_axis(use, weight.tensor) is not None:
                return weight, use
        return None

    def plain_constants(self, op: Op) -> list[tuple[int, Tensor]]:
        """The slots of the float constants that are neither weights nor a bias, and the tensors in them."""
        slots = kind_of(op).filter
        taken = {1, slots.bias} if slots else {1} if self.weights_use(op) else set()
        operands = ((slot, self._model.operand(op, slot)) for slot in range(len(op.inputs)) if slot not in taken)
        return [(slot, t) for slot, t in operands if t and t.dtype.is_float and t.id in self._job.weights.behind]

    def _has_floats(self, op: Op) -> bool:
        return bool(self.floats(op.inputs + op.outputs))

    def _is_conversion(self, op: Op) -> bool:
        other = self._model.result(op) if op.kind == "QUANTIZE" else self._model.operand(op, 0)
        is_sound = op.kind in CONVERSIONS and len(op.inputs) == len(op.outputs) == 1
        return is_sound and other is not None and other.dtype is DType.INT8 and has_steps(other)

    def _obstacle(self, op: Op) -> str | None:
        job, model, scaling = self._job, self._model, kind_of(op).int8
        tensors = self.floats(op.inputs + op.outputs)
        if self._is_conversion(op):
            return None if tensors[0] in self._ranges else "there is no data to calibrate it on"
        if scaling is None or not self.floats(op.inputs):
            return "it has no int8 form that keeps its accuracy"
        if not self._is_selected(op, scaling):
            return LEFT_OUT
        activation = op.option(ACTIVATION, "NONE")
        if activation not in (_CLAMPS[:1] if op.kind == "CONCATENATION" else _CLAMPS):
            return f"its int8 kernel has no fused {activation}"
        if any(model.tensors[tensor].is_variable or tensor in model.overwritten for tensor in tensors):
            return "it works on state"
        if not all(tensor in self._ranges for tensor in tensors):
            return "the data gives its values no finite range"
        if job.target.op_harm(op.kind, as_int8(model.tensors[tensors[0]], (1, 0))):
            return f"{job.target.title} has no int8 kernel for it"
        if job.target.has_gpu and gpu.mixes_ranks(model, op):
            return gpu.MIXED_RANKS.why
        return self._constants_obstacle(op)

    def _is_selected(self, op: Op, scaling: Scaling) -> bool:
        """An op that only moves values goes with its neighbours."""
        if found := self.weights_use(op):
            return self._job.selects_weight(found[0])
        return scaling.is_shared or self._job.selects(self._model.result(op))

    def _constants_obstacle(self, op: Op) -> str | None:
        job, slots, found = self._job, kind_of(op).filter, self.weights_use(op)
        if slots and (found is None or self.floats(op.inputs) != [op.input(slots.data)]):
            return "its weights or bias are computed at run time"
        for slot in range(len(op.inputs)):
            if weight := job.weights.of(op, slot):
                if reason := unreadable(weight):
                    return reason
                if not np.isfinite(weight.numbers().real()).all():
                    return "it has a constant that is not finite"
        if found and not any(storages(self._model, job.target, found[0], found[1:], DType.INT8, lambda _: True)):
            return f"{job.target.title} has no int8 kernel for it"
        return None

    def _worthwhile(self) -> dict[int, Op]:
        """The layers, and the ops around them that save a conversion or make it smaller."""
        model, chosen = self._model, {}
        inputs, in_int8 = set(self.graph.inputs), self.ports.intersection(self.graph.inputs)
        for op in (op for op in self.ops if op.id not in self.reasons):
            sources = self.floats(op.inputs)
            if self.weights_use(op) or op.kind == "DEQUANTIZE" or not in_int8.isdisjoint(sources):
                chosen[op.id] = op
                in_int8.update(self.floats(op.outputs))
            elif _scaling(op).is_shared and op.kind != "QUANTIZE" and inputs.issuperset(sources):
                chosen[op.id] = op  # it moves an input, and stays chosen if that is on its way to a layer
                inputs.update(self.floats(op.outputs))
        # From the end, an op that feeds only float ops stays in float, unless it leaves less to dequantize.
        for op in reversed(list(chosen.values())):
            sources, results = self.floats(op.inputs), self.floats(op.outputs)
            readers = (reader for tensor in results for reader, _ in model.readers.get(tensor, ()))
            if any(r.id in chosen and r.kind != "SHAPE" for r in readers) or not self.ports.isdisjoint(results):
                continue
            read, written = (sum(model.tensors[t].elements for t in side) for side in (sources, results))
            if not self.weights_use(op) and (written >= read or in_int8.isdisjoint(sources)):
                del chosen[op.id]
        return chosen

    def _grouped(self) -> Groups:
        model, groups = self._model, Groups(self._ranges)
        for op in self.int8.values():
            scaling, sources, results = _scaling(op), self.floats(op.inputs), self.floats(op.outputs)
            if op.kind == "DEQUANTIZE":
                groups.pin(results[0], model.tensors[op.inputs[0] or 0].step)
            elif op.kind == "QUANTIZE":
                if self._is_read_once(sources[0]) and self._is_alone(sources[0]):
                    groups.pin(sources[0], model.tensors[op.output or 0].step)
            elif scaling.result:
                groups.pin(results[0], scaling.result)
            elif scaling.is_shared:
                pins = {groups.pinned(tensor) for tensor in sources}
                if len(pins) == 1 and (pin := pins.pop()) and not self.plain_constants(op):
                    for tensor in results:
                        groups.pin(tensor, pin)
                    continue
                if scaling.clamps and self._is_read_once(sources[0]) and self._is_alone(sources[0]):
                    groups.forget_range(sources[0])
                if free := [*results, *(tensor for tensor in sources if not groups.pinned(tensor))]:
                    groups.join(free)  # a pinned input is requantized on its way in
        return groups

    def _is_read_once(self, tensor: int) -> bool:
        return len(self._model.readers[tensor]) == 1 and tensor not in self.graph.outputs

    def _is_alone(self, tensor: int) -> bool:
        """Whether its producer leaves its step free."""
        producer = self._model.producers.get(tensor)
        if producer is None or producer.id not in self.int8:
            return True
        return not _scaling(producer).is_shared and _scaling(producer).result is None

    def _fault(self, op: Op) -> str | None:
        if op.kind in CONVERSIONS or kind_of(op).filter or self._job.target.kernel_table is None:
            return None
        model = self._model
        operands = (model.tensors[tensor] for tensor in op.inputs if tensor is not None)
        changed = [as_int8(t, self.input_step(op, t.id)) for t in operands if t.dtype.is_float]
        changed += [as_int8(model.tensors[tensor], self.step(tensor)) for tensor in self.floats(op.outputs)]
        return fault_with(self._job.target, model, op, changed)


def _scaling(op: Op) -> Scaling:
    """Of an op that may be in the plan. Only conversions have no rule."""
    return kind_of(op).int8 or SAME
