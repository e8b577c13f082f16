"""A dock whose title bar is its tabs, so that it takes one line and not two."""

from collections.abc import Sequence

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDockWidget, QSplitter, QStackedWidget, QTabBar, QWidget

from sparsescope_viewer.widgets.basics import STRETCH, button, column, holding, label, row


class TabbedDock(QDockWidget):
    """Its methods are named as those of QTabWidget."""

    def __init__(self, title: str, pages: dict[str, QWidget], beside: Sequence[QWidget] = ()) -> None:
        """With panels `beside` its pages, the tabs stay over the pages, and the title bar is a strip down the side."""
        super().__init__(title)
        self.setObjectName(title)
        self._tabs, self._pages = QTabBar(documentMode=True, expanding=False, drawBase=False), QStackedWidget()
        for name, page in pages.items():
            self._tabs.addTab(name)
            self._pages.addWidget(page)
        self._tabs.currentChanged.connect(self._pages.setCurrentIndex)
        grip = label("::")
        grip.setEnabled(False)
        grip.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self.closer = button("×", "Close this panel. The View menu brings it back", self.close)
        self.closer.setAutoRaise(True)
        self.splitter = QSplitter(childrenCollapsible=False)
        if beside:
            self.setFeatures(self.features() | QDockWidget.DockWidgetFeature.DockWidgetVerticalTitleBar)
            grip.setAlignment(Qt.AlignmentFlag.AlignHCenter)
            title_bar, content = column(self.closer, grip, STRETCH), holding(column(self._tabs, self._pages))
        else:
            title_bar, content = row(self._tabs, grip, STRETCH, self.closer), self._pages
        for number, part in enumerate((*beside, content)):
            self.splitter.addWidget(part)
            self.splitter.setStretchFactor(number, 1)
        self.setTitleBarWidget(bar := holding(title_bar))
        bar.setCursor(Qt.CursorShape.OpenHandCursor)
        for part in (self._tabs, self.closer):
            part.setCursor(Qt.CursorShape.ArrowCursor)
        self.setWidget(self.splitter)

    def tabBar(self) -> QTabBar:
        return self._tabs

    def count(self) -> int:
        return self._pages.count()

    def indexOf(self, page: QWidget) -> int:
        return self._pages.indexOf(page)

    def currentWidget(self) -> QWidget | None:
        return self._pages.currentWidget()

    def setCurrentIndex(self, number: int) -> None:
        self._tabs.setCurrentIndex(number)

    def setCurrentWidget(self, page: QWidget) -> None:
        self.setCurrentIndex(self.indexOf(page))
