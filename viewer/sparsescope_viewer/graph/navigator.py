"""Where the user is in the graph: the subgraph, the open groups, the selected node and the camera."""

from collections.abc import Callable
from functools import partial

import numpy as np
from PySide6.QtCore import QObject, QPointF, QSizeF, Signal

from sparsescope.model.kinds import called_subgraphs
from sparsescope_viewer.graph.canvas import GraphCanvas
from sparsescope_viewer.graph.diagram import Key
from sparsescope_viewer.graph.geometry import Geometry
from sparsescope_viewer.graph.groups import Group, GroupKey, items_of
from sparsescope_viewer.graph.layouts import LayoutRequest, key_of, lay_out
from sparsescope_viewer.graph.outline import AFTER, Item
from sparsescope_viewer.graph.wrapping import READABLE_ZOOM
from sparsescope_viewer.state.document import Document
from sparsescope_viewer.state.scene import Selection

_MOST_ANCHORS = 200
# By so many pixels the canvas can change, as when the breadcrumbs appear, and keep its layout.
_SLIGHT_RESIZE = 48
# Points the camera at a new layout. It is given the old one.
_Aim = Callable[[Geometry | None], None]


class Navigator(QObject):
    laid_out = Signal()
    # The selected node is another.
    moved = Signal()

    def __init__(self, document: Document, canvas: GraphCanvas) -> None:
        super().__init__(canvas)
        self._document, self._display, self._canvas = document, document.display, canvas
        self.graph: Geometry | None = None
        self.trail = [0]
        self.is_vertical = self.is_folded = True
        # Whether the graph is still as it opened, and so follows the window's size and better guesses.
        self._is_untouched = True
        self._opened: frozenset[GroupKey] | None = frozenset()
        # A group can have the keyboard, but is no selection that other views could show.
        self._group: GroupKey | None = None
        # How the layout under way will be shown. One that replaces it inherits this.
        self._pending: tuple[_Aim, Selection] | None = None
        self._laid_out_for = QSizeF()
        document.opened.connect(self._reset)
        document.display.scene_changed.connect(self._follow_scene)
        document.display.selection_changed.connect(self._follow_selection)
        canvas.camera.moved.connect(self._note_touched)
        canvas.resized.connect(self._follow_size)

    def selected_key(self) -> Key | None:
        if self.graph is None:
            return None
        diagram = self.graph.diagram
        return self._group if self._group in diagram.places else key_of(diagram.outline, self._display.selection)

    def selected_node(self) -> int | None:
        key = self.selected_key()
        return None if key is None or self.graph is None else self.graph.diagram.places[key]

    def pick(self, place: int | None, tensor: int | None = None) -> None:
        member = None if place is None or self.graph is None else self.graph.diagram.nodes[place].member
        self._is_untouched = False
        if isinstance(member, Group):
            self._group = member.key
            self._reveal()
            self.moved.emit()
        else:
            self.pick_item(member, tensor)

    def pick_item(self, item: Item | None, tensor: int | None = None) -> None:
        earlier = self._display.selection
        self._is_untouched = False
        if item and item.op is not None and tensor is None:
            self._display.select_op(item.op)
        else:
            self._display.select(Selection(item.op, item.tensor if tensor is None else tensor) if item else Selection())
        if self._display.selection == earlier:
            self._follow_selection()

    # Groups

    def toggle(self, place: int) -> None:
        group = self.graph.diagram.nodes[place].member if self.graph else None
        if self.graph and isinstance(group, Group):
            self._group, self._is_untouched = group.key, False
            opened = self.graph.diagram.opened if self._opened is None else self._opened
            self._opened = frozenset(opened ^ {group.key})
            self._lay_out(self._hold_and_reveal)

    def toggle_all(self, is_open: bool) -> None:
        self._opened, self._is_untouched = None if is_open else frozenset(), False
        self._lay_out(self._hold if is_open else self._show_whole)

    def fit(self) -> None:
        self._is_untouched = False
        self._lay_out(self._show_whole, least_zoom=READABLE_ZOOM)

    # Subgraphs

    def enter(self, place: int, line: int) -> None:
        """Opens or closes a group, goes into the subgraph that an op runs, or zooms in on any other node."""
        node = self.graph.diagram.nodes[place] if self.graph else None
        if self.graph is None or node is None or isinstance(node.member, Group):
            self.toggle(place)
            return
        if node.member.op is not None:
            op = self.graph.diagram.outline.side_with(node.member, AFTER).model.ops[node.member.op]
            called, rows = list(called_subgraphs(op)), node.card_on(AFTER).rows
            role = rows[line].name if 0 <= line < len(rows) else None
            if called:
                self.go([*self.trail, next((number for name, number in called if name == role), called[0][1])])
                return
        self._canvas.approach(place)

    def leave(self) -> None:
        """Closes the group around the selection, or else goes back to the subgraph before."""
        place = self.selected_node()
        node = None if place is None or self.graph is None else self.graph.diagram.nodes[place]
        frame = None if node is None else place if node.level else node.parent
        if frame is not None:
            self.toggle(frame)
        elif len(self.trail) > 1:
            self.go(self.trail[:-1])

    def go(self, trail: list[int]) -> None:
        self.trail, self._is_untouched = trail, False
        self._start_afresh()

    # Following the document

    def refresh(self) -> None:
        """Lays the graph out again, and keeps in view what is in view."""
        key = self.selected_key()
        is_shown = isinstance(key, int) and self.graph is not None and self.graph.diagram.shows(key)
        self._lay_out(*self._pending or (self._hold, self._display.selection if is_shown else Selection()))

    def _reset(self, is_reload: bool) -> None:
        self._document.tasks.cancel("layout")
        if not is_reload:
            self._document.tasks.discard(self.graph)
            self.trail, self.graph, self._pending, self._is_untouched = [0], None, None, True
            self.laid_out.emit()

    def _follow_scene(self) -> None:
        scene = self._display.scene
        if scene is None:
            return
        if self.graph is None or max(self.trail) >= max(
            len(scene.before.model.subgraphs), len(scene.after.model.subgraphs)
        ):
            self.trail = [self._selected_subgraph() or 0]
            self._start_afresh()
        else:
            self._is_untouched = False
            self.refresh()

    def _follow_size(self) -> None:
        """A layout under way is not cancelled for this, since that would end the process that it runs in."""
        if not self._is_untouched or self._pending or self.graph is None:
            return
        size, planned = self._canvas.size(), self._laid_out_for
        if max(abs(size.width() - planned.width()), abs(size.height() - planned.height())) > _SLIGHT_RESIZE:
            self._start_afresh()
        else:
            self._start()
            self._is_untouched = True

    def _note_touched(self) -> None:
        self._is_untouched = False

    def _selected_subgraph(self) -> int | None:
        """A guess leads to a signature, but not into the body of a loop, which makes a poor first picture."""
        item = next((item for item in self._display.selection if item is not None), None)
        side = None if item is None else self._display.side_with(item)
        if side is None or item is None:
            return None
        subgraph = side.model.places[item][0]
        is_entry = subgraph == 0 or any(signature.subgraph == subgraph for signature in side.model.signatures)
        return subgraph if is_entry or not self._display.is_selection_a_guess else None

    def _follow_selection(self) -> None:
        self._group, subgraph = None, self._selected_subgraph()
        key, is_guess = self.selected_key(), self._display.is_selection_a_guess
        is_hidden = self.graph is None or self._pending or (key is not None and not self.graph.diagram.shows(key))
        self._is_untouched &= is_guess
        if is_guess and not self._is_untouched:
            pass  # the user is looking at something else by now
        elif is_guess or self.graph is None or subgraph not in (None, self.trail[-1]):
            self.trail = self.trail if subgraph in (None, self.trail[-1]) else [subgraph or 0]
            self._start_afresh()
        elif is_hidden:
            self._lay_out(self._centre, self._display.selection)
        else:
            self._reveal()
        self.moved.emit()

    def _start_afresh(self) -> None:
        self._opened, self._group = frozenset(), None
        self._lay_out(self._start, self._display.selection)

    def _lay_out(self, aim: _Aim, revealed: Selection | None = None, least_zoom: float = 0) -> None:
        scene = self._display.scene
        if scene is None:
            return
        view = self._laid_out_for = QSizeF(self._canvas.size())
        self._pending = aim, revealed or Selection()
        request = LayoutRequest(
            scene, self.trail[-1], self.is_folded, self.is_vertical, view, self._opened, self._pending[1], least_zoom
        )
        work = partial(lay_out, request, self.graph and self.graph.diagram)
        self._document.tasks.start(
            "layout", work, partial(self._show, aim), status="Laying out the graph", is_urgent=True
        )

    def _show(self, aim: _Aim, graph: Geometry) -> None:
        old, self.graph, self._pending = self.graph, graph, None
        self._opened, was_untouched = frozenset(graph.diagram.opened), self._is_untouched
        self.laid_out.emit()
        aim(old)
        self._is_untouched = was_untouched
        self._document.tasks.discard(old)
        self._follow_size()

    # Aims

    def _start(self, _: Geometry | None = None) -> None:
        if self.graph and self.graph.diagram.nodes:
            selected = self.selected_node()
            is_wanted = selected is not None and not self._display.is_selection_a_guess
            self._canvas.start_at(_first_node(self.graph) if selected is None else selected, is_wanted=is_wanted)

    def _show_whole(self, _: Geometry | None) -> None:
        self._canvas.show_whole()

    def _reveal(self) -> None:
        if (node := self.selected_node()) is not None:
            self._canvas.reveal(node)

    def _centre(self, old: Geometry | None) -> None:
        if self.graph and (node := self.selected_node()) is not None:
            self._canvas.centre_on(node)
        else:
            self._hold(old)

    def _hold_and_reveal(self, old: Geometry | None) -> None:
        self._hold(old)
        self._reveal()

    def _hold(self, old: Geometry | None) -> None:
        """Keeps the selected node, or else the most central one, where it is on screen."""
        new, camera, selected = self.graph, self._canvas.camera, self.selected_key()
        if old is None or new is None or old.diagram.outline.subgraph != new.diagram.outline.subgraph:
            self._start()
            return
        distances = np.abs(old.boxes[:, :2] - (camera.centre.x(), camera.centre.y())).sum(1)
        nearest = [old.diagram.nodes[node].member for node in np.argsort(distances)[:_MOST_ANCHORS].tolist()]
        keys = [member.key for member in nearest] + [items_of(member)[0].key for member in nearest]
        if selected in old.diagram.places and selected is not None:
            node = old.diagram.places[selected]
            if self._canvas.visible_area().intersects(old.rect(node)):
                keys.insert(0, old.diagram.nodes[node].member.key)
        key = next((key for key in keys if key in new.diagram.places), None)
        if key is None:
            self._start()
            return
        was, now = old.rect(old.diagram.places[key]), new.rect(new.diagram.places[key])
        shift = QPointF(now.center().x() - was.center().x(), now.top() - was.top())
        camera.look_at(camera.centre + shift if old.is_vertical == new.is_vertical else now.center())


def _first_node(graph: Geometry) -> int:
    """Where a reader would start: the first input that is used, or else the first node."""
    diagram, top = graph.diagram, graph.diagram.top

    def lateness(number: int) -> tuple[bool, bool, int]:
        node = top.nodes[number]
        is_input = diagram.nodes[node].card_on(AFTER).family == "Input"
        return not diagram.neighbours(node, is_onward=True), not is_input, top.grid.nodes[number][0]

    return top.nodes[min(range(len(top.nodes)), key=lateness)]
