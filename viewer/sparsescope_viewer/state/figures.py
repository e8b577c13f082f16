"""Per-op figures of the models on show, as they arrive: counted ones at once, measured ones later."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from PySide6.QtCore import QObject, QTimer, Signal

from sparsescope.model import Model
from sparsescope.pipeline import Result
from sparsescope_viewer.state.document import Document
from sparsescope_viewer.state.metrics import SENSITIVITY, ModelFigures

if TYPE_CHECKING:
    from sparsescope.data.samples import Samples

# Long enough that the next notch of a slider, and the check of the result, come first.
_MEASURE_DELAY_MS = 400


class _Subject(NamedTuple):
    """`result` leads to the model. A compared file has one of its own, and the open model as its `baseline`."""

    result: Result
    samples: "Samples | None"
    baseline: Model | None = None

    @property
    def setting(self) -> tuple[object, ...]:
        return self.result.target, self.samples


_Job = Callable[[_Subject, ModelFigures], ModelFigures]


def _count(subject: _Subject, known: ModelFigures) -> ModelFigures:
    from sparsescope.profiling.counting import count

    return known.with_profile(count(subject.result, subject.samples))


def _time(subject: _Subject, known: ModelFigures) -> ModelFigures:
    from sparsescope.profiling.whole import timed
    from sparsescope.runtime.bench import Bench

    return known.with_profile(timed(subject.result, Bench.for_result(subject.result, subject.samples)))


def _compare(subject: _Subject, known: ModelFigures) -> ModelFigures:
    from sparsescope.profiling.changes import compare_layers, pipeline_changes
    from sparsescope.runtime.bench import Bench

    result, samples, baseline = subject
    if baseline:
        return known.with_changes(compare_layers(baseline, result.source, samples))
    return known.with_changes(pipeline_changes(result, Bench.for_result(result, samples)))


def _watch(subject: _Subject, known: ModelFigures) -> ModelFigures:
    from sparsescope.profiling.activity import activity
    from sparsescope.runtime.bench import Bench

    return known.with_activity(activity(subject.result.model, Bench.for_result(subject.result, subject.samples)))


_STATUS: dict[_Job, str] = {
    _count: "",
    _time: "Timing each layer",
    _compare: "Comparing layers",
    _watch: "Looking for dead channels",
}


@dataclass(eq=False)
class _Study:
    subject: _Subject
    figures: ModelFigures = field(default_factory=ModelFigures)
    done: set[_Job] = field(default_factory=set)
    problem: str = ""


class Figures(QObject):
    """`changed` is sent whenever `of` or `shown` would answer differently."""

    changed = Signal()

    def __init__(self, document: Document) -> None:
        super().__init__(document)
        self._document = document
        # Whether models are run in the background. Counting goes on either way.
        self.is_measuring = True
        self._is_cancelled = False
        self._studies: dict[Model, _Study] = {}
        self._sensitivity: Mapping[int, float] = {}
        self._running: tuple[_Study, _Job] | None = None
        self._delay = QTimer(self, singleShot=True, interval=_MEASURE_DELAY_MS)
        self._delay.timeout.connect(self._advance)
        display = document.display
        for signal in (document.drawn, display.scene_changed, display.view_changed, document.data.changed):
            signal.connect(self._follow)
        document.data.changed.connect(lambda: self.set_sensitivity({}))
        document.pipeline.edited.connect(self._stop)
        document.tasks.cancelled.connect(self._note_cancelled)

    def of(self, model: Model) -> ModelFigures:
        """For the model of either side of the scene."""
        figures = self._studies[model].figures if model in self._studies else ModelFigures()
        return figures.with_values(SENSITIVITY, self._sensitivity.items())

    @property
    def shown(self) -> ModelFigures:
        side = self._document.display.shown
        return self.of(side.model) if side else ModelFigures()

    @property
    def problem(self) -> str:
        """Why the model on show lacks figures that it could have."""
        side = self._document.display.shown
        study = self._studies.get(side.model) if side else None
        signatures = study.figures.profile.signatures if study and study.figures.profile else ()
        return (study.problem if study else "") or next((found.problem for found in signatures if found.problem), "")

    @property
    def is_pending(self) -> bool:
        return self._running is not None or (self.is_measuring and self._delay.isActive())

    def set_measuring(self, is_measuring: bool) -> None:
        self.is_measuring, self._is_cancelled = is_measuring, False
        self._stop()
        self._advance()

    def set_sensitivity(self, shares: Mapping[int, float]) -> None:
        """By op id, which passes keep, so it holds for every model of the pipeline."""
        self._sensitivity = shares
        self.changed.emit()

    def _subject(self, model: Model) -> _Subject:
        document = self._document
        assert document.preview is not None
        result, samples = document.preview.result, document.data.samples
        models = [result.source, *(stage.model for stage in result.stages)]
        if model not in models:
            return _Subject(Result(model, result.target, model.format, ()), samples, result.source)
        return _Subject(replace(result, stages=result.stages[: models.index(model)]), samples)

    def _follow(self) -> None:
        """A model keeps its figures while its target and its data stay the same."""
        scene, earlier = self._document.display.scene, self._studies
        self._studies, self._is_cancelled = {}, False
        for model in (scene.after.model, scene.before.model) if scene else ():
            subject, study = self._subject(model), earlier.get(model)
            self._studies[model] = study if study and study.subject.setting == subject.setting else _Study(subject)
        self._delay.start()
        if self._running and self._running != next(self._jobs(), None):
            self._stop()
        self._advance()
        self.changed.emit()

    def _jobs(self) -> Iterator[tuple[_Study, _Job]]:
        """What is left to do, with what is soonest needed first."""
        shown = self._document.display.shown
        studies = [
            self._studies[model] for model in sorted(self._studies, key=lambda m: not shown or m is not shown.model)
        ]
        jobs: list[tuple[_Study, _Job]] = [(study, _count) for study in studies]
        for study in studies if self.is_measuring and not self._is_cancelled else ():
            result, samples, baseline = study.subject
            jobs.append((study, _time))
            jobs += [(study, _compare)] if result.stages or baseline else []
            jobs += [(study, _watch)] if samples else []
        return ((study, job) for study, job in jobs if job not in study.done)

    def _advance(self) -> None:
        document, upcoming = self._document, next(self._jobs(), None)
        if upcoming is None or self._running or document.is_fresh or not document.is_preview_current:
            return
        study, job = upcoming
        if job is _count or not self._delay.isActive():
            self._running = upcoming
            work = partial(job, study.subject, study.figures)
            document.tasks.start("figures", work, self._finish, failed=self._finish, status=_STATUS[job])

    def _finish(self, outcome: ModelFigures | Exception) -> None:
        assert self._running is not None
        (study, job), self._running = self._running, None
        study.done.add(job)
        if isinstance(outcome, Exception):
            study.problem = str(outcome)
        else:
            study.figures = outcome
        self._advance()
        self.changed.emit()

    def _stop(self) -> None:
        self._running = None
        self._document.tasks.cancel("figures")

    def _note_cancelled(self, channel: str) -> None:
        if channel == "figures":
            self._running, self._is_cancelled = None, True
            self.changed.emit()
