"""What will fail, be wrong or go to waste on the target, each with the pass that mends it."""

from typing import TYPE_CHECKING

from PySide6.QtCore import Qt
from PySide6.QtGui import QKeyEvent, QMouseEvent, QPainter, QPaintEvent
from PySide6.QtWidgets import QScrollArea, QWidget

from sparsescope.passes import Pass, Shuffle, SparseEncode, TrimChannels
from sparsescope.recipe import Recipe, Step
from sparsescope.targets import Target
from sparsescope.text import counted, shorten
from sparsescope_viewer.state.assessment import Assessment
from sparsescope_viewer.state.document import Document
from sparsescope_viewer.state.scene import Selection, View
from sparsescope_viewer.widgets import theme
from sparsescope_viewer.widgets.basics import STRETCH, Line, button, clear, column, holding, label, row
from sparsescope_viewer.widgets.lazy import LazyPanel

if TYPE_CHECKING:
    from sparsescope.findings import Finding

_TONES = {"error": "bad", "warning": "warning", "advice": "accent"}
_PAGE = 12


def add_fix(document: Document, fix: Pass) -> None:
    """Channels can only be trimmed from plain weights, so that pass goes before those that repack them."""
    steps = document.pipeline.recipe.steps
    repacking = (n for n, step in enumerate(steps) if isinstance(step.transform, SparseEncode | Shuffle))
    document.pipeline.add_pass(fix, next(repacking, None) if isinstance(fix, TrimChannels) else None)
    if document.display.view is View.BEFORE:
        document.display.set_view(View.AFTER)


def switch_target(document: Document, target: Target, fix: Pass | None) -> None:
    """One undoable edit. A pipeline that has the fix already needs only the target."""
    steps = document.pipeline.recipe.steps
    if fix and fix not in document.pipeline.recipe.passes:
        steps = (*steps, Step(fix))
    document.pipeline.edit(Recipe(steps, target), f"Target {target.name}", len(steps) - 1 if steps else None)
    if document.display.view is View.BEFORE:
        document.display.set_view(View.AFTER)


class FindingCard(QWidget):
    def __init__(self, document: Document, finding: "Finding") -> None:
        super().__init__()
        self._document, self.finding = document, finding
        heading = Line(_TONES[finding.severity], bold=True, elide=Qt.TextElideMode.ElideMiddle)
        heading.say(f"{finding.severity.title()}: {finding.place}" if finding.place else finding.severity.title())
        self.text = label(shorten(finding.problem[0].upper() + finding.problem[1:], 700), wrap=True)
        box = column(heading, self.text)
        self.fix = None
        fix, target = finding.fix, finding.target
        if target and not document.other:
            what = f"Set the target to {target.name}" + (f", and add {fix.name}" if fix else "")
            self.fix = button(f"Switch to {target.name}", what, lambda: switch_target(document, target, fix))
        elif fix and not document.other:
            self.fix = button(f"Add {fix.name}", fix.summary, lambda: add_fix(document, fix))
        self.other_fix = None
        if self.fix and (other := finding.fix_without_data):
            self.other_fix = button(f"Add {other.name}", other.summary, lambda: add_fix(document, other))
        if self.fix:
            box.addLayout(row(*filter(None, (self.fix, self.other_fix)), STRETCH))
        box.setContentsMargins(10, 6, 6, 6)
        self.setLayout(box)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setAccessibleName(finding.message)

    @property
    def is_selected(self) -> bool:
        op, tensor = self._document.display.selection
        return op in self.finding.ops or (tensor is not None and tensor == self.finding.tensor)

    def _select(self) -> None:
        op = self.finding.ops[0] if self.finding.ops else None
        if self.finding.tensor is not None:
            self._document.display.select(Selection(op, self.finding.tensor))
        elif op is not None:
            self._document.display.select_op(op)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._select()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter, Qt.Key.Key_Space):
            self._select()
        else:
            super().keyPressEvent(event)

    def paintEvent(self, event: QPaintEvent) -> None:
        colours = theme.current()
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), theme.mixed(colours.base, colours.accent, 0.12 if self.is_selected else 0))
            painter.fillRect(
                0, 0, 6 if self.hasFocus() else 3, self.height(), getattr(colours, _TONES[self.finding.severity])
            )


class FindingsPanel(LazyPanel):
    def __init__(self, document: Document, assessment: Assessment) -> None:
        super().__init__(assessment.findings_changed)
        self._document, self._assessment = document, assessment
        self.cards: list[FindingCard] = []
        self._list = column()
        self.summary = label(wrap=True)
        self.more = button("Show more", "Show the next findings", self._add_page)
        self._scroller = QScrollArea(widgetResizable=True)
        self._scroller.setFrameShape(QScrollArea.Shape.NoFrame)
        self._scroller.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self._scroller.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self._scroller.setWidget(holding(column(self._list, self.more, STRETCH)))
        self.setLayout(column(self.summary, self._scroller, margin=4))
        document.display.selection_changed.connect(self._follow_selection)

    def forget(self) -> None:
        clear(self._list)
        self.cards = []

    def refresh(self) -> None:
        findings, target = self._assessment.findings, self._document.target.name
        self.forget()
        self._add_page()
        if findings is None:
            self.summary.setText("Looking…" if self._assessment.is_inspecting else "Cancelled; F5 starts again.")
            return
        errors = sum(finding.severity == "error" for finding in findings)
        verdict = f"{counted(errors, 'error')}: it will fail or be wrong" if errors else "No errors"
        self.summary.setText(f"{verdict} on {target}.")

    def _add_page(self) -> None:
        findings = self._assessment.findings or []
        for finding in findings[len(self.cards) :][:_PAGE]:
            self.cards.append(FindingCard(self._document, finding))
            self._list.addWidget(self.cards[-1])
        self.more.setVisible(len(findings) > len(self.cards))

    def _follow_selection(self) -> None:
        for card in self.cards:
            card.update()
        selected = [card for card in self.cards if card.is_selected]
        if selected and not any(card.hasFocus() for card in selected):
            self._scroller.ensureWidgetVisible(selected[0], 0, 0)
