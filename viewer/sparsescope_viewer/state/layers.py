"""The tree of layers of the model on show."""

from typing import TYPE_CHECKING

from PySide6.QtCore import QObject, Signal

from sparsescope_viewer.state.document import Document
from sparsescope_viewer.state.scene import Selection, Side

if TYPE_CHECKING:
    from sparsescope.profiling.layer_tree import Node


class LayerTree:
    def __init__(self, side: Side) -> None:
        from sparsescope.profiling.layer_tree import layer_tree

        self.side, self.root = side, layer_tree(side.model, side.summaries)
        self.nodes = {node.key: node for node in self.root.walk()}
        self.parents = {child: node for node in self.nodes.values() for child in node.children}

    def trail(self, selection: Selection) -> "list[Node]":
        """From the top down to what is selected. An op stands for its largest weights."""
        op, tensor = (None if item is None else self.nodes.get(item) for item in selection)
        is_op = op and op.op and (tensor not in op.children or self.side.selecting_op(op.op.id) == selection)
        node = op if is_op else tensor
        trail: list[Node] = []
        while node and node is not self.root:
            trail.insert(0, node)
            node = self.parents[node]
        return trail

    def selecting(self, node: "Node") -> Selection:
        """A module is shown by its largest layer."""
        while node.is_module:
            node = max(node.children, key=lambda child: child.totals.bytes)
        return self.side.selecting_op(node.op.id) if node.op else self.side.selecting_tensor(node.weights[0])


class Layers(QObject):
    changed = Signal()

    def __init__(self, document: Document) -> None:
        super().__init__(document)
        self._document = document
        # It trails the model on show by a moment.
        self.tree: LayerTree | None = None
        document.opened.connect(lambda: self._show(None))
        for signal in (document.drawn, document.display.scene_changed, document.display.view_changed):
            signal.connect(self._follow)

    def _follow(self) -> None:
        document, side = self._document, self._document.display.shown
        document.tasks.cancel("layer tree")
        if side and not document.is_fresh and not (self.tree and self.tree.side.model is side.model):
            document.tasks.start("layer tree", lambda: LayerTree(side), self._show)

    def _show(self, tree: LayerTree | None) -> None:
        old, self.tree = self.tree, tree
        self.changed.emit()
        self._document.tasks.discard(old)
