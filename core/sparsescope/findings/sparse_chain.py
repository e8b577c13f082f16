"""Advice on XNNPACK's sparse convolutions, which run only along an unbroken chain of suitable ops."""

from sparsescope.analysis.names import op_place
from sparsescope.analysis.zeros import summarize
from sparsescope.findings.finding import Finding
from sparsescope.model import Model, Op, ops
from sparsescope.model.weights import weights_of
from sparsescope.passes import SparseEncode
from sparsescope.targets import Target
from sparsescope.targets.sparse_chains import NEEDED_ZEROS, Chain, chains, is_pointwise
from sparsescope.text import percent

_WHERE = "XNNPACK's sparse convolutions (on Arm and WebAssembly, not on x86 with AVX)"


def sparse_on_arm(model: Model, target: Target) -> set[int]:
    """The ops that skip their zeros on Arm, once the model has a DENSIFY."""
    found = chains(model) if target.has_xnnpack else []
    return {op.id for chain in found if _works(chain) for op in chain.ops if is_pointwise(model, op)}


def chain_advice(model: Model, target: Target) -> list[Finding]:
    """For a float model with pruned 1x1 convolutions: whether they can run sparse, or what stops them."""
    if not target.has_xnnpack or not any(_is_pruned_pointwise(model, op) for op in model.ops.values()):
        return []
    found = chains(model)
    if not found:
        first = next(op for op in model.ops.values() if op.kind == "CONV_2D")
        problem = (
            f"this op keeps the model from {_WHERE}. Their chain must start at a 3x3 convolution of 3 channels with "
            "stride 2, after a PAD of 1 on each side; SAME padding, or a PAD of 0 and 1, does not do"
        )
        return [_at(model, first, problem)]
    return [_chain_finding(model, target, max(found, key=lambda chain: (_works(chain), len(chain.ops))))]


def _works(chain: Chain) -> bool:
    return chain.runs_sparse and not chain.is_wrong


def _at(model: Model, op: Op, problem: str) -> Finding:
    return Finding("advice", op_place(model, op), problem, (op.id,))


def _chain_finding(model: Model, target: Target, chain: Chain) -> Finding:
    stem = chain.ops[0]
    if chain.breaker:
        problem = (
            f"this op breaks the chain of {_WHERE}. The chain takes 1x1 convolutions, depthwise 3x3 or 5x5 ones "
            "(after an even PAD where their stride is 2) and elementwise ops with no constant, "
            "and must end at MEAN or DEPTH_TO_SPACE"
        )
        return _at(model, chain.breaker, problem)
    if chain.sparsity <= NEEDED_ZEROS:
        problem = (
            f"the chain from here gets none of {_WHERE}: its 1x1 convolutions together have "
            f"{percent(chain.sparsity)} zeros, and need over two thirds"
        )
        return _at(model, stem, problem)
    if not chain.runs_sparse:
        return _at(model, stem, f"the chain from here gets none of {_WHERE}, as it does not end cleanly at a MEAN")
    if any(op.kind == "DENSIFY" for op in model.ops.values()):
        return _at(model, stem, f"the chain from here runs in {_WHERE}, which skip its zeros")
    problem = f"the chain from here gains time: after sparse-encode it runs in {_WHERE}, which skip its zeros"
    # The RESHAPE that the GPU needs before DEQUANTIZE would take these ops out of XNNPACK.
    filters = (weights_of(model).of(op, ops.FILTER_SLOT) for op in chain.ops if is_pointwise(model, op))
    if target.relaxed and any(weight and weight.chain for weight in filters):
        problem = f"with the target {target.relaxed}, {problem}"
        return _at(model, stem, problem)._replace(fix=SparseEncode(), target=target.relaxed)
    return _at(model, stem, problem)._replace(fix=SparseEncode())


def _is_pruned_pointwise(model: Model, op: Op) -> bool:
    weight = weights_of(model).of(op, ops.FILTER_SLOT) if is_pointwise(model, op) else None
    return weight is not None and summarize(weight).sparsity >= NEEDED_ZEROS
