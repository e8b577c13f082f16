"""File size and output difference against the sparsity of the selected `prune` step."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from sparsescope.passes import Prune
from sparsescope.pipeline import run_pipeline
from sparsescope.text import percent, size
from sparsescope_viewer.state.document import Document
from sparsescope_viewer.widgets.basics import row
from sparsescope_viewer.widgets.chart import Chart, Series
from sparsescope_viewer.widgets.lazy import LazyPanel

if TYPE_CHECKING:
    from sparsescope.sweep import Point


def selected_prune(document: Document) -> Prune | None:
    transform = (
        None if document.pipeline.step is None else document.pipeline.recipe.steps[document.pipeline.step].transform
    )
    return transform if isinstance(transform, Prune) else None


class SweepPanel(LazyPanel):
    def __init__(self, document: Document) -> None:
        super().__init__(document.pipeline.changed, document.pipeline.step_changed, document.data.changed)
        self._document = document
        self._swept: tuple[object, ...] = ()
        self.charts = self.sizes, self.errors, self.agreement = tuple(Chart(is_choosable=True) for _ in range(3))
        self.setLayout(row(*self.charts))
        document.tasks.cancelled.connect(self._note_cancelled)
        for chart in self.charts:
            chart.chosen.connect(self._set_sparsity)

    def _note_cancelled(self, channel: str) -> None:
        if channel == "sweep":
            self._swept = ()
            self._say("Cancelled. Move the slider to start again.")

    def forget(self) -> None:
        self._swept = ()
        self._document.tasks.cancel("sweep")

    def refresh(self) -> None:
        document, prune = self._document, selected_prune(self._document)
        if prune is None or document.preview is None or ":" in prune.pattern:
            self.forget()
            self._say("An N:M pattern fixes the sparsity." if prune else "Select a prune step.")
            return
        for chart in self.charts:
            chart.marker = prune.sparsity
            chart.update()
        earlier, samples, target = document.preview.result, document.data.samples, document.target
        before = [step.transform for step in document.pipeline.recipe.steps[: document.pipeline.step] if step.enabled]
        subject = earlier.source, before, replace(prune, sparsity=0), samples, target
        if subject == self._swept:
            return
        self._swept = subject
        self._say("Pruning to each sparsity…")

        def work() -> "list[Point]":
            from sparsescope.sweep import sweep

            return sweep(run_pipeline(earlier.source, before, target, earlier=earlier, samples=samples), prune, samples)

        document.tasks.start("sweep", work, self._show, failed=self._say, status="Pruning to each sparsity")

    def _say(self, message: object) -> None:
        for chart in self.charts:
            chart.show_series(None, str(message) if chart is self.errors else "")

    def _show(self, points: "list[Point]") -> None:
        def series(title: str, field: str, wording: Callable[[float], str]) -> Series:
            known = [(p.sparsity, y) for p in points if (y := getattr(p, field)) is not None and math.isfinite(y)]
            return Series(title, [x for x, _ in known], [y for _, y in known], percent, wording)

        self.sizes.show_series(series("Size, trimmed and encoded", "file_bytes", size))
        self.errors.show_series(series("Output difference", "error", percent), "The model does not run here.")
        self.agreement.show_series(
            series("Top-1 agreement", "top1_agreement", percent), "Load real inputs (Ctrl+I) to see top-1 agreement."
        )

    def _set_sparsity(self, sparsity: float) -> None:
        if (prune := selected_prune(self._document)) and self._document.pipeline.step is not None:
            self._document.pipeline.change_pass(self._document.pipeline.step, replace(prune, sparsity=sparsity))
