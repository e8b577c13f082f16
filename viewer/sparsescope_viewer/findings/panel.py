"""What will fail, be wrong or go to waste on the target, each with the pass that mends it."""

from typing import TYPE_CHECKING

from PySide6.QtCore import Qt
from PySide6.QtGui import QKeyEvent, QMouseEvent, QPainter, QPaintEvent
from PySide6.QtWidgets import QScrollArea, QWidget

from sparsescope.passes import Pass
from sparsescope.recipe import Recipe, Step
from sparsescope.targets import Target
from sparsescope.text import counted, shorten
from sparsescope_viewer.findings.grouping import Group, grouped
from sparsescope_viewer.state.document import Document
from sparsescope_viewer.state.scene import Selection
from sparsescope_viewer.state.session import Session
from sparsescope_viewer.widgets import theme
from sparsescope_viewer.widgets.basics import STRETCH, Line, button, clear, column, holding, label, row
from sparsescope_viewer.widgets.lazy import LazyPanel

if TYPE_CHECKING:
    from sparsescope.findings import Finding

_TONES = {"error": "bad", "warning": "warning", "advice": "accent"}
_PAGE = 12


def switch_target(document: Document, target: Target, fix: Pass | None) -> None:
    """One undoable edit. A pipeline that has the fix already needs only the target."""
    steps = document.pipeline.recipe.steps
    if fix and fix not in document.pipeline.recipe.passes:
        steps = (*steps, Step(fix))
    document.adopt_recipe(Recipe(steps, target), f"Target {target.name}")


class FindingCard(QWidget):
    def __init__(self, document: Document, finding: "Finding", *, has_fix: bool = True) -> None:
        super().__init__()
        self._document, self.finding = document, finding
        heading = Line(_TONES[finding.severity], bold=True, elide=Qt.TextElideMode.ElideMiddle)
        heading.say(": ".join(filter(None, [finding.severity.title() * has_fix, finding.place])))
        self.text = label(shorten(finding.problem[0].upper() + finding.problem[1:], 700), wrap=True)
        box = self.box = column(heading, self.text)
        self.fix = None
        fix, target = (finding.fix, finding.target) if has_fix else (None, None)
        if target and not document.other:
            what = f"Set the target to {target.name}" + (f", and add {fix.name}" if fix else "")
            self.fix = button(f"Switch to {target.name}", what, lambda: switch_target(document, target, fix))
        elif fix and not document.other:
            self.fix = button(f"Add {fix.name}", fix.summary, lambda: document.add_fix(fix))
        self.other_fix = None
        if self.fix and (other := finding.fix_without_data):
            self.other_fix = button(f"Add {other.name}", other.summary, lambda: document.add_fix(other))
        self.buttons = row(*filter(None, (self.fix, self.other_fix)), STRETCH)
        box.addLayout(self.buttons)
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


class GroupCard(FindingCard):
    """It stands for several findings, and lists them when it is unfolded."""

    def __init__(self, document: Document, group: Group) -> None:
        super().__init__(document, group.summary)
        self._findings = group.findings
        self.members: list[FindingCard] = []
        self.fold = button("Show each", "List these findings one by one", self._toggle, checkable=True)
        self.more = button("Show more", "Show the next findings", self._add_page)
        self.buttons.insertWidget(self.buttons.count() - 1, self.fold)
        self._list = column()
        self.box.addLayout(self._list)
        self.box.addWidget(self.more)
        self.more.hide()

    @property
    def is_selected(self) -> bool:
        return not self.members and super().is_selected

    def _toggle(self) -> None:
        clear(self._list)
        self.members = []
        self.more.hide()
        if self.fold.isChecked():
            self._add_page()

    def _add_page(self) -> None:
        for finding in self._findings[len(self.members) :][:_PAGE]:
            self.members.append(FindingCard(self._document, finding, has_fix=False))
            self._list.addWidget(self.members[-1])
        self.more.setVisible(len(self._findings) > len(self.members))


class FindingsPanel(LazyPanel):
    def __init__(self, session: Session) -> None:
        document, assessment = session.document, session.assessment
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

    @property
    def groups(self) -> list[Group]:
        return grouped(self._assessment.findings or [])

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
        document, groups = self._document, self.groups
        for group in groups[len(self.cards) :][:_PAGE]:
            self.cards.append(
                GroupCard(document, group) if group.findings[1:] else FindingCard(document, group.summary)
            )
            self._list.addWidget(self.cards[-1])
        self.more.setVisible(len(groups) > len(self.cards))

    def _follow_selection(self) -> None:
        cards = [each for card in self.cards for each in (card, *card.findChildren(FindingCard))]
        for card in cards:
            card.update()
        selected = [card for card in cards if card.is_selected]
        if selected and not any(card.hasFocus() for card in selected):
            self._scroller.ensureWidgetVisible(selected[0], 0, 0)
