"""Why each layer is not smaller or faster, and what would change that."""

from typing import NamedTuple

from sparsescope.analysis.names import names_of
from sparsescope.analysis.patterns import Pattern, detect_pattern
from sparsescope.analysis.zeros import WeightSummary, block_stats, summaries
from sparsescope.errors import PassError, TensorError
from sparsescope.findings.finding import Finding
from sparsescope.findings.shapes import folding_advice
from sparsescope.findings.sparse_chain import chain_advice, sparse_on_arm
from sparsescope.findings.trade_offs import FEWEST_BYTES, plans_for, trade_offs
from sparsescope.findings.units import pattern_in, unit_noun
from sparsescope.model import Model, ops
from sparsescope.model.weights import COMPRESSION_METADATA, Weight
from sparsescope.passes import SparseEncode, TrimChannels
from sparsescope.passes.sparse_plan import Plan
from sparsescope.passes.trim import HYBRID_INPUTS_OFF
from sparsescope.progress import checkpoint
from sparsescope.targets import Target
from sparsescope.text import percent, size

_IN_BLOCKS = 0.8
_ON_ARM = "Behind DENSIFY it is also faster on Arm, where XNNPACK skips its zeros."
_NOT_PRUNED = (
    "this model is not pruned, so sparsity has nothing to give it. If you expected zeros here, "
    "check that the pruning masks were applied before the model was converted"
)


def advice(model: Model, target: Target) -> list[Finding]:
    """What decides the model's speed on Arm, then each layer that could gain or wastes its zeros, by gain."""
    return _sparsity_advice(model, target) + folding_advice(model)


def _sparsity_advice(model: Model, target: Target) -> list[Finding]:
    everything = summaries(model).values()
    filters = [summary for summary in everything if summary.weight.is_learned and summary.zeros is not None]
    if not filters or any(summary.is_damaged for summary in everything) or model.find_metadata(COMPRESSION_METADATA):
        return []
    if any(summary.weight.packed for summary in everything):
        return []
    try:
        trims = _trims(model, target)
        usual = plans_for(model, target, SparseEncode())
        beyond = trade_offs(model, target, usual)
    except (PassError, TensorError):
        return []
    plans, on_arm = {plan.weights[0].id: plan for plan in usual}, sparse_on_arm(model, target)
    ranked = [(finding.gain, 0, finding) for finding in beyond]
    for summary in filters:
        checkpoint()
        weight = summary.weight
        if finding := _layer_advice(model, target, summary, trims.get(weight.id), plans.get(weight.id), on_arm):
            ranked.append((finding.gain, summary.zero_bytes, finding))
    findings = [finding for *_, finding in sorted(ranked, key=lambda entry: entry[:2], reverse=True)]
    if not findings and all(detect_pattern(summary.weight).kind == "dense" for summary in filters):
        return [Finding("advice", "", _NOT_PRUNED)]
    return chain_advice(model, target) + findings


class _Trim(NamedTuple):
    step: TrimChannels
    change: str
    saved: int


def _trims(model: Model, target: Target) -> dict[int | None, _Trim]:
    """By weight, the lossless cut, or else one that changes how a hybrid op rounds."""
    trims: dict[int | None, _Trim] = {}
    for step in (TrimChannels(), TrimChannels(hybrid_inputs=True)):
        records = step.run(model, target).records
        for record in records:
            if record.applied and (saved := record.bytes_before - record.bytes_after) > 0:
                trims.setdefault(record.tensor, _Trim(step, record.reason, saved))
        if not any(HYBRID_INPUTS_OFF in record.reason for record in records):
            break
    return trims


