"""Runs the find box's query, and steps through what it found."""

from functools import partial

from PySide6.QtCore import QObject, Signal

from sparsescope_viewer.graph.canvas import GraphCanvas
from sparsescope_viewer.graph.find import FindBox, Matches, find_matches
from sparsescope_viewer.graph.navigator import Navigator
from sparsescope_viewer.state.document import Document


class Search(QObject):
    changed = Signal()

    def __init__(self, document: Document, navigator: Navigator, canvas: GraphCanvas) -> None:
        super().__init__(canvas)
        self._document, self._navigator, self._canvas = document, navigator, canvas
        self.box = FindBox()
        self.matches = Matches()
        self._asked: tuple[object, ...] = ()
        # Enter can come before the matches do.
        self._step_when_found = 0
        # The first step after typing goes to the first match, whatever is selected.
        self._is_stepping = False
        self.box.changed.connect(partial(self.refresh, goes_there=True))
        self.box.stepped.connect(self.step)
        document.opened.connect(self._reset)

    def _reset(self, is_reload: bool) -> None:
        if not is_reload:
            self.box.field.clear()

    def refresh(self, *, goes_there: bool = False) -> None:
        """Opening a group changes no match, and costs nothing here."""
        graph, look, query = self._canvas.graph, self._canvas.look, self.box.field.text()
        is_regex = self.box.regex.isChecked()
        asked = (graph.diagram.outline, look.side, look.sides, query) if graph and look and query else None
        if (asked, is_regex) == self._asked:
            return
        self._asked, self._step_when_found = (asked, is_regex), 0
        self._document.tasks.cancel("find")
        if asked is None:
            self._show(Matches(), goes_there=False)
            return
        work = partial(find_matches, *asked, is_regex=is_regex)
        self._document.tasks.start("find", work, partial(self._show, goes_there=goes_there))

    def nodes(self) -> list[int]:
        """Those that match, or hide a match."""
        places = self._canvas.graph.diagram.places if self._canvas.graph else {}
        return list({places[key]: None for key in self.matches.here if key in places})

    def step(self, step: int) -> None:
        if self._document.tasks.is_awaited("find"):
            self._step_when_found = step
            return
        graph, (here, elsewhere, _), selected = self._navigator.graph, self.matches, self._navigator.selected_key()
        is_at_end = not here or (selected == here[-1 if step > 0 else 0] and self._is_stepping)
        if is_at_end and elsewhere:
            self._document.display.select_op(elsewhere[0 if step > 0 else -1])
        elif here and graph:
            number = (here.index(selected) + step) % len(here) if selected in here and self._is_stepping else 0
            self._canvas.approach(graph.diagram.places[here[number]])
            self._navigator.pick_item(graph.diagram.outline.items[here[number]])
            self.box.count.setText(f"{number + 1:,} of {len(here):,}")
        self._is_stepping = True

    def _show(self, matches: Matches, *, goes_there: bool) -> None:
        self.matches = matches
        self._is_stepping &= not goes_there
        self.box.count.setText(matches.summary)
        self.changed.emit()
        if goes_there and (nodes := self.nodes()):
            self._canvas.reveal(nodes[0])
        if step := self._step_when_found:
            self._step_when_found = 0
            self.step(step)
