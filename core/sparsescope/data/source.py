"""What every kind of data file gives: arrays by name."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from sparsescope.data.names import chosen_part
from sparsescope.data.storage import Values
from sparsescope.model.entries import EntryPoint


class Offer(NamedTuple):
    """Arrays for one entry point, and the choices that were made on the way, in words for the user."""

    arrays: Mapping[str, Values]
    notes: tuple[str, ...] = ()
    # Image files and text have no number type that could say what their values mean.
    is_decoded_images: bool = False
    is_text: bool = False


class Source(Protocol):
    def offer(self, entry: EntryPoint, classes: int | None) -> Offer:
        """`classes` is known for a classifier. Raises InputError if the data cannot be meant for this entry point."""


@dataclass(frozen=True)
class NamedArrays:
    arrays: Mapping[str, Values]

    def offer(self, entry: EntryPoint, classes: int | None) -> Offer:
        inputs = {name for port, tensor in entry.inputs for name in (port, tensor.name)}
        part, others = chosen_part(name for name in self.arrays if name not in inputs)
        kept = {name: values for name, values in self.arrays.items() if name not in others}
        return Offer(kept, (f"only the {part} arrays are used",) if others else ())