def _layer_advice(
    model: Model, target: Target, summary: WeightSummary, trim: _Trim | None, plan: Plan | None, on_arm: set[int]
) -> Finding | None:
    weight = summary.weight
    trimmed = trim.saved if trim else 0
    encoded = plan.gain if plan and plan.form and not plan.is_mend else 0
    pattern = pattern_in(model, weight)
    is_pruned = summary.is_pruned and summary.zero_bytes >= FEWEST_BYTES and pattern.kind != "dense"
    if not is_pruned and max(trimmed, encoded) < FEWEST_BYTES:
        return None
    sentences = [f"{percent(summary.sparsity)} zeros ({pattern.label})."] if is_pruned else []
    if trim:
        sentences.append(
            f"Some {unit_noun(model, weight)}s are never used: trim-channels cuts it {trim.change}, "
            f"which saves {size(trimmed)} and time on every runtime."
        )
        if trim.step.hybrid_inputs:
            sentences.append(
                "That needs hybrid_inputs=true, which shifts the rounding; check the outputs on real inputs."
            )
    if encoded > trimmed:
        stored = "A better layout exists" if weight.tensor.is_sparse else "The file stores each zero"
        sentences.append(f"{stored}: sparse-encode saves {size(encoded)}.")
    elif not trim and plan and not weight.tensor.is_sparse:
        sentences.append(f"It is no smaller because {plan.reason}.")
    # Trimming also saves time, so encoding must save clearly more to be the better first step.
    prefers_encoding = encoded > 1.2 * trimmed
    if not trim or prefers_encoding:
        is_chained = any(use.op.id in on_arm for use in weight.uses)
        sentences.append(_ON_ARM if is_chained else _speed(model, target, summary, pattern))
    fix = SparseEncode() if prefers_encoding else trim.step if trim else None
    readers = tuple(use.op.id for use in weight.uses)
    place = names_of(model).weight(weight)
    return Finding("advice", place, " ".join(sentences), readers, weight.id, fix, max(trimmed, encoded))


def _speed(model: Model, target: Target, summary: WeightSummary, pattern: Pattern) -> str:
    weight = summary.weight
    use = next((use for use in weight.uses if use.is_filter), None) or next(u for u in weight.uses if u.is_table)
    if use.is_lookup:
        return "It is no faster, since a lookup reads only the rows that it needs."
    channels = "prune whole channels, and trim them"
    if not target.loosest.kernels:
        return f"It is no faster, since there is no sparse kernel in {target.title}; {channels}."
    if use.op.kind != ops.FULLY_CONNECTED:
        return f"It is no faster, since {use.op.kind} multiplies zeros like any other value; {channels}."
    if use.goes_through("DEQUANTIZE"):
        return "It is no faster, since weights behind DEQUANTIZE never reach a sparse kernel; use float32 or int8."
    kernel = target.loosest.preferred_kernel(model, use.op)
    if kernel is None or weight.tensor.has_zero_point:
        return f"It is no faster, since {target.title} has no sparse kernel for these types; {channels}."
    if not kernel.block.divides(weight.tensor.shape):
        return f"It is no faster, since its shape does not divide into the kernel's {kernel.block} blocks."
    (stats,) = block_stats(weight, [kernel.block])
    if stats.ratio < _IN_BLOCKS:
        how = "without structure" if pattern.kind == "unstructured" else f"as {detect_pattern(weight).label}"
        return (
            f"It is no faster, since it was pruned {how} and the kernel skips only empty {kernel.block} blocks "
            f"({percent(stats.empty_share)} here); retrain with {kernel.block} blocks."
        )
    verdict = _kernel_verdict(model, weight, stats.empty_share, kernel.pays_from)
    return f"Only the target {target.relaxed} has a sparse kernel for it. {verdict}" if target.relaxed else verdict


def _kernel_verdict(model: Model, weight: Weight, empty: float, pays_from: float | None) -> str:
    rows = max(ops.input_rows(model, use.op)[0] for use in weight.uses if use.is_filter)
    if pays_from is None:
        return "Its blocks suit the sparse kernel; measure whether that is faster."
    if rows > 1:
        return f"With {rows} input rows the sparse kernel rarely beats XNNPACK below 90% empty blocks."
    if empty < pays_from:
        return (
            f"{percent(empty)} empty blocks is below the point, about {percent(pays_from)}, where the sparse kernel "
            "beats XNNPACK; prune further, or run without the delegate."
        )
    return f"At {percent(empty)} empty blocks the sparse kernel should also be faster."
