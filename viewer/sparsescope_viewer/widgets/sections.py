"""Names and values in titled sections, as text that can be selected and copied."""

import html
from collections.abc import Sequence
from typing import NamedTuple

from PySide6.QtCore import QEvent, Qt
from PySide6.QtGui import QTextOption
from PySide6.QtWidgets import QTextEdit

from sparsescope_viewer.widgets import theme

_TABLE = '<table width="100%" cellpadding="2" cellspacing="0" style="margin-bottom:8px">'


class Section(NamedTuple):
    title: str
    rows: Sequence[tuple[str, ...]]
    header: tuple[str, ...] = ()


Sections = Sequence[Section]


class SectionsView(QTextEdit):
    def __init__(self, name: str) -> None:
        super().__init__(readOnly=True)
        self.setAccessibleName(name)
        self._sections: Sections = []
        self.setTextInteractionFlags(
            Qt.TextInteractionFlag.TextSelectableByMouse | Qt.TextInteractionFlag.TextSelectableByKeyboard
        )
        self.setWordWrapMode(QTextOption.WrapMode.WrapAtWordBoundaryOrAnywhere)
        self.setTabChangesFocus(True)
        self.setFrameShape(QTextEdit.Shape.NoFrame)

    def show_sections(self, sections: Sections) -> None:
        scrolled = self.verticalScrollBar().value() if _titles(sections) == _titles(self._sections) else 0
        self._sections = sections
        faint = theme.current().faint.name()
        parts = []
        for title, rows, header in sections:
            heads = "".join(f'<th align="left" style="color:{faint}">{html.escape(head)}</th>' for head in header)
            lines = f"<tr>{heads}</tr>" * bool(header) + "".join(
                f'<tr><td width="36%" style="color:{faint}">{html.escape(name)}</td>'
                + "".join(f"<td>{html.escape(value)}</td>" for value in values)
                + "</tr>"
                for name, *values in rows
            )
            parts.append(f"<b>{html.escape(title)}</b>{_TABLE}{lines}</table>")
        self.setHtml("".join(parts))
        self.verticalScrollBar().setValue(scrolled)

    def changeEvent(self, event: QEvent) -> None:
        super().changeEvent(event)
        if event.type() is QEvent.Type.PaletteChange and self.document().characterCount() > 1:
            self.show_sections(self._sections)


def _titles(sections: Sections) -> list[tuple[str, Sequence[tuple[str, ...]]]]:
    """With the first row of each, which tells one op's sections from another's."""
    return [(section.title, section.rows[:1]) for section in sections]
