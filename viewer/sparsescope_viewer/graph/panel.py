"""The graph with its controls, painted as the document's view, figures and findings call for."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from PySide6.QtCore import QEvent, Qt
from PySide6.QtGui import QPainter, QTransform
from PySide6.QtWidgets import QWidget

from sparsescope_viewer.graph import colouring
from sparsescope_viewer.graph.breadcrumbs import Breadcrumbs
from sparsescope_viewer.graph.camera import Camera
from sparsescope_viewer.graph.canvas import GraphCanvas
from sparsescope_viewer.graph.colouring import BY_TITLE, FAMILY, SAVING, Colouring
from sparsescope_viewer.graph.diagram import Diagram
from sparsescope_viewer.graph.geometry import Geometry
from sparsescope_viewer.graph.key import ColourKey
from sparsescope_viewer.graph.look import Look
from sparsescope_viewer.graph.navigator import Navigator
from sparsescope_viewer.graph.outline import AFTER, BEFORE, BOTH
from sparsescope_viewer.graph.painter import GraphPainter
from sparsescope_viewer.graph.search import Search
from sparsescope_viewer.state.metrics import DEAD, ERROR, OWN_ERROR, SENSITIVITY, Metric
from sparsescope_viewer.state.scene import View
from sparsescope_viewer.state.session import Session
from sparsescope_viewer.widgets import theme
from sparsescope_viewer.widgets.basics import STRETCH, button, column, combo, label, row, tip
from sparsescope_viewer.widgets.pictures import save_picture

_NEEDS = {
    ERROR: "Add a pass, or compare with a file, to see errors",
    OWN_ERROR: "Add a pass, or compare with a file, to see errors",
    DEAD: "Load data to see which channels never fire",
    SENSITIVITY: "Optimize on your data to measure sensitivity",
}


class GraphPanel(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        document = self._document = session.document
        self._assessment, self._figures = session.assessment, session.figures
        self.is_tracing = False
        self.camera = Camera(self)
        self.canvas, self.before_canvas = GraphCanvas(self.camera), GraphCanvas(self.camera)
        self.before_canvas.has_minimap = False
        self.before_canvas.hide()
        self.navigator = Navigator(document, self.canvas)
        self._search = Search(document, self.navigator, self.canvas)
        self.finder, self.step_to_match = self._search.box, self._search.step
        self.breadcrumbs, self.key = Breadcrumbs(), ColourKey()
        self.colour_by = combo([FAMILY, *BY_TITLE], "What the colour of a node shows")
        self.colour_by.setMaxVisibleItems(self.colour_by.count())
        for number, metric in enumerate(BY_TITLE.values(), 1):
            self.colour_by.setItemData(number, tip(metric.help), Qt.ItemDataRole.ToolTipRole)
        self.open_all = button("Open all", "Open every group (*)", partial(self.navigator.toggle_all, True))
        self.close_all = button("Close all", "Close every group (/)", partial(self.navigator.toggle_all, False))
        fit = button("Fit", "Show the whole graph, and close groups if it cannot be read so (Space)", self.canvas.fit)
        # The window adds the buttons of its own actions here.
        self.tools = row(label("Colour"), self.colour_by, STRETCH, fit)
        footer = row(self.key, self.open_all, self.close_all)
        footer.setStretch(0, 1)
        box = column(self.tools, self.breadcrumbs, row(self.before_canvas, self.canvas), footer, margin=2)
        box.setStretch(2, 1)
        self.setLayout(box)
        self._connect()

    def _connect(self) -> None:
        navigator = self.navigator
        for canvas in (self.canvas, self.before_canvas):
            canvas.picked.connect(partial(self._pick, canvas))
            canvas.toggled.connect(navigator.toggle)
            canvas.all_toggled.connect(navigator.toggle_all)
            canvas.entered.connect(navigator.enter)
            canvas.left.connect(navigator.leave)
            canvas.fit_asked.connect(navigator.fit)
        self.breadcrumbs.chosen.connect(navigator.go)
        for signal in (navigator.laid_out, self._document.display.view_changed, self._figures.changed):
            signal.connect(self._recolour)
        for signal in (navigator.moved, self._search.changed):
            signal.connect(self._highlight)
        navigator.laid_out.connect(self._suit_layout)
        self.colour_by.currentIndexChanged.connect(self._recolour)
        self._document.tasks.cancelled.connect(self._note_cancelled)
        self._assessment.findings_changed.connect(self._mark_findings)

    @property
    def graph(self) -> Geometry | None:
        return self.navigator.graph

    @property
    def is_drawn(self) -> bool:
        return self.graph is not None and not self._document.tasks.is_running("layout")

    def set_vertical(self, is_vertical: bool) -> None:
        self.navigator.is_vertical = is_vertical
        self.navigator.refresh()

    def set_folded(self, is_folded: bool) -> None:
        self.navigator.is_folded = is_folded
        self.navigator.refresh()

    def set_tracing(self, is_tracing: bool) -> None:
        self.is_tracing = is_tracing
        self._highlight()

    def saver(self) -> Callable[[Path], None] | None:
        """A function that saves the whole graph as it looks now, and can run on any thread."""
        graph, look = self.graph, self.canvas.look
        if graph is None or look is None:
            return None
        plain = replace(look, selected=None, selected_tensor=None, lit_wires=None)

        def paint(painter: QPainter) -> None:
            painter.translate(-graph.bounds.topLeft())
            painter.fillRect(graph.bounds.adjusted(-9, -9, 9, 9), theme.current().canvas)
            GraphPainter().paint(painter, graph, plain, graph.bounds, QTransform())

        return lambda path: save_picture(path, graph.bounds.width(), graph.bounds.height(), paint)

    def changeEvent(self, event: QEvent) -> None:
        if event.type() is QEvent.Type.PaletteChange:
            self._recolour()

    def _pick(self, canvas: GraphCanvas, place: int | None, line: int | None) -> None:
        tensor = None
        if canvas.graph and canvas.look and place is not None and line is not None:
            tensor = canvas.graph.diagram.nodes[place].card_on(canvas.look.side).rows[line].tensor
        self.navigator.pick(place, tensor)

    def _suit_layout(self) -> None:
        nodes = self.graph.diagram.nodes if self.graph else []
        groups = [node for node in nodes if node.is_group]
        for each, is_useful in (
            (self.open_all, not all(n.level for n in groups)),
            (self.close_all, any(n.level for n in groups)),
        ):
            each.setVisible(bool(groups))
            each.setEnabled(is_useful)
        self.breadcrumbs.show_trail(self.graph and self.graph.diagram.outline.scene.after.model, self.navigator.trail)

    def _note_cancelled(self, channel: str) -> None:
        if channel == "layout":
            self.canvas.caption = "The layout was cancelled. Reload (F5) to draw the graph."
            self.canvas.update()

    def _metric(self) -> Metric | None:
        return BY_TITLE.get(self.colour_by.currentText())

    def _colourings(self, diagram: Diagram, sides: list[int]) -> dict[int, Colouring]:
        figures = {side: self._figures.of(diagram.outline.side(side).model) for side in sides}
        if metric := self._metric():
            return colouring.by_metric(diagram, figures, metric, self._assessment.savings)
        if self._document.display.view is View.DIFF:
            return {side: colouring.by_change(diagram, side) for side in sides}
        return {side: colouring.by_family(diagram, side, figures[side]) for side in sides}

    def _recolour(self) -> None:
        graph, view = self.graph, self._document.display.view
        self.before_canvas.setVisible(view is View.SPLIT)
        self.before_canvas.caption, self.canvas.caption = "Before", self._caption()
        self.colour_by.setItemText(0, "Change" if view is View.DIFF else FAMILY)
        sides = {self.canvas: BEFORE if view is View.BEFORE else AFTER}
        if view is View.SPLIT:
            sides[self.before_canvas] = BEFORE
        colourings = self._colourings(graph.diagram, list(sides.values())) if graph else {}
        for canvas in (self.before_canvas, self.canvas):
            if graph is None or canvas not in sides:
                canvas.show_graph(None, None)
                continue
            side, is_compared = sides[canvas], view in (View.DIFF, View.SPLIT)
            canvas.show_graph(
                graph, Look(colourings[side], side, BOTH if view is View.DIFF else 1 << side, is_compared)
            )
        self.key.explain(colourings.get(sides[self.canvas]), self._excuse())
        self._search.refresh()
        self._highlight()

    def _excuse(self) -> str:
        metric = self._metric()
        if metric is None or self.graph is None:
            return ""
        if self._figures.is_pending:
            return "Measuring…"
        return self._figures.problem or _NEEDS.get(metric, "No op here has this figure")

    def _caption(self) -> str:
        document, view, steps = self._document, self._document.display.view, self._document.pipeline.recipe.steps
        if view is View.BEFORE:
            return "Before" if document.pipeline.recipe.passes or document.other else ""
        if document.other:
            return document.other[0].name
        step = document.pipeline.step
        if step is not None and any(later.enabled for later in steps[step + 1 :]):
            return f"After step {step + 1} of {len(steps)}"
        return "After" if view is View.SPLIT else ""

    def _mark_findings(self) -> None:
        if self._metric() is SAVING:
            self._recolour()
        else:
            self._highlight()

    def _highlight(self) -> None:
        graph = self.graph
        if graph is None:
            return
        places, findings = graph.diagram.places, reversed(self._assessment.findings or ())
        severities: dict[int, str] = {places[op]: each.severity for each in findings for op in each.ops if op in places}
        for canvas in (self.canvas, self.before_canvas):
            if look := canvas.look:
                look.select(graph, self.navigator.selected_node(), is_tracing=self.is_tracing)
                look.selected_tensor, look.matches = self._document.display.selection.tensor, self._search.nodes()
                look.severities = severities if canvas is self.canvas else {}
                canvas.update()
