"""Carries out a plan: retypes activations, and converts them where int8 and float ops meet."""

from dataclasses import replace

from sparsescope.data.values import has_steps, to_stored
from sparsescope.model import DType, Op, Tensor
from sparsescope.model.kinds.scaling import Step
from sparsescope.passes.base import Job
from sparsescope.passes.quantize.plan import CONVERSIONS, Plan
from sparsescope.passes.quantize.steps import as_int8


class Rewiring:
    """An activation keeps its id in the type that its op writes, unless it is an output that must have another."""

    def __init__(self, job: Job, plan: Plan) -> None:
        self._job, self._edit, self._model, self._plan = job, job.edit, job.model, plan
        # The forms in which each float activation of the source exists so far, by step, with None for float.
        self._forms: dict[int, dict[Step | None, Tensor]] = {}
        self._constants: dict[tuple[int, Step], Tensor] = {}

    def run(self) -> None:
        plan = self._plan
        for tensor in (tensor for tensor in plan.graph.inputs if tensor in plan.ports):
            self._edit.set_tensor(self._hold(tensor, plan.step(tensor)))
        for op in plan.ops:
            if op.id in plan.int8 and op.kind in CONVERSIONS:
                self._dissolve(op)
            else:
                self._connect_inputs(op)
                self._connect_results(op)

    def _hold(self, tensor: int, step: Step | None) -> Tensor:
        source = self._model.tensors[tensor]
        held = as_int8(source, step) if step else source
        self._forms[tensor] = {step: held}
        return held

    def _connect_inputs(self, op: Op) -> None:
        plan, is_int8 = self._plan, op.id in self._plan.int8
        for slot, tensor in enumerate(op.inputs):
            if tensor is not None and plan.floats((tensor,)):
                form = self._form(op, tensor, plan.input_step(op, tensor) if is_int8 else None)
                if form.id != tensor:
                    self._edit.set_input(op, slot, form)
        for slot, constant in plan.plain_constants(op) if is_int8 else ():
            self._edit.set_input(op, slot, self._constant(op, constant, plan.input_step(op, constant.id)))

    def _connect_results(self, op: Op) -> None:
        plan, edit = self._plan, self._edit
        for tensor in plan.floats(op.outputs):
            step = plan.step(tensor) if op.id in plan.int8 else None
            outer_step = plan.step(tensor) if tensor in plan.ports else None if tensor in self._model.exposed else step
            outer = self._hold(tensor, outer_step)
            if outer_step:
                edit.set_tensor(outer)
            if outer_step != step:
                inner = self._forms[tensor][step] = self._twin(op, tensor, step)
                edit.set_op(replace(edit.op(op.id), outputs=_swapped(edit.op(op.id).outputs, tensor, inner.id)))
                edit.add_op(op, "DEQUANTIZE" if step else "QUANTIZE", [inner], outer, after=True)

    def _form(self, reader: Op, tensor: int, step: Step | None) -> Tensor:
        forms = self._forms.setdefault(tensor, {None: self._model.tensors[tensor]})
        if step not in forms:
            source = next(iter(forms.values()))
            forms[step] = self._twin(reader, tensor, step)
            self._edit.add_op(reader, "QUANTIZE" if step else "DEQUANTIZE", [source], forms[step])
        return forms[step]

    def _twin(self, beside: Op, tensor: int, step: Step | None) -> Tensor:
        source = self._model.tensors[tensor]
        like = as_int8(source, step) if step else source
        return self._edit.add_tensor(beside, like, f"{'q' if step else 'f'}{tensor}")

    def _constant(self, reader: Op, tensor: Tensor, step: Step) -> Tensor:
        if (tensor.id, step) not in self._constants:
            like, real = as_int8(tensor, step), self._job.weights.behind[tensor.id].numbers().real()
            stored = like.with_values(to_stored(real, like))
            self._constants[tensor.id, step] = self._edit.add_tensor(reader, stored, f"q{tensor.id}")
        return self._constants[tensor.id, step]

    def _dissolve(self, op: Op) -> None:
        """A QUANTIZE or DEQUANTIZE of the source, which now has int8 on both sides."""
        edit, source, result = self._edit, self._model.operand(op, 0), self._model.result(op)
        assert source is not None and result is not None
        if op.kind == "QUANTIZE":
            held = next(form for form in self._forms[source.id].values() if form.dtype is DType.INT8)
            edit.set_input(op, 0, held)
            if held.step == result.step and result.id not in self._model.exposed:
                self._bypass(op, result, held)
        elif result.id in self._plan.ports:
            self._hand_over(op, source, self._hold(result.id, source.step))
        elif result.id in self._model.exposed:
            self._forms[result.id] = {source.step: source, None: result}
        else:
            self._forms[result.id] = {source.step: self._current(op)}
            edit.remove(op)
            edit.remove(result)

    def _current(self, op: Op) -> Tensor:
        """What a conversion reads by now."""
        tensor = self._edit.op(op.id).inputs[0]
        assert tensor is not None and has_steps(self._edit.tensor(tensor))
        return self._edit.tensor(tensor)

    def _bypass(self, op: Op, old: Tensor, new: Tensor) -> None:
        for reader, slot in self._model.readers.get(old.id, ()):
            self._edit.set_input(reader, slot, new)
        self._edit.remove(op)
        self._edit.remove(old)

    def _hand_over(self, op: Op, source: Tensor, output: Tensor) -> None:
        """Makes the op before a DEQUANTIZE write the model's output itself, or else copies to it."""
        edit, producer = self._edit, self._model.producers.get(source.id)
        edit.set_tensor(output)
        is_private = len(self._model.readers[source.id]) == 1 and source.id not in self._model.exposed
        if producer and is_private and self._current(op).id == source.id:
            producer = edit.op(producer.id)
            edit.set_op(replace(producer, outputs=_swapped(producer.outputs, source.id, output.id)))
            self._bypass(op, source, output)
        else:
            edit.set_op(replace(edit.op(op.id), kind="QUANTIZE", options=None))


def _swapped(tensors: tuple[int | None, ...], old: int, new: int) -> tuple[int | None, ...]:
    return tuple(new if tensor == old else tensor for tensor in tensors)
