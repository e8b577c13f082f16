"""What the pipeline comes to, in one line."""

from PySide6.QtCore import Qt
from PySide6.QtGui import QMouseEvent
from PySide6.QtWidgets import QSizePolicy, QWidget

from sparsescope.formats import image_of
from sparsescope.text import duration, size, size_verdict
from sparsescope_viewer.state.metrics import run_time
from sparsescope_viewer.state.session import Session
from sparsescope_viewer.widgets.basics import Line, row, tip


class OutcomeLine(QWidget):
    """Smaller, faster and right are three separate verdicts."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        document, assessment = session.document, session.assessment
        self._document, self._assessment, self._figures = document, assessment, session.figures
        self.size_line, self.fit_line = Line(bold=True), Line(bold=True)
        self.speed_line, self.check_line = Line(), Line()
        for line in (self.size_line, self.speed_line, self.fit_line):
            line.setSizePolicy(QSizePolicy.Policy.Minimum, QSizePolicy.Policy.Fixed)
        self.check_line.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        box = row(self.size_line, self.speed_line, self.fit_line, self.check_line)
        box.setStretch(3, 1)
        box.setSpacing(16)
        box.setContentsMargins(10, 0, 0, 0)
        self.setLayout(box)
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        changes = (document.pipeline.changed, document.preview_changed, assessment.check_changed, self._figures.changed)
        for signal in changes:
            signal.connect(self._refresh)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._document.requests.show_check.emit()

    def _refresh(self) -> None:
        self._show_size()
        self.speed_line.say(*self._speed_text())
        fit = self._assessment.fit
        self.fit_line.say(fit.verdict if fit else "", "good" if fit and fit.fits else "bad")
        self.fit_line.setToolTip(tip(str(fit or "")))
        self.speed_line.setToolTip(tip("On one thread of this machine, in the target's runtime"))
        for line in (self.speed_line, self.fit_line):
            line.setVisible(bool(line.text()))
        self.check_line.say(*self._check_text())

    def _speed_text(self) -> tuple[str, str]:
        cost, profile = self._assessment.cost, self._figures.shown.profile
        if cost is None:
            is_plain = not self._document.pipeline.recipe.passes and not self._document.other
            return run_time(profile) if is_plain and profile else "", "text"
        if cost.latency is None:
            return "not timed", "faint"
        if cost.latency.before is None:
            return duration(cost.latency.after.seconds), "text"
        if cost.latency.is_noise:
            return "speed unclear" if cost.latency.is_unclear else "same speed", "faint"
        return cost.latency.verdict, "good" if cost.latency.speedup > 1 else "warning"

    def _show_size(self) -> None:
        document, preview = self._document, self._document.preview
        if preview is None:
            self.size_line.say("")
            return
        before = image_of(preview.result.source).size
        after = image_of(document.other[1]).size if document.other else preview.size
        if after is None or not document.is_preview_current:
            self.size_line.say(size(before) if document.is_preview_current else f"{size(before)} → …", "text")
            return
        file_format = (
            ""
            if document.other or preview.result.format == preview.result.source.format
            else f", as .{preview.result.format}"
        )
        text = f"{size(before)} → {size(after)} ({size_verdict(before, after)}{file_format})"
        self.size_line.say(text, "good" if after < 0.99 * before else "warning" if after > 1.01 * before else "text")
        self.size_line.setToolTip(tip(f"{before:,} → {after:,} bytes, exactly"))

    def _check_text(self) -> tuple[str, str]:
        assessment, document = self._assessment, self._document
        verification = assessment.verification
        if document.preview and document.preview.error and document.is_preview_current and not document.other:
            return document.preview.error, "bad"
        if document.is_preview_cancelled:
            return "the preview was cancelled; F5 starts it again", "warning"
        if verification is None:
            if assessment.problem:
                return f"not checked: {assessment.problem}", "warning"
            return "checking…" if assessment.has_something_to_check else "", "faint"
        if not assessment.has_something_to_check:
            return f"accuracy {verification.accuracy.before}" if verification.accuracy else "", "text"
        worst = verification.worst
        if (
            document.other
            and worst
            and not verification.accuracy
            and all(check.error is not None for check in verification.failures)
        ):
            return f"outputs {worst.outcome}", "good" if verification.is_clean else "warning"
        if verification.failures:
            return verification.summary, "bad"
        text = f"{verification.summary} ({verification.inputs})" if worst else verification.summary
        return text, "good" if verification.is_clean else "warning"
