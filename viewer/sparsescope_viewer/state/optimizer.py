"""Chooses passes for the user: lossless ones, or by a search within a budget of accuracy."""

from dataclasses import replace
from typing import TYPE_CHECKING, Literal, NamedTuple

from PySide6.QtCore import QObject, Qt, Signal

from sparsescope.passes import Pass
from sparsescope.pipeline import Result
from sparsescope.recipe import Recipe, Step
from sparsescope_viewer.state.document import PROPOSAL, Document
from sparsescope_viewer.state.figures import Figures

if TYPE_CHECKING:
    from sparsescope.auto import Choice
    from sparsescope.budgets import Room
    from sparsescope.search import Budget, Found, Point


class Goal(NamedTuple):
    """Without a budget, outputs stay the same."""

    aim: Literal["size", "speed"] = "size"
    budget: "Budget | None" = None


class Trials:
    """One search. Its points' passes follow the steps of `base`."""

    def __init__(self, base: Recipe, goal: Goal, budget: "Budget") -> None:
        self.base, self.aim, self.budget = base, goal.aim, budget
        self.points: list[Point] = []
        self.notes: tuple[str, ...] = ()
        self.chosen: tuple[Pass, ...] | None = None

    def recipe_with(self, passes: tuple[Pass, ...]) -> Recipe:
        return _followed_by(self.base, passes)


def _followed_by(recipe: Recipe, passes: tuple[Pass, ...]) -> Recipe:
    return replace(recipe, steps=(*recipe.steps, *map(Step, passes)))


class Optimizer(QObject):
    changed = Signal()
    # What came of it, and whether that is good news.
    finished = Signal(str, bool)
    _tried = Signal(object, object)

    def __init__(self, document: Document, figures: Figures) -> None:
        super().__init__(document)
        self._document, self._figures = document, figures
        self.trials: Trials | None = None
        # What the last search added to the pipeline, which the next replaces.
        self._added: tuple[Pass, ...] = ()
        self._target = document.target
        self._tried.connect(self._add_point, Qt.ConnectionType.QueuedConnection)
        document.data.changed.connect(self._forget)
        document.pipeline.changed.connect(self._follow_target)
        document.tasks.cancelled.connect(self.changed)

    @property
    def is_searching(self) -> bool:
        return self._document.tasks.is_awaited("search")

    def start(self, goal: Goal) -> None:
        """Replaces what an earlier run added. Steps that the user has configured stay."""
        from sparsescope.auto import is_automatic

        recipe = self._document.pipeline.recipe
        following = [*(step.transform for step in recipe.steps[1:]), None]
        kept = tuple(
            step
            for step, after in zip(recipe.steps, following, strict=False)
            if step.transform not in self._added and not is_automatic(step.transform, after)
        )
        self._document.tasks.cancel("search", PROPOSAL)
        if goal.budget:
            self._search(Trials(replace(recipe, steps=kept), goal, goal.budget))
        else:
            self._choose(replace(recipe, steps=kept), goal)
        self.changed.emit()

    def preview(self, point: "Point") -> None:
        if self.trials:
            self._adopt(self.trials.base, point.passes, "Preview a trial")

    def _adopt(self, base: Recipe, passes: tuple[Pass, ...], title: str, result: Result | None = None) -> None:
        self._added = passes
        self._document.adopt_recipe(_followed_by(base, passes), title, result)

    def _choose(self, base: Recipe, goal: Goal) -> None:
        document = self._document
        run, samples, room = document.runner(base), document.data.samples, document.pipeline.room

        def work() -> "Choice":
            from sparsescope.auto import choose

            return choose(run(), goal.aim, samples, room=room)

        def done(choice: "Choice") -> None:
            self._adopt(base, choice.passes, f"Optimize for {goal.aim}", choice.result)
            self.finished.emit(f"Optimize for {goal.aim}: {'; '.join(choice.notes[:3])}.", bool(choice.passes))

        document.tasks.start(PROPOSAL, work, done, status=f"Optimizing for {goal.aim}")

    def _search(self, trials: Trials) -> None:
        document, self.trials = self._document, trials
        run, samples, started_from = document.runner(trials.base), document.data.samples, document.pipeline.recipe
        room: Room | None = document.pipeline.room

        def work() -> "Found":
            from sparsescope.search import search

            def tell(point: "Point") -> None:
                self._tried.emit(trials, point)

            return search(run(), trials.aim, samples, trials.budget, room=room, on_point=tell)

        def done(found: "Found") -> None:
            trials.notes = found.notes
            trials.chosen = found.passes if found.is_met else None
            self._figures.set_sensitivity(found.sensitivity)
            text = f"Optimize for {trials.aim}: {'; '.join(found.notes[1:2] if found.is_met else found.notes[:1])}."
            if found.is_met and document.pipeline.recipe == started_from:
                self._adopt(trials.base, found.passes, f"Optimize for {trials.aim}", found.result)
            elif found.is_met:
                text += " You changed the pipeline meanwhile, so click the chosen point to use it."
            self.changed.emit()
            self.finished.emit(text, found.is_met)

        def failed(error: Exception) -> None:
            self.changed.emit()
            document.failed.emit(error)

        document.tasks.start("search", work, done, failed=failed, status="Searching")

    def _add_point(self, trials: Trials, point: "Point") -> None:
        trials.points.append(point)
        self.changed.emit()

    def _follow_target(self) -> None:
        if self._document.target is not self._target:
            self._target = self._document.target
            self._forget()

    def _forget(self) -> None:
        """Trials hold for one model, target and set of data."""
        self._document.tasks.cancel("search")
        self.trials = None
        self.changed.emit()
