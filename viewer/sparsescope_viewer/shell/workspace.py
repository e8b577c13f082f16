"""The panels around an open model, and how they are arranged."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QSplitter, QTabWidget, QWidget

from sparsescope_viewer.details.properties import PropertiesPanel
from sparsescope_viewer.details.statistics import StatisticsPanel
from sparsescope_viewer.findings.panel import FindingsPanel
from sparsescope_viewer.graph.panel import GraphPanel
from sparsescope_viewer.heat.panel import HeatPanel
from sparsescope_viewer.layers.layers import LayersPanel
from sparsescope_viewer.layers.weights import WeightsPanel
from sparsescope_viewer.pipeline.options import OptionsForm
from sparsescope_viewer.pipeline.outcome import CheckPanel
from sparsescope_viewer.pipeline.records import RecordsPanel
from sparsescope_viewer.pipeline.steps import StepsPanel
from sparsescope_viewer.pipeline.sweep import SweepPanel, selected_prune
from sparsescope_viewer.state.assessment import Assessment
from sparsescope_viewer.state.document import Document
from sparsescope_viewer.state.figures import Figures
from sparsescope_viewer.widgets.basics import tip


def _tabs(pages: dict[str, QWidget]) -> QTabWidget:
    tabs = QTabWidget(documentMode=True)
    for title, page in pages.items():
        tabs.addTab(page, title)
    return tabs


def _split(splitter: QSplitter, parts: dict[QWidget, int]) -> QSplitter:
    for number, part in enumerate(parts):
        splitter.addWidget(part)
        splitter.setStretchFactor(number, 1)
    splitter.setSizes([share * 100 for share in parts.values()])
    splitter.setChildrenCollapsible(False)
    return splitter


class Workspace(QSplitter):
    def __init__(self, document: Document, assessment: Assessment, figures: Figures) -> None:
        super().__init__(Qt.Orientation.Vertical)
        self._document, self._assessment = document, assessment
        self.weights, self.findings = WeightsPanel(document, assessment), FindingsPanel(document, assessment)
        self.layers, self.graph = LayersPanel(document), GraphPanel(document, assessment, figures)
        self.heat, self.statistics = HeatPanel(document, figures), StatisticsPanel(document)
        self.properties, self.model = PropertiesPanel(document), PropertiesPanel(document, is_of_model=True)
        self.steps, self.options = StepsPanel(document), OptionsForm(document)
        self.records, self.check, self.sweep = RecordsPanel(document), CheckPanel(assessment), SweepPanel(document)
        self.left = _tabs({"Weights": self.weights, "Findings": self.findings, "Layers": self.layers})
        self.right = _tabs(
            {"Heatmap": self.heat, "Statistics": self.statistics, "Properties": self.properties, "Model": self.model}
        )
        self.results = _tabs({"Records": self.records, "Check and cost": self.check, "Sparsity sweep": self.sweep})
        hint = "Scroll to zoom and drag to pan. The margins show how full each row and column is; orange is dead"
        self.right.setTabToolTip(0, tip(hint))
        views = _split(QSplitter(), {self.left: 25, self.graph: 41, self.right: 34})
        pipeline = _split(QSplitter(), {self.steps: 19, self.options: 25, self.results: 56})
        _split(self, {views: 76, pipeline: 24})
        self.splitters = {"main": self, "views": views, "pipeline": pipeline}
        # Whether Properties came forward by itself, because the selection has no heatmap.
        self._stands_in = False
        self._had_prune = False
        document.display.selection_changed.connect(self._suit_selection)
        document.opened.connect(self._suit_selection)
        document.pipeline.changed.connect(self._suit_step)
        document.pipeline.step_changed.connect(self._suit_step)
        assessment.findings_changed.connect(self._count_findings)
        assessment.check_changed.connect(self._show_failure)
        self.right.tabBarClicked.connect(self._keep_tab)

    def show_graph_alone(self, is_alone: bool) -> None:
        for part in (self.left, self.right, self.splitters["pipeline"]):
            part.setVisible(not is_alone)

    def bring_forward(self, panel: QWidget, focus: QWidget) -> None:
        for tabs in (self.left, self.right, self.results):
            if tabs.indexOf(panel) >= 0:
                tabs.setCurrentWidget(panel)
        focus.setFocus()

    def _keep_tab(self) -> None:
        self._stands_in = False

    def _suit_selection(self) -> None:
        scene = self._document.display.scene
        has_weight = scene is not None and any(scene.counterparts(self._document.display.selection))
        if scene and not has_weight and self.right.currentWidget() is self.heat:
            self.right.setCurrentWidget(self.properties)
            self._stands_in = True
        elif has_weight and self._stands_in:
            self.right.setCurrentWidget(self.heat)
            self._stands_in = False

    def _suit_step(self) -> None:
        has_prune = selected_prune(self._document) is not None
        if has_prune and not self._had_prune:
            self.results.setCurrentWidget(self.sweep)
        elif not has_prune and self.results.currentWidget() is self.sweep:
            self.results.setCurrentWidget(self.records)
        self.results.setTabVisible(self.results.indexOf(self.sweep), has_prune)
        self._had_prune = has_prune

    def _count_findings(self) -> None:
        findings = self._assessment.findings or []
        errors = sum(finding.severity == "error" for finding in findings)
        count = f" ({errors} ⚠)" if errors else f" ({len(findings):,})" if findings else ""
        self.left.setTabText(self.left.indexOf(self.findings), f"Findings{count}")

    def _show_failure(self) -> None:
        verification = self._assessment.verification
        if verification and verification.failures:
            self.results.setCurrentWidget(self.check)
