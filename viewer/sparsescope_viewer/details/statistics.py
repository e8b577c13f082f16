"""The histogram and statistics of the selected weight."""

from functools import partial
from typing import TYPE_CHECKING

from sparsescope.analysis.heatmap import sheet_of
from sparsescope.analysis.names import names_of
from sparsescope.analysis.statistics import Statistics, statistics
from sparsescope_viewer.state.session import Session
from sparsescope_viewer.widgets.basics import column
from sparsescope_viewer.widgets.chart import ChartView
from sparsescope_viewer.widgets.lazy import LazyPanel
from sparsescope_viewer.widgets.sections import Section, SectionsView

if TYPE_CHECKING:
    from sparsescope.charts.canvas import Chart


def _histogram(found: Statistics) -> "Chart":
    from sparsescope.charts.plots import histogram

    return partial(histogram, found)


class StatisticsPanel(LazyPanel):
    def __init__(self, session: Session) -> None:
        document = session.document
        super().__init__(
            document.display.scene_changed, document.display.view_changed, document.display.selection_changed
        )
        self._document = document
        self.chart, self.view = ChartView(document, "histogram"), SectionsView("Statistics")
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
        self.chart.say("Counting…" if weight else "Select a weight.")
        if weight is None:
            return

        assert document.display.shown is not None
        name = names_of(document.display.shown.model).weight(weight)

        def done(found: Statistics) -> None:
            self.chart.show_chart(partial(_histogram, found))
            figures = {"minimum": found.least, "maximum": found.most, "mean": found.mean, "deviation": found.deviation}
            counts = {
                "dead rows": found.dead_rows,
                "dead columns": found.dead_columns,
                "NaN or infinite": found.not_finite,
            }
            rows = [(k, f"{v:.6g}") for k, v in figures.items()]
            self.view.show_sections([Section(name, rows + [(k, f"{v:,}") for k, v in counts.items()])])

        document.tasks.start(
            "statistics",
            lambda: statistics(sheet_of(weight).numbers),
            done,
            failed=lambda error: self.chart.say(f"This tensor cannot be read: {error}."),
        )
