"""The views of an open model, in the centre and in the docks around it."""

from PySide6.QtCore import QByteArray, Qt
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QMainWindow, QTabWidget, QWidget

from sparsescope_viewer.data.panel import DataPanel
from sparsescope_viewer.details.properties import PropertiesPanel
from sparsescope_viewer.details.statistics import StatisticsPanel
from sparsescope_viewer.findings.panel import FindingsPanel
from sparsescope_viewer.graph.panel import GraphPanel
from sparsescope_viewer.heat.panel import HeatPanel
from sparsescope_viewer.layers.columns import DEFAULT
from sparsescope_viewer.layers.panel import LayersPanel
from sparsescope_viewer.overview.panel import OverviewPanel
from sparsescope_viewer.pipeline.check import CheckPanel
from sparsescope_viewer.pipeline.options import OptionsForm
from sparsescope_viewer.pipeline.records import RecordsPanel
from sparsescope_viewer.pipeline.steps import StepsPanel
from sparsescope_viewer.pipeline.sweep import SweepPanel, selected_prune
from sparsescope_viewer.shell.docks import TabbedDock
from sparsescope_viewer.shell.settings import Settings, Shares
from sparsescope_viewer.state.metrics import SENSITIVITY
from sparsescope_viewer.state.session import Session
from sparsescope_viewer.tradeoff.panel import TradeOffPanel
from sparsescope_viewer.widgets.basics import tip

_Area = Qt.DockWidgetArea


