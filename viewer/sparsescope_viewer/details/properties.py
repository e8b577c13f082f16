"""The properties of the selected op and tensor, or of the model."""

from sparsescope.analysis.describe import describe_model, describe_op, describe_tensor
from sparsescope_viewer.state.document import Document
from sparsescope_viewer.widgets.basics import column
from sparsescope_viewer.widgets.lazy import LazyPanel
from sparsescope_viewer.widgets.sections import Section, SectionsView


class PropertiesPanel(LazyPanel):
    def __init__(self, document: Document, *, is_of_model: bool = False) -> None:
        signals = [document.display.scene_changed, document.display.view_changed]
        super().__init__(*signals, *([] if is_of_model else [document.display.selection_changed]))
        self._document, self._is_of_model = document, is_of_model
        self.view = SectionsView("Properties")
        self.setLayout(column(self.view))

    def refresh(self) -> None:
        document = self._document
        op, tensor = (None, None) if self._is_of_model else document.display.selection
        op_side, tensor_side = (None if item is None else document.display.side_with(item) for item in (op, tensor))
        shown = document.display.shown

        def work() -> list[Section]:
            sections = describe_op(op_side.model, op_side.model.ops[op]) if op_side and op is not None else []
            if tensor_side and tensor is not None:
                sections += describe_tensor(tensor_side.model, tensor_side.model.tensors[tensor])
            return [Section(*each) for each in sections or (describe_model(shown.model) if shown else [])]

        document.tasks.start(f"properties {self._is_of_model}", work, self.view.show_sections, is_urgent=True)
