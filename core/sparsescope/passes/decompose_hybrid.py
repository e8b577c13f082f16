"""Turns ops that mix float and quantized tensors into float ops between DEQUANTIZE and QUANTIZE."""

from dataclasses import dataclass, replace

from sparsescope.model import DType, Op, Tensor, ops
from sparsescope.model.tensor import quantization
from sparsescope.model.weights import Weight
from sparsescope.passes.base import LEFT_OUT, Effect, Job, Pass
from sparsescope.passes.fold_dequantize import FloatCopies, can_fold, fold
from sparsescope.passes.wiring import unpack
from sparsescope.targets import Fault, gpu
from sparsescope.targets.rules import form
from sparsescope.targets.xnnpack import dequantized_fault
from sparsescope.text import size

# The forms that DEQUANTIZE is known to get right in LiteRT. A target may rule out more.
_DEQUANTIZED_FORMS = ("int8", "per-channel int8", "int4", "per-channel int4", "uint8", "int16")
_FLOAT_OPTIONS = {"asymmetric_quantize_inputs": False, "quantized_bias_type": "FLOAT32", "quant_spec": None}


@dataclass(frozen=True, kw_only=True)
class DecomposeHybrid(Pass):
    name = "decompose-hybrid"
    summary = "Run ops that mix float data with quantized weights in float, for runtimes that refuse them"
    effect = Effect.CLOSE
    when_idle = "no op mixes float and quantized tensors"

    def apply(self, job: Job) -> None:
        _Decomposer(job).run()


