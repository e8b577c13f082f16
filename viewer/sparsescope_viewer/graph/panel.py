"""Keeps the graph canvases in step with the document."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from PySide6.QtCore import QPointF, QRectF
from PySide6.QtGui import QPainter
from PySide6.QtWidgets import QWidget

from sparsescope.model import ops
from sparsescope_viewer.graph import diagram as diagrams
from sparsescope_viewer.graph.canvas import Camera, GraphCanvas
from sparsescope_viewer.graph.colouring import FAMILY, METRICS, colouring
from sparsescope_viewer.graph.diagram import AFTER, BEFORE
from sparsescope_viewer.graph.geometry import Geometry, place
from sparsescope_viewer.graph.navigation import Breadcrumbs, FindBox, Matches, find_matches
from sparsescope_viewer.graph.painter import GraphPainter, Look
from sparsescope_viewer.state.assessment import Assessment
from sparsescope_viewer.state.document import Document
from sparsescope_viewer.state.figures import Figures
from sparsescope_viewer.state.scene import Selection, View
from sparsescope_viewer.widgets import theme
from sparsescope_viewer.widgets.basics import STRETCH, button, column, combo, label, row
from sparsescope_viewer.widgets.legend import Legend
from sparsescope_viewer.widgets.pictures import save_picture


class GraphPanel(QWidget):
    def __init__(self, document: Document, assessment: Assessment, figures: Figures) -> None:
        super().__init__()
        self._document, self._assessment, self._figures = document, assessment, figures
        self.graph: Geometry | None = None
        self.trail = [0]
        self.is_vertical = self.is_folded = True
        self.is_tracing = False
        self.matches: list[int] = []
        self._elsewhere: list[int] = []
        self._starts_afresh = True
        self._reveals_selection = False
        self.camera = Camera(self)
        self.canvas, self.before_canvas = GraphCanvas(self.camera), GraphCanvas(self.camera)
        self.before_canvas.has_minimap = False
        self.before_canvas.hide()
        self.breadcrumbs, self.finder, self.legend = Breadcrumbs(), FindBox(), Legend()
        self.colour_by = combo([FAMILY, *METRICS], "What the colour of an op shows")
        # The window adds the buttons of its own actions here.
        self.tools = row(
            label("Colour"), self.colour_by, STRETCH, button("Fit", "Show the whole graph (Space)", self.canvas.fit)
        )
        box = column(self.tools, self.breadcrumbs, row(self.before_canvas, self.canvas), self.legend, margin=2)
        box.setStretch(2, 1)
        self.setLayout(box)
        for canvas in (self.canvas, self.before_canvas):
            canvas.picked.connect(lambda node, line, source=canvas: self._pick(source, node, line))
            canvas.entered.connect(self._enter)
            canvas.left.connect(self.leave)
        self.breadcrumbs.chosen.connect(self._go)
        self.finder.changed.connect(lambda: self._find(go_there=True))
        self.finder.stepped.connect(self.step_to_match)
        self.colour_by.currentIndexChanged.connect(self._recolour)
        document.opened.connect(self._reset)
        document.display.scene_changed.connect(self._rebuild)
        document.display.view_changed.connect(self._recolour)
        document.display.view_changed.connect(self._find)
        document.display.selection_changed.connect(self._follow_selection)
        document.tasks.cancelled.connect(self._note_cancelled)
        assessment.findings_changed.connect(self._mark_findings)

    @property
    def is_drawn(self) -> bool:
        return self.graph is not None and not self._document.tasks.is_running("layout")

    def set_vertical(self, is_vertical: bool) -> None:
        self.is_vertical = is_vertical
        self._rebuild()

    def set_folded(self, is_folded: bool) -> None:
        self.is_folded = is_folded
        self._rebuild()

    def set_tracing(self, is_tracing: bool) -> None:
        self.is_tracing = is_tracing
        self._highlight()

    def saver(self) -> Callable[[Path], None] | None:
        """A function that saves the whole graph as it looks now, and can run on any thread."""
        graph, look = self.graph, self.canvas.look
        if graph is None or look is None:
            return None
        plain = replace(look, selected=None, selected_tensor=None)

        def paint(painter: QPainter) -> None:
            painter.translate(-graph.bounds.topLeft())
            painter.fillRect(graph.bounds.adjusted(-9, -9, 9, 9), theme.current().canvas)
            GraphPainter().paint(painter, graph, plain, graph.bounds, None)

        return lambda path: save_picture(path, graph.bounds.width(), graph.bounds.height(), paint)

    # Layout

    def _reset(self, is_reload: bool) -> None:
        self._document.tasks.cancel("layout", "find")
        if not is_reload:
            self._document.tasks.discard(self.graph)
            self.trail, self._starts_afresh, self.graph = [0], True, None
            self._reveals_selection = bool(self._document.request and self._document.request.select)
            self.finder.field.clear()
            self._recolour()

    def _rebuild(self) -> None:
        scene = self._document.display.scene
        if scene is None:
            return
        if max(self.trail) >= max(len(scene.before.model.subgraphs), len(scene.after.model.subgraphs)):
            self.trail = [0]
        if self._reveals_selection and (subgraph := self._selected_subgraph()) not in (None, self.trail[-1]):
            self.trail = [subgraph or 0]
        self.breadcrumbs.show_trail(scene.after.model, self.trail)
        subgraph, is_folded, is_vertical = self.trail[-1], self.is_folded, self.is_vertical

        def work() -> Geometry:
            return place(diagrams.build(scene, subgraph, is_folded=is_folded), is_vertical=is_vertical)

        self._document.tasks.start("layout", work, self._show, status="Laying out the graph", is_urgent=True)

    def _show(self, graph: Geometry) -> None:
        anchor = None if self._starts_afresh else self._anchor(graph)
        self._document.tasks.discard(self.graph)
        self.graph, self.matches = graph, []
        self._recolour()
        if anchor is not None:
            self.camera.look_at(anchor)
        elif graph.diagram.nodes:
            self.canvas.start_at(graph.diagram.first_node())
        if self._reveals_selection and (node := self._selected_node()) is not None:
            self.canvas.reveal(node)
        self._starts_afresh = self._reveals_selection = False
        self._find()

    def _anchor(self, new: Geometry) -> QPointF | None:
        """The centre that keeps the selected node, or else the most central one, where it is on screen."""
        old = self.graph
        if old is None or not len(old.boxes):
            return None
        centre, selected = self.camera.centre, self._selected_node()
        nearest = np.argsort(np.abs(old.boxes[:, :2] - (centre.x(), centre.y())).sum(1))[:200].tolist()
        if selected is not None and self.canvas.visible_area().intersects(old.rect(selected)):
            nearest.insert(0, selected)
        for node in nearest:
            if (twin := new.diagram.places.get(old.diagram.nodes[node].key)) is not None:
                if old.is_vertical != new.is_vertical:
                    return new.rect(twin).center()
                return centre + new.rect(twin).topLeft() - old.rect(node).topLeft()
        return None

    def _note_cancelled(self, channel: str) -> None:
        if channel == "layout":
            self.canvas.caption = "The layout was cancelled. Reload (F5) to draw the graph."
            self.canvas.update()

    # Looks

    def _recolour(self) -> None:
        graph, view = self.graph, self._document.display.view
        is_split = view is View.SPLIT
        self.before_canvas.setVisible(is_split)
        self.before_canvas.caption, self.canvas.caption = "Before", self._caption()
        self.colour_by.setEnabled(view is not View.DIFF)
        by = None if view is View.DIFF else self.colour_by.currentText()
        for canvas, side in ((self.before_canvas, BEFORE), (self.canvas, BEFORE if view is View.BEFORE else AFTER)):
            if graph is None or (canvas is self.before_canvas and not is_split):
                canvas.show_graph(None, None)
                continue
            colours = colouring(graph.diagram, side, by, self._assessment.savings)
            sides = 3 if view is View.DIFF else 1 << side
            canvas.show_graph(graph, Look(colours, side, sides, view in (View.DIFF, View.SPLIT)))
        self.legend.show_entries(self.canvas.look.colouring.legend if self.canvas.look else [])
        self._highlight()

    def _caption(self) -> str:
        document = self._document
        if document.display.view is View.BEFORE:
            return "Before" if document.pipeline.recipe.passes or document.other else ""
        if document.other:
            return document.other[0].name
        if document.pipeline.step is not None and any(
            step.enabled for step in document.pipeline.recipe.steps[document.pipeline.step + 1 :]
        ):
            return f"After step {document.pipeline.step + 1} of {len(document.pipeline.recipe.steps)}"
        return "After" if document.display.view is View.SPLIT else ""

    def _mark_findings(self) -> None:
        if self.colour_by.currentText() == "Possible saving":
            self._recolour()
        else:
            self._highlight()

    def _highlight(self) -> None:
        if self.graph is None:
            return
        diagram, selected = self.graph.diagram, self._selected_node()
        traced = None
        if self.is_tracing and selected is not None:
            traced = np.zeros(len(diagram.nodes), bool)
            traced[
                list(diagram.reachable(selected, diagram.sources) | diagram.reachable(selected, diagram.targets))
            ] = True
        severities: dict[int, str] = {
            diagram.places[op]: finding.severity
            for finding in reversed(self._assessment.findings or ())
            for op in finding.ops
            if op in diagram.places
        }
        for canvas in (self.canvas, self.before_canvas):
            if look := canvas.look:
                look.selected, look.selected_tensor = selected, self._document.display.selection.tensor
                look.matches, look.traced = np.array(self.matches, int), traced
                look.severities = severities if canvas is self.canvas else {}
                canvas.update()

    # Selection

    def _selected_node(self) -> int | None:
        if self.graph is None:
            return None
        places, (op, tensor) = self.graph.diagram.places, self._document.display.selection
        side = self._document.display.side_with(op) if op is not None else None
        if side and op is not None and op not in places:  # folded into the op that it prepares weights for
            tensor = side.model.ops[op].output
            op = None if tensor is None else side.selecting_tensor(tensor).op
        keys = [op] if op is not None else [] if tensor is None else [tensor, ~tensor]
        return next((places[key] for key in keys if key in places), None)

    def _selected_subgraph(self) -> int | None:
        item = next((item for item in self._document.display.selection if item is not None), None)
        side = None if item is None else self._document.display.side_with(item)
        return side.model.places[item][0] if side and item is not None else None

    def _follow_selection(self) -> None:
        subgraph = self._selected_subgraph()
        if self._document.display.is_selection_a_guess:
            pass  # the graph stays at its input
        elif subgraph is not None and subgraph != self.trail[-1]:
            self._reveals_selection = True
            self._go([subgraph])
        elif (node := self._selected_node()) is not None:
            self.canvas.reveal(node)
        self._highlight()

    def _pick(self, canvas: GraphCanvas, place: int | None, line: int | None) -> None:
        if place is None or self.graph is None or canvas.look is None:
            self._document.display.select(Selection())
            return
        node = self.graph.diagram.nodes[place]
        tensor = node.tensor if line is None else node.card_on(canvas.look.side).rows[line].tensor
        if tensor is None and node.op is not None:
            self._document.display.select_op(node.op)
        else:
            self._document.display.select(Selection(node.op, node.tensor if tensor is None else tensor))

    # Subgraphs

    def _enter(self, place: int, line: int) -> None:
        node = self.graph.diagram.nodes[place] if self.graph else None
        side = self._document.display.side_with(node.op) if node and node.op is not None else None
        if node is None or node.op is None or side is None:
            return
        called = list(ops.called_subgraphs(side.model.ops[node.op]))
        rows = node.card_on(AFTER).rows
        role = rows[line].name if 0 <= line < len(rows) else None
        if called:
            self._go([*self.trail, next((number for name, number in called if name == role), called[0][1])])

    def leave(self) -> None:
        if len(self.trail) > 1:
            self._go(self.trail[:-1])

    def _go(self, trail: list[int]) -> None:
        self.trail, self._starts_afresh = trail, True
        self._rebuild()

    # Find

    def _find(self, *, go_there: bool = False) -> None:
        graph, look, query = self.graph, self.canvas.look, self.finder.field.text()
        self._document.tasks.cancel("find")
        if graph is None or look is None or not query:
            self._show_matches(Matches([], []), "", go_there=False)
            return
        is_regex, side, sides = self.finder.regex.isChecked(), look.side, look.sides

        def work() -> tuple[Matches, str]:
            try:
                return find_matches(graph.diagram, side, sides, query, is_regex=is_regex), "no match"
            except (re.error, OverflowError, RecursionError):
                return Matches([], []), "bad pattern"
            except TimeoutError:
                return Matches([], []), "too slow"

        self._document.tasks.start("find", work, lambda found: self._show_matches(*found, go_there=go_there))

    def _show_matches(self, found: Matches, otherwise: str, *, go_there: bool) -> None:
        matches, self._elsewhere = found
        self.matches = matches
        otherwise = f"{len(found.elsewhere):,} elsewhere" if found.elsewhere else otherwise
        self.finder.count.setText(f"{len(matches):,} found" if matches else otherwise)
        self._highlight()
        if go_there and matches:
            self._look_at_match(matches[0])

    def step_to_match(self, step: int) -> None:
        selected = self._selected_node()
        is_at_end = not self.matches or selected == self.matches[-1 if step > 0 else 0]
        if is_at_end and self._elsewhere:
            self._document.display.select_op(self._elsewhere[0 if step > 0 else -1])
        if not self.matches or (is_at_end and self._elsewhere):
            return
        is_on_one = selected is not None and selected in self.matches
        number = (self.matches.index(selected or 0) + step) % len(self.matches) if is_on_one else 0
        self._look_at_match(self.matches[number])
        self._pick(self.canvas, self.matches[number], None)
        self.finder.count.setText(f"{number + 1:,} of {len(self.matches):,}")

    def _look_at_match(self, node: int) -> None:
        assert self.graph is not None
        box: QRectF = self.graph.rect(node)
        if self.camera.zoom < 0.6:
            self.camera.look_at(box.center(), 0.9)
        self.canvas.reveal(node)
