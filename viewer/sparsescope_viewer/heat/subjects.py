"""Decides which heatmaps a selection and a view call for. It runs off the GUI thread."""

from typing import NamedTuple

from sparsescope.analysis.heatmap import Mode, Sheet, Slicing, scaled_to_change, sheet_of
from sparsescope.analysis.table import stored_text
from sparsescope.analysis.zeros import count_zeros
from sparsescope.model import Model
from sparsescope.model.weights import Weight
from sparsescope.sparse.layout import Block
from sparsescope.text import counted, dims, percent
from sparsescope_viewer.heat.figure import Figure
from sparsescope_viewer.heat.marks import Marks
from sparsescope_viewer.state.scene import View


class Subject(NamedTuple):
    """The selected weight on each side, and how to show it."""

    before: Weight | None
    after: Weight | None
    view: View
    mode: Mode
    block: Block
    slicing: Slicing | None
    shows_stored_order: bool

    @property
    def weight(self) -> Weight | None:
        return self.before if self.view is View.BEFORE else self.after or self.before

    def figures(self) -> list[Figure]:
        """Raises TensorError if the values cannot be read."""
        weight, before, after = self.weight, self.before, self.after
        assert weight is not None
        sheet = self._sheet(weight)
        is_compared = self.view in (View.DIFF, View.SPLIT) and before is not None and after is not None
        if weight.shuffle and (self.shows_stored_order or (is_compared and before and not before.shuffle)):
            stored = sheet_of(weight, stored_order=True)
            return [
                Figure(weight, sheet, self.mode, self.block, "Logical order"),
                Figure(None, stored, self.mode, self.block, "Stored order"),
            ]
        if not is_compared or before is None:
            return [Figure(weight, sheet, self.mode, self.block)]
        old = sheet if before.tensor is weight.tensor else self._sheet(before)
        if self.view is View.DIFF and before.tensor.shape == weight.tensor.shape:
            title = f"{stored_text(before)} → {stored_text(weight)}"
            if self.mode is Mode.VALUES:
                return [Figure(weight, scaled_to_change(sheet, old), Mode.CHANGE, self.block, f"Change: {title}", old)]
            return [Figure(weight, sheet, Mode.DIFF, self.block, title, old)]
        sheet = sheet._replace(peak=old.peak)  # one colour bar serves both
        return [
            Figure(before, old, self.mode, self.block, f"Before: {stored_text(before)}"),
            Figure(weight, sheet, self.mode, self.block, f"After: {stored_text(weight)}"),
        ]

    def _sheet(self, weight: Weight) -> Sheet:
        shape, slicing = weight.tensor.shape, self.slicing
        if slicing is None or len(shape) != len(slicing.indices):
            return sheet_of(weight)
        indices = tuple(min(index, extent - 1) for index, extent in zip(slicing.indices, shape, strict=True))
        return sheet_of(weight, slicing._replace(indices=indices))


def facts(weight: Weight) -> str:
    tensor = weight.tensor
    return f"{dims(tensor.shape)} {tensor.dtype} · {stored_text(weight)}"


def pattern_facts(model: Model, weight: Weight) -> str:
    from sparsescope.findings import pattern_in

    pattern = pattern_in(model, weight)
    if pattern.kind == "empty":
        return pattern.label
    how = pattern.label if pattern.kind == "dense" else f"pruned: {pattern.label}"
    return f"{percent(count_zeros(weight) / weight.tensor.elements)} zeros, {how}"


def idle_facts(marks: tuple[Marks, Marks]) -> str:
    idle = sum(len(side.idle) for side in marks)
    return f"{counted(idle, 'channel')} never {'fires' if idle == 1 else 'fire'} on your data" if idle else ""
