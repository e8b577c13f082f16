"""What is learned about the document in the background: findings, the runtime check and the cost."""

from typing import TYPE_CHECKING

from PySide6.QtCore import QObject, QTimer, Signal

from sparsescope.pipeline import Result
from sparsescope_viewer.state.document import Document

if TYPE_CHECKING:
    from sparsescope.budgets import Fit
    from sparsescope.findings import Finding
    from sparsescope.runtime.checks import Verification
    from sparsescope.runtime.measurement import Cost

# Long enough that the next notch of a slider comes first.
_CHECK_DELAY_MS = 300


class Assessment(QObject):
    findings_changed = Signal()
    check_changed = Signal()

    def __init__(self, document: Document) -> None:
        super().__init__(document)
        self._document = document
        self.findings: list[Finding] | None = None
        self.savings: dict[int, int] = {}
        self.verification: Verification | None = None
        self.cost: Cost | None = None
        self.fit: Fit | None = None
        # Why there is no verification, once it is clear that none will come.
        self.problem = ""
        self._inspected: tuple[object, ...] = ()
        self._checked: tuple[object, ...] = ()
        self._delay = QTimer(self, singleShot=True, interval=_CHECK_DELAY_MS)
        self._delay.timeout.connect(self._check)
        document.opened.connect(self._start_afresh)
        document.drawn.connect(self._start_afresh)
        document.display.scene_changed.connect(self._inspect)
        document.display.view_changed.connect(self._inspect)
        for signal in (document.pipeline.changed, document.preview_changed, document.data.changed):
            signal.connect(self._schedule_check)
        for signal in (document.preview_changed, document.pipeline.room_changed):
            signal.connect(self._judge_fit)
        document.tasks.cancelled.connect(self._note_cancelled)

    @property
    def is_pending(self) -> bool:
        return self._document.is_fresh or self._delay.isActive()

    @property
    def is_inspecting(self) -> bool:
        return self.findings is None and bool(self._inspected)

    @property
    def has_something_to_check(self) -> bool:
        document, preview = self._document, self._document.preview
        return bool(document.other or (preview and preview.size is not None and document.is_preview_current))

    def _start_afresh(self) -> None:
        self._inspected = self._checked = (None,)  # equal to nothing
        self._inspect()
        self._schedule_check()

    def _inspect(self) -> None:
        document, side = self._document, self._document.display.shown
        subject = (side.model, document.target) if side else ()
        if subject == self._inspected:
            return
        self._inspected = subject
        document.tasks.cancel("findings")
        self._show_findings(None)
        if side is None or document.is_fresh:
            return
        model, target = side.model, document.target

        def work() -> "list[Finding]":
            from sparsescope.findings import inspect

            return inspect(model, target)

        document.tasks.start("findings", work, self._show_findings, status="Looking for findings", after=("configs",))

    def _show_findings(self, findings: "list[Finding] | None") -> None:
        self.findings = findings
        self.savings = {f.tensor: f.gain for f in findings or () if f.tensor is not None and f.gain}
        if self.savings:
            self._document.display.suggest_tensor(max(self.savings, key=self.savings.__getitem__))
        self.findings_changed.emit()

    def _judge_fit(self) -> None:
        document, room = self._document, self._document.pipeline.room
        document.tasks.cancel("fit")
        if self.fit:
            self._show_fit(None)
        if room and document.preview and not document.preview.error and document.is_preview_current:
            result = document.preview.result
            if document.other:
                result = Result(document.other[1], result.target, document.other[1].format, ())
            document.tasks.start("fit", lambda: room.verdict(result.never_larger()), self._show_fit)

    def _show_fit(self, fit: "Fit | None") -> None:
        self.fit = fit
        self.check_changed.emit()

    def _schedule_check(self) -> None:
        document, loaded = self._document, self._document.data.loaded
        # A model without passes is still run for its accuracy.
        is_plain = document.is_preview_current and not document.pipeline.recipe.passes
        is_wanted = self.has_something_to_check or (is_plain and loaded and loaded.summary.classes)
        subject = (document.preview, document.other, document.data.samples) if is_wanted else ()
        if len(subject) == len(self._checked) and all(a is b for a, b in zip(subject, self._checked, strict=True)):
            return
        self._checked = subject
        document.tasks.cancel("check")
        self._delay.stop()
        self.verification, self.cost, self.problem = None, None, ""
        if subject and not document.is_fresh:
            self._delay.start()
        self.check_changed.emit()

    def _check(self) -> None:
        document = self._document
        if document.preview is None:
            return
        result, other, samples = document.preview.result, document.other, document.data.samples

        has_result = self.has_something_to_check

        def check() -> "Verification":
            from sparsescope.runtime.comparison import accuracy_alone, compare
            from sparsescope.runtime.verification import verify

            if other:
                return compare(result.source, other[1], samples)
            return accuracy_alone(result.source, samples) if samples and not has_result else verify(result, samples)

        def measure() -> "Cost":
            from sparsescope.runtime.comparison import comparing_bench
            from sparsescope.runtime.measurement import measure, measure_pair
            from sparsescope.runtime.subjects import Subject

            if other is None:
                return measure(result, samples)
            bench = comparing_bench(result.source, other[1], samples)
            return measure_pair(bench, Subject(result.source), Subject(other[1]), result.target)

        def checked(verification: "Verification") -> None:
            self.verification = verification
            if other or (has_result and not verification.failures):
                document.tasks.start("check", measure, measured, failed=self._give_up, status="Measuring")
            self.check_changed.emit()

        def measured(cost: "Cost") -> None:
            self.cost = cost
            self.check_changed.emit()

        document.tasks.start("check", check, checked, failed=self._give_up, status="Checking in the runtime")

    def _give_up(self, reason: object) -> None:
        self.problem = str(reason)
        self.check_changed.emit()

    def _note_cancelled(self, channel: str) -> None:
        if channel == "check":
            self._give_up("cancelled")
        elif channel == "findings":
            self._inspected = ()
            self.findings_changed.emit()
