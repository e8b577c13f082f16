"""The sortable table of every constant."""

from PySide6.QtCore import Qt
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QLineEdit, QWidget

from sparsescope.analysis.table import storage
from sparsescope.analysis.zeros import WeightSummary
from sparsescope.text import dims, percent, size
from sparsescope_viewer.state.assessment import Assessment
from sparsescope_viewer.state.document import Document
from sparsescope_viewer.widgets.basics import column
from sparsescope_viewer.widgets.table import Column, Table

_SHAPE, _TYPE, _SAVING = 1, 2, 5
_WIDE = 520


def _details(summary: WeightSummary) -> str:
    tensor = summary.weight.tensor
    return f"{tensor.label}\n{dims(tensor.shape)} {tensor.dtype}, {storage(summary.weight)}\n{summary.problem}".strip()


class WeightsPanel(QWidget):
    def __init__(self, document: Document, assessment: Assessment) -> None:
        super().__init__()
        self._document, self._assessment = document, assessment
        self.filter = QLineEdit(placeholderText="Filter by name", clearButtonEnabled=True)
        self.table: Table[WeightSummary] = Table(
            [
                Column("Name", lambda s: s.weight.tensor.label, tooltip=_details, is_path=True),
                Column("Shape", lambda s: dims(s.weight.tensor.shape), 14, lambda s: s.weight.tensor.elements),
                Column("Type", lambda s: str(s.weight.tensor.dtype), 8),
                Column(
                    "Zeros",
                    lambda s: "?" if s.zeros is None else percent(s.sparsity),
                    6,
                    lambda s: s.sparsity,
                    "The share of values equal to the zero point",
                    _details,
                    bar=lambda s: s.sparsity,
                    is_number=True,
                ),
                Column(
                    "Size",
                    lambda s: size(s.weight.tensor.stored_bytes),
                    8,
                    lambda s: s.weight.tensor.stored_bytes,
                    "Bytes in the file, sparse indices included",
                    is_number=True,
                ),
                Column(
                    "Waste",
                    self._saving,
                    8,
                    self._saving_rank,
                    "Bytes that a lossless pass can save on this target. Findings say how",
                    is_number=True,
                ),
            ],
            "Weights",
            "No constant tensors",
        )
        self.table.horizontalHeader().setSortIndicator(_SAVING, Qt.SortOrder.DescendingOrder)
        self.setLayout(column(self.filter, self.table, margin=4))
        self.table.chosen.connect(lambda summary, _: document.display.select_tensor(summary.weight.id))
        for signal in (
            document.display.scene_changed,
            document.display.view_changed,
            assessment.findings_changed,
            self.filter.textChanged,
        ):
            signal.connect(self._refresh)
        document.opened.connect(self._start_over)
        document.display.selection_changed.connect(self._mark)

    def _saving(self, summary: WeightSummary) -> str:
        if self._assessment.findings is None:
            return ""
        return size(saving) if (saving := self._assessment.savings.get(summary.weight.id)) else "–"

    def _saving_rank(self, summary: WeightSummary) -> tuple[int, int, int]:
        """Where no saving is known, the bytes spent on zeros decide."""
        weight = summary.weight
        return self._assessment.savings.get(weight.id, 0), summary.wasted_bytes, weight.tensor.stored_bytes

    def _start_over(self, is_reload: bool) -> None:
        if not is_reload:
            self.filter.clear()
            self.table.scrollToTop()

    def _refresh(self) -> None:
        side, wanted = self._document.display.shown, self.filter.text().strip().lower()
        rows = list(side.summaries.values()) if side else []
        self.table.set_rows([row for row in rows if wanted in row.weight.tensor.label.lower()] if wanted else rows)
        self._mark(scroll=False)

    def _mark(self, *, scroll: bool = True) -> None:
        tensor = self._document.display.selection.tensor
        self.table.mark(lambda summary: summary.weight.tensor.id == tensor, scroll=scroll)

    def resizeEvent(self, event: QResizeEvent) -> None:
        for number in (_SHAPE, _TYPE):
            self.table.setColumnHidden(number, self.width() < _WIDE)
