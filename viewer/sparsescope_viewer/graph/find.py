"""Finds ops by layer name, raw name, type or badge, whether or not a group hides them."""

import re
from collections.abc import Callable
from typing import NamedTuple

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QLineEdit, QSizePolicy, QWidget

from sparsescope.isolation import ChildError, run_isolated
from sparsescope.model.weights import weights_of
from sparsescope_viewer.graph.matching import matching
from sparsescope_viewer.graph.outline import Outline, op_texts
from sparsescope_viewer.widgets.basics import button, label, row, tip

_REGEX_SECONDS = 3


class Matches(NamedTuple):
    """The keys of items in the subgraph on show, and ops of other subgraphs. `problem` is why there are none."""

    here: tuple[int, ...] = ()
    elsewhere: tuple[int, ...] = ()
    problem: str = ""

    @property
    def summary(self) -> str:
        if self.here:
            return f"{len(self.here):,} found"
        return f"{len(self.elsewhere):,} elsewhere" if self.elsewhere else self.problem


def find_matches(outline: Outline, side: int, sides: int, query: str, *, is_regex: bool) -> Matches:
    items = [item for item in outline.items.values() if item.sides & sides]
    texts = ["\n".join([*outline.texts(item, side), *outline.card(item, side).badges]) for item in items]
    model = outline.side(side).model
    graphs = (*model.subgraphs[outline.subgraph + 1 :], *model.subgraphs[: outline.subgraph])
    others = [op.id for graph in graphs for op in graph.ops if op.output not in weights_of(model).behind]
    texts += ["\n".join(op_texts(model, op)) for op in others]
    try:
        found = _matching(query, texts, is_regex)
    except (re.error, OverflowError, RecursionError):
        return Matches(problem="bad pattern")
    except ChildError:
        return Matches(problem="too slow")
    matched, wanted = [items[number] for number in found if number < len(items)], query.lower()
    # The layer of exactly that name comes first. Raw names list all that was fused, so their matches come last.
    matched.sort(key=lambda item: (item.name.lower() != wanted, wanted not in item.name.lower()))
    here = tuple(item.key for item in matched)
    return Matches(here, tuple(others[number - len(items)] for number in found[len(here) :]), "no match")


def _matching(query: str, texts: list[str], is_regex: bool) -> list[int]:
    if not is_regex:
        return matching(re.escape(query), texts)
    re.compile(query)
    # A pattern can backtrack for ever while it holds the GIL.
    return run_isolated(matching, query, texts, seconds=_REGEX_SECONDS)


class FindBox(QWidget):
    changed = Signal()
    stepped = Signal(int)

    def __init__(self) -> None:
        super().__init__()
        self.field = _Field(self.stepped.emit)
        self.field.setPlaceholderText("Find layer, tensor or type")
        self.field.setToolTip(tip("Enter goes to the next match, and Shift+Enter to the previous"))
        self.field.setClearButtonEnabled(True)
        self.field.setFixedWidth(190)
        self.field.textChanged.connect(self.changed)
        self.regex = button(".*", "Find by regular expression", self.changed.emit, checkable=True)
        self.count = label()
        self.count.setMinimumWidth(self.fontMetrics().horizontalAdvance("99 elsewhere"))
        self.setLayout(row(self.field, self.regex, self.count))
        self.setSizePolicy(QSizePolicy.Policy.Fixed, QSizePolicy.Policy.Fixed)

    def focus(self) -> None:
        self.field.setFocus()
        self.field.selectAll()


class _Field(QLineEdit):
    def __init__(self, step: Callable[[int], None]) -> None:
        super().__init__()
        self._step = step

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            self._step(-1 if event.modifiers() & Qt.KeyboardModifier.ShiftModifier else 1)
        elif event.key() == Qt.Key.Key_Escape:
            self.clear()
        else:
            super().keyPressEvent(event)
