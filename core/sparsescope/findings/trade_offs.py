"""What sparse-encode would gain beyond its defaults: without the GPU, or with coarser rounding."""

from sparsescope.analysis.zeros import block_stats
from sparsescope.findings.finding import Finding
from sparsescope.model import Model, ops
from sparsescope.passes import SparseEncode
from sparsescope.passes.sparse_plan import Plan, plan_model
from sparsescope.passes.wiring import Wiring
from sparsescope.targets import Target
from sparsescope.text import counted, size

# Below this, a gain is not worth a line of the user's attention.
FEWEST_BYTES = 256


def plans_for(model: Model, target: Target, encoder: SparseEncode) -> list[Plan]:
    return plan_model(encoder.start(model, target), encoder)


def trade_offs(model: Model, target: Target, usual: list[Plan]) -> list[Finding]:
    """`usual` is the default plans for this target."""
    found = []
    if target.relaxed:
        plans = plans_for(model, target.relaxed, SparseEncode())
        if gains := _gains(model, target.relaxed, usual, plans):
            problem = f"if the model need not run on the GPU, the target {target.relaxed} lets sparse-encode {gains}"
            gain = _saved(plans) - _saved(usual)
            found.append(Finding("advice", "", problem, fix=SparseEncode(), gain=max(0, gain), target=target.relaxed))
        usual = plans
    if any(ops.is_hybrid(model, op) for op in model.ops.values()):
        found += _hybrid_advice(model, target, usual)
    return found


def _hybrid_advice(model: Model, target: Target, usual: list[Plan]) -> list[Finding]:
    encoder = SparseEncode(hybrid=True)
    here, there = (_saved(plans_for(model, each, encoder)) for each in (target, target.loosest))
    other = target.relaxed if there - here >= FEWEST_BYTES else None
    gain = (there if other else here) - _saved(usual)
    if gain < FEWEST_BYTES:
        return []
    problem = (
        f"{f'with the target {other}, ' if other else ''}sparse-encode:hybrid=true saves {size(gain)} more. Its hybrid "
        "ops then leave XNNPACK, so they round more coarsely and are often slower; check the outputs on real inputs"
    )
    return [Finding("advice", "", problem, fix=encoder, gain=gain, target=other)]


def _saved(plans: list[Plan]) -> int:
    return sum(plan.gain for plan in plans if plan.form and not plan.is_mend)


def _gains(model: Model, relaxed: Target, usual: list[Plan], plans: list[Plan]) -> str:
    more = _saved(plans) - _saved(usual)
    faster = sum(_gets_faster_kernel(model, relaxed, plan) for plan in plans)
    undetoured = sum(
        _wiring(a) is Wiring.DETOUR and _wiring(b) is Wiring.DENSIFY for a, b in zip(usual, plans, strict=True)
    )
    gains = {
        f"save {size(more)} more": more >= FEWEST_BYTES,
        f"give {counted(faster, 'layer')} a faster sparse kernel": faster,
        f"keep {counted(undetoured, 'layer')} in XNNPACK": undetoured,
    }
    return " and ".join(gain for gain, holds in gains.items() if holds)


def _wiring(plan: Plan) -> Wiring | None:
    return plan.form.wiring if plan.form and plan.form.layout else None


def _gets_faster_kernel(model: Model, target: Target, plan: Plan) -> bool:
    if _wiring(plan) is not Wiring.DIRECT:
        return False
    weight = plan.weights[0]
    op = weight.uses[0].op
    kernel = target.preferred_kernel(model, op)
    if kernel is None:
        return False
    return kernel.pays(block_stats(weight, [kernel.block])[0].empty_share, ops.input_rows(model, op)[0])
