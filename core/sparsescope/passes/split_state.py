"""Gives each recurrent op state of its own."""

from dataclasses import dataclass

from sparsescope.errors import PassError
from sparsescope.model import Op, Tensor, ops
from sparsescope.passes.base import LEFT_OUT, Effect, Job, Pass


@dataclass(frozen=True, kw_only=True)
class SplitState(Pass):
    name = "split-state"
    summary = "Give each recurrent op its own state tensors; ops that share one corrupt each other"
    effect = Effect.CHANGES
    when_idle = "no op has state"

    def apply(self, job: Job) -> None:
        model = job.model
        for tensor_id, users in ops.state_users(model).items():
            state = model.tensors[tensor_id]
            if len(users) == 1:
                job.skipped(state, "no other op uses this state", op=users[0][0])
            for op, slot in users[1:]:
                if not job.selects(state, model.result(op)):
                    job.skipped(state, LEFT_OUT, op=op)
                    continue
                job.edit.set_input(op, slot, _copy(job, state, op))
                first = model.op_label(users[0][0])
                job.applied(state, f"input {slot} gets a copy of the state that it shared with {first}", op=op)


def _copy(job: Job, state: Tensor, op: Op) -> Tensor:
    model, name = job.model, f"{state.name}/split"
    producer, weight = model.producers.get(state.id), job.weights.behind.get(state.id)
    is_input = state.id in model.subgraphs[model.places[state.id][0]].inputs
    if is_input or (producer and (producer.kind != "DEQUANTIZE" or weight is None)):
        source = model.op_label(producer) if producer else "an input of the graph"
        raise PassError(
            f"split-state: {model.op_label(op)} shares the state {state.label}, "
            f"which comes from {source} and so cannot be copied"
        )
    if producer is None:
        # LiteRT refuses a variable that has data.
        return job.edit.add_tensor(op, state, name, buffer=None, sparsity=None, is_variable=True)
    copy, source_tensor = job.edit.add_tensor(op, state, name), model.operand(producer, 0)
    assert source_tensor is not None
    if source_tensor.buffer is not None:
        source_tensor = job.edit.add_tensor(op, source_tensor, f"{source_tensor.name}/split")
    job.edit.add_op(op, "DEQUANTIZE", [source_tensor], copy, options=producer.options)
    return copy
