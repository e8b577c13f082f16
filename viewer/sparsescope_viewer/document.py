"""The one object that the window observes: a model, its pipeline, what is on show and what is selected."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import Enum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtCore import QObject, Signal
from PySide6.QtGui import QUndoCommand, QUndoStack

from sparsescope.analysis.matching import with_ids_of
from sparsescope.formats import read
from sparsescope.formats.files import AmbiguousBundleError
from sparsescope.model import Model
from sparsescope.model.graph import FileFormat
from sparsescope.passes import Pass
from sparsescope.pipeline import destination
from sparsescope.recipe import Recipe, Step
from sparsescope.sparse.layout import Block
from sparsescope.targets import LITERT, Target, default_target
from sparsescope_viewer import loading
from sparsescope_viewer.loading import Opened, Preview, Request, Scene, Selection, Side
from sparsescope_viewer.tasks import Tasks

if TYPE_CHECKING:
    from sparsescope.data.samples import Samples


class View(Enum):
    BEFORE = "Before"
    AFTER = "After"
    DIFF = "Diff"
    SPLIT = "Side by side"


class Document(QObject):
    # The argument of `opened` says whether it is the same file read again.
    opened = Signal(bool)
    recipe_changed = Signal()
    preview_changed = Signal()
    scene_changed = Signal()
    view_changed = Signal()
    selection_changed = Signal()
    block_changed = Signal()
    step_changed = Signal()
    samples_changed = Signal()
    failed = Signal(Exception)
    # A bundle needs one of its models chosen: a function that takes the member, and the error that lists them.
    ambiguous = Signal(object, Exception)

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.tasks = Tasks(self)
        self.tasks.failed.connect(self.failed)
        self.tasks.cancelled.connect(self._note_cancelled)
        self.history = QUndoStack(self)
        self.request: Request | None = None
        self.stamp: tuple[int, int] | None = None
        self.recipe = self.saved_recipe = Recipe()
        self.preview: Preview | None = None
        self.is_preview_current = True
        self.scene: Scene | None = None
        self.samples: Samples | None = None
        self.other: tuple[Request, Model] | None = None
        self.view = View.AFTER
        self.selection = Selection()
        self.is_selection_a_guess = False
        self.block = Block(1, 4)
        self._common_scope = ""
        # The step whose options and result are on show.
        self.step: int | None = None

    # What is on show

    @property
    def destination(self) -> tuple[Target, FileFormat]:
        if self.preview is None:
            return LITERT, LITERT.format
        return destination(self.preview.result.source, self.recipe.passes, self.recipe.target)

    @property
    def target(self) -> Target:
        return self.destination[0]

    @property
    def shown(self) -> Side | None:
        return self.scene and (self.scene.before if self.view is View.BEFORE else self.scene.after)

    @property
    def has_unsaved_work(self) -> bool:
        return bool(self.recipe.steps) and self.recipe != self.saved_recipe

    def brief(self, name: str) -> str:
        """A name without the scopes that most of the model's names begin with."""
        return name.removeprefix(self._common_scope) or name

    def stages_through(self, step: int | None) -> int | None:
        """How many stages the pipeline has up to and including a step."""
        return None if step is None else sum(earlier.enabled for earlier in self.recipe.steps[: step + 1])

    def side_with(self, item: int) -> Side | None:
        """The model that has this op or tensor, preferring the one on show."""
        sides = (self.shown, self.scene.after, self.scene.before) if self.scene else ()
        return next((side for side in sides if side and item in side.model.places), None)

    def set_view(self, view: View) -> None:
        if view is not self.view:
            self.view = view
            self.view_changed.emit()

    def set_block(self, block: Block) -> None:
        if block != self.block:
            self.block = block
            self.block_changed.emit()

    def suggest_tensor(self, tensor: int) -> None:
        """Improves on the first guess at what has most to gain, unless the user has taken over."""
        if self.is_selection_a_guess and self.shown and self.shown.selecting_tensor(tensor) != self.selection:
            self.selection = self.shown.selecting_tensor(tensor)
            self.selection_changed.emit()

    def select(self, selection: Selection) -> None:
        self.is_selection_a_guess = False
        if selection != self.selection:
            self.selection = selection
            self.selection_changed.emit()

    def select_tensor(self, tensor: int) -> None:
        if side := self.side_with(tensor):
            self.select(side.selecting_tensor(tensor))

    def select_op(self, op: int) -> None:
        if side := self.side_with(op):
            self.select(side.selecting_op(op))

    def show_step(self, step: int | None) -> None:
        if step != self.step:
            self.step = step
            self.step_changed.emit()
            self._refresh()

    # Files

    def open(self, request: Request, *, is_reload: bool = False) -> None:
        """If this fails, the open model stays as it is."""

        self.tasks.start(
            "open",
            lambda: loading.open_model(request),
            lambda opened: self._adopt(opened, is_reload),
            failed=partial(self._fail_to_open, request, partial(self.open, is_reload=is_reload)),
            status=f"Opening {request.path.name}",
        )

    def _fail_to_open(self, request: Request, retry: Callable[[Request], None], error: Exception) -> None:
        if isinstance(error, AmbiguousBundleError):
            self.ambiguous.emit(lambda member: retry(request._replace(member=member)), error)
        else:
            self.failed.emit(error)

    def reload(self) -> None:
        if self.request:
            self.open(self.request._replace(recipe=self.recipe, select=None, inputs=None), is_reload=True)

    def close(self) -> None:
        self.tasks.cancel("open")
        with self.tasks.paused():
            self.tasks.discard(self.preview, self.scene)
            self._reset(None, Recipe())
            self.preview = self.scene = self.samples = None
            self._announce(is_reload=False)

    def _reset(self, request: Request | None, recipe: Recipe) -> None:
        self.tasks.cancel("preview", "other", "samples", "auto")
        self.request, self.recipe, self.saved_recipe = request, recipe, recipe
        self.other, self.view, self.selection, self.is_preview_current = None, View.AFTER, Selection(), True
        self.step = len(recipe.steps) - 1 if recipe.steps else None
        self.history.clear()

    def _adopt(self, opened: Opened, is_reload: bool) -> None:
        self.tasks.discard(self.preview, self.scene)
        selection = opened.selection
        if is_reload:
            self.tasks.cancel("other", "auto")
            selection, self.other = self._same_selection_in(opened.scene.before) or selection, None
        else:
            self._reset(opened.request, opened.request.recipe)
            self.samples = opened.samples
            self.is_selection_a_guess = opened.request.select is None and not opened.request.recipe.steps
        self.stamp, self.preview, self.scene, self.selection = opened.stamp, opened.preview, opened.scene, selection
        self._common_scope = loading.common_scope(opened.scene.before)
        self._announce(is_reload)
        if is_reload:  # the pipeline may have been edited while the file was being read
            self._refresh()

    def _same_selection_in(self, side: Side) -> Selection | None:
        tensor = self.selection.tensor
        old = self.side_with(tensor) if tensor is not None else None
        name = old.model.tensors[tensor].name if old and tensor is not None else None
        twin = next((tensor for tensor in side.model.tensors.values() if name and tensor.name == name), None)
        return side.selecting_tensor(twin.id) if twin else None

    def _announce(self, is_reload: bool) -> None:
        self.opened.emit(is_reload)
        for signal in (self.recipe_changed, self.scene_changed, self.preview_changed):
            signal.emit()

    def compare_with(self, request: Request | None) -> None:
        """Shows another file as the model after, until it is closed or the pipeline changes."""
        if self.preview is None or request is None:
            self.other = None
            self._refresh()
            return
        source = self.preview.result.source

        def done(model: Model) -> None:
            self.other = request, model
            self._refresh()
            self.set_view(View.DIFF)

        def work() -> Model:
            return with_ids_of(source, read(request.path, request.member))

        failed = partial(self._fail_to_open, request, self.compare_with)
        self.tasks.start("other", work, done, failed=failed, status=f"Opening {request.path.name}")

    def use_inputs(self, path: Path | None) -> None:
        def done(samples: "Samples | None") -> None:
            self.samples = samples
            if self.request:
                self.request = self.request._replace(inputs=path)
            self._refresh()
            self.samples_changed.emit()

        if self.preview:
            source = self.preview.result.source

            def work() -> "Samples | None":
                return loading.load_samples(path, source) if path else None

            self.tasks.start("samples", work, done, status="Reading inputs")

    # The pipeline

    def edit(self, recipe: Recipe, title: str, step: int | None, merge_key: object = None) -> None:
        """An undoable change. Edits in a row with one `merge_key` undo as one."""
        if recipe != self.recipe:
            self.history.push(_Edit(self, recipe, step, title, merge_key))

    def edit_steps(self, steps: Sequence[Step], title: str, step: int | None, merge_key: object = None) -> None:
        self.edit(replace(self.recipe, steps=tuple(steps)), title, step, merge_key)

    def add_pass(self, transform: Pass, position: int | None = None) -> None:
        steps = list(self.recipe.steps)
        steps.insert(len(steps) if position is None else position, Step(transform))
        target = default_target(transform.needs_format) if transform.needs_format else self.recipe.target
        self.edit(Recipe(tuple(steps), target), f"Add {transform.name}", len(steps) - 1)

    def change_pass(self, step: int, transform: Pass, merge_key: object = None) -> None:
        steps = list(self.recipe.steps)
        steps[step] = steps[step]._replace(transform=transform)
        self.edit_steps(steps, f"Change {transform.name}", self.step, merge_key)

    def set_target(self, target: Target) -> None:
        if target is not self.target:
            self.edit(replace(self.recipe, target=target), f"Target {target.name}", self.step)

    def apply_edit(self, recipe: Recipe, step: int | None) -> None:
        self.recipe, self.step, self.other = recipe, step, None
        self.is_selection_a_guess = False
        self.tasks.cancel("auto")
        self._refresh()
        self.recipe_changed.emit()

    def _refresh(self) -> None:
        if self.preview is None or self.scene is None:
            return
        earlier, before, recipe = self.preview, self.scene.before, self.recipe
        stage, other, samples = self.stages_through(self.step), self.other, self.samples
        made = tuple(stage.step for stage in earlier.result.stages), earlier.result.target, earlier.result.format
        is_current = self.is_preview_current and not earlier.error and made == (recipe.passes, *self.destination)
        is_current &= all(s.samples is samples for s in earlier.result.stages if s.step.uses_data)
        self.is_preview_current = is_current

        def work() -> tuple[Preview, Scene]:
            preview = earlier if is_current else loading.make_preview(before.model, recipe, samples, earlier.result)
            return preview, Scene.of(before, other[1] if other else loading.model_at(preview.result, stage))

        self.tasks.start("preview", work, self._show_preview, status="Previewing")

    def _show_preview(self, made: tuple[Preview, Scene]) -> None:
        self.tasks.discard(self.preview, self.scene)
        self.preview, self.scene = made
        self.is_preview_current = True
        self.scene_changed.emit()
        self.preview_changed.emit()

    def _note_cancelled(self, channel: str) -> None:
        if channel == "preview":
            self.preview_changed.emit()


class _Edit(QUndoCommand):
    def __init__(self, document: Document, recipe: Recipe, step: int | None, title: str, merge_key: object) -> None:
        super().__init__(title)
        self._document = document
        self._old = document.recipe, document.step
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
        self._document.apply_edit(*self._new)

    def undo(self) -> None:
        self._document.apply_edit(*self._old)
