"""One run of the pass: calibrate, plan, rewrite, fit, and say what happened."""

from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace

from sparsescope.errors import PassError
from sparsescope.fitting.calibration import Calibration
from sparsescope.model import DType, Model, Op
from sparsescope.model.kinds import Family, kind_of
from sparsescope.model.ops import FILTER_OPS
from sparsescope.model.weights import Weight, weights_of
from sparsescope.passes.base import LEFT_OUT, Job, selector
from sparsescope.passes.fitted_layers import calibrated
from sparsescope.passes.quantize import Quantize
from sparsescope.passes.quantize.activations import Rewiring
from sparsescope.passes.quantize.fitted import refit
from sparsescope.passes.quantize.flattening import flatten_first
from sparsescope.passes.quantize.forms import Way, has_hybrid_kernels, is_weights
from sparsescope.passes.quantize.plan import CONVERSIONS, Plan
from sparsescope.passes.quantize.pools import pools_of, refine
from sparsescope.passes.quantize.ranges import ranges_of
from sparsescope.passes.quantize.steps import as_int8
from sparsescope.passes.quantize.striding import stride_first
from sparsescope.passes.quantize.weights import Choice, Storing, choose, computes_in
from sparsescope.passes.sparse_encode import SparseEncode
from sparsescope.passes.strip import is_bias_of_convolutions
from sparsescope.solvers.grids import Grid
from sparsescope.targets import Target
from sparsescope.text import size


def quantize(job: Job, step: Quantize) -> None:
    weights = [weight for weight in job.weights if is_weights(weight)]
    with ExitStack() as stack:
        calibration = stack.enter_context(calibrated(job)) if job.samples is not None and weights else None
        plan = _plan(job, step, calibration) if weights and wants_int8(job.model, job.target, step) else None
        if plan:
            Rewiring(job, plan).run()
        outcomes = _choices(job, step, weights, plan)
        choices = [choice for choice in outcomes.values() if isinstance(choice, Choice)]
        fitting = calibration if step.fit else None
        if fitting and any(choice.storage.form.dtype is DType.INT4 for choice in choices):
            _refine_pools(job, fitting)
        stored = Storing(job, own_biases=fitting is not None).store(choices)
        remarks = refit(job, fitting, stored) if fitting and stored else {}
    if job.target.kernel_table and any(choice.storage.form.dtype is DType.INT4 for choice in stored):
        _drop_bias_scales(job, weights)
    sizes = _encode_again(job, stored)
    for weight in weights:
        outcome = outcomes[weight.id]
        if isinstance(outcome, str) or weight.id not in sizes:
            unfit = f"it has values that {step.weights} cannot hold"
            job.skipped(weight.tensor, outcome if isinstance(outcome, str) else unfit)
        else:
            job.applied(weight.tensor, _account(job, outcome, remarks.get(weight.id, "")), after=sizes[weight.id])
    if job.target.has_gpu:
        flatten_first(job)
        stride_first(job)
    if plan:
        _note_plan(job, plan, step)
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
    uses = (use for weight in weights_of(model) if is_weights(weight) for use in weight.uses)
    return {computes_in(model, use) for use in uses if kind_of(use.op).family is Family.LAYER and kind_of(use.op).int8}


def _plan(job: Job, step: Quantize, calibration: Calibration | None) -> Plan | None:
    """None if there is nothing to turn to int8."""
    model, target, types = job.model, job.target, _layer_types(job.model)
    has_float_layers = DType.FLOAT32 in types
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


def _refine_pools(job: Job, calibration: Calibration) -> None:
    for pool in pools_of(job.model, calibration.subgraph):
        if pool.data.dtype is DType.INT8 and (found := ranges_of(calibration).get(pool.data.id)):
            refine(job, pool, found)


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


def _drop_bias_scales(job: Job, weights: list[Weight]) -> None:
    """A microcontroller's few kilobytes of weights make these count, and no delegate takes all of an int4 model."""
    model = job.edit.finish()
    for use in (use for weight in filter(job.selects_weight, weights) for use in weight.uses if use.is_filter):
        bias = model.operand(model.ops[use.op.id], FILTER_OPS[use.op.kind].bias)
        if bias and is_bias_of_convolutions(model, bias, {DType.INT4, DType.INT8}):
            job.edit.set_tensor(replace(bias, quantization=None))


def _encode_again(job: Job, stored: list[Choice]) -> dict[int, int]:
    """Weights that were sparse stay so where that is still smaller and safe. Gives the bytes that each now takes."""
    sizes = {choice.weight.id: choice.storage.form.dtype.bytes_for(choice.weight.tensor.elements) for choice in stored}
    if sparse := [choice.weight.tensor for choice in stored if choice.weight.tensor.is_sparse]:
        only = tuple(selector(job.model, tensor) for tensor in sparse)
        encoded = SparseEncode(only=only).run(job.finish(), job.target).model
        job.replace_model(encoded)
        sizes |= {t.id: encoded.tensors[t.id].stored_bytes for t in sparse if encoded.tensors[t.id].is_sparse}
    return sizes


def _account(job: Job, choice: Choice, fitting: str) -> str:
    form, ways = choice.storage.form, dict.fromkeys(choice.storage.ways.values())
    how = f"{form}, {' and '.join(way.value for way in ways)}"
    if Way.DEQUANTIZED in ways and not job.target.has_xnnpack:
        how += f", which takes {size(DType.FLOAT32.bytes_for(choice.weight.tensor.elements))} more RAM"
    return "; ".join(filter(None, (how, fitting, choice.remark)))


def _note_plan(job: Job, plan: Plan, step: Quantize) -> None:
    left: dict[tuple[str, str], list[Op]] = defaultdict(list)
    for op in plan.ops:
        if op.id not in plan.int8 and op.kind not in CONVERSIONS:
            left[op.label, plan.reasons.get(op.id, "int8 would save no conversion here")].append(op)
    for (_, reason), group in left.items():
        more = f" and {len(group) - 1:,} more" if len(group) > 1 else ""
        job.note(job.model.op_label(group[0]) + more, f"left in float: {reason}")
    for port in plan.floats(plan.graph.inputs + plan.graph.outputs) if step.io == "int8" else ():
        if port not in plan.ports:
            job.note(job.model.tensors[port].label, "left in float: no data gives its values a finite range")
        else:
            scale, zero_point = plan.step(port)
            job.note(
                job.model.tensors[port].label, f"now int8: scale {scale:.6g}, zero point {zero_point}", applied=True
            )
