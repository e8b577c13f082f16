"""All the state of one window."""

from PySide6.QtCore import QObject

from sparsescope_viewer.state.assessment import Assessment
from sparsescope_viewer.state.document import Document
from sparsescope_viewer.state.figures import Figures
from sparsescope_viewer.state.layers import Layers
from sparsescope_viewer.state.optimizer import Optimizer


class Session:
    def __init__(self, parent: QObject) -> None:
        self.document = Document(parent)
        self.layers = Layers(self.document)
        self.assessment = Assessment(self.document)
        self.figures = Figures(self.document)
        self.optimizer = Optimizer(self.document, self.figures)

    @property
    def is_settled(self) -> bool:
        return not (self.document.tasks.is_busy or self.assessment.is_pending or self.figures.is_pending)
