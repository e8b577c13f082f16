"""What each node of the graph says."""

from functools import cache
from typing import NamedTuple

from sparsescope.model import Op, Tensor, ops
from sparsescope.model.kinds import called_subgraphs, kind_of, state_uses
from sparsescope.model.weights import Weight, weights_of
from sparsescope.text import counted, dims, percent, printable, shorten, size
from sparsescope_viewer.state.scene import Side

GROUP = "Group"
_MOST_ROWS = 5
_SHOWN_VALUES = 4
BADGE_HELP = {
    "sparse": "its weights are stored without their zeros",
    "hybrid": "it mixes float data with quantized weights",
    "shuffled": "its weights are stored in tiles, for one kernel",
    "state": "it keeps values from one invocation to the next",
    "shared state": "another op overwrites its state",
}
_SPELLINGS = {"Lstm": "LSTM", "Rnn": "RNN", "Svdf": "SVDF", "Matmul": "MatMul", "Nd": "ND", "Stablehlo": "StableHLO "}


class Row(NamedTuple):
    """`tensor` is what a click selects. `zeros` is the share to draw as a bar, for weights."""

    name: str
    text: str
    tensor: int | None = None
    zeros: float | None = None


class Card(NamedTuple):
    title: str
    family: str
    note: str = ""
    rows: tuple[Row, ...] = ()
    badges: tuple[str, ...] = ()
    # The shape of the result, shown where the edges leave.
    result: str = ""
    weights: tuple[int, ...] = ()
    zeros: float | None = None
    bytes: int = 0
    # The layer's name, which is drawn above the title.
    name: str = ""

    @property
    def is_terminal(self) -> bool:
        return self.family in ("Input", "Output", "State")


@cache
def title_of(kind: str) -> str:
    return "".join(_SPELLINGS.get(word, word) for word in kind.title().split("_"))


def op_title(op: Op) -> str:
    """A custom or composite op goes by its own name, such as `odml.rms_norm`."""
    own = op.label if op.kind == "CUSTOM" else op.option("name") if kind_of(op).is_composite else None
    return shorten(printable(own), 80) if own and isinstance(own, str) else title_of(op.kind)


def terminal_card(name: str, tensor: Tensor, family: str) -> Card:
    shape = f"{dims(tensor.dynamic_shape)} {tensor.dtype}" if family == "Input" else ""
    return Card(name, family, result=shape)


def op_card(side: Side, op: Op, shared_state: set[int], *, is_folded: bool) -> Card:
    model, weights = side.model, weights_of(side.model)
    constants = weights.behind if is_folded else weights.stored
    state = dict(state_uses(op)) if op.kind in ops.RECURRENT_STATE else {}
    rows: list[Row] = []
    badges: dict[str, None] = {}
    found: dict[int, Weight] = {}
    for slot, tensor in enumerate(op.inputs):
        if tensor is None:
            continue
        if slot in state or model.tensors[tensor].is_variable:
            rows.insert(0, Row("state", dims(model.tensors[tensor].shape), tensor))
            badges["shared state" if tensor in shared_state else "state"] = None
        elif weight := constants.get(tensor):
            found[weight.id] = weight
            rows.append(_weight_row(side, op, slot, weight))
            if weight.tensor.is_sparse:
                badges["sparse"] = None
            if tensor != weight.id and any(step.kind == "DEQUANTIZE" for step in weight.chain):
                badges[str(weight.tensor.dtype)] = None
    if op.kind in ops.FILTER_OPS and ops.is_hybrid(model, op):
        badges["hybrid"] = None
    if ops.weights_format(op) != "DEFAULT":
        badges["shuffled"] = None
    if len(rows) > _MOST_ROWS:
        rows[_MOST_ROWS - 1 :] = [Row(f"and {len(rows) - _MOST_ROWS + 1} more", "")]
    for role, number in list(called_subgraphs(op))[:4]:
        rows.append(Row("body" if role == "decomposition" else role, f"{shorten(model.subgraph_label(number), 40)} ›"))
    activation = str(op.option("fused_activation_function", "NONE"))
    largest = max(found.values(), key=lambda weight: weight.tensor.elements, default=None)
    return Card(
        op_title(op),
        kind_of(op).family.value,
        "" if activation == "NONE" else title_of(activation),
        tuple(rows),
        tuple(badges),
        result_text(side, op),
        tuple(found),
        side.summaries[largest.id].sparsity if largest and side.summaries[largest.id].is_layer else None,
        sum([weight.tensor.stored_bytes for weight in found.values()]),
    )


def group_card(side: Side, op_ids: list[int], result: str, count: int) -> Card:
    """The totals of some ops, in which a shared weight counts once. `count` includes inputs and outputs."""
    behind, inputs = weights_of(side.model).behind, (t for op in op_ids for t in side.model.ops[op].inputs)
    found = {behind[tensor].id: None for tensor in inputs if tensor is not None and tensor in behind}
    summaries = {side.model.tensors[weight].buffer: side.summaries[weight] for weight in found}.values()
    stored = sum([summary.weight.tensor.stored_bytes for summary in summaries])
    layers = [summary for summary in summaries if summary.is_layer]
    elements = sum([summary.weight.tensor.elements for summary in layers])
    zeros = sum([summary.zeros or 0 for summary in layers]) / elements if elements else None
    rows = (Row(size(stored), "" if zeros is None else f"{percent(zeros)} zeros", zeros=zeros),) if stored else ()
    title = counted(len(op_ids), "op") if op_ids else counted(count, "tensor")
    return Card(title, GROUP, rows=rows, result=result, weights=tuple(found), zeros=zeros, bytes=stored)


def _weight_row(side: Side, op: Op, slot: int, weight: Weight) -> Row:
    tensor, summary = weight.tensor, side.summaries[weight.id]
    name = kind_of(op).operand_name(slot) or f"input {slot}"
    if summary.zeros is None:
        return Row(name, "unreadable" if summary.is_damaged else f"{tensor.dtype} {dims(tensor.shape)}", tensor.id)
    if tensor.elements <= _SHOWN_VALUES and name not in ("weights", "bias") and not tensor.is_quantized:
        values = ", ".join([f"{value:.4g}" for value in weight.values().reshape(-1).tolist()])
        return Row(name, f"= {values}", tensor.id)
    if not summary.is_layer:
        return Row(name, dims(tensor.shape), tensor.id)
    return Row(dims(tensor.shape), f"{percent(summary.sparsity)} zeros", tensor.id, summary.sparsity)


def result_text(side: Side, op: Op) -> str:
    shapes = [side.model.tensors[tensor].dynamic_shape for tensor in op.outputs if tensor is not None]
    if len(shapes) < 2:
        return dims(shapes[0]) if shapes and shapes[0] else ""
    is_uniform = len(set(shapes)) == 1 and bool(shapes[0])
    return f"{len(shapes)} results" + (f", each {dims(shapes[0])}" if is_uniform else "")
