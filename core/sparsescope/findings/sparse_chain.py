"""XNNPACK's sparse convolutions, which run only along an unbroken chain of suitable ops."""

from sparsescope.analysis.zeros import summarize
from sparsescope.findings.finding import Finding
from sparsescope.model import DType, Model, Op, ops
from sparsescope.model.weights import weights_of
from sparsescope.targets import Target

_ENDS = ("MEAN", "DEPTH_TO_SPACE")
_PASSING = "ABS ADD CEIL ELU FLOOR HARD_SWISH LEAKY_RELU LOGISTIC MUL NEG PAD RELU RELU6 RELU_N1_TO_1"
_PASSING_OPS = frozenset(f"{_PASSING} RESIZE_BILINEAR ROUND SQUARE".split())
_NEEDED_ZEROS = 2 / 3
_WHERE = "XNNPACK's sparse convolutions (on Arm and WebAssembly, not on x86 with AVX)"


def chain_advice(model: Model, target: Target) -> list[Finding]:
    """For a float model with pruned 1x1 convolutions: whether they can run sparse, or what stops them."""
    pruned = [op for op in model.subgraphs[0].ops if _is_pruned_pointwise(model, op)]
    if not target.has_xnnpack or not pruned:
        return []
    start = next((op for op in model.subgraphs[0].ops if _starts_chain(model, op)), None)
    if start is None:
        problem = f"{_WHERE} need a first 3x3 convolution of 3 channels with stride 2 and padding 1; there is none"
        return [Finding("advice", "", problem, (pruned[0].id,))]
    if breaker := _first_breaker(model, start):
        problem = (
            f"this op breaks the chain of {_WHERE}. The chain takes 1x1 and depthwise 3x3 or 5x5 convolutions "
            "and elementwise ops, and must end at MEAN or DEPTH_TO_SPACE"
        )
        return [Finding("advice", model.op_label(breaker), problem, (breaker.id,))]
    return [Finding("advice", "", f"the ops suit {_WHERE}, given weights behind DENSIFY", (start.id,))]


def _filter_shape(model: Model, op: Op) -> tuple[int, ...]:
    weights = model.operand(op, ops.FILTER_SLOT)
    return weights.shape if weights and weights.dtype is DType.FLOAT32 else ()


def _strides(op: Op) -> tuple[int, int]:
    return op.option("stride_h", 1), op.option("stride_w", 1)


def _is_pointwise(model: Model, op: Op) -> bool:
    return op.kind == "CONV_2D" and _filter_shape(model, op)[1:3] == (1, 1) and _strides(op) == (1, 1)


def _is_pruned_pointwise(model: Model, op: Op) -> bool:
    weight = weights_of(model).of(op, ops.FILTER_SLOT) if _is_pointwise(model, op) else None
    return weight is not None and summarize(weight).sparsity >= _NEEDED_ZEROS


def _starts_chain(model: Model, op: Op) -> bool:
    if op.kind != "CONV_2D" or _filter_shape(model, op)[1:] != (3, 3, 3) or _strides(op) != (2, 2):
        return False
    data = op.input(0)
    return data is not None and data in model.producers and model.producers[data].kind == "PAD"


def _first_breaker(model: Model, start: Op) -> Op | None:
    in_chain = {start.output}
    for op in model.subgraphs[0].ops:
        if in_chain.isdisjoint(op.inputs) or op.kind in _ENDS:
            continue
        is_depthwise = op.kind == "DEPTHWISE_CONV_2D" and _filter_shape(model, op)[1:3] in ((3, 3), (5, 5))
        is_suitable = is_depthwise or op.kind in _PASSING_OPS or _is_pointwise(model, op)
        if not is_suitable or op.output in model.exposed:
            return op
        in_chain.add(op.output)
    return None
