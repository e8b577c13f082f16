"""The menus and the toolbar, made from the actions."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from PySide6.QtCore import QEvent, QObject
from PySide6.QtGui import QAction, QActionGroup, QKeyEvent, QKeySequence
from PySide6.QtWidgets import QLineEdit, QMenu, QWidget

from sparsescope.text import printable, shorten
from sparsescope_resources import EXAMPLES
from sparsescope_viewer.shell.actions import Action, entries_by_menu
from sparsescope_viewer.shell.toolbar import Toolbar
from sparsescope_viewer.state.loading import Request
from sparsescope_viewer.state.scene import View
from sparsescope_viewer.widgets import theme
from sparsescope_viewer.widgets.basics import Segments, button, mnemonic_free, tip

if TYPE_CHECKING:
    from sparsescope_viewer.shell.window import MainWindow

_VIEWS = {
    View.BEFORE.value: "The model as it was opened (Ctrl+1)",
    View.AFTER.value: "The model after the selected step (Ctrl+2)",
    View.DIFF.value: "What was added, removed and changed (Ctrl+3)",
    View.SPLIT.value: "Before and after, with linked pan and zoom (Ctrl+4)",
}


class ShortcutPasser(QObject):
    """On X11 a text field takes Ctrl+E and Ctrl+U for editing. This leaves such keys to their actions."""

    def __init__(self, field: QWidget, actions: list[QAction]) -> None:
        super().__init__(field)
        self._keys = [action.shortcut() for action in actions]

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if not isinstance(event, QKeyEvent) or event.type() is not QEvent.Type.ShortcutOverride:
            return False
        return QKeySequence(event.keyCombination()) in self._keys


class Menus:
    """`actions` is by title, without mnemonics or dots."""

    def __init__(self, window: "MainWindow") -> None:
        self._window = window
        self.actions: dict[str, QAction] = {}
        self._conditions: list[tuple[QAction, Callable[[], object]]] = []
        self.recent = QMenu("Open rece&nt", window)
        self.recent.aboutToShow.connect(self._list_recent)
        submenus = {
            "recent": self.recent,
            "examples": self._examples_menu(),
            "theme": self._theme_menu(),
            "docks": self._docks_menu(),
        }
        for title, entries in entries_by_menu(window).items():
            menu = window.menuBar().addMenu(title)
            for entry in entries:
                if isinstance(entry, Action):
                    menu.addAction(self._action(entry))
                elif entry is None:
                    menu.addSeparator()
                else:
                    menu.addMenu(submenus[entry])
        self.views = Segments(_VIEWS)
        self.views.chosen.connect(lambda name: window.document.display.set_view(View(name)))
        window.workspace.centre.setCornerWidget(self.views)
        self.toolbar = Toolbar(window.document, self.actions, window.workspace.graph.finder)
        window.addToolBar(self.toolbar)
        window.workspace.graph.finder.changed.connect(self._show_graph_while_finding)
        for field in window.workspace.graph.finder.findChildren(QLineEdit):
            field.installEventFilter(ShortcutPasser(field, [self.actions["Export"], self.actions["Unfold"]]))
        for name in ("Across", "Unfold", "Trace"):
            switch = button("", "")
            switch.setDefaultAction(self.actions[name])
            window.workspace.graph.tools.addWidget(switch)

    def refresh(self) -> None:
        document = self._window.document
        for action, condition in self._conditions:
            action.setEnabled(bool(condition()))
        self.toolbar.setVisible(document.preview is not None)
        self.views.show_choice(document.display.view.value)

    def _action(self, entry: Action) -> QAction:
        action = QAction(entry.title, self._window, checkable=entry.checked is not None)
        action.setToolTip(tip(entry.help))
        action.setChecked(bool(entry.checked))
        if isinstance(entry.key, str):
            action.setShortcut(QKeySequence(entry.key))
        else:
            taken = [QKeySequence(key) for key in ("Ctrl+E", "Ctrl+Shift+G")]
            action.setShortcuts([key for key in QKeySequence.keyBindings(entry.key) if key not in taken])
        action.triggered.connect(self._window.workspace.commit_typing)
        action.triggered.connect(
            lambda is_on=False: entry.run() if entry.checked is None else entry.run(action.isChecked())
        )
        self._conditions.append((action, entry.when or (lambda: self._window.document.preview)))
        self.actions[entry.title.replace("&", "").rstrip("…")] = action
        return action

    def _show_graph_while_finding(self) -> None:
        space = self._window.workspace
        if space.graph.finder.field.text():
            space.bring_forward(space.graph)

    def _docks_menu(self) -> QMenu:
        menu, space = QMenu("&Panels", self._window), self._window.workspace
        for dock in space.docks:
            self.actions[dock.windowTitle()] = dock.toggleViewAction()
            menu.addAction(dock.toggleViewAction())
        space.results.toggleViewAction().setShortcut("Ctrl+J")
        return menu

    def _examples_menu(self) -> QMenu:
        menu = QMenu("Open e&xample", self._window)
        for example in EXAMPLES.values():
            menu.addAction(example.title, partial(self._window.commands.open, Request.of_example(example)))
        return menu

    def _theme_menu(self) -> QMenu:
        menu = QMenu("The&me", self._window)
        group = QActionGroup(menu)
        for choice in theme.CHOICES:
            action = self.actions[choice] = menu.addAction(choice, partial(self._window.set_theme, choice))
            action.setCheckable(True)
            action.setChecked(choice == self._window.settings.theme)
            group.addAction(action)
        return menu

    def _list_recent(self) -> None:
        self.recent.clear()
        for path in self._window.settings.recent_files():
            title = mnemonic_free(shorten(printable(str(path)), 80))
            self.recent.addAction(title, partial(self._window.commands.open, Request(path)))
        self.recent.addSeparator()
        self.recent.addAction("Clear", self._window.settings.clear_recent_files)
