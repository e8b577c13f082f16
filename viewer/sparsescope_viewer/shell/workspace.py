"""The views of an open model, in the centre and in the docks around it."""

from typing import TYPE_CHECKING

from PySide6.QtCore import QByteArray, Qt
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QMainWindow, QTabWidget, QWidget

from sparsescope_viewer.findings.grouping import grouped
from sparsescope_viewer.graph.panel import GraphPanel
from sparsescope_viewer.heat.panel import HeatPanel
from sparsescope_viewer.shell.docks import TabbedDock
from sparsescope_viewer.shell.pages import Late, Page
from sparsescope_viewer.shell.settings import Settings, Shares
from sparsescope_viewer.state.metrics import SENSITIVITY
from sparsescope_viewer.state.session import Session
from sparsescope_viewer.widgets.basics import tip

if TYPE_CHECKING:
    from sparsescope_viewer.data.panel import DataPanel
    from sparsescope_viewer.details.properties import ModelPanel, PropertiesPanel
    from sparsescope_viewer.details.statistics import StatisticsPanel
    from sparsescope_viewer.findings.panel import FindingsPanel
    from sparsescope_viewer.layers.panel import LayersPanel
    from sparsescope_viewer.overview.panel import OverviewPanel
    from sparsescope_viewer.pipeline.check import CheckPanel
    from sparsescope_viewer.pipeline.options import OptionsForm
    from sparsescope_viewer.pipeline.records import RecordsPanel
    from sparsescope_viewer.pipeline.steps import StepsPanel
    from sparsescope_viewer.pipeline.sweep import SweepPanel
    from sparsescope_viewer.tradeoff.panel import TradeOffPanel

_Area = Qt.DockWidgetArea


