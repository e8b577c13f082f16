"""What is on show and what is selected, which every view shares."""

from PySide6.QtCore import QObject, Signal

from sparsescope.sparse.layout import Block
from sparsescope_viewer.state.scene import Scene, Selection, Side, View


class Display(QObject):
    scene_changed = Signal()
    view_changed = Signal()
    selection_changed = Signal()
    block_changed = Signal()

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.scene: Scene | None = None
        self.view = View.AFTER
        self.selection = Selection()
        self.is_selection_a_guess = False
        self.block = Block(1, 4)

    @property
    def shown(self) -> Side | None:
        return self.scene and (self.scene.before if self.view is View.BEFORE else self.scene.after)

    def side_with(self, item: int) -> Side | None:
        """The model that has this op or tensor, preferring the one on show."""
        sides = (self.shown, self.scene.after, self.scene.before) if self.scene else ()
        return next((side for side in sides if side and item in side.model.places), None)

    def set_view(self, view: View) -> None:
        if view is not self.view:
            self.view = view
            self.view_changed.emit()

    def show_result(self) -> None:
        """For after an edit, which the model as it was opened would hide."""
        if self.view is View.BEFORE:
            self.set_view(View.AFTER)

    def set_block(self, block: Block) -> None:
        if block != self.block:
            self.block = block
            self.block_changed.emit()

    def suggest_tensor(self, tensor: int) -> None:
        """Improves on the first guess at what has most to gain, unless the user has taken over."""
        if self.is_selection_a_guess and self.shown and self.shown.selecting_tensor(tensor) != self.selection:
            self.selection = self.shown.selecting_tensor(tensor)
            self.selection_changed.emit()

    def select(self, selection: Selection) -> None:
        self.is_selection_a_guess = False
        if selection != self.selection:
            self.selection = selection
            self.selection_changed.emit()

    def select_tensor(self, tensor: int) -> None:
        if side := self.side_with(tensor):
            self.select(side.selecting_tensor(tensor))

    def select_op(self, op: int) -> None:
        if side := self.side_with(op):
            self.select(side.selecting_op(op))

    def same_selection_in(self, side: Side) -> Selection | None:
        """By tensor name, for a model that shares no ids with those on show."""
        tensor = self.selection.tensor
        old = self.side_with(tensor) if tensor is not None else None
        name = old.model.tensors[tensor].name if old and tensor is not None else None
        twin = next((tensor for tensor in side.model.tensors.values() if name and tensor.name == name), None)
        return side.selecting_tensor(twin.id) if twin else None