class _Decomposer:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._copies = FloatCopies()
        self._floats: dict[int, Tensor] = {}
        self._chosen: set[int] = set()

    def run(self) -> None:
        job, model = self._job, self._job.model
        hybrids = [op for op in model.ops.values() if ops.is_hybrid(model, op) and op.output is not None]
        obstacles = {op.id: self._obstacle(op) for op in hybrids}
        self._chosen = {op_id for op_id, obstacle in obstacles.items() if obstacle is None}
        for op in hybrids:
            if obstacle := obstacles[op.id]:
                job.skipped(self._subject(op), obstacle, op=op)
            else:
                self._decompose(op)
        for weight in job.weights:
            if job.target.op_harm("DEQUANTIZE", weight.tensor) and can_fold(job, weight):
                self._fold_existing(weight)

    def _subject(self, op: Op) -> Tensor:
        weight = self._job.weights.of(op, ops.FILTER_SLOT)
        subject = weight.tensor if weight else self._job.model.result(op)
        assert subject is not None
        return subject

    def _can_dequantize(self, tensor: Tensor) -> bool:
        return form(tensor) in _DEQUANTIZED_FORMS and not self._job.target.op_harm("DEQUANTIZE", tensor)

    def _obstacle(self, op: Op) -> str | None:
        job, model = self._job, self._job.model
        result = model.result(op)
        assert result is not None
        if not job.selects(self._subject(op), result):
            return LEFT_OUT
        if ops.weights_format(op) != "DEFAULT":
            return "its weights are shuffled; unshuffle them first"
        for slot in range(len(op.inputs)):
            operand, weight = model.operand(op, slot), job.weights.of(op, slot)
            if operand is None or not operand.is_quantized:
                continue
            if weight is None and not self._can_dequantize(operand):
                return f"{job.target.title} cannot dequantize its {form(operand)} input at run time"
            if weight and (not operand.dtype.bits or (operand.quantization_details and weight.scales is None)):
                return f"the quantization of {operand.label} is of a kind that cannot be undone"
        if result.is_quantized and job.target.op_harm("QUANTIZE", result):
            return f"{job.target.title} cannot quantize its result to {form(result)}"
        return None

    def _decompose(self, op: Op) -> None:
        job, edit = self._job, self._job.edit
        subject = self._subject(op)
        reason, after = "runs in float", subject.stored_bytes
        for slot in range(len(op.inputs)):
            operand = job.model.operand(op, slot)
            if operand is None or not operand.is_quantized:
                continue
            is_new = operand.id not in self._floats
            if is_new:
                self._floats[operand.id] = self._as_float(op, operand, job.weights.of(op, slot))
            source = self._floats[operand.id]
            edit.set_input(op, slot, source)
            if slot != ops.FILTER_SLOT:
                continue
            if not is_new:
                reason += ", on float weights that it shares with an earlier op"
            elif source.buffer is None:
                reason += f" behind DEQUANTIZE, which takes {size(source.dense_bytes)} more RAM"
            else:
                after = source.stored_bytes
                why = f"{job.target.title} cannot dequantize {'sparse ' * subject.is_sparse}{form(operand)} rightly"
                if self._can_dequantize(operand) and (fault := self._gpu_fault(job.weights.of(op, slot))):
                    why = job.target.explain(fault)
                growth = size(after - subject.stored_bytes)
                reason += f"; the weights are stored as float32, {growth} more in the file, since {why}"
        self._quantize_result(op)
        changed = edit.op(op.id)
        if changed.options:
            resets = {name: value for name, value in _FLOAT_OPTIONS.items() if name in changed.options.fields}
            changed = changed.with_options(changed.options.kind, **resets)
        edit.set_op(changed)
        job.applied(subject, reason, op=op, after=after)

    def _as_float(self, op: Op, operand: Tensor, weight: Weight | None) -> Tensor:
        job, edit = self._job, self._job.edit
        source = operand
        if weight is not None:
            stored = weight.tensor
            if weight.is_mislabelled_int8:
                assert stored.quantization is not None and stored.quantization.scale is not None
                symmetric = quantization(stored.quantization.scale, axis=stored.quantization.axis)
                stored = replace(stored, dtype=DType.INT8, quantization=symmetric)
            can_unpack = not stored.is_sparse or (job.target.has_densify and stored.dtype is DType.INT8)
            if not can_unpack or not self._can_dequantize(stored) or self._gpu_fault(weight):
                return self._replacing(op, weight, self._copies.of(weight), "float")
            if stored is not weight.tensor:
                source = self._replacing(op, weight, stored, "int8")
            elif stored.is_sparse:
                source = self._unpacked(op, weight)
        result = self._float_like(op, operand)
        edit.add_op(op, "DEQUANTIZE", [source], result)
        return result

    def _gpu_fault(self, weight: Weight | None) -> Fault | None:
        """What a DEQUANTIZE of these weights would do to the GPU."""
        if weight is None or not self._job.target.has_gpu:
            return None
        model, tensor = self._job.model, weight.tensor
        for use in weight.uses:
            if use.op.id in self._chosen:
                if fault := gpu.dequantized_fault(model, tensor, use):
                    return fault
                if tensor.is_sparse and (fault := gpu.weights_fault(model, tensor, use, detour=True)):
                    return fault
        return None

    def _unpacked(self, op: Op, weight: Weight) -> Tensor:
        """The dense form of sparse weights, for a DEQUANTIZE to read."""
        job = self._job
        uses = [use for use in weight.uses if use.op.id in self._chosen]
        detour = job.target.has_gpu or any(dequantized_fault(job.model, use) for use in uses)
        via = next(use.via for use in weight.uses if use.op is op)
        steps = via[: 1 + detour] if len(via) > detour else ()
        return (job.model.result(steps[-1]) if steps else None) or unpack(job, weight.tensor, op, detour=detour)

    def _replacing(self, op: Op, weight: Weight, new: Tensor, suffix: str) -> Tensor:
        """`new` in the weight's place if only decomposed ops read that, and beside it otherwise."""
        if not weight.is_exposed and all(
            use.op.id in self._chosen and not use.goes_through("DEQUANTIZE") for use in weight.uses
        ):
            self._job.edit.set_tensor(new)
            return new
        return self._job.edit.add_tensor(op, new, f"{weight.tensor.name}/{suffix}")

    def _float_like(self, op: Op, tensor: Tensor) -> Tensor:
        return self._job.edit.add_tensor(
            op,
            tensor,
            f"{tensor.name}/float",
            dtype=DType.FLOAT32,
            buffer=None,
            quantization=None,
            sparsity=None,
            is_variable=False,
        )

    def _quantize_result(self, op: Op) -> None:
        edit, result = self._job.edit, self._job.model.result(op)
        if result is None or not result.is_quantized:
            return
        computed = self._float_like(op, result)
        edit.set_op(replace(edit.op(op.id), outputs=(computed.id, *op.outputs[1:])))
        edit.add_op(op, "QUANTIZE", [computed], result, after=True)

    def _fold_existing(self, weight: Weight) -> None:
        """A DEQUANTIZE that the model already had is no more usable than one that this pass would add."""
        job, tensor = self._job, weight.tensor
        if not job.selects_weight(weight):
            job.skipped(tensor, LEFT_OUT)
            return
        fold(job, weight, self._copies)
        reason = f"stored as float32, since {job.target.title} cannot dequantize {form(tensor)} rightly"
        job.applied(tensor, reason, after=DType.FLOAT32.bytes_for(tensor.elements))