class Workspace(QMainWindow):
    layers: "Late[LayersPanel]" = Late("layers.panel.LayersPanel")
    findings: "Late[FindingsPanel]" = Late("findings.panel.FindingsPanel")
    overview: "Late[OverviewPanel]" = Late("overview.panel.OverviewPanel")
    trade_off: "Late[TradeOffPanel]" = Late("tradeoff.panel.TradeOffPanel")
    data: "Late[DataPanel]" = Late("data.panel.DataPanel")
    statistics: "Late[StatisticsPanel]" = Late("details.statistics.StatisticsPanel")
    properties: "Late[PropertiesPanel]" = Late("details.properties.PropertiesPanel")
    model: "Late[ModelPanel]" = Late("details.properties.ModelPanel")
    steps: "Late[StepsPanel]" = Late("pipeline.steps.StepsPanel")
    options: "Late[OptionsForm]" = Late("pipeline.options.OptionsForm")
    records: "Late[RecordsPanel]" = Late("pipeline.records.RecordsPanel")
    check: "Late[CheckPanel]" = Late("pipeline.check.CheckPanel")
    sweep: "Late[SweepPanel]" = Late("pipeline.sweep.SweepPanel")

    def __init__(self, session: Session, settings: Settings) -> None:
        super().__init__()
        self.setWindowFlags(Qt.WindowType.Widget)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.NoContextMenu)
        self._session, self._document, self._settings = session, session.document, settings
        self.graph, self.heat = GraphPanel(session), HeatPanel(session)
        page = self.pages = {
            name: Page(session, late.path) for name, late in vars(Workspace).items() if isinstance(late, Late)
        }
        self.centre = QTabWidget(documentMode=True)
        self.centre.addTab(self.graph, "Graph")
        for title, name in {"Overview": "overview", "Trade-off": "trade_off", "Data": "data"}.items():
            self.centre.addTab(page[name], title)
        self.setCentralWidget(self.centre)
        self.left = TabbedDock("Layers and findings", {"Layers": page["layers"], "Findings": page["findings"]})
        details = {"Statistics": page["statistics"], "Properties": page["properties"], "Model": page["model"]}
        self.right = TabbedDock("Heatmap and properties", {"Heatmap": self.heat, **details})
        self.results = TabbedDock(
            "Pipeline",
            {"Records": page["records"], "Check and cost": page["check"], "Sparsity sweep": page["sweep"]},
            (page["steps"], page["options"]),
        )
        self.docks = (self.left, self.right, self.results)
        hint = "Scroll to zoom and drag to pan. The margins show how full each row and column is; orange is dead"
        self.right.tabBar().setTabToolTip(0, tip(hint))
        self._place_docks()
        self._is_arranged = False
        # The docks as they were, while the graph is alone.
        self._set_aside: QByteArray | None = None
        # Whether Properties came forward by itself, because the selection has no heatmap.
        self._stands_in = False
        self._had_prune = self._was_searching = False
        self._connect()

    def _connect(self) -> None:
        document, session = self._document, self._session
        self.pages["layers"].filled.connect(lambda: self.layers.choose_columns(self._settings.columns))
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
        self.layers.choose_columns([])

    def showEvent(self, event: QShowEvent) -> None:
        """Shares of the window mean something only once it has its size."""
        if not self._is_arranged:
            self._is_arranged = True
            if not self.restoreState(self._settings.layout_of("docks")):
                self._share_out(self._settings.shares)
            self.results.splitter.restoreState(self._settings.layout_of("pipeline"))

    def save_layout(self) -> None:
        if self.pages["layers"].is_filled:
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

    def bring_forward(self, part: QWidget) -> None:
        """Shows a panel, or the one that a widget is in."""
        page = next(page for page in (self.graph, self.heat, *self.pages.values()) if page.isAncestorOf(part))
        for tabs in (self.centre, *self.docks):
            if tabs.indexOf(page) >= 0:
                tabs.setCurrentWidget(page)
            if tabs.isAncestorOf(part):
                tabs.show()

    def commit_typing(self) -> None:
        """An option that is typed but not yet entered must count for whatever the user does next."""
        if self.pages["options"].is_filled:
            self.options.commit()

    # Following the state

    def _keep_tab(self) -> None:
        self._stands_in = False

    def _suit_selection(self) -> None:
        display = self._document.display
        has_weight = display.scene is not None and any(display.scene.counterparts(display.selection))
        if display.scene and not has_weight and self.right.currentWidget() is self.heat:
            self.right.setCurrentWidget(self.pages["properties"])
            self._stands_in = True
        elif has_weight and self._stands_in:
            self.right.setCurrentWidget(self.heat)
            self._stands_in = False

    def _suit_step(self) -> None:
        """A sweep prunes many times, so it comes forward by itself only where that needs no fitting."""
        prune = self._document.pipeline.selected_prune
        if prune and not self._had_prune and not (prune.uses_data and self._document.data.loaded):
            self.results.setCurrentWidget(self.pages["sweep"])
        elif not prune and self.results.currentWidget() is self.pages["sweep"]:
            self.results.setCurrentWidget(self.pages["records"])
        self._had_prune = prune is not None
        self.results.tabBar().setTabVisible(self.results.indexOf(self.pages["sweep"]), self._had_prune)

    def _count_findings(self) -> None:
        groups = grouped(self._session.assessment.findings or [])
        errors = sum(group.findings[0].severity == "error" for group in groups)
        count = f" ({errors} ⚠)" if errors else f" ({len(groups):,})" if groups else ""
        self.left.tabBar().setTabText(self.left.indexOf(self.pages["findings"]), f"Findings{count}")

    def _show_failure(self) -> None:
        verification = self._session.assessment.verification
        if verification and verification.failures:
            self.results.setCurrentWidget(self.pages["check"])

    def _follow_search(self) -> None:
        is_searching = self._session.optimizer.is_searching
        if is_searching and not self._was_searching:
            self.centre.setCurrentWidget(self.pages["trade_off"])
        elif self._was_searching and not is_searching and self._session.figures.shown.of(SENSITIVITY):
            self._offer_column(SENSITIVITY.title)
        self._was_searching = is_searching

    def _offer_column(self, title: str) -> None:
        """Adds it to Layers, and widens that for it. If the tabs in the centre cannot spare the room, it stays out."""
        titles, table, corner = self.layers.titles, self.layers.table, self.centre.cornerWidget()
        self.layers.choose_columns([*titles, title])
        lacking = table.horizontalHeader().length() - table.viewport().width() if table.isVisible() else 0
        if lacking > max(0, self.centre.width() - self.centre.tabBar().sizeHint().width() - corner.width()):
            self.layers.choose_columns(titles)
        elif lacking > 0:
            self.resizeDocks([self.left], [self.left.width() + lacking], Qt.Orientation.Horizontal)
