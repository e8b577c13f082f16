"""What can be done with one module, op or constant."""

import glob
from dataclasses import replace
from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QApplication, QMenu, QWidget

from sparsescope.model import Model
from sparsescope.passes import PASSES, Pass
from sparsescope.passes.base import selector
from sparsescope.profiling.layer_tree import Node
from sparsescope_viewer.layers.columns import raw_name
from sparsescope_viewer.state.document import Document
from sparsescope_viewer.widgets.basics import tip


def layer_menu(parent: QWidget, document: Document, model: Model, node: Node) -> QMenu:
    pipeline, menu = document.pipeline, QMenu(parent)
    menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    name = selector(model, node.weight.weight.tensor) if node.weight else glob.escape(node.name)

    def apply(pass_type: type[Pass]) -> None:
        pipeline.add_pass(pass_type(only=(name,)))
        document.display.show_result()
        document.requests.show_pipeline.emit()

    passes = menu.addMenu("Apply a pass only here")
    passes.setToolTipsVisible(True)
    passes.setEnabled(not node.is_signature)
    for pass_type in PASSES.values():
        passes.addAction(pass_type.name, partial(apply, pass_type)).setToolTip(tip(pass_type.summary))
    steps = menu.addMenu("Skip a step here")
    for number, (step, _) in enumerate(pipeline.recipe.steps):
        skipping = replace(step, skip=(*step.skip, name))
        action = steps.addAction(f"{number + 1}. {step.name}", partial(pipeline.change_pass, number, skipping))
        action.setEnabled(name not in step.skip)
    steps.setEnabled(not steps.isEmpty() and not node.is_signature)
    menu.addSeparator()
    menu.addAction("Copy name", partial(QApplication.clipboard().setText, node.name))
    if not node.is_module:
        menu.addAction("Copy the name in the file", partial(QApplication.clipboard().setText, raw_name(model, node)))
        if document.display.selection.tensor is not None:
            menu.addAction("Save tensor…", document.requests.save_tensor.emit)
    return menu
