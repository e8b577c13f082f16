"""Keeps the numbers in shapes, bounds and paddings true after a cut.

An op that lists a tensor's extents goes on giving the old ones, so whatever is computed from them stays as it was.
Each op that takes a count then has the places that it lost taken off, in the file or as the model runs.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from sparsescope.model import Op, Options, Tensor
from sparsescope.model.edit import Edit
from sparsescope.model.kinds import kind_of
from sparsescope.model.kinds.passage import Count, Keeps, Measured
from sparsescope.passes.trim.copies import Copies
from sparsescope.passes.trim.trace import NotUnderstood, Trace
from sparsescope.sparse.layout import Array


def follow_measure(trace: Trace, op: Op, passage: Measured) -> set[int]:
    data, listed = trace.plain(op.input(0)), op.output
    if listed is None or listed in trace.model.exposed or data.id in trace.weights.behind:
        raise NotUnderstood
    axes = trace.axes_of(data.id)
    read: set[int] = set()
    for reader, slot in trace.model.readers.get(listed, ()):
        entries = _entries_read(trace, reader, slot, len(axes))
        read |= entries
        if _reaches_an_output(trace, reader):
            for entry in entries:
                axes[entry].pin("their number is an output of the graph")
    trace.measures.append((op, sorted(read)))
    return {0}


def _entries_read(trace: Trace, reader: Op, slot: int, rank: int) -> set[int]:
    """An op that only copies values shows which it takes when it is given their numbers."""
    kind, listed = kind_of(reader), reader.inputs[slot]
    fold, copies = kind.fold, kind.passage is not None and kind.passage.keeps_quantized is Keeps.VALUE
    others = (tensor for tensor in reader.inputs[1:] if tensor is not None)
    if slot or listed is None or not fold or not copies or not all(t in trace.weights.stored for t in others):
        return set(range(rank))
    shaped = replace(trace.extents.in_first_trial(reader), folded={listed: np.arange(rank)})
    return set(np.concatenate([fold(shaped)], axis=None).tolist()) & set(range(rank))


def _reaches_an_output(trace: Trace, op: Op) -> bool:
    pending, seen = [op], {op.id}
    for step in pending:
        for tensor in step.outputs:
            if tensor is None or tensor not in trace.extents.values:
                continue
            if tensor in trace.model.exposed:
                return True
            readers = [reader for reader, _ in trace.model.readers.get(tensor, ()) if reader.id not in seen]
            seen.update(reader.id for reader in readers)
            pending += readers
    return False


def recount(trace: Trace, edit: Edit, copies: Copies) -> None:
    for op_id, counts in trace.counts.items():
        op = trace.model.ops[op_id]
        changes: dict[int | str, dict[int, int]] = defaultdict(dict)
        for count in counts:
            if amount := _change(trace, op, count):
                changes[count.holder][count.entry] = amount
        for holder, change in changes.items():
            if isinstance(holder, str):
                _change_option(edit, op, holder, change)
            else:
                _change_operand(trace, edit, copies, op, holder, change)
    for op, entries in trace.measures:
        _restore_extents(trace, edit, copies, op, entries)


def _change(trace: Trace, op: Op, count: Count) -> int:
    assert count.tensor is not None
    axes = trace.constant_inputs.get((op.id, count.tensor)) or trace.axes_of(count.tensor)
    keep = axes[count.axis].cut
    return 0 if keep is None else count.shift - int(np.count_nonzero(~keep[count.span]))


def _changed(values: Array, change: dict[int, int]) -> Array:
    values = values.copy()
    values.flat[list(change)] += np.array(list(change.values()), values.dtype)
    return values


def _change_option(edit: Edit, op: Op, name: str, change: dict[int, int]) -> None:
    if op.options and op.option(name):
        value = _changed(np.array(op.option(name)), change).tolist()
        edit.set_op(
            edit.op(op.id).with_options(op.options.kind, **{name: tuple(value) if isinstance(value, list) else value})
        )


def _change_operand(trace: Trace, edit: Edit, copies: Copies, op: Op, slot: int, change: dict[int, int]) -> None:
    model, operand = trace.model, trace.model.operand(op, slot)
    assert operand is not None
    maker = model.producers.get(operand.id)
    if maker is None:
        copies.give(op, slot, operand, _changed(operand.values(), change))
    elif _stacks_constants(trace, maker, operand, change):
        for entry, amount in change.items():
            _change_operand(trace, edit, copies, maker, entry, {0: amount})
    else:
        changed = edit.add_tensor(op, operand, f"trimmed_{operand.id}")
        _add(edit, copies, op, operand, _changed(np.zeros_like(trace.extents.values[operand.id]), change), changed)
        edit.set_input(op, slot, changed)


def _stacks_constants(trace: Trace, maker: Op, operand: Tensor, change: dict[int, int]) -> bool:
    """Whether these entries are constants that are packed for one op alone, as Keras does with the batch size."""
    model = trace.model
    if maker.kind != "PACK" or len(model.readers[operand.id]) > 1 or operand.id in model.exposed:
        return False
    is_of_scalars = len(maker.inputs) == trace.extents.values[operand.id].size
    return is_of_scalars and all(maker.inputs[entry] in trace.weights.stored for entry in change)


def _restore_extents(trace: Trace, edit: Edit, copies: Copies, op: Op, entries: list[int]) -> None:
    data, listed = op.inputs[0], trace.model.result(op)
    assert data is not None and listed is not None
    lost = [0 if axis.cut is None else np.count_nonzero(~axis.cut) for axis in trace.axes[data]]
    if any(lost[entry] for entry in entries):
        true = edit.add_tensor(op, listed, f"trimmed_{listed.id}")
        edit.set_op(replace(edit.op(op.id), outputs=(true.id,)))
        _add(edit, copies, op, true, np.array(lost), listed, after=True)


def _add(
    edit: Edit, copies: Copies, beside: Op, source: Tensor, amounts: Array, result: Tensor, *, after: bool = False
) -> None:
    constant = copies.new(beside, source.dtype, amounts)
    edit.add_op(beside, "ADD", [source, constant], result, options=Options("AddOptions"), after=after)
