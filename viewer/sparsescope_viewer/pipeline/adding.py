"""The button that adds a pass."""

from functools import partial

from PySide6.QtWidgets import QMenu, QToolButton, QWidget

from sparsescope_viewer.state.document import Document
from sparsescope_viewer.widgets.basics import menu_button, tip


def add_pass_button(document: Document, parent: QWidget) -> QToolButton:
    menu = QMenu(parent, toolTipsVisible=True)
    menu.aboutToShow.connect(partial(_list_passes, menu, document))
    menu.triggered.connect(document.requests.show_pipeline)
    return menu_button("Add pass", "Add a pass to the pipeline (Ctrl+P)", menu)


def _list_passes(menu: QMenu, document: Document) -> None:
    from sparsescope.passes import PASSES

    menu.clear()
    for name, pass_type in PASSES.items():
        menu.addAction(name, partial(document.pipeline.add_pass, pass_type())).setToolTip(tip(pass_type.summary))
