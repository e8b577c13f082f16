"""The two models on show, and what can be selected in them."""

from enum import Enum
from typing import NamedTuple

from sparsescope.analysis.diff import Diff, diff
from sparsescope.analysis.names import names_of
from sparsescope.analysis.zeros import WeightSummary, summaries
from sparsescope.model import Model
from sparsescope.model.weights import Weight, weights_of
from sparsescope.progress import checkpoint


class View(Enum):
    BEFORE = "Before"
    AFTER = "After"
    DIFF = "Diff"
    SPLIT = "Side by side"


class Selection(NamedTuple):
    op: int | None = None
    tensor: int | None = None


class Side(NamedTuple):
    """A model with its zeros counted and its indexes built, so that the GUI thread only looks things up."""

    model: Model
    summaries: dict[int, WeightSummary]

    @classmethod
    def of(cls, model: Model) -> "Side":
        checkpoint("Counting zeros")
        _ = model.places, model.readers, model.producers, names_of(model)
        return cls(model, summaries(model))

    def weight_of(self, selection: Selection) -> Weight | None:
        return None if selection.tensor is None else weights_of(self.model).behind.get(selection.tensor)

    def selecting_tensor(self, tensor: int) -> Selection:
        weight = weights_of(self.model).behind.get(tensor)
        if weight:
            return Selection(weight.uses[0].op.id if weight.uses else None, weight.id)
        readers, producer = self.model.readers.get(tensor), self.model.producers.get(tensor)
        return Selection(producer.id if producer else readers[0][0].id if readers else None, tensor)

    def selecting_op(self, op_id: int) -> Selection:
        """The op with its largest weights, if it has any worth a heatmap."""
        op, weights = self.model.ops[op_id], weights_of(self.model)
        constants = [weight.tensor for slot in range(len(op.inputs)) if (weight := weights.of(op, slot))]
        largest = max(constants, key=lambda tensor: (tensor.elements, len(tensor.shape)), default=None)
        return Selection(op_id, largest.id if largest and largest.elements > 8 else None)


class Scene(NamedTuple):
    """The two models on show. Without passes they are the same object."""

    before: Side
    after: Side
    diff: Diff

    @classmethod
    def of(cls, before: Side, after: Model) -> "Scene":
        if after is before.model:
            return cls(before, before, Diff({}, {}))
        return cls(before, Side.of(after), diff(before.model, after))

    def counterparts(self, selection: Selection) -> tuple[Weight | None, Weight | None]:
        """The selected weight before and after. If a pass gave the op a copy, that is the one after."""
        old, new = self.before.weight_of(selection), self.after.weight_of(selection)
        known, other = (old, self.after.model) if old else (new, self.before.model)
        use = next((use for use in known.uses if use.op.id == selection.op), None) if known else None
        if use is None or use.op.id not in other.ops:
            return old, new
        twin = weights_of(other).of(other.ops[use.op.id], use.slot)
        return (old, twin or new) if old else (twin, new)
