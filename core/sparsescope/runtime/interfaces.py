"""What an app sees of a model: its signatures, and their inputs and outputs."""

from sparsescope.data.values import has_steps, number_form
from sparsescope.errors import InputError
from sparsescope.model import Model, Tensor
from sparsescope.model.entries import EntryPoint, Ports, entries_of, subgraph_entry
from sparsescope.text import printable


def counterpart(first: Model, entry: EntryPoint, second: Model) -> EntryPoint | None:
    """The second model's entry point for one of the first's, with its inputs and outputs in the same order."""
    theirs = entries_of(second)
    other = next((other for other in theirs if entry.signature and other.signature == entry.signature), None)
    if other is None and entry.subgraph == 0 and (entry.signature is None or len(theirs) == 1):
        other = subgraph_entry(second)
    if other is None:
        return None
    old, new = first.subgraphs[entry.subgraph], second.subgraphs[other.subgraph]
    return other._replace(
        inputs=_in_order(entry.inputs, old.inputs, other.inputs, new.inputs),
        outputs=_in_order(entry.outputs, old.outputs, other.outputs, new.outputs),
    )


def _in_order(ours: Ports, our_order: tuple[int, ...], theirs: Ports, their_order: tuple[int, ...]) -> Ports:
    """By name if the names agree, and otherwise by their place in the subgraph."""
    by_name = {name: (name, tensor) for name, tensor in theirs}
    if len(by_name) == len(ours) == len(theirs) and by_name.keys() == {name for name, _ in ours}:
        return [by_name[name] for name, _ in ours]
    by_id = {tensor.id: (name, tensor) for name, tensor in theirs}
    twins = dict(zip(our_order, their_order, strict=False))
    placed = [by_id.get(twins.get(tensor.id, -1)) for _, tensor in ours]
    return [port for port in placed if port] if all(placed) and len(ours) == len(theirs) else theirs


def require_same_inputs(entry: EntryPoint, other: EntryPoint) -> None:
    """Types may differ where real values can be quantized for both."""
    is_alike = len(entry.inputs) == len(other.inputs) and all(
        old.shape == new.shape and (old.dtype is new.dtype or (_is_real(old) and _is_real(new)))
        for (_, old), (_, new) in zip(entry.inputs, other.inputs, strict=True)
    )
    if not is_alike:
        raise InputError(f"the models take different inputs: {entry.describe_inputs()}; and {other.describe_inputs()}")


def _is_real(tensor: Tensor) -> bool:
    return tensor.dtype.is_float or has_steps(tensor)


def interface_changes(first: Model, second: Model) -> list[str]:
    """What would break an app that was written for the first model and is given the second."""
    ours, theirs = ({entry.signature for entry in entries_of(model) if entry.signature} for model in (first, second))
    changes = [f"the second model lacks the signature {printable(key)}" for key in sorted(ours - theirs)]
    changes += [f"only the second model has the signature {printable(key)}" for key in sorted(theirs - ours)]
    for entry in entries_of(first):
        if other := counterpart(first, entry, second):
            is_named = entry.signature is not None and entry.signature == other.signature
            changes += _port_changes("input", entry.inputs, other.inputs, is_named)
            changes += _port_changes("output", entry.outputs, other.outputs, is_named)
    return changes


def _port_changes(side: str, ours: Ports, theirs: Ports, is_named: bool) -> list[str]:
    if len(ours) != len(theirs):
        return [f"the first model has {len(ours)} {side}s and the second {len(theirs)}"]
    changes = []
    for (name, old), (new_name, new) in zip(ours, theirs, strict=True):
        if is_named and name != new_name:
            changes.append(f"{side} {printable(name)} is called {printable(new_name)} in the second model")
        if number_form(old) != number_form(new):
            changes.append(f"{side} {printable(name)} is {_described(old)}, and {_described(new)} in the second model")
    return changes


def _described(tensor: Tensor) -> str:
    steps = " with scale {:.8g} and zero point {}".format(*tensor.step) if has_steps(tensor) else ""
    return f"{tensor.dtype}{steps}"
