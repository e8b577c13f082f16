"""The way through a model's subgraphs."""

from functools import partial

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QMenu, QSizePolicy, QWidget

from sparsescope.model import Model
from sparsescope.model.kinds import called_subgraphs
from sparsescope.text import printable, shorten
from sparsescope_viewer.widgets.basics import STRETCH, button, clear, label, menu_button, mnemonic_free, row

_MOST_LISTED = 500


def _title(model: Model, subgraph: int) -> str:
    for signature in model.signatures:
        if signature.subgraph == subgraph and signature.key:
            return printable(signature.key)
    return model.subgraph_label(subgraph) if subgraph < len(model.subgraphs) else f"subgraph {subgraph}"


def _destinations(model: Model) -> list[tuple[str, int]]:
    """Signatures and subgraphs. The body of a composite op is one per layer, and is reached through that op."""
    calls = (call for op in model.ops.values() for call in called_subgraphs(op))
    left_out = {number for role, number in calls if role == "decomposition"} | {s.subgraph for s in model.signatures}
    found = [(f"signature {printable(signature.key or '')}", signature.subgraph) for signature in model.signatures]
    found += [(f"{n}: {model.subgraph_label(n)}", n) for n in range(len(model.subgraphs)) if n not in left_out]
    return found[:_MOST_LISTED]


class Breadcrumbs(QWidget):
    """The subgraphs that were entered, with a menu of all of them."""

    chosen = Signal(list)

    def __init__(self) -> None:
        super().__init__()
        self._model: Model | None = None
        self._crumbs = row()
        self.menu = QMenu(self)
        self.menu.aboutToShow.connect(self._list_all)
        hint = "Every signature and subgraph. Double-click a WHILE, IF or composite op to enter it"
        self.all = menu_button("Subgraphs", hint, self.menu)
        self.setLayout(row(self.all, self._crumbs, STRETCH))
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)

    def show_trail(self, model: Model | None, trail: list[int]) -> None:
        self._model = model
        clear(self._crumbs)
        if model is None:
            return
        self.setVisible(len(model.subgraphs) > 1)
        for depth, number in list(enumerate(trail, 1))[-3:]:
            name = _title(model, number)
            crumb = button(shorten(name, 22), name, partial(self.chosen.emit, trail[:depth]))
            crumb.setAutoRaise(True)
            self._crumbs.addWidget(label("›"))
            self._crumbs.addWidget(crumb)

    def _list_all(self) -> None:
        self.menu.clear()
        for title, number in _destinations(self._model) if self._model else ():
            self.menu.addAction(mnemonic_free(shorten(title)), partial(self.chosen.emit, [number]))
