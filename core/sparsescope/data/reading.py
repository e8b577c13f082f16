"""The user's data as one model reads it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sparsescope.data.columns import Column, Reference, column_for
from sparsescope.data.feed import Feed, Inputs
from sparsescope.data.labels import Labels, labels_among
from sparsescope.data.matching import Match, can_hold, match
from sparsescope.data.model_notes import attached_class_names, can_give_classes, class_count
from sparsescope.data.names import label_names
from sparsescope.data.pixel_range import PixelRange
from sparsescope.data.source import Offer, Source
from sparsescope.data.stacking import stack_of
from sparsescope.errors import InputError
from sparsescope.model import Model
from sparsescope.model.entries import EntryPoint, entries_of
from sparsescope.text import printable


class SignatureError(InputError):
    """The user must say which signature the data is for: one of `choices`."""

    def __init__(self, reason: str, choices: Sequence[str] = ()) -> None:
        super().__init__(reason)
        self.reason, self.choices = reason, tuple(choices)

    def __str__(self) -> str:
        listed = ", ".join(map(printable, self.choices))
        return f"{self.reason}; " + (f"give --signature with one of {listed}" if listed else "it has none")


class Told(NamedTuple):
    """What a model tells about its data. It outlives the model, and holds none of its weights."""

    inputs: dict[str | None, list[Reference]]
    class_names: tuple[str, ...]

    @classmethod
    def by(cls, model: Model) -> "Told":
        inputs = {entry.signature: [Reference.of(model, *port) for port in entry.inputs] for entry in entries_of(model)}
        return cls(inputs, attached_class_names(model))

    def twin(self, entry: EntryPoint, place: int) -> Reference | None:
        """This model's input for one of another model's."""
        only = next(iter(self.inputs.values())) if len(self.inputs) == 1 else []
        ours = self.inputs.get(entry.signature, only)
        if len(ours) != len(entry.inputs):
            return None
        return next((reference for reference in ours if reference.name == entry.inputs[place][0]), ours[place])


@dataclass(frozen=True, eq=False)
class Reading:
    """The data for one entry point. `columns` has one for each input, by tensor id."""

    entry: EntryPoint
    columns: dict[int, Column]
    count: int
    labels: Labels
    notes: tuple[str, ...]

    def serves(self, entry: EntryPoint) -> bool:
        return {tensor.id for _, tensor in entry.inputs} == self.columns.keys()

    def feed(self, entry: EntryPoint, receiver: EntryPoint) -> Feed:
        """The samples for the inputs of `entry`, as the inputs of `receiver` in the same places hold them."""
        ports = zip(entry.inputs, receiver.inputs, strict=True)
        pairs = [(self.columns[ours.id], theirs) for (_, ours), (_, theirs) in ports]

        def read(numbers: Sequence[int]) -> list[Inputs]:
            return [[column.sample(int(number), tensor) for column, tensor in pairs] for number in numbers]

        return Feed(receiver, self.count, read, self.labels.numbers, self.labels.names)


class _Candidate(NamedTuple):
    entry: EntryPoint
    offer: Offer
    match: Match

    @property
    def fits(self) -> bool:
        arrays = (self.offer.arrays[name] for name in self.match.arrays)
        pairs = zip(arrays, self.entry.inputs, strict=True)
        return all(can_hold(tensor, values) and stack_of(values, tensor) for values, (_, tensor) in pairs)

    @property
    def is_by_name(self) -> bool:
        return self.match.is_by_name and not (self.offer.is_decoded_images or self.offer.is_text)


class Request(NamedTuple):
    """The data, and what is known about it beside the model that is to read it."""

    source: Source
    label: str
    pixels: PixelRange | None
    signature: str | None
    meant_for: tuple[Told, ...] = ()


def readings_of(request: Request, model: Model) -> list[Reading]:
    """One for each entry point that the data is for. Raises InputError if there is none."""
    candidates = _addressed(request, model)
    told = request.meant_for or (Told.by(model),)
    return [_reading(request, model, candidate, told) for candidate in candidates]


def _addressed(request: Request, model: Model) -> list[_Candidate]:
    entries = entries_of(model)
    if request.signature is not None:
        keys = [entry.signature for entry in entries if entry.signature]
        if request.signature not in keys:
            raise SignatureError(f"the model has no signature {printable(request.signature)}", keys)
        entries = [entry for entry in entries if entry.signature == request.signature]
    candidates, errors = [], []
    for entry in (entry for entry in entries if entry.inputs):
        try:
            offer = request.source.offer(entry, class_count(model, entry))
            candidates.append(_Candidate(entry, offer, match(model, entry, offer.arrays, request.label)))
        except InputError as error:
            errors.append(f"for {entry.label}, {error}" if len(entries) > 1 else str(error))
    if not candidates:
        raise InputError("; ".join(errors) or f"the model takes no input, so it cannot be given {request.label}")
    named = [candidate for candidate in candidates if candidate.is_by_name]
    fitting = [candidate for candidate in named or candidates if candidate.fits]
    if not named and len({candidate.entry.subgraph for candidate in fitting}) > 1:
        keys = [candidate.entry.signature for candidate in fitting if candidate.entry.signature]
        raise SignatureError(f"{request.label} fits several signatures", keys)
    # One that does not fit is read all the same, for the error that says why.
    return fitting or (named or candidates)[:1]


def _reading(request: Request, model: Model, candidate: _Candidate, told: Sequence[Told]) -> Reading:
    entry, offer, (arrays, _) = candidate
    columns = {}
    for place, (port, tensor) in enumerate(entry.inputs):
        own = Reference.of(model, port, tensor)
        references = [twin for each in told if (twin := each.twin(entry, place))] or [own]
        columns[tensor.id] = column_for(model, own, references, offer.arrays[arrays[place]], offer, request.pixels)
    counts = {name: columns[tensor.id].stack.samples for name, tensor in entry.inputs}
    if len(set(counts.values())) > 1:
        listed = ", ".join(f"{count:,} for {printable(name)}" for name, count in counts.items())
        raise InputError(f"{request.label} must hold as many samples for each input, but has {listed}")
    count = max(counts.values())
    spare = {name: values for name, values in offer.arrays.items() if name not in arrays}
    known = next((each.class_names for each in told if each.class_names), ())
    batched = next((column for column in columns.values() if column.stack.rows > 1), None)
    if batched:
        labels = Labels(basis="labels are not used with a fixed batch" if label_names(spare) else "")
    else:
        labels = labels_among(spare, count, class_count(model, entry), known)
    if labels.numbers is not None and not can_give_classes(model, entry, int(labels.numbers.max()) + 1):
        labels = Labels(basis="no output has a score for each class of the labels, so there is no accuracy")
    notes = offer.notes
    if batched:
        rows, held = batched.stack.rows, batched.values.shape[0]
        notes += (f"each sample is a batch of {rows:,} rows, which uses {count * rows:,} of {held:,}",)
    if request.pixels and not any(column.pixels for column in columns.values()):
        notes += ("the input range is not used, since the values are not pixels from 0 to 255",)
    if len(model.signatures) > 1:
        notes += (f"for the signature {entry.label}",)
    return Reading(entry, columns, count, labels, notes)
