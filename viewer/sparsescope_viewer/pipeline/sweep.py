"""File size and output difference against the sparsity of the selected `prune` step."""

import math
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from sparsescope.pipeline import run_pipeline
from sparsescope.text import percent, size
from sparsescope_viewer.state.session import Session
from sparsescope_viewer.widgets.basics import row
from sparsescope_viewer.widgets.chart import ChartView
from sparsescope_viewer.widgets.lazy import LazyPanel

if TYPE_CHECKING:
    from sparsescope.charts.canvas import Chart
    from sparsescope.sweep import Point

_CURVES = {
    "file_bytes": ("Size, once encoded", size),
    "error": ("Output difference", percent),
    "top1_agreement": ("Same top answer", percent),
}


def _chart(points: "list[Point]", sparsity: float) -> "Chart":
    from sparsescope.charts.plots import Curve, sweep

    curves = []
    for field, (title, wording) in _CURVES.items():
        if known := [(p.sparsity, y) for p in points if (y := getattr(p, field)) is not None and math.isfinite(y)]:
            curves.append(Curve(title, known, wording))
    return partial(sweep, curves, sparsity)


class SweepPanel(LazyPanel):
    def __init__(self, session: Session) -> None:
        document = session.document
        super().__init__(document.pipeline.changed, document.pipeline.step_changed, document.data.changed)
        self._document = document
        self._swept: tuple[object, ...] = ()
        self.points: list[Point] = []
        self.chart = ChartView(document, "sweep")
        self.setLayout(row(self.chart))
        document.tasks.cancelled.connect(self._note_cancelled)
        self.chart.chosen.connect(self._set_sparsity)

    def _note_cancelled(self, channel: str) -> None:
        if channel == "sweep":
            self._swept = ()
            self._say("Cancelled. Move the slider to start again.")

    def forget(self) -> None:
        self._swept = ()
        self._document.tasks.cancel("sweep")

    def refresh(self) -> None:
        document, prune = self._document, self._document.pipeline.selected_prune
        if prune is None or document.preview is None or ":" in prune.pattern:
            self.forget()
            self._say("An N:M pattern fixes the sparsity." if prune else "Select a prune step.")
            return
        earlier, samples, target = document.preview.result, document.data.samples, document.target
        before = [step.transform for step in document.pipeline.recipe.steps[: document.pipeline.step] if step.enabled]
        subject = earlier.source, before, replace(prune, sparsity=0), samples, target
        if subject == self._swept:
            self._show(self.points)
            return
        self._swept = subject
        self._say("Pruning to each sparsity…")

        def work() -> "list[Point]":
            from sparsescope.sweep import sweep

            return sweep(run_pipeline(earlier.source, before, target, earlier=earlier, samples=samples), prune, samples)

        document.tasks.start("sweep", work, self._show, failed=self._say, status="Pruning to each sparsity")

    def _say(self, message: object) -> None:
        self.points = []
        self.chart.say(message)

    def _show(self, points: "list[Point]") -> None:
        self.points = points
        if points and (prune := self._document.pipeline.selected_prune):
            self.chart.show_chart(partial(_chart, points, prune.sparsity))
            self.chart.mark(prune.sparsity)

    def _set_sparsity(self, sparsity: float) -> None:
        if (prune := self._document.pipeline.selected_prune) and self._document.pipeline.step is not None:
            self._document.pipeline.change_pass(self._document.pipeline.step, replace(prune, sparsity=sparsity))
