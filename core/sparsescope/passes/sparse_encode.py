"""Stores pruned weights in the sparse format, wherever that is safe and smaller."""

from dataclasses import dataclass
from weakref import ref

from sparsescope.analysis.zeros import remembered, share_zeros
from sparsescope.model import Tensor
from sparsescope.passes import batch, packing
from sparsescope.passes.base import PACKED, Effect, Job, Pass, option
from sparsescope.passes.sparse_plan import Plan, Settings, plan_model
from sparsescope.passes.wiring import Wiring, keep_only_if_smaller, split_bias, store
from sparsescope.progress import parallel_map


@dataclass(frozen=True, kw_only=True)
class SparseEncode(Settings, Pass):
    name = "sparse-encode"
    summary = "Store pruned weights without their zeros, where that is safe and makes the file smaller"
    effect = Effect.LOSSLESS
    when_idle = "no layer has constant weights"
    keeps_weights = True
    mends_chains = True
    sees_through_decode = True

    decode: bool = option(
        False,
        "Store them for TFLite Micro's op TFLM_DECODE: less flash, but more arena and time",
        label="For Micro's DECODE",
        is_rare=True,
    )

    def apply(self, job: Job) -> None:
        if self.decode:
            packing.pack(job)
        elif job.weights.are_packed:
            job.note("model", PACKED)
        else:
            self._encode_sparse(job)

    def _encode_sparse(self, job: Job) -> None:
        plans = plan_model(job, self)
        chosen = [plan for plan in plans if plan.form]
        total = sum(plan.weights[0].tensor.dense_bytes for plan in chosen)
        encoded = iter(parallel_map(_encode, chosen, total))
        direct_readers = []
        for plan in plans:
            if plan.form is None:
                for weight in plan.weights:
                    job.skipped(weight.tensor, plan.reason)
                continue
            contents = next(encoded)
            for weight in plan.weights:
                store(job, weight, contents, plan.form.wiring)
                job.applied(weight.tensor, plan.reason)
                if plan.form.layout and plan.form.wiring is Wiring.DIRECT:
                    direct_readers += [use.op for use in weight.uses]
            for op in plan.form.splits:
                split_bias(job, op)
        if self.fix_batch:
            batch.pin(job, [op for op in direct_readers if batch.can_pin(job.model, op)])
        # A block that the user names replaces a smaller sparse form too; it only has to beat the dense one.
        overrides = self.block is not None and any(plan.weights[0].tensor.is_sparse for plan in chosen)
        if not overrides and not any(plan.is_mend for plan in chosen):
            keep_only_if_smaller(job, sum(plan.gain for plan in chosen))


def _encode(plan: Plan) -> Tensor:
    """While an earlier result holds the same encoding it is shared, with all that is known about it."""
    assert plan.form is not None
    weight, layout = plan.weights[0], plan.form.layout
    earlier: list[ref[Tensor]] = remembered(weight, ("encoded", layout), list)
    encoded = earlier[0]() if earlier else None
    if encoded is None:
        encoded = weight.tensor.with_values(weight.tensor.values(), layout)
        share_zeros(weight, encoded)
        earlier[:] = [ref(encoded)]
    return encoded
