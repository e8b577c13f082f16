"""Walks a model, and follows channels through each op by the passage in its record."""

from collections.abc import Callable
from typing import Any

from sparsescope.errors import TensorError
from sparsescope.model import Op
from sparsescope.model.kinds import kind_of
from sparsescope.model.kinds.passage import Elementwise, Filtered, MatrixProduct, Measured, Passage, Regrouped, Routed
from sparsescope.model.kinds.shaped import DAMAGE, Unfit, Unknown
from sparsescope.model.weights import Weight
from sparsescope.passes.base import LEFT_OUT
from sparsescope.passes.trim.arithmetic import follow_elementwise, follow_matrix_product
from sparsescope.passes.trim.counts import follow_measure
from sparsescope.passes.trim.layers import follow_layer
from sparsescope.passes.trim.moves import follow_regrouping, follow_routes
from sparsescope.passes.trim.trace import NotUnderstood, Trace
from sparsescope.progress import checkpoint

# Each gives the slots that it has dealt with. The op's other inputs are parameters, and stay whole.
_RULES: dict[type[Passage], Callable[[Trace, Op, Any], set[int]]] = {
    Elementwise: follow_elementwise,
    MatrixProduct: follow_matrix_product,
    Routed: follow_routes,
    Regrouped: follow_regrouping,
    Filtered: follow_layer,
    Measured: follow_measure,
}


def follow_channels(trace: Trace, is_selected: Callable[[Weight], bool]) -> None:
    model = trace.model
    for op in model.ops.values():
        checkpoint()
        if op.output in trace.weights.behind or op.id in trace.bias_adders:
            continue
        try:
            _follow(trace, op)
        except NotUnderstood as stop:
            _stop_at(trace, op, str(stop))
        except Unknown:
            _stop_at(trace, op, "takes its axes or shape from a computed tensor")
        except TensorError:
            raise
        except (Unfit, *DAMAGE):
            _stop_at(trace, op, "")
    for tensor in model.exposed:
        trace.pin(tensor, "they are an input or an output of the graph")
    for group in trace.weights.sharers.values():
        _pin_if_shared(trace, group, is_selected)


def _follow(trace: Trace, op: Op) -> None:
    passage = kind_of(op).passage
    if passage is None or not op.outputs or (len(op.outputs) > 1 and not isinstance(passage, Routed)):
        raise NotUnderstood
    if op.output in trace.extents.values and not isinstance(passage, Measured):  # arithmetic on shapes
        raise NotUnderstood
    counts = list(passage.counts(trace.extents.in_first_trial(op))) if passage.counts else None
    slots = _RULES[type(passage)](trace, op, passage)
    if counts:
        trace.counts[op.id] = counts
    for slot, tensor in enumerate(op.inputs):
        if slot not in slots and tensor in trace.axes:
            trace.pin(tensor, f"{trace.model.op_label(op)} takes them as a parameter")


def _stop_at(trace: Trace, op: Op, how: str) -> None:
    """Also undoes what a rule did before it gave up."""
    reason = f"{trace.model.op_label(op)} {how}" if how else trace.needs_all(op)
    for tensor in (*op.inputs, *op.outputs):
        trace.pin(tensor, reason)
    trace.followed -= {(op.id, slot) for slot in range(len(op.inputs))}
    for noted in (trace.operands, trace.picks):
        while noted and noted[-1].op is op:
            noted.pop()
    if (slots := kind_of(op).filter) and (weight := trace.weights.of(op, slots.weights)):
        trace.stopped_filters[weight.id] = reason


def _pin_if_shared(trace: Trace, group: list[Weight], is_selected: Callable[[Weight], bool]) -> None:
    """A constant is cut in place only if every tensor on its buffer is, for every reader."""
    axes = [axis for weight in group for axis in trace.stored_axes(weight)]
    for weight in group if axes else ():
        if reason := _obstacle(trace, weight, group[0], is_selected):
            for axis in axes:
                axis.pin(reason)
            return


def _obstacle(trace: Trace, weight: Weight, first: Weight, is_selected: Callable[[Weight], bool]) -> str | None:
    if is_multiplied(weight) and not is_selected(weight):
        return f"{weight.tensor.label} is {LEFT_OUT}"
    if weight.is_exposed or (weight is not first and weight.tensor.storage_key != first.tensor.storage_key):
        return f"the bytes of {weight.tensor.label} have another use too"
    other = next((use for use in weight.uses if (use.op.id, use.slot) not in trace.followed), None)
    return other and f"{trace.model.op_label(other.op)} reads all of {weight.tensor.label}"


def is_multiplied(weight: Weight) -> bool:
    """Whether it is a filter, or one side of a matrix product."""
    return weight.is_filter or any(isinstance(kind_of(use.op).passage, MatrixProduct) for use in weight.uses)
