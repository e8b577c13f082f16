"""The toolbar: the commonest actions, the target and the data."""

from collections.abc import Mapping

from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QAction
from PySide6.QtWidgets import QMenu, QSizePolicy, QToolBar, QWidget

from sparsescope.targets import TARGETS
from sparsescope.text import shorten
from sparsescope_viewer.state.document import Document
from sparsescope_viewer.widgets.basics import combo, label, menu_button, mnemonic_free, tip
from sparsescope_viewer.widgets.icons import icon

_TARGET_HELP = "\n".join(
    [
        "Where the model will run. Passes do what is safe there, and findings say what is wrong there",
        *(f"{name}: {target.title}" for name, target in TARGETS.items()),
    ]
)
_BESIDE = Qt.ToolButtonStyle.ToolButtonTextBesideIcon


class Toolbar(QToolBar):
    def __init__(self, document: Document, actions: Mapping[str, QAction], finder: QWidget) -> None:
        super().__init__("Main")
        self._document = document
        self.setMovable(False)
        self.setIconSize(QSize(16, 16))
        self.setToolButtonStyle(_BESIDE)
        self.toggleViewAction().setVisible(False)
        self.target = combo(list(TARGETS), _TARGET_HELP)
        self.target.textActivated.connect(lambda name: document.set_target(TARGETS[name]))
        self.data = menu_button("", "", menu := QMenu(self))
        self.data.setIcon(icon("data"))
        self.data.setToolButtonStyle(_BESIDE)
        menu.addActions([actions[name] for name in ("Data from a file", "Data from a folder", "Data", "Remove data")])
        for names in (("Open", "Export"), ("Undo", "Redo")):
            for name in names:
                self._add(actions[name], name)
            self.addSeparator()
        for widget in (label(" Target "), self.target, label("   Data "), self.data):
            self.addWidget(widget)
        self.addSeparator()
        self._add(actions["Optimize"], "Optimize")
        spacer = QWidget()
        spacer.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
        self.addWidget(spacer)
        self.addWidget(finder)
        document.pipeline.changed.connect(lambda: self.target.setCurrentText(document.target.name))
        document.data.changed.connect(self._show_data)
        self._show_data()

    def _add(self, action: QAction, name: str) -> None:
        action.setIcon(icon(name.lower()))
        action.setIconVisibleInMenu(False)
        self.addAction(action)

    def _show_data(self) -> None:
        summary = loaded.summary if (loaded := self._document.data.loaded) else None
        if summary:
            text = f"{shorten(summary.label, 18)}, {summary.count:,}{' labelled' if summary.classes else ''}"
        else:
            text = "none"
        self.data.setText(mnemonic_free(text))
        self.data.setToolTip(tip(str(summary or "Load your own samples, to fit passes and to measure accuracy")))
