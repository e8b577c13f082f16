"""The pipelines that a search has tried, by what each costs and what it loses."""

from functools import partial
from typing import TYPE_CHECKING

from sparsescope.text import counted, duration, shorten, size
from sparsescope_viewer.state.optimizer import Trials
from sparsescope_viewer.state.session import Session
from sparsescope_viewer.widgets.basics import STRETCH, Segments, button, column, label, row
from sparsescope_viewer.widgets.chart import ChartView
from sparsescope_viewer.widgets.lazy import LazyPanel

if TYPE_CHECKING:
    from sparsescope.charts.canvas import Chart
    from sparsescope.search import Point

_INVITATION = (
    "Give Optimize your data and say how much accuracy it may lose.\n"
    "Each pipeline that it tries appears here, and a click previews it."
)


def _chart(trials: Trials, points: "list[Point]", is_by_size: bool) -> "Chart":
    from sparsescope.charts.plots import Dot, trade_off

    accuracy = points[0].source_accuracy if trials.budget.is_drop else None

    def quality(loss: float) -> float:
        return loss if not trials.budget.is_drop else (1 if accuracy is None else accuracy) - loss

    dots = []
    for point in points:
        figures = [size(point.file_bytes), *([duration(point.seconds)] if point.seconds else [])]
        text = (
            f"{shorten(point.name, 200)}\n{', '.join(figures)}; loses {trials.budget.worded(point.loss.measured.value)}"
        )
        cost, note = point.file_bytes if is_by_size else point.seconds or 0, "chosen" * (point.passes == trials.chosen)
        dots.append(Dot(cost, quality(point.loss.measured.value), text, point.is_within, note))
    up = (
        "Largest error of an output" if not trials.budget.is_drop else "Same answer" if accuracy is None else "Accuracy"
    )
    across, wording = ("File size", size) if is_by_size else ("Time on this machine", duration)
    return partial(trade_off, dots, (across, f"{up}, in LiteRT"), wording, quality(trials.budget.share))


class TradeOffPanel(LazyPanel):
    def __init__(self, session: Session) -> None:
        self.axis = Segments({"Size": "Against the size of the file", "Time": "Against the time on this machine"})
        super().__init__(session.optimizer.changed, self.axis.chosen)
        self._optimizer, self._document = session.optimizer, session.document
        self._shown: Trials | None = None
        self.axis.show_choice("Size")
        self.chart, self.notes = ChartView(session.document, "trade-off"), label(wrap=True)
        self.start = button("Optimize…", "Set a budget, and search", session.document.requests.optimize.emit)
        self.setLayout(column(row(self.axis, STRETCH, self.start), self.chart, self.notes, margin=4))
        self.chart.chosen.connect(self._preview)
        session.document.pipeline.changed.connect(self._mark)

    def refresh(self) -> None:
        trials, is_searching = self._optimizer.trials, self._optimizer.is_searching
        if trials and trials is not self._shown:
            self.axis.show_choice("Size" if trials.aim == "size" else "Time")
        self._shown = trials
        if trials is None or not trials.points:
            self.chart.say("Searching. The first points take longest." if is_searching else _INVITATION)
            self.notes.clear()
            return
        self.chart.show_chart(partial(_chart, trials, list(trials.points), self.axis.buttons["Size"].isChecked()))
        tried = f"{counted(len(trials.points), 'pipeline')} tried{' so far' * is_searching}. Click one to preview it."
        # The first note of a success lists its passes, which the pipeline shows better.
        notes = trials.notes[:3] if trials.chosen is None else trials.notes[1:3]
        self.notes.setText(" ".join([tried, *(f"{note[0].upper()}{shorten(note[1:], 200)}." for note in notes)]))
        self._mark()

    def _mark(self) -> None:
        trials, recipe = self._optimizer.trials, self._document.pipeline.recipe
        recipes = [trials.recipe_with(point.passes) for point in trials.points] if trials else []
        self.chart.mark(recipes.index(recipe) if recipe in recipes else None)

    def _preview(self, number: int) -> None:
        if (trials := self._optimizer.trials) and number < len(trials.points):
            self._optimizer.preview(trials.points[number])
