"""Cuts the channels that nothing reads, leaving a smaller dense model."""

from dataclasses import dataclass

from sparsescope.passes.base import Effect, Job, Pass, option
from sparsescope.passes.trim.cutting import Cutter
from sparsescope.passes.trim.liveness import Liveness
from sparsescope.passes.trim.trace import HYBRID_INPUTS_OFF, Trace
from sparsescope.passes.trim.tracing import follow_channels
from sparsescope.passes.trim.units import FilterAxis, TiedUnits, find_units, units_of
from sparsescope.passes.trim.zero_scales import mend_zero_scales
from sparsescope.passes.wiring import keep_only_if_smaller

__all__ = ["HYBRID_INPUTS_OFF", "FilterAxis", "TiedUnits", "TrimChannels", "find_units", "units_of"]


@dataclass(frozen=True, kw_only=True)
class TrimChannels(Pass):
    name = "trim-channels"
    summary = "Cut unused channels, neurons and heads, for a dense model that is smaller and faster on every runtime"
    effect = Effect.LOSSLESS
    when_idle = "no FULLY_CONNECTED or convolution has constant weights"

    hybrid_inputs: bool = option(
        False,
        "Also cut inputs of hybrid ops that are not zero; they then round differently, so outputs shift",
        label="Cut hybrid inputs too",
        is_rare=True,
    )

    def apply(self, job: Job) -> None:
        trace = Trace(job.model, reads_values=True, cuts_hybrid_inputs=self.hybrid_inputs)
        follow_channels(trace, job.selects_weight)
        Liveness(trace.all_axes(), trace.links, trace.pins).settle()
        cutter = Cutter(job, trace)
        cutter.run()
        if not any(record.applied for record in job.records):
            job.take_back("")  # narrower activations alone gain nothing
        if trace.cuts_hybrid_range():
            job.changes_rounding()
        saved = sum(record.bytes_before - record.bytes_after for record in job.records)
        keep_only_if_smaller(job, saved - cutter.copies.added_bytes)
        if job.target.has_xnnpack:
            mend_zero_scales(job)
