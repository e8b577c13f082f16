"""The recipe that is being edited, and the history of its edits."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from PySide6.QtCore import QObject, Signal
from PySide6.QtGui import QUndoCommand, QUndoStack

from sparsescope.passes import Pass
from sparsescope.recipe import Recipe, Step
from sparsescope.targets import Target, default_target

if TYPE_CHECKING:
    from sparsescope.budgets import Room
    from sparsescope.passes import Prune


def with_fix(recipe: Recipe, fix: Pass) -> Recipe:
    """Only plain weights can be trimmed or quantized, so those passes go before any that repacks them."""
    from sparsescope.passes import Quantize, Shuffle, SparseEncode, TrimChannels

    steps = list(recipe.steps)
    repacking = [n for n, step in enumerate(steps) if isinstance(step.transform, SparseEncode | Shuffle)]
    steps.insert(repacking[0] if repacking and isinstance(fix, TrimChannels | Quantize) else len(steps), Step(fix))
    return Recipe(tuple(steps), _target_with(recipe, fix))


def _target_with(recipe: Recipe, transform: Pass) -> Target | None:
    return default_target(transform.needs_format) if transform.needs_format else recipe.target


class Pipeline(QObject):
    # `edited` comes before `changed`, and only for an edit, an undo or a redo.
    edited = Signal()
    changed = Signal()
    step_changed = Signal()
    room_changed = Signal()

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.history = QUndoStack(self)
        self.recipe = self.saved_recipe = Recipe()
        # The step whose options and result are on show.
        self.step: int | None = None
        # The device's limits on flash and RAM. They are kept from one model to the next.
        self.room: Room | None = None

    @property
    def has_unsaved_work(self) -> bool:
        return bool(self.recipe.steps) and self.recipe != self.saved_recipe

    @property
    def selected(self) -> Pass | None:
        return None if self.step is None else self.recipe.steps[self.step].transform

    @property
    def selected_prune(self) -> "Prune | None":
        return cast("Prune", self.selected) if self.selected and self.selected.name == "prune" else None

    def stages_through(self, step: int | None) -> int | None:
        """How many stages the pipeline has up to and including a step."""
        return None if step is None else sum(earlier.enabled for earlier in self.recipe.steps[: step + 1])

    def start_from(self, recipe: Recipe) -> None:
        self.recipe = self.saved_recipe = recipe
        self.step = _last_step(recipe)
        self.history.clear()

    def show_step(self, step: int | None) -> None:
        if step != self.step:
            self.step = step
            self.step_changed.emit()

    def edit(self, recipe: Recipe, title: str, step: int | None, merge_key: object = None) -> None:
        """An undoable change. Edits in a row with one `merge_key` undo as one."""
        if recipe != self.recipe:
            self.history.push(_Edit(self, recipe, step, title, merge_key))

    def replace_recipe(self, recipe: Recipe, title: str) -> None:
        self.edit(recipe, title, _last_step(recipe))

    def edit_steps(self, steps: Sequence[Step], title: str, step: int | None, merge_key: object = None) -> None:
        self.edit(replace(self.recipe, steps=tuple(steps)), title, step, merge_key)

    def add_pass(self, transform: Pass) -> None:
        steps = (*self.recipe.steps, Step(transform))
        self.replace_recipe(Recipe(steps, _target_with(self.recipe, transform)), f"Add {transform.name}")

    def set_room(self, room: "Room | None") -> None:
        self.room = room
        self.room_changed.emit()

    def change_pass(self, step: int, transform: Pass, merge_key: object = None) -> None:
        steps = list(self.recipe.steps)
        steps[step] = steps[step]._replace(transform=transform)
        self.edit_steps(steps, f"Change {transform.name}", self.step, merge_key)

    def apply_edit(self, recipe: Recipe, step: int | None) -> None:
        self.recipe, self.step = recipe, step
        self.edited.emit()
        self.changed.emit()


def _last_step(recipe: Recipe) -> int | None:
    return len(recipe.steps) - 1 if recipe.steps else None


class _Edit(QUndoCommand):
    def __init__(self, pipeline: Pipeline, recipe: Recipe, step: int | None, title: str, merge_key: object) -> None:
        super().__init__(title)
        self._pipeline = pipeline
        self._old = pipeline.recipe, pipeline.step
        self._new = recipe, step
        self._merge_key = merge_key

    def id(self) -> int:
        return -1 if self._merge_key is None else 1

    def mergeWith(self, other: QUndoCommand) -> bool:
        if not isinstance(other, _Edit) or other._merge_key != self._merge_key:
            return False
        self._new = other._new
        return True

    def redo(self) -> None:
        self._pipeline.apply_edit(*self._new)

    def undo(self) -> None:
        self._pipeline.apply_edit(*self._old)
