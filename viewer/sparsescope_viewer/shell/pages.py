"""Panels that are imported and made only when they are first seen or asked for, so that a model is drawn sooner."""

from importlib import import_module
from typing import TYPE_CHECKING, Generic, TypeVar, cast

from PySide6.QtCore import Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QWidget

from sparsescope_viewer.state.session import Session
from sparsescope_viewer.widgets.basics import column

if TYPE_CHECKING:
    from sparsescope_viewer.shell.workspace import Workspace

_Panel = TypeVar("_Panel", bound=QWidget)


class Page(QWidget):
    """Keeps the place of a panel. `path` names its class, which takes the session."""

    filled = Signal()

    def __init__(self, session: Session, path: str) -> None:
        super().__init__()
        self._session, self._path = session, path
        self._panel: QWidget | None = None
        session.document.drawn.connect(self._fill_if_seen)

    @property
    def is_filled(self) -> bool:
        return self._panel is not None

    def panel(self) -> QWidget:
        if self._panel is None:
            module, _, name = self._path.rpartition(".")
            panel: QWidget = getattr(import_module(f"sparsescope_viewer.{module}"), name)(self._session)
            self._panel = panel
            self.setLayout(box := column(panel))
            self.filled.emit()
            panel.show()
            box.activate()
        return self._panel

    def showEvent(self, event: QShowEvent) -> None:
        self._fill_if_seen()

    def _fill_if_seen(self) -> None:
        document = self._session.document
        if self.isVisible() and document.preview and not document.is_fresh:
            self.panel()


class Late(Generic[_Panel]):
    """An attribute of the workspace that gives the panel of the page of its name."""

    def __init__(self, path: str) -> None:
        self.path = path

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, workspace: "Workspace", owner: type) -> _Panel:
        return cast(_Panel, workspace.pages[self._name].panel())
