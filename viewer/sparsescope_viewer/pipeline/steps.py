"""The list of passes: add, reorder, switch off and remove."""

from functools import partial

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtGui import QDropEvent, QKeyEvent
from PySide6.QtWidgets import QAbstractItemView, QListWidget, QListWidgetItem, QWidget

from sparsescope.passes import spec_of
from sparsescope.text import printable, shorten
from sparsescope_viewer.pipeline.adding import add_pass_button
from sparsescope_viewer.state.document import Document
from sparsescope_viewer.state.session import Session
from sparsescope_viewer.widgets.basics import STRETCH, button, column, row, tip


class StepList(QListWidget):
    def __init__(self, document: Document) -> None:
        super().__init__()
        self.setAccessibleName("Passes")
        self._document = document
        self.setDragDropMode(QAbstractItemView.DragDropMode.InternalMove)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setToolTip(tip("Click a step to see the model at that step. Untick it to switch it off"))
        self.currentRowChanged.connect(lambda number: document.pipeline.show_step(number if number >= 0 else None))
        self.itemChanged.connect(self._switch)
        document.pipeline.changed.connect(self._refresh)
        document.pipeline.step_changed.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        """Items are reused, since one of them may be in the middle of a click."""
        steps = self._document.pipeline.recipe.steps
        with QSignalBlocker(self):
            while self.count() > len(steps):
                self.takeItem(self.count() - 1)
            for number, (transform, enabled) in enumerate(steps):
                item = self.item(number) if number < self.count() else QListWidgetItem(self)
                item.setText(shorten(printable(spec_of(transform)), 200))
                item.setCheckState(Qt.CheckState.Checked if enabled else Qt.CheckState.Unchecked)
            self.setCurrentRow(-1 if self._document.pipeline.step is None else self._document.pipeline.step)

    def _switch(self, item: QListWidgetItem) -> None:
        steps, number = list(self._document.pipeline.recipe.steps), self.row(item)
        steps[number] = steps[number]._replace(enabled=item.checkState() is Qt.CheckState.Checked)
        title = f"Switch {steps[number].transform.name} {'on' if steps[number].enabled else 'off'}"
        self._document.pipeline.edit_steps(steps, title, self._document.pipeline.step)

    def shift(self, by: int) -> None:
        steps, number = list(self._document.pipeline.recipe.steps), self._document.pipeline.step
        if number is not None and 0 <= number + by < len(steps):
            steps.insert(number + by, steps.pop(number))
            self._document.pipeline.edit_steps(steps, f"Move {steps[number + by].transform.name}", number + by)

    def remove(self) -> None:
        steps, number = list(self._document.pipeline.recipe.steps), self._document.pipeline.step
        if number is not None:
            title = f"Remove {steps.pop(number).transform.name}"
            self._document.pipeline.edit_steps(steps, title, len(steps) - 1 if steps else None)

    def dropEvent(self, event: QDropEvent) -> None:
        onto = self.indexAt(event.position().toPoint()).row()
        event.setDropAction(Qt.DropAction.IgnoreAction)  # the document moves the step, not Qt
        self.shift((onto if onto >= 0 else self.count() - 1) - self.currentRow())

    def keyPressEvent(self, event: QKeyEvent) -> None:
        is_moving = bool(event.modifiers() & Qt.KeyboardModifier.AltModifier)
        if event.key() in (Qt.Key.Key_Delete, Qt.Key.Key_Backspace):
            self.remove()
        elif is_moving and event.key() in (Qt.Key.Key_Up, Qt.Key.Key_Down):
            self.shift(-1 if event.key() == Qt.Key.Key_Up else 1)
        else:
            super().keyPressEvent(event)


class StepsPanel(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        document = self._document = session.document
        self.list = StepList(document)
        self.add = add_pass_button(document, self)
        self.up = button("↑", "Move the pass up (Alt+Up)", partial(self.list.shift, -1))
        self.down = button("↓", "Move the pass down (Alt+Down)", partial(self.list.shift, 1))
        self.remove = button("Remove", "Remove the pass (Delete)", self.list.remove)
        self.setLayout(column(row(self.add, STRETCH, self.up, self.down, self.remove), self.list, margin=4))
        document.pipeline.changed.connect(self._enable)
        document.pipeline.step_changed.connect(self._enable)
        self._enable()

    def _enable(self) -> None:
        step = self._document.pipeline.step
        self.remove.setEnabled(step is not None)
        self.up.setEnabled(bool(step))
        self.down.setEnabled(step is not None and step + 1 < len(self._document.pipeline.recipe.steps))
