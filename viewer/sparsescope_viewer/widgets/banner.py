"""A message across the top of the window, which never blocks it."""

from collections.abc import Callable

from PySide6.QtCore import Qt
from PySide6.QtGui import QPainter, QPaintEvent
from PySide6.QtWidgets import QWidget

from sparsescope.text import printable, shorten
from sparsescope_viewer.widgets import theme
from sparsescope_viewer.widgets.basics import button, label, mnemonic_free, row


class Banner(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.tone = "accent"
        self._offer: Callable[[], object] | None = None
        self.message = label(wrap=True)
        self.message.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.action = button("", "", self._accept)
        box = row(self.message, self.action, button("×", "Dismiss", self.hide))
        box.setContentsMargins(12, 4, 6, 4)
        box.setStretch(0, 1)
        self.setLayout(box)
        self.hide()

    def say(self, text: str, tone: str = "accent", offer: tuple[str, Callable[[], object]] | None = None) -> None:
        self.tone, self._offer = tone, offer[1] if offer else None
        self.message.setText(shorten(printable(text), 600))
        self.action.setText(mnemonic_free(offer[0]) if offer else "")
        self.action.setVisible(offer is not None)
        self.show()
        self.update()

    def dismiss_news(self) -> None:
        """What was said about the pipeline no longer holds once it changes. An offer to reload still does."""
        if self.tone != "warning" or self._offer is None:
            self.hide()

    def _accept(self) -> None:
        self.hide()
        if self._offer:
            self._offer()

    def paintEvent(self, event: QPaintEvent) -> None:
        colours = theme.current()
        tone = getattr(colours, self.tone)
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), theme.mixed(colours.base, tone, 0.14))
            painter.fillRect(0, 0, 4, self.height(), tone)
