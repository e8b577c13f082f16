"""A panel that does its work only while it can be seen."""

from PySide6.QtCore import SignalInstance
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QWidget


class LazyPanel(QWidget):
    def __init__(self, *signals: SignalInstance) -> None:
        super().__init__()
        self._is_stale = True
        for signal in signals:
            signal.connect(self._outdate)

    def refresh(self) -> None:
        raise NotImplementedError

    def forget(self) -> None:
        """Lets go of what was on show, which may be all that keeps a closed model in memory."""

    def outdate_if_hidden(self) -> None:
        self._is_stale |= not self.isVisible()

    def _outdate(self) -> None:
        self._is_stale = not self.isVisible()
        if self._is_stale:
            self.forget()
        else:
            self.refresh()

    def showEvent(self, event: QShowEvent) -> None:
        if self._is_stale:
            self._outdate()
