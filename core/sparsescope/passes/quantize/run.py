"""One run of the pass: calibrate, plan, rewrite, fit, and say what happened."""

from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace

from sparsescope.errors import PassError
from sparsescope.fitting.calibration import Calibration
from sparsescope.model import DType, Model, Op
from sparsescope.model.weights import Weight, weights_of
from sparsescope.passes.base import LEFT_OUT, Job
from sparsescope.passes.fitted_layers import calibrated
from sparsescope.passes.quantize import Quantize
from sparsescope.passes.quantize.activations import Rewiring
from sparsescope.passes.quantize.fitted import refit
from sparsescope.passes.quantize.forms import has_hybrid_kernels, is_weights
from sparsescope.passes.quantize.plan import CONVERSIONS, Plan
from sparsescope.passes.quantize.ranges import ranges_of
from sparsescope.passes.quantize.steps import as_int8
from sparsescope.passes.quantize.weights import Choice, Storing, choose, computes_in
from sparsescope.solvers.grids import Grid
from sparsescope.targets import Target


def quantize(job: Job, step: Quantize) -> None:
    weights = [weight for weight in job.weights if is_weights(weight)]
    with ExitStack() as stack:
        calibration = stack.enter_context(calibrated(job)) if job.samples is not None and weights else None
        plan = _plan(job, step, calibration) if weights and wants_int8(job.model, job.target, step) else None
        if plan:
            Rewiring(job, plan).run()
        outcomes = _choices(job, step, weights, plan)
        choices = [choice for choice in outcomes.values() if isinstance(choice, Choice)]
        stored = Storing(job, own_biases=calibration is not None and step.fit).store(choices)
        remarks = refit(job, calibration, stored) if calibration and step.fit and stored else {}
    done = {choice.weight.id for choice in stored}
    for weight in weights:
        outcome = outcomes[weight.id]
        if isinstance(outcome, str) or weight.id not in done:
            unfit = f"it has values that {step.weights} cannot hold"
            job.skipped(weight.tensor, outcome if isinstance(outcome, str) else unfit)
        else:
            after = outcome.storage.form.dtype.bytes_for(weight.tensor.elements)
            job.applied(weight.tensor, _account(outcome, remarks.get(weight.id, "")), after=after)
    if plan:
        _note_plan(job, plan)
    elif step.activations == "float" and DType.INT8 in _layer_types(job.model):
        job.note("activations", "those that are int8 stay so, since their scales may stand for a clamp")


def wants_int8(model: Model, target: Target, step: Quantize) -> bool:
    if step.activations != "auto" or step.io == "int8" or step.weights == "float16":
        return "int8" in (step.activations, step.io)
    return DType.INT8 in _layer_types(model) or not has_hybrid_kernels(target)


def int4_grids(model: Model, target: Target, step: Quantize) -> dict[int, Grid | None]:
    grids: dict[int, Grid | None] = {}
    is_int8 = wants_int8(model, target, step)
    for weight in filter(is_weights, weights_of(model)):
        layers = [use for use in weight.uses if use.is_filter]
        turning = [use.op.id for use in layers if is_int8 and computes_in(model, use) is DType.FLOAT32]
        choice = choose(model, target, weight, DType.INT4, turning)
        form = choice.storage.form if isinstance(choice, Choice) else None
        grids.update((use.op.id, form.grid if form and form.dtype is DType.INT4 else None) for use in layers)
    return grids


def _layer_types(model: Model) -> set[DType | None]:
    return {computes_in(model, use) for weight in weights_of(model) for use in weight.uses if use.is_filter}


def _plan(job: Job, step: Quantize, calibration: Calibration | None) -> Plan | None:
    """None if there is nothing to turn to int8."""
    model, target, types = job.model, job.target, _layer_types(job.model)
    has_float_layers = DType.FLOAT32 in types or not types
    if not has_float_layers and step.io == "keep":
        return None
    if target.op_harm("QUANTIZE", as_int8(next(iter(model.tensors.values())), (1, 0))):
        if step.activations == "auto" and step.io == "keep":
            return None
        raise PassError(f"quantize: {target.title} quantizes activations to int8 wrongly; use activations=float")
    if calibration:
        return Plan(job, calibration.subgraph, ranges_of(calibration), int8_io=step.io == "int8")
    if has_float_layers and (step.activations == "int8" or DType.INT8 not in types):
        why = (
            "" if "int8" in (step.activations, step.io) else f"{target.title} runs quantized layers only in int8, and "
        )
        raise PassError(f"quantize: {why}int8 activations need data to calibrate on; give a few hundred real inputs")
    return Plan(job, 0, {}, int8_io=True) if step.io == "int8" else None


def _choices(job: Job, step: Quantize, weights: list[Weight], plan: Plan | None) -> dict[int, Choice | str]:
    kept = Job(job.model, job.target, replace(step, only=step.keep_int8, skip=())) if step.keep_int8 else None
    int8_ops = {op.id for op in plan.int8.values() if plan.weights_use(op)} if plan else set()
    choices: dict[int, Choice | str] = {}
    for weight in weights:
        is_kept = step.weights == "int4" and kept is not None and kept.selects_weight(weight)
        dtype = DType.INT8 if is_kept else DType[step.weights.upper()]
        if not job.selects_weight(weight):
            choices[weight.id] = LEFT_OUT
        elif plan and all(use.op.id in plan.int8 and use.op.id not in int8_ops for use in weight.uses):
            choices[weight.id] = "it became int8 as a plain operand of its op"
        else:
            choices[weight.id] = choose(job.model, job.target, weight, dtype, int8_ops)
    return choices


def _account(choice: Choice, fitting: str) -> str:
    ways = " and ".join(dict.fromkeys(way.value for way in choice.storage.ways.values()))
    dense = "stored dense; sparse-encode can follow" if choice.weight.tensor.is_sparse else ""
    return "; ".join(filter(None, (f"{choice.storage.form}, {ways}", fitting, choice.remark, dense)))


def _note_plan(job: Job, plan: Plan) -> None:
    left: dict[tuple[str, str], list[Op]] = defaultdict(list)
    for op in plan.ops:
        if op.id not in plan.int8 and op.kind not in CONVERSIONS:
            left[op.label, plan.reasons.get(op.id, "int8 would save no conversion here")].append(op)
    for (_, reason), group in left.items():
        more = f" and {len(group) - 1:,} more" if len(group) > 1 else ""
        job.note(job.model.op_label(group[0]) + more, f"left in float: {reason}")
    for port in plan.floats(plan.graph.inputs + plan.graph.outputs):
        if port in plan.ports:
            scale, zero_point = plan.step(port)
            job.note(
                job.model.tensors[port].label, f"now int8: scale {scale:.6g}, zero point {zero_point}", applied=True
            )
