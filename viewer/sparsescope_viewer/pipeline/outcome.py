"""What the pipeline comes to: one line, and the full check and cost."""

from PySide6.QtWidgets import QSizePolicy, QWidget

from sparsescope.formats import image_of
from sparsescope.text import size, size_verdict
from sparsescope_viewer.state.assessment import Assessment
from sparsescope_viewer.state.document import Document
from sparsescope_viewer.widgets.basics import Line, column, row, tip
from sparsescope_viewer.widgets.lazy import LazyPanel
from sparsescope_viewer.widgets.sections import SectionsView


class OutcomeLine(QWidget):
    """Smaller, faster and right are three separate verdicts."""

    def __init__(self, document: Document, assessment: Assessment) -> None:
        super().__init__()
        self._document, self._assessment = document, assessment
        self.size_line, self.speed_line, self.check_line = Line(bold=True), Line(), Line()
        for line in (self.size_line, self.speed_line):
            line.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Fixed)
        box = row(self.size_line, self.speed_line, self.check_line)
        box.setSpacing(18)
        box.setContentsMargins(4, 0, 0, 0)
        self.setLayout(box)
        for signal in (document.pipeline.changed, document.preview_changed, assessment.check_changed):
            signal.connect(self._refresh)

    def _refresh(self) -> None:
        self._show_size()
        cost, latency = self._assessment.cost, self._assessment.cost and self._assessment.cost.latency
        tone = "faint" if not latency or latency.is_noise else "good" if latency.speedup > 1 else "warning"
        self.speed_line.say(f"{latency.verdict} on this machine" if latency else "not timed" if cost else "", tone)
        self.speed_line.setVisible(cost is not None)
        self.check_line.say(*self._check_text())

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


class CheckPanel(LazyPanel):
    def __init__(self, assessment: Assessment) -> None:
        super().__init__(assessment.check_changed)
        self._assessment = assessment
        self.view = SectionsView("Check and cost")
        self.setLayout(column(self.view))

    def refresh(self) -> None:
        verification, cost = self._assessment.verification, self._assessment.cost
        sections: list[tuple[str, list[tuple[str, ...]]]] = []
        if cost:
            sections.append(("Cost, before and after", list(cost.rows())))
        if verification:
            rows: list[tuple[str, ...]] = [(c.checker, f"{c.subject}: {c.outcome}") for c in verification.checks]
            sections.append((f"Checks, on {verification.inputs}", rows))
        waiting = (
            "Checking…" if self._assessment.has_something_to_check else "Add a pass to see it checked and measured."
        )
        self.view.show_sections(sections or [(self._assessment.problem or waiting, [])])