class Workspace(QMainWindow):
    def __init__(self, session: Session, settings: Settings) -> None:
        super().__init__()
        self.setWindowFlags(Qt.WindowType.Widget)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.NoContextMenu)
        document, assessment = session.document, session.assessment
        self._session, self._document, self._settings = session, document, settings
        self.layers, self.findings = LayersPanel(session), FindingsPanel(document, assessment)
        self.graph = GraphPanel(document, assessment, session.figures)
        self.overview, self.trade_off, self.data = OverviewPanel(session), TradeOffPanel(session), DataPanel(session)
        self.heat = HeatPanel(document, session.figures)
        self.statistics = StatisticsPanel(document)
        self.properties, self.model = PropertiesPanel(document), PropertiesPanel(document, is_of_model=True)
        self.steps, self.options = StepsPanel(document), OptionsForm(document)
        self.records, self.check, self.sweep = RecordsPanel(document), CheckPanel(session), SweepPanel(document)
        self.centre = QTabWidget(documentMode=True)
        views = {"Graph": self.graph, "Overview": self.overview, "Trade-off": self.trade_off, "Data": self.data}
        for title, view in views.items():
            self.centre.addTab(view, title)
        self.setCentralWidget(self.centre)
        self.left = TabbedDock("Layers and findings", {"Layers": self.layers, "Findings": self.findings})
        self.right = TabbedDock(
            "Heatmap and properties",
            {"Heatmap": self.heat, "Statistics": self.statistics, "Properties": self.properties, "Model": self.model},
        )
        self.results = TabbedDock(
            "Pipeline",
            {"Records": self.records, "Check and cost": self.check, "Sparsity sweep": self.sweep},
            (self.steps, self.options),
        )
        self.docks = (self.left, self.right, self.results)
        hint = "Scroll to zoom and drag to pan. The margins show how full each row and column is; orange is dead"
        self.right.tabBar().setTabToolTip(0, tip(hint))
        self._place_docks()
        self.layers.choose_columns(settings.columns or DEFAULT)
        self._is_arranged = False
        # The docks as they were, while the graph is alone.
        self._set_aside: QByteArray | None = None
        # Whether Properties came forward by itself, because the selection has no heatmap.
        self._stands_in = False
        self._had_prune = self._was_searching = False
        self._connect()

    def _connect(self) -> None:
        document, session = self._document, self._session
        document.display.selection_changed.connect(self._suit_selection)
        document.opened.connect(self._suit_selection)
        document.pipeline.changed.connect(self._suit_step)
        document.pipeline.step_changed.connect(self._suit_step)
        document.requests.show_pipeline.connect(self.results.show)
        document.requests.show_check.connect(lambda: self.bring_forward(self.check))
        session.assessment.findings_changed.connect(self._count_findings)
        session.assessment.check_changed.connect(self._show_failure)
        session.optimizer.changed.connect(self._follow_search)
        self.right.tabBar().tabBarClicked.connect(self._keep_tab)

    # Arrangement

    def _place_docks(self) -> None:
        areas = (_Area.LeftDockWidgetArea, _Area.RightDockWidgetArea, _Area.BottomDockWidgetArea)
        for dock, area in zip(self.docks, areas, strict=True):
            dock.setFloating(False)
            self.addDockWidget(area, dock)
            dock.setVisible(dock is not self.results)
        self.results.splitter.setSizes([1800, 3000, 5200])

    def _share_out(self, shares: Shares) -> None:
        widths = [round(share * self.width()) for share in (shares.left, shares.right)]
        self.resizeDocks([self.left, self.right], widths, Qt.Orientation.Horizontal)
        self.resizeDocks([self.results], [round(shares.bottom * self.height())], Qt.Orientation.Vertical)

    def reset_layout(self) -> None:
        self._set_aside = None
        self._place_docks()
        self._share_out(Shares())
        self.layers.choose_columns(DEFAULT)

    def showEvent(self, event: QShowEvent) -> None:
        """Shares of the window mean something only once it has its size."""
        if not self._is_arranged:
            self._is_arranged = True
            if not self.restoreState(self._settings.layout_of("docks")):
                self._share_out(self._settings.shares)
            self.results.splitter.restoreState(self._settings.layout_of("pipeline"))

    def save_layout(self) -> None:
        self._settings.columns = self.layers.titles
        if self._is_arranged:
            self._settings.save_layout("docks", self._set_aside or self.saveState())
            self._settings.save_layout("pipeline", self.results.splitter.saveState())

    def show_graph_alone(self, is_alone: bool) -> None:
        if is_alone:
            self._set_aside = self.saveState()
            self.centre.setCurrentWidget(self.graph)
            for dock in self.docks:
                dock.hide()
        elif self._set_aside:
            self.restoreState(self._set_aside)
            self._set_aside = None

    def bring_forward(self, panel: QWidget, focus: QWidget | None = None) -> None:
        for tabs in (self.centre, *self.docks):
            if tabs.indexOf(panel) >= 0:
                tabs.setCurrentWidget(panel)
            if tabs.isAncestorOf(panel):
                tabs.show()
        if focus:
            focus.setFocus()

    # Following the state

    def _keep_tab(self) -> None:
        self._stands_in = False

    def _suit_selection(self) -> None:
        display = self._document.display
        has_weight = display.scene is not None and any(display.scene.counterparts(display.selection))
        if display.scene and not has_weight and self.right.currentWidget() is self.heat:
            self.right.setCurrentWidget(self.properties)
            self._stands_in = True
        elif has_weight and self._stands_in:
            self.right.setCurrentWidget(self.heat)
            self._stands_in = False

    def _suit_step(self) -> None:
        """A sweep prunes many times, so it comes forward by itself only where that needs no fitting."""
        prune = selected_prune(self._document)
        if prune and not self._had_prune and not (prune.uses_data and self._document.data.loaded):
            self.results.setCurrentWidget(self.sweep)
        elif not prune and self.results.currentWidget() is self.sweep:
            self.results.setCurrentWidget(self.records)
        self._had_prune = prune is not None
        self.results.tabBar().setTabVisible(self.results.indexOf(self.sweep), self._had_prune)

    def _count_findings(self) -> None:
        groups = self.findings.groups
        errors = sum(group.findings[0].severity == "error" for group in groups)
        count = f" ({errors} ⚠)" if errors else f" ({len(groups):,})" if groups else ""
        self.left.tabBar().setTabText(self.left.indexOf(self.findings), f"Findings{count}")

    def _show_failure(self) -> None:
        verification = self._session.assessment.verification
        if verification and verification.failures:
            self.results.setCurrentWidget(self.check)

    def _follow_search(self) -> None:
        is_searching = self._session.optimizer.is_searching
        if is_searching and not self._was_searching:
            self.centre.setCurrentWidget(self.trade_off)
        elif self._was_searching and not is_searching and self._session.figures.shown.of(SENSITIVITY):
            self.layers.choose_columns([*self.layers.titles, SENSITIVITY.title])
        self._was_searching = is_searching
