"""Puts shuffled FC weights back in their plain order."""

from dataclasses import dataclass, replace

from sparsescope.model import Tensor, ops, shuffling
from sparsescope.passes.base import LEFT_OUT, Effect, Job, Pass
from sparsescope.passes.reorder import reorder


@dataclass(frozen=True, kw_only=True)
class Unshuffle(Pass):
    name = "unshuffle"
    summary = "Put weights stored in 16x1 or legacy 4x16 tiles back in plain order"
    effect = Effect.LOSSLESS
    when_idle = "no weights are shuffled"
    keeps_weights = True

    def apply(self, job: Job) -> None:
        model, edit = job.model, job.edit
        plain: dict[object, Tensor] = {}
        for weight in job.weights:
            if weight.shuffle is None:
                continue
            tensor, readers = weight.tensor, []
            for use in weight.uses:
                if not use.is_filter or ops.weights_format(use.op) != weight.shuffle:
                    continue
                if not job.selects(tensor, model.result(use.op)):
                    job.skipped(tensor, LEFT_OUT, op=use.op)
                elif use.via or tensor.is_sparse:
                    job.skipped(tensor, "its weights are not a plain constant", op=use.op)
                else:
                    readers.append(use.op)
            if not readers:
                continue
            key = tensor.storage_key, weight.shuffle
            if key not in plain:
                plain[key] = tensor.with_values(shuffling.unshuffle(tensor.values(), weight.shuffle))
            after = reorder(job, weight, readers, plain[key], "DEFAULT")
            for op in readers:
                if weight.shuffle == ops.SHUFFLED_4X16:
                    edit.set_op(replace(edit.op(op.id), outputs=op.outputs[:1]))
                    for workspace in op.outputs[1:]:
                        if workspace is not None and workspace not in model.exposed | model.readers.keys():
                            edit.remove(model.tensors[workspace])
                job.applied(tensor, f"taken out of {shuffling.TILES[weight.shuffle]} tiles", op=op, after=after)
