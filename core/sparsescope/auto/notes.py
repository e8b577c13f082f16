"""Says why no pass was chosen, and why zeros are still stored."""

from sparsescope.analysis.names import names_of
from sparsescope.analysis.patterns import detect_pattern
from sparsescope.analysis.zeros import WeightSummary, summaries
from sparsescope.auto.candidates import LEAST_SPARSE_GAIN
from sparsescope.formats import image_of
from sparsescope.passes import (
    SparseEncode,
)
from sparsescope.pipeline import Result
from sparsescope.text import counted, percent, size


def why_no_faster(*, is_unsure: bool) -> str:
    if is_unsure:
        return "could not tell whether a lossless pass makes this model faster"
    return "no lossless pass makes this model measurably faster"


def why_no_smaller(base: Result, *, has_left_out: bool) -> str:
    saved = 1 - base.image().size / image_of(base.source).size
    if saved >= 0.005 and not any(stage.changed for stage in base.stages):
        how = "it stores equal shapes and tables once, and drops unused bytes"
        return f"no pass is needed: writing the file anew makes it {percent(saved)} smaller, since {how}"
    return "no lossless pass makes this model smaller" + (" at no other cost" if has_left_out else "")


def zeros_left(result: Result) -> str:
    """Why the largest pruned layer that is still dense is so. Empty unless such layers are much of the file."""
    dense = list(filter(_is_pruned_but_dense, summaries(result.model).values()))
    wasted = sum(summary.zero_bytes for summary in dense)
    if wasted < LEAST_SPARSE_GAIN * result.image().size:
        return ""
    largest = max(dense, key=lambda summary: summary.zero_bytes).weight
    for record in SparseEncode().run(result.model, result.target).records:
        if record.tensor == largest.id and not record.applied:
            layer = names_of(result.model).weight(largest)
            return f"left {size(wasted)} of zeros in {counted(len(dense), 'layer')}; for {layer}, {record.reason}"
    return ""


def _is_pruned_but_dense(summary: WeightSummary) -> bool:
    weight = summary.weight
    is_dense = not (weight.tensor.is_sparse or weight.packed)
    return summary.is_pruned and is_dense and detect_pattern(weight).kind != "dense"
