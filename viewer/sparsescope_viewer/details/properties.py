"""The properties of the selected op and tensor, or of the model."""

from sparsescope.analysis.describe import describe_model, describe_op, describe_tensor
from sparsescope_viewer.state.session import Session
from sparsescope_viewer.widgets.basics import column
from sparsescope_viewer.widgets.lazy import LazyPanel
from sparsescope_viewer.widgets.sections import Section, SectionsView


class PropertiesPanel(LazyPanel):
    """Of what is selected, or with nothing selected, of the model."""

    follows_selection = True

    def __init__(self, session: Session) -> None:
        document, display = session.document, session.document.display
        signals = [display.selection_changed] if self.follows_selection else []
        super().__init__(display.scene_changed, display.view_changed, *signals)
        self._document = document
        self.view = SectionsView("Properties")
        self.setLayout(column(self.view))

    def refresh(self) -> None:
        display = self._document.display
        op, tensor = display.selection if self.follows_selection else (None, None)
        op_side, tensor_side = (None if item is None else display.side_with(item) for item in (op, tensor))
        shown = display.shown

        def work() -> list[Section]:
            sections = describe_op(op_side.model, op_side.model.ops[op]) if op_side and op is not None else []
            if tensor_side and tensor is not None:
                sections += describe_tensor(tensor_side.model, tensor_side.model.tensors[tensor])
            return [Section(*each) for each in sections or (describe_model(shown.model) if shown else [])]

        self._document.tasks.start(type(self).__name__, work, self.view.show_sections, is_urgent=True)


class ModelPanel(PropertiesPanel):
    follows_selection = False
