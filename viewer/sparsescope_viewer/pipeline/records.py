"""What each pass did to each candidate, and why, with a tick to leave one out."""

from dataclasses import replace
from typing import NamedTuple

from PySide6.QtWidgets import QLineEdit

from sparsescope.passes import Record
from sparsescope.passes.base import LEFT_OUT, selector
from sparsescope.pipeline import Stage
from sparsescope_viewer.state.scene import Selection
from sparsescope_viewer.state.session import Session
from sparsescope_viewer.widgets.basics import column, combo, label, row
from sparsescope_viewer.widgets.lazy import LazyPanel
from sparsescope_viewer.widgets.table import Column, Table


class Listed(NamedTuple):
    step: int
    stage: Stage
    record: Record

    @property
    def layer(self) -> str:
        return self.record.layer(self.stage.before)


def _is_ticked(entry: Listed) -> bool | None:
    return None if entry.record.key is None else entry.record.reason != LEFT_OUT


class RecordsPanel(LazyPanel):
    def __init__(self, session: Session) -> None:
        document = session.document
        self.filter = QLineEdit(placeholderText="Filter by name, pass or reason", clearButtonEnabled=True)
        self.outcomes = combo(["All", "Applied", "Skipped"], "Which records to list")
        super().__init__(document.preview_changed, self.filter.textChanged, self.outcomes.currentIndexChanged)
        self._document = document
        self.table: Table[Listed] = Table(
            [
                Column(
                    "Layer",
                    lambda e: e.layer,
                    22,
                    help="Untick one to leave it out",
                    tooltip=lambda e: f"{e.layer}\nIn the file: {e.record.subject}",
                    tick=_is_ticked,
                ),
                Column("Pass", lambda e: e.stage.step.name, 16),
                Column(
                    "Result",
                    lambda e: e.record.change,
                    17,
                    lambda e: (e.record.applied, e.record.bytes_before - e.record.bytes_after),
                ),
                Column("Why", lambda e: e.record.reason),
            ],
            "Records",
            "What a pass does to each tensor or op is listed here",
        )
        self.why = label(wrap=True)
        self.setLayout(column(row(self.filter, self.outcomes), self.table, self.why, margin=3))
        self.table.chosen.connect(self._select)
        self.table.selectionModel().currentChanged.connect(self._explain)
        self.table.source.modelReset.connect(self._explain)
        self.table.source.ticked.connect(self._tick)
        document.display.selection_changed.connect(self._mark)

    def forget(self) -> None:
        self.table.set_rows([])

    def refresh(self) -> None:
        document, wanted = self._document, self.filter.text().strip().lower()
        stages = document.preview.result.stages if document.preview and document.is_preview_current else ()
        numbers = [number for number, step in enumerate(document.pipeline.recipe.steps) if step.enabled]
        outcomes = {"Applied": (True,), "Skipped": (False,)}.get(self.outcomes.currentText(), (True, False))
        self.table.set_rows(
            [
                Listed(number, stage, record)
                for number, stage in zip(numbers, stages, strict=False)
                for record in sorted(stage.records, key=lambda record: -record.bytes_before)
                if record.applied in outcomes
                if not wanted
                or wanted in f"{record.layer(stage.before)} {record.subject} {stage.step.name} {record.reason}".lower()
            ]
        )
        self._mark(scroll=False)

    def _mark(self, *, scroll: bool = True) -> None:
        op, tensor = self._document.display.selection
        self.table.mark(
            lambda e: tensor is not None and e.record.tensor == tensor and e.record.op in (None, op), scroll=scroll
        )

    def _explain(self) -> None:
        """The current record's reason in full, since its column seldom has room."""
        number = self.table.currentIndex().row()
        self.why.setText(f"Why: {self.table.source.rows[number].record.reason}." if number >= 0 else "")
        self.why.setVisible(number >= 0)

    def _select(self, entry: Listed) -> None:
        record = entry.record
        if record.op is not None:
            self._document.display.select(Selection(record.op, record.tensor))
        elif record.tensor is not None:
            self._document.display.select_tensor(record.tensor)

    def _tick(self, entry: Listed, is_included: bool) -> None:
        steps, model = self._document.pipeline.recipe.steps, entry.stage.before
        if (
            entry.record.key is None
            or entry.step >= len(steps)
            or steps[entry.step].transform.name != entry.stage.step.name
        ):
            return
        transform, name = steps[entry.step].transform, selector(model, model.tensors[entry.record.key])
        if not is_included:
            changed = replace(transform, skip=(*transform.skip, name))
        elif name in transform.skip:
            changed = replace(transform, skip=tuple(glob for glob in transform.skip if glob != name))
        elif transform.only and name not in transform.only:
            changed = replace(transform, only=(*transform.only, name))
        else:
            self._document.refuse(f"{entry.layer} is left out by a wider name under Skip these layers; change that")
            return
        self._document.pipeline.change_pass(entry.step, changed)
