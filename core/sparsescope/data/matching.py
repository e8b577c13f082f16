"""Which array goes to which input."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from sparsescope.data.input_roles import is_mask, table_rows
from sparsescope.data.names import label_names, stem_of
from sparsescope.data.stacking import stack_of
from sparsescope.data.storage import Values
from sparsescope.data.values import has_steps
from sparsescope.errors import InputError
from sparsescope.model import DType, Model, Tensor
from sparsescope.model.entries import EntryPoint
from sparsescope.text import dims, printable, shorten

_USUAL_NAMES = ("x", "input", "inputs", "image", "images", "data", "features", "arr_0")


class Match(NamedTuple):
    """The name of an array for each input, in the entry point's order."""

    arrays: list[str]
    is_by_name: bool


def match(model: Model, entry: EntryPoint, arrays: Mapping[str, Values], label: str) -> Match:
    """Raises InputError if an input has no array, or several."""
    found: dict[int, str] = {}

    def assign(candidates: Callable[[str, Tensor, list[str]], list[str]]) -> None:
        """Gives an input its only candidate, unless that is another's only one too; and so on with the rest."""
        for _ in entry.inputs:
            free = [name for name in arrays if name not in found.values()]
            options = {n: candidates(*port, free) for n, port in enumerate(entry.inputs) if n not in found}
            lone = {n: names[0] for n, names in options.items() if len(names) == 1}
            clear = {n: name for n, name in lone.items() if list(lone.values()).count(name) == 1}
            if not clear:
                return
            found.update(clear)

    def by_shape(port: str, tensor: Tensor, free: list[str]) -> list[str]:
        labels = label_names(free)
        return _by_shape(model, port, tensor, {name: arrays[name] for name in free if name not in labels})

    assign(lambda port, tensor, free: [name for name in (port, tensor.name) if name in free][:1])
    assign(partial(_by_name, arrays, str.__eq__))
    assign(partial(_by_name, arrays, _ends_alike))
    is_by_name = len(found) == len(entry.inputs)
    assign(by_shape)
    if len(found) == len(entry.inputs):
        return Match([found[number] for number in range(len(found))], is_by_name)
    others = [name for name in arrays if name not in label_names(arrays)]
    if len(entry.inputs) == len(others) == 1:  # the only one there is, so what is wrong with it can be said
        return Match(others, is_by_name=False)
    port, tensor = next(port for number, port in enumerate(entry.inputs) if number not in found)
    if len(rivals := by_shape(port, tensor, [name for name in arrays if name not in found.values()])) > 1:
        listed = shorten(" or ".join(map(printable, rivals)), 200)
        raise InputError(f"{listed} in {label} could each be the input {printable(port)}; name the right one so")
    held = ", ".join(f"{printable(name)} ({values.dtype}, {dims(values.shape)})" for name, values in arrays.items())
    raise InputError(
        f"{label} holds {shorten(held, 400) or 'no array'}, but the model expects {entry.describe_inputs()}"
    )


def _ends_alike(port: str, array: str) -> bool:
    return f"_{port}".endswith(f"_{array}") or f"_{array}".endswith(f"_{port}")


def _by_name(
    arrays: Mapping[str, Values], is_alike: Callable[[str, str], bool], port: str, tensor: Tensor, free: list[str]
) -> list[str]:
    """A name that is only alike counts if the array fits, too."""
    stems = [stem for name in (port, tensor.name) if (stem := stem_of(name))]
    alike = [name for name in free if any(is_alike(stem, stem_of(name)) for stem in stems)]
    return [name for name in alike if stack_of(arrays[name], tensor)]


def _by_shape(model: Model, port: str, tensor: Tensor, arrays: Mapping[str, Values]) -> list[str]:
    fitting = [name for name, values in arrays.items() if can_hold(tensor, values) and stack_of(values, tensor)]
    if fitting and not tensor.dtype.is_float and not has_steps(tensor) and tensor.dtype is not DType.STRING:
        # Token ids and their mask have one shape and type.
        fitting = [name for name in fitting if arrays[name].span.is_whole]
        if is_mask(model, port, tensor):
            fitting = [n for n in fitting if ("mask" in n.lower() or n.startswith("arr_")) and arrays[n].span.high <= 1]
        elif rows := table_rows(model, tensor):
            fitting = [name for name in fitting if "mask" not in name.lower()]
            fitting = [name for name in fitting if (arrays[name].span.high > 1) == (rows > 2)] or fitting
    usual = [name for name in fitting if stem_of(name) in _USUAL_NAMES]
    is_only_input = any(graph.inputs == (tensor.id,) for graph in model.subgraphs)
    return usual if usual and is_only_input else fitting


def can_hold(tensor: Tensor, values: Values) -> bool:
    if tensor.dtype is DType.STRING:
        return values.dtype.kind in "SU"
    return bool(tensor.dtype.bits) and (values.is_real or values.dtype.kind == tensor.dtype.numpy.kind)
