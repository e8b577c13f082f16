"""Stores float FC weights in the order that onert's Arm kernel reads fastest."""

from dataclasses import dataclass

from sparsescope.model import Op, Tensor, ops, shuffling
from sparsescope.passes import batch
from sparsescope.passes.base import LEFT_OUT, Effect, Job, Pass, option
from sparsescope.passes.reorder import reorder
from sparsescope.targets.rules import arithmetic, row_fault


@dataclass(frozen=True, kw_only=True)
class Shuffle(Pass):
    name = "shuffle"
    summary = "Store float FULLY_CONNECTED weights in 16x1 tiles for onert on 64-bit Arm; needs .circle"
    effect = Effect.LOSSLESS
    when_idle = "the model has no FULLY_CONNECTED"
    keeps_weights = True
    needs_format = "circle"

    fix_batch: bool = option(False, batch.HELP, label="Pin the batch size")

    def apply(self, job: Job) -> None:
        readers: dict[int, list[Op]] = {}
        for op in job.model.ops.values():
            weights = job.model.operand(op, ops.FILTER_SLOT)
            if op.kind != ops.FULLY_CONNECTED or weights is None:
                continue
            if obstacle := self._obstacle(job, op, weights):
                weight = job.weights.of(op, ops.FILTER_SLOT)
                job.skipped(weight.tensor if weight else weights, obstacle, op=op)
            else:
                readers.setdefault(weights.id, []).append(op)
        shuffled: dict[object, Tensor] = {}
        for tensor_id, group in readers.items():
            weight = job.weights.stored[tensor_id]
            tensor, key = weight.tensor, weight.tensor.storage_key
            if key not in shuffled:
                shuffled[key] = tensor.with_values(shuffling.shuffle(tensor.values(), ops.SHUFFLED_16X1))
            after = reorder(job, weight, group, shuffled[key], ops.SHUFFLED_16X1)
            kept = "; other readers keep the original" if after > tensor.stored_bytes else ""
            for op in group:
                job.applied(tensor, f"stored in 16x1 tiles{kept}", op=op, after=after)
        batch.pin(job, [op for group in readers.values() for op in group])

    def _obstacle(self, job: Job, op: Op, weights: Tensor) -> str | None:
        model = job.model
        if not job.selects(weights, model.result(op)):
            return LEFT_OUT
        if ops.weights_format(op) != "DEFAULT":
            return "its weights are already shuffled"
        if ops.SHUFFLED_16X1 not in job.target.shuffles:
            return f"only onert reads shuffled weights, and the target is {job.target.title}"
        if arithmetic(model, op) != "float":
            return "its input, weights and output are not all float32"
        if weights.id not in job.weights.stored:
            return "its weights are not a plain constant; fold-dequantize or densify may make them one"
        if weights.is_sparse:
            return "its weights are sparse"
        if len(weights.shape) != 2 or weights.shape[0] % 16:
            return "its weights are not a matrix with a multiple of 16 rows"
        rows, is_dynamic = ops.input_rows(model, op)
        if rows == 1 and is_dynamic and not batch.can_pin(model, op):
            return "its input has a dynamic extent besides the batch, and onert's kernel computes only one row"
        fault = row_fault(job.target, rows, is_dynamic and not self.fix_batch)
        return fault.why if fault else None
