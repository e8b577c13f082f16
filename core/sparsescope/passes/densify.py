"""Stores sparse tensors dense again."""

from dataclasses import dataclass, replace

from sparsescope.model import Tensor
from sparsescope.passes import packing
from sparsescope.passes.base import LEFT_OUT, Effect, Job, Pass
from sparsescope.passes.wiring import Wiring, store


@dataclass(frozen=True, kw_only=True)
class Densify(Pass):
    name = "densify"
    summary = (
        "Store sparse weights dense and remove DENSIFY and TFLM_DECODE, for tools and runtimes that cannot read them"
    )
    effect = Effect.LOSSLESS
    when_idle = "no tensor is sparse"
    keeps_weights = True
    sees_through_decode = True

    def apply(self, job: Job) -> None:
        packing.unpack(job)
        decoded: dict[object, Tensor] = {}
        for weight in job.weights:
            tensor = weight.tensor
            if tensor.sparsity is None:
                continue
            if not job.selects_weight(weight):
                job.skipped(tensor, LEFT_OUT)
                continue
            if not tensor.is_sparse:
                store(job, weight, replace(tensor, sparsity=None), Wiring.DIRECT)
                job.applied(tensor, "its empty sparsity table is removed")
                continue
            key = tensor.storage_key
            dense = decoded.get(key) or decoded.setdefault(key, tensor.with_values(tensor.values()))
            store(job, weight, dense, Wiring.DIRECT)
            for op in weight.chain:
                result = job.model.result(op)
                if op.kind != "DEQUANTIZE" and result and result.id in job.model.exposed:
                    job.edit.set_tensor(replace(result, buffer=dense.buffer))
                    job.edit.remove(op)
            job.applied(tensor, "stored dense")
