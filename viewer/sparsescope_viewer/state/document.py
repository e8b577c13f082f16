"""The open file and the preview of its pipeline. It holds the other parts of the state, and keeps them in step."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from PySide6.QtCore import QObject, QTimer, Signal

from sparsescope.errors import InputError, SparsescopeError
from sparsescope.formats import read
from sparsescope.formats.bundles import AmbiguousBundleError
from sparsescope.model import Model
from sparsescope.model.graph import FileFormat
from sparsescope.passes import Pass
from sparsescope.pipeline import Result, Stage, destination, run_pipeline
from sparsescope.recipe import Recipe
from sparsescope.targets import LITERT, Target
from sparsescope_viewer.state import loading
from sparsescope_viewer.state.data import Data, DataRequest, Loaded
from sparsescope_viewer.state.display import Display
from sparsescope_viewer.state.loading import Opened, Preview, Request
from sparsescope_viewer.state.pipeline import Pipeline, with_fix
from sparsescope_viewer.state.requests import Requests
from sparsescope_viewer.state.scene import Scene, Selection, View
from sparsescope_viewer.state.tasks import Tasks

# The channel for work that ends in an edit of the pipeline. Any other edit cancels it.
PROPOSAL = "proposal"
# From the last urgent result until it is on the screen.
_PAINT_MS = 30


class Document(QObject):
    # The argument of `opened` says whether it is the same file read again.
    opened = Signal(bool)
    # A model that was opened has been painted, so work in the background may begin.
    drawn = Signal()
    preview_changed = Signal()
    failed = Signal(Exception)
    # A bundle needs one of its models chosen: a function that takes the member, and the error that lists them.
    ambiguous = Signal(object, Exception)
    # The data that was asked for, and why it could not be loaded.
    data_refused = Signal(object, Exception)
    # The user gave new data, as against the same being read again.
    data_given = Signal()

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.tasks, self.pipeline, self.display, self.data = Tasks(self), Pipeline(self), Display(self), Data(self)
        self.requests = Requests(self)
        # The last that the user chose. The next model gets it too, if it is of that target's format.
        self._usual_target: Target | None = None
        # Stages that were run elsewhere, which the next preview need not run again.
        self._known_stages: tuple[Stage, ...] = ()
        self.request: Request | None = None
        self.stamp: tuple[int, int] | None = None
        self.preview: Preview | None = None
        self.is_preview_current = True
        self.other: tuple[Request, Model] | None = None
        # From opening until `drawn`, the first paint has the processor to itself.
        self.is_fresh = False
        self.tasks.failed.connect(self.failed)
        self.tasks.cancelled.connect(self._note_cancelled)
        self._painting = QTimer(self, singleShot=True, interval=_PAINT_MS)
        self._painting.timeout.connect(self._notice_drawn)
        self.tasks.changed.connect(self._await_paint)
        self.pipeline.edited.connect(self._follow_edit)
        self.pipeline.step_changed.connect(self._refresh)

    @property
    def destination(self) -> tuple[Target, FileFormat]:
        if self.preview is None:
            return LITERT, LITERT.format
        return destination(self.preview.result.source, self.pipeline.recipe.passes, self.pipeline.recipe.target)

    @property
    def target(self) -> Target:
        return self.destination[0]

    def set_target(self, target: Target) -> None:
        self._usual_target = target
        if target is not self.target:
            pipeline = self.pipeline
            pipeline.edit(replace(pipeline.recipe, target=target), f"Target {target.name}", pipeline.step)

    def adopt_recipe(self, recipe: Recipe, title: str, result: Result | None = None) -> None:
        """An edit whose outcome is shown at once. `result` is that outcome, if it is at hand."""
        self._known_stages = result.stages if result and result.target is self.target else ()
        self.pipeline.replace_recipe(recipe, title)
        self._known_stages = ()
        self.display.show_result()

    def refuse(self, reason: str) -> None:
        """Tells the user why what they asked for is not done."""
        self.failed.emit(SparsescopeError(reason))

    def add_fix(self, fix: Pass) -> None:
        self.adopt_recipe(with_fix(self.pipeline.recipe, fix), f"Add {fix.name}")

    # Files

    @property
    def is_opening(self) -> bool:
        return self.tasks.is_running("open")

    def open(self, request: Request, *, is_reload: bool = False) -> None:
        """If this fails, the open model stays as it is."""
        self.tasks.start(
            "open",
            partial(loading.open_model, request, None if is_reload else self._usual_target),
            lambda opened: self._adopt(opened, is_reload),
            failed=partial(self._fail_to_open, request, partial(self.open, is_reload=is_reload)),
            status=f"Opening {request.path.name}",
            is_urgent=True,
        )

    def _fail_to_open(self, request: Request, retry: Callable[[Request], None], error: Exception) -> None:
        if isinstance(error, AmbiguousBundleError):
            self.ambiguous.emit(lambda member: retry(request._replace(member=member)), error)
        else:
            self.failed.emit(error)

    def reload(self) -> None:
        if self.request:
            request = self.request._replace(recipe=self.pipeline.recipe, select=None, data=self.data.request)
            self.open(request, is_reload=True)

    def close(self) -> None:
        self.tasks.cancel("open")
        with self.tasks.paused():
            self.tasks.discard(self.preview, self.display.scene)
            self._reset(None, Recipe())
            self.preview = self.display.scene = self.data.loaded = None
            self.is_fresh = False
            self._announce(is_reload=False)

    def _reset(self, request: Request | None, recipe: Recipe) -> None:
        self.tasks.cancel("preview", "other", "data", PROPOSAL)
        self.request, self.other, self.is_preview_current = request, None, True
        self.display.view, self.display.selection = View.AFTER, Selection()
        self.pipeline.start_from(recipe)

    def _adopt(self, opened: Opened, is_reload: bool) -> None:
        display, request, selection = self.display, opened.request, opened.selection
        self.tasks.discard(self.preview, display.scene)
        if is_reload:
            self.tasks.cancel("other", PROPOSAL)
            selection, self.other = display.same_selection_in(opened.scene.before) or selection, None
        else:
            self._reset(request, request.recipe)
            display.is_selection_a_guess = request.select is None and not request.recipe.steps
        self.stamp, self.preview, self.data.loaded, self.is_fresh = opened.stamp, opened.preview, opened.data, True
        display.scene, display.selection = opened.scene, selection
        self._announce(is_reload)
        if is_reload:  # the pipeline may have been edited while the file was being read
            self._refresh()
        if opened.data_error:
            self.data_refused.emit(request.data, opened.data_error)

    def _announce(self, is_reload: bool) -> None:
        self.opened.emit(is_reload)
        for signal in (self.pipeline.changed, self.display.scene_changed, self.preview_changed, self.data.changed):
            signal.emit()

    def _await_paint(self) -> None:
        if self.is_fresh and not self.tasks.has_urgent_work and not self._painting.isActive():
            self._painting.start()

    def _notice_drawn(self) -> None:
        if self.is_fresh and not self.tasks.has_urgent_work:
            self.is_fresh = False
            self.drawn.emit()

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
            self.display.set_view(View.DIFF)

        def work() -> Model:
            from sparsescope.analysis.matching import with_ids_of

            return with_ids_of(source, read(request.path, request.member))

        failed = partial(self._fail_to_open, request, self.compare_with)
        self.tasks.start("other", work, done, failed=failed, status=f"Opening {request.path.name}")

    def use_data(self, request: DataRequest | None) -> None:
        if self.preview is None:
            return
        source = self.preview.result.source

        def done(loaded: Loaded | None) -> None:
            self.data.loaded = loaded
            self.tasks.cancel(PROPOSAL)
            self._refresh()
            self.data.changed.emit()
            if loaded:
                self.data_given.emit()

        def failed(error: Exception) -> None:
            if isinstance(error, InputError):
                self.data_refused.emit(request, error)
            else:
                self.failed.emit(error)

        self.tasks.start("data", lambda: request and request.load(source), done, failed=failed, status="Reading data")

    # The preview

    @property
    def is_preview_cancelled(self) -> bool:
        return not self.is_preview_current and not self.tasks.is_awaited("preview")

    def runner(self, recipe: Recipe | None = None) -> Callable[..., Result]:
        """Runs a recipe, or the present one, on any thread, whether or not its preview is done. Takes a format."""
        assert self.preview is not None
        earlier, recipe = self.preview.result, recipe or self.pipeline.recipe
        samples = self.data.samples
        return partial(run_pipeline, earlier.source, recipe.passes, recipe.target, earlier=earlier, samples=samples)

    def _follow_edit(self) -> None:
        self.other, self.display.is_selection_a_guess = None, False
        self.tasks.cancel(PROPOSAL)
        self._refresh()

    def _refresh(self) -> None:
        if self.preview is None or self.display.scene is None:
            return
        earlier, before, recipe = self.preview, self.display.scene.before, self.pipeline.recipe
        stage, other, samples = self.pipeline.stages_through(self.pipeline.step), self.other, self.data.samples
        made = tuple(stage.step for stage in earlier.result.stages), earlier.result.target, earlier.result.format
        is_current = self.is_preview_current and not earlier.error and made == (recipe.passes, *self.destination)
        is_current &= all(s.samples is samples for s in earlier.result.stages if s.step.uses_data)
        self.is_preview_current = is_current
        known = replace(earlier.result, stages=(*earlier.result.stages, *self._known_stages))

        def work() -> tuple[Preview, Scene]:
            preview = earlier if is_current else loading.make_preview(before.model, recipe, samples, known)
            return preview, Scene.of(before, other[1] if other else loading.model_at(preview.result, stage))

        self.tasks.start("preview", work, self._show_preview, status="Previewing", is_urgent=True)

    def _show_preview(self, made: tuple[Preview, Scene]) -> None:
        self.tasks.discard(self.preview, self.display.scene)
        self.preview, self.display.scene = made
        self.is_preview_current = True
        self.display.scene_changed.emit()
        self.preview_changed.emit()

    def _note_cancelled(self, channel: str) -> None:
        if channel == "preview":
            self.preview_changed.emit()
