"""Where a model's bytes, time and memory go, and the passes that would save most."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from PySide6.QtWidgets import QGridLayout, QToolButton

from sparsescope.errors import SparsescopeError
from sparsescope.profiling.layer_tree import Node
from sparsescope.text import amount, counted, percent, size
from sparsescope_viewer.overview.gains import CANDIDATES, Gain, gains, trial_recipes
from sparsescope_viewer.state.metrics import BYTES, MACS, TIME, Metric, ModelFigures, run_time
from sparsescope_viewer.state.session import Session
from sparsescope_viewer.widgets.basics import Line, Segments, button, clear, column, label
from sparsescope_viewer.widgets.chart import ChartView
from sparsescope_viewer.widgets.lazy import LazyPanel

if TYPE_CHECKING:
    from sparsescope.charts.canvas import Chart
    from sparsescope.profiling.figures import Profile

_METRICS = {metric.title: metric for metric in (BYTES, TIME, MACS)}
_MEMORY = "Live memory"


def _treemap(root: Node, metric: Metric, figures: ModelFigures) -> "Chart":
    from sparsescope.charts.treemap import treemap

    def measure(node: Node) -> float:
        return node.totals.bytes if metric is BYTES else figures.total(metric, node.ops) or 0

    if not measure(root):
        raise SparsescopeError(f"No layer has any {'weights' if metric is BYTES else metric.title.lower()} to show.")
    return partial(treemap, root, measure, metric.wording)


def _memory(profile: "Profile") -> "Chart":
    from sparsescope.charts.plots import live_memory
    from sparsescope.profiling.memory import memory_curve

    if curve := memory_curve(profile):
        return partial(live_memory, curve)
    raise SparsescopeError("The sizes of this model's activations are known only as it runs.")


def _parts(profile: "Profile") -> "Chart":
    from sparsescope.charts.plots import file_parts

    return partial(file_parts, profile.file)


class OverviewPanel(LazyPanel):
    def __init__(self, session: Session) -> None:
        hints = {title: metric.help for title, metric in _METRICS.items()}
        self.measure = Segments(hints | {_MEMORY: "The bytes of activations that must exist while each op runs"})
        document = self._document = session.document
        super().__init__(session.layers.changed, session.figures.changed, document.preview_changed, self.measure.chosen)
        self._session = session
        # What each part was last made from, so that one new figure does not redo them all.
        self._made_from: dict[object, tuple[object, ...]] = {}
        self.measure.show_choice(BYTES.title)
        self.headline, self.advice = label(wrap=True, bold=True), Line(bold=True)
        self.chart, self.parts = ChartView(document, "layers"), ChartView(document, "file")
        self.parts.setFixedHeight(104)
        self.buttons: dict[str, QToolButton] = {}
        self._actions = QGridLayout()
        self._actions.setVerticalSpacing(3)
        self._actions.setHorizontalSpacing(10)
        self._actions.setColumnStretch(2, 1)
        self.setLayout(
            column(self.headline, self.measure, self.chart, self.parts, self.advice, self._actions, margin=6)
        )
        self.chart.chosen.connect(self._select)
        document.display.selection_changed.connect(self._mark)
        document.tasks.cancelled.connect(self._note_cancelled)

    def forget(self) -> None:
        self._made_from = {}
        self._document.tasks.cancel("gains")
        self.chart.say("")
        self.parts.say("")

    def _is_new(self, part: object, *sources: object) -> bool:
        earlier, self._made_from[part] = self._made_from.get(part), sources
        return earlier != sources

    def refresh(self) -> None:
        tree = self._session.layers.tree
        if tree is None:
            self.forget()
            return
        figures = self._session.figures.of(tree.side.model)
        profile, chosen = figures.profile, self.measure.choice
        facts = [counted(len(tree.side.model.ops), "op"), f"{percent(tree.root.totals.sparsity or 0)} zeros"]
        facts += [f"{amount(profile.macs)} multiply-adds"] if profile and profile.macs else []
        facts += [f"{run_time(profile)} in {profile.runtime}"] if profile and profile.seconds else []
        self.headline.setText(" · ".join(facts))
        if self._is_new(self.parts, profile and profile.file):
            self._show(self.parts, partial(_parts, profile) if profile else None)
        metric = _METRICS.get(chosen)
        if self._is_new(self.chart, tree, chosen, metric is BYTES or profile):
            is_known = metric is BYTES or (metric and figures.of(metric))
            by_metric = partial(_treemap, tree.root, metric, figures) if metric and is_known else None
            self._show(self.chart, by_metric if metric else partial(_memory, profile) if profile else None)
        self._mark()
        if self._is_new(self.advice, self._document.preview, self._document.other):
            self._find_gains()

    def _show(self, view: ChartView, make: "Callable[[], Chart] | None") -> None:
        figures = self._session.figures
        if make:
            view.show_chart(make)
        else:
            view.say("Measuring…" if figures.is_pending else f"Not measured: {figures.problem or 'measuring is off'}.")

    def _mark(self) -> None:
        tree, selection = self._session.layers.tree, self._document.display.selection
        trail = tree.trail(selection) if tree else []
        self.chart.mark(*(node.key for node in reversed(trail)))

    def _select(self, key: int | str) -> None:
        tree = self._session.layers.tree
        if tree and key in tree.nodes:
            self._document.display.select(tree.selecting(tree.nodes[key]))

    def _find_gains(self) -> None:
        document = self._document
        document.tasks.cancel("gains")
        clear(self._actions)
        self.buttons = {}
        is_possible = document.preview and not document.preview.error and document.is_preview_current
        self.advice.say("Looking for what would gain most…" if is_possible and not document.other else "", "faint")
        if is_possible and not document.other:
            runners = {fix: document.runner(recipe) for fix, recipe in trial_recipes(document.pipeline.recipe).items()}
            work, failed = partial(gains, runners), lambda error: self.advice.say(str(error))
            first = "configs", "findings", self.chart.channel, self.parts.channel
            document.tasks.start("gains", work, self._offer, failed=failed, status="Trying passes", after=first)

    def _note_cancelled(self, channel: str) -> None:
        if channel == "gains":
            self.advice.say("")

    def _offer(self, found: list[Gain]) -> None:
        self.advice.say(
            "What would gain most" if found else "No simple pass saves 1% more. Optimize can search.", "text"
        )
        for number, (fix, saved, share) in enumerate(found[:3]):
            add = self.buttons[fix.name] = button(f"Add {fix.name}", fix.summary, partial(self._document.add_fix, fix))
            add.setMinimumWidth(self.fontMetrics().horizontalAdvance("Add sparse-encode") + 20)
            gain, text = Line("good", bold=True), Line()
            gain.say(f"−{size(saved)} ({percent(share)})")
            text.say(CANDIDATES[fix])
            for place, widget in enumerate((add, gain, text)):
                self._actions.addWidget(widget, number, place)
