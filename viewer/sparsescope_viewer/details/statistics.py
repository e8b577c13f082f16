"""The histogram and statistics of the selected weight."""

import numpy as np

from sparsescope.analysis.heatmap import sheet_of
from sparsescope.analysis.statistics import BINS, Statistics, statistics
from sparsescope.text import amount
from sparsescope_viewer.state.document import Document
from sparsescope_viewer.widgets.basics import column
from sparsescope_viewer.widgets.chart import Chart, Series
from sparsescope_viewer.widgets.lazy import LazyPanel
from sparsescope_viewer.widgets.sections import SectionsView


class StatisticsPanel(LazyPanel):
    def __init__(self, document: Document) -> None:
        super().__init__(
            document.display.scene_changed, document.display.view_changed, document.display.selection_changed
        )
        self._document = document
        self.chart, self.view = Chart(), SectionsView("Statistics")
        box = column(self.chart, self.view)
        box.setStretch(0, 1)
        box.setStretch(1, 1)
        self.setLayout(box)

    def forget(self) -> None:
        self._document.tasks.cancel("statistics")

    def refresh(self) -> None:
        document = self._document
        weight = document.display.shown.weight_of(document.display.selection) if document.display.shown else None
        self.forget()
        self.view.show_sections([])
        self.chart.show_series(None, "Counting…" if weight else "Select a weight.")
        if weight is None:
            return

        def done(found: Statistics) -> None:
            edges = np.linspace(found.least, found.most, BINS + 1)
            centres = ((edges[1:] + edges[:-1]) / 2).tolist()
            title = "Real values that are not zero"
            self.chart.show_series(Series(title, centres, found.histogram.tolist(), "{:.3g}".format, amount, True))
            figures = {"minimum": found.least, "maximum": found.most, "mean": found.mean, "deviation": found.deviation}
            counts = {
                "dead rows": found.dead_rows,
                "dead columns": found.dead_columns,
                "NaN or infinite": found.not_finite,
            }
            rows = [(k, f"{v:.6g}") for k, v in figures.items()]
            self.view.show_sections([(weight.tensor.label, rows + [(k, f"{v:,}") for k, v in counts.items()])])

        document.tasks.start(
            "statistics",
            lambda: statistics(sheet_of(weight).numbers),
            done,
            failed=lambda error: self.chart.show_series(None, f"This tensor cannot be read: {error}."),
        )
