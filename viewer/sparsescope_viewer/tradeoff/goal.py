"""Asks what to optimize for, what may be lost, and what the device has room for."""

from PySide6.QtWidgets import QDialog, QDialogButtonBox, QDoubleSpinBox, QFormLayout, QLineEdit, QWidget

from sparsescope.errors import SparsescopeError
from sparsescope_viewer.state.optimizer import Goal
from sparsescope_viewer.state.session import Session
from sparsescope_viewer.widgets.basics import Segments, button, column, combo, holding, label, row

_AIMS = {"Smallest file": "Make the file as small as it can be", "Fastest": "Keep what measures faster on this machine"}
NOTHING, DROP, ERROR = "Nothing", "Points of accuracy", "Percent of any output"
_EXPLANATIONS = {
    NOTHING: "Only passes that keep the outputs the same are tried.",
    DROP: "For a classifier. It is pruned and quantized on part of your data, and judged on the rest.",
    ERROR: "For any model: no output value may be off by more than this share of the largest.",
}


class GoalDialog(QDialog):
    def __init__(self, parent: QWidget, session: Session) -> None:
        super().__init__(parent)
        self._session = session
        self.setWindowTitle("Optimize")
        self.aim = Segments(_AIMS)
        self.aim.show_choice("Smallest file")
        self.loss = combo(list(_EXPLANATIONS), "What may be lost")
        self.amount = QDoubleSpinBox(minimum=0, maximum=100, singleStep=0.5, value=1)
        self.amount.setAccessibleName("How much may be lost")
        self.flash, self.ram = (QLineEdit(placeholderText="No limit; or such as 256K") for _ in range(2))
        self.explanation = label(wrap=True)
        self.explanation.setMinimumHeight(3 * self.fontMetrics().lineSpacing())
        self.load = button("Load data…", "Choose a file of samples", session.document.requests.open_data_file.emit)
        self.buttons = QDialogButtonBox()
        self.buttons.addButton("Cancel", QDialogButtonBox.ButtonRole.RejectRole)
        self.run = self.buttons.addButton("&Optimize", QDialogButtonBox.ButtonRole.AcceptRole)
        self.check = self.buttons.addButton("Only &check the fit", QDialogButtonBox.ButtonRole.ActionRole)
        form = QFormLayout()
        form.addRow("Aim", self.aim)
        form.addRow("May lose", holding(row(self.amount, self.loss, self.load)))
        form.addRow("Flash", self.flash)
        form.addRow("RAM", self.ram)
        box = column(form, self.explanation, self.buttons, margin=12)
        box.setSpacing(10)
        self.setLayout(box)
        self.setMinimumWidth(430)
        self.run.setDefault(True)
        self.buttons.accepted.connect(self._start)
        self.buttons.rejected.connect(self.reject)
        self.check.clicked.connect(lambda: self.accept() if self._set_room() else None)
        self.loss.currentIndexChanged.connect(self._explain)
        session.document.data.changed.connect(self._explain)
        self._explain()

    def _explain(self) -> None:
        loses = self.loss.currentText() != NOTHING
        lacks_data = loses and self._session.document.data.loaded is None
        self.amount.setVisible(loses)
        self.load.setVisible(lacks_data)
        self.run.setEnabled(not lacks_data)
        self.explanation.setText(_EXPLANATIONS[self.loss.currentText()] + " This needs data." * lacks_data)

    def _set_room(self) -> bool:
        from sparsescope.budgets import Room, parse_size

        try:
            limits = [parse_size(field.text()) if field.text().strip() else None for field in (self.flash, self.ram)]
        except SparsescopeError as error:
            self.explanation.setText(f"{error}.")
            return False
        self._session.document.pipeline.set_room(Room(*limits) or None)
        return True

    def _start(self) -> None:
        from sparsescope.search import Budget

        amount = self.amount.value()
        budget = {DROP: Budget(max_drop=amount), ERROR: Budget(max_error=amount / 100)}.get(self.loss.currentText())
        if self._set_room():
            self.accept()
            self._session.optimizer.start(Goal("speed" if self.aim.buttons["Fastest"].isChecked() else "size", budget))
