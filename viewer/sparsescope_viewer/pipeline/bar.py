"""The pipeline as one line: its steps, and what they come to."""

from functools import partial

from PySide6.QtWidgets import QToolButton, QWidget

from sparsescope.passes import spec_of
from sparsescope.text import printable, shorten
from sparsescope_viewer.pipeline.adding import add_pass_button
from sparsescope_viewer.pipeline.outcome import OutcomeLine
from sparsescope_viewer.state.session import Session
from sparsescope_viewer.widgets.basics import button, clear, label, row

_MOST_STEPS = 3


class PipelineBar(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._document = session.document
        self.steps: list[QToolButton] = []
        self._steps = row()
        self._steps.setSpacing(0)
        self.add = add_pass_button(session.document, self)
        self.outcome = OutcomeLine(session)
        box = row(self._steps, self.add, self.outcome)
        box.setStretch(2, 1)
        self.setLayout(box)
        session.document.pipeline.changed.connect(self._refresh)

    def _refresh(self) -> None:
        """Of many steps, the first few and a count of the rest."""
        steps = self._document.pipeline.recipe.steps
        clear(self._steps)
        self.steps = []
        shown = len(steps) if len(steps) <= _MOST_STEPS else _MOST_STEPS - 1
        for number, (transform, enabled) in enumerate(steps[:shown]):
            self._add_step(transform.name, shorten(printable(spec_of(transform)), 300), number, is_off=not enabled)
        if rest := steps[shown:]:
            self._add_step(f"{len(rest)} more", ", ".join(step.transform.name for step in rest), len(steps) - 1)
        self.add.setText("+" if steps else "+ Add pass")

    def _add_step(self, text: str, tooltip: str, number: int, *, is_off: bool = False) -> None:
        step = button(text, tooltip, partial(self._open, number))
        font = step.font()
        font.setStrikeOut(is_off)
        step.setFont(font)
        step.setAutoRaise(True)
        self.steps.append(step)
        self._steps.addWidget(step)
        self._steps.addWidget(label("›"))

    def _open(self, number: int) -> None:
        self._document.pipeline.show_step(number)
        self._document.requests.show_pipeline.emit()
