"""Tells a near-tie that rounding has tipped from a fault, by checking each layer on the source's own values."""

from sparsescope.data.values import has_steps
from sparsescope.errors import SparsescopeError
from sparsescope.model import Model, Op, ops
from sparsescope.model.kinds import called_subgraphs
from sparsescope.model.pieces import has_state
from sparsescope.model.weights import weights_of
from sparsescope.runner.engines import Engine
from sparsescope.runtime.bench import Bench
from sparsescope.runtime.difference import Difference, tolerance
from sparsescope.runtime.layers import LayerError, layer_errors

# Steps that tip add up through later layers. Past this root mean square, they are a change all the same.
LARGEST_TIPPED_ERROR = 0.1
_EXAMINED_SAMPLES = 4
_ROUNDING_OPS = ("FLOOR", "CEIL", "ROUND", "SIGN", "FAKE_QUANT", "FLOOR_DIV", "FLOOR_MOD")
# LiteRT's own integer kernels round so many channels at a time, and those left over in another way.
_LANES = {"DEPTHWISE_CONV_2D": 8, "TRANSPOSE_CONV": 8, "MEAN": 16, "QUANTIZE": 16}


def explain(
    bench: Bench, before: Model, after: Model, found: Difference, engine: Engine, *, is_proven: bool
) -> tuple[bool, str]:
    """For outputs that differ: whether only rounding has tipped them, and where.

    `is_proven` says that they are identical in LiteRT's own kernels. Then a deep float model may drift too.
    """
    where = ""
    for entry in dict.fromkeys(gap.entry for gap in found.gaps if not gap.is_rounding):
        feeds = bench.feeds_for(before)[entry], bench.feeds_for(after)[entry]
        try:
            layers = layer_errors(before, after, feeds, _worst_samples(bench, found, entry), engine)
        except SparsescopeError:
            return False, ""
        if culprit := next((layer for layer in layers if not _is_right(before, after, layer)), None):
            return False, f"{after.op_label(culprit.op)} is the first to give another result for the same input"
        parted = next((layer for layer in layers if layer.running.worst > tolerance(layer.tensor)), None)
        if parted is None:
            return False, ""
        where = f"each layer is right on its own, and they part at {after.op_label(parted.op)}"
        may_drift = is_proven or _rounds(after, parted)
        if not _picks(after, parted) and not (may_drift and found.overall <= LARGEST_TIPPED_ERROR):
            return False, f"{where}, but by too much for rounding"
    return True, where


def _worst_samples(bench: Bench, found: Difference, entry: int) -> list[int]:
    errors = [max(row) for row in zip(*(g.distance.by_sample for g in found.gaps if g.entry == entry), strict=True)]
    worst = sorted(range(len(errors)), key=errors.__getitem__)[-_EXAMINED_SAMPLES:]
    order = bench.orders[entry]
    return order[: worst[-1] + 1] if has_state(bench.source) else [order[place] for place in worst]


def _is_right(before: Model, after: Model, layer: LayerError) -> bool:
    if layer.own.worst <= tolerance(layer.tensor):
        return True
    # Integer kernels agree to one step, so that much is allowed to an op whose weights now reach another kernel.
    has_moved = any(op.id in before.ops and _has_moved(before, after, op) for op in _with_called_ops(after, layer.op))
    is_finite = layer.own.worst < float("inf")
    return has_moved and is_finite and has_steps(layer.tensor) and layer.own.largest < 1.5 * layer.tensor.step[0]


def _with_called_ops(model: Model, op: Op) -> list[Op]:
    """A loop, a branch or a composite is examined as one layer, with all that runs inside it."""
    found, seen = [op], set()
    for each in found:
        for _, number in called_subgraphs(each):
            if number not in seen and 0 <= number < len(model.subgraphs):
                seen.add(number)
                found += model.subgraphs[number].ops
    return found


def _has_moved(before: Model, after: Model, op: Op) -> bool:
    old = before.ops[op.id]
    if _storage(before, old) != _storage(after, op):
        return True
    widths = {tensor.shape[-1] for tensor in (before.result(old), after.result(op)) if tensor and tensor.shape}
    return len(widths) > 1 and any(width % _LANES.get(op.kind, 1) for width in widths)


def _storage(model: Model, op: Op) -> object:
    weight = weights_of(model).of(op, ops.FILTER_SLOT) if op.kind in ops.FILTER_OPS else None
    return weight and (weight.tensor.is_sparse, weight.shuffle, len(weight.chain))


def _picks(model: Model, layer: LayerError) -> bool:
    """Whether the op chooses, as ARG_MAX or a detector's suppression does, so that what follows may be anything."""
    results = [model.tensors[tensor] for tensor in layer.op.outputs if tensor is not None]
    return layer.op.kind == "CUSTOM" or any(not t.dtype.is_float and not t.is_quantized for t in results)


def _rounds(model: Model, layer: LayerError) -> bool:
    op = layer.op
    reads_integers = any(model.tensors[tensor].is_quantized for tensor in op.inputs if tensor is not None)
    return layer.tensor.is_quantized or reads_integers or op.kind in _ROUNDING_OPS
