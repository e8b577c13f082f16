"""Works the window as a person does: by clicks, keys and dialogs."""

import time
from itertools import combinations

import numpy as np
from PySide6.QtCore import QEventLoop, QMimeData, QPoint, QPointF, Qt, QTimer, QUrl
from PySide6.QtGui import QContextMenuEvent, QDragEnterEvent, QDropEvent, QKeySequence, QWheelEvent
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QAbstractItemView, QApplication, QComboBox, QLineEdit, QStyle, QStyleOptionViewItem

from sparsescope_viewer.graph.node_painter import row_rects
from sparsescope_viewer.widgets.chart import area_of
from tests import nets
from tests.support import saved

LEFT, PLAIN = Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier


def wait_until(condition, seconds=30):
    """QTest.qWait would hold the GIL, and starve the workers."""
    deadline = time.monotonic() + seconds
    while True:
        loop = QEventLoop()
        QTimer.singleShot(3, loop.quit)
        loop.exec()
        if condition():
            return
        assert time.monotonic() < deadline, "the window did not get there in time"


class User:
    INSET = QPoint(8, 8)

    def __init__(self, window, folder):
        self.window, self.folder = window, folder
        self.document, self.space, self.assessment = window.document, window.workspace, window.assessment
        self.graph, self.heat = self.space.graph, self.space.heat

    def settle(self):
        """Waits for all but the runtime check, which most tests have no use for."""
        wait_until(lambda: not self.document.tasks.is_busy and not self.document.is_fresh)

    def await_check(self):
        wait_until(lambda: self.window.is_settled)

    def await_figures(self):
        self.window.figures.set_measuring(True)
        self.await_check()

    @property
    def message(self):
        return self.window.banner.message.text() if self.window.banner.isVisible() else ""

    @property
    def specs(self):
        steps = self.space.steps.list
        return [steps.item(number).text() for number in range(steps.count())]

    @property
    def selected_name(self):
        tensor = self.document.display.selection.tensor
        return self.document.display.side_with(tensor).model.tensors[tensor].name

    # Hands

    def click(self, widget, at=None, *, settle=True):
        if not widget.isVisible():  # Qt shows a new widget only at its next turn
            wait_until(widget.isVisible)
        QTest.mouseClick(widget, LEFT, PLAIN, at or widget.rect().center())
        if settle:
            self.settle()

    def press(self, keys, widget=None, *, settle=True):
        self.window.activateWindow()
        wait_until(self.window.isActiveWindow)
        if widget:
            widget.setFocus()
        combination = QKeySequence(keys)[0]
        QTest.keyClick(QApplication.focusWidget() or self.window, combination.key(), combination.keyboardModifiers())
        if settle:
            self.settle()

    def type(self, field, text, *, enter=True):
        field = field.lineEdit() if isinstance(field, QComboBox) else field
        field.setFocus()
        field.selectAll()
        QTest.keyClick(field, Qt.Key.Key_Delete)
        QTest.keyClicks(field, text)
        if enter:
            QTest.keyClick(field, Qt.Key.Key_Return)
        self.settle()

    def drag(self, widget, start, by):
        QTest.mousePress(widget, LEFT, PLAIN, start)
        QTest.mouseMove(widget, start + by / 2)
        QTest.mouseMove(widget, start + by)
        QTest.mouseRelease(widget, LEFT, PLAIN, start + by)
        self.settle()

    def scroll(self, widget, notches, at=None, modifiers=PLAIN):
        at = QPointF(at or widget.rect().center())
        turn = QPoint(0, 120 * notches)
        phase = Qt.ScrollPhase.NoScrollPhase
        QApplication.sendEvent(
            widget, QWheelEvent(at, at, QPoint(), turn, Qt.MouseButton.NoButton, modifiers, phase, False)
        )
        self.settle()

    def choose(self, combo, text):
        combo.setFocus()
        wanted = combo.findText(text)
        assert wanted >= 0
        while (now := combo.findText(combo.currentText())) != wanted:
            QTest.keyClick(combo, Qt.Key.Key_Down if now < wanted else Qt.Key.Key_Up)
        self.settle()

    def tab(self, panel):
        tabs = next(tabs for tabs in (self.space.centre, *self.space.docks) if tabs.isAncestorOf(panel))
        number = max(tabs.indexOf(panel), tabs.indexOf(panel.parent()))
        if not tabs.isVisible():
            self.click(self.window.opener)
        self.click(tabs.tabBar(), tabs.tabBar().tabRect(number).center())
        return panel

    def cell(self, table, row, column=0):
        self.click(table.viewport(), table.visualRect(table.model().index(row, column)).center())

    def tick(self, view, row):
        option = QStyleOptionViewItem()
        option.rect = view.visualRect(view.model().index(row, 0))
        option.features = QStyleOptionViewItem.ViewItemFeature.HasCheckIndicator
        self.click(
            view.viewport(),
            view.style().subElementRect(QStyle.SubElement.SE_ItemViewItemCheckIndicator, option).center(),
        )

    def pick_from(self, menu, title):
        action = next(action for action in menu.actions() if title in action.text().replace("&", ""))
        assert action.isEnabled()
        submenu = action.menu()
        QTest.mouseClick(menu, LEFT, PLAIN, menu.actionGeometry(action).center())
        return submenu

    def menu(self, *titles):
        bar = self.window.menuBar()
        top = next(action for action in bar.actions() if action.text().replace("&", "") == titles[0])
        QTest.mouseClick(bar, LEFT, PLAIN, bar.actionGeometry(top).center())
        menu = top.menu()
        for title in titles[1:]:
            wait_until(menu.isVisible)
            menu = self.pick_from(menu, title)
        self.settle()

    def expect(self, answer, find=QApplication.activeModalWidget):
        """Gives the next dialog or popup to `answer`, once it is up."""
        timer = QTimer(self.window, interval=5)

        def look():
            if widget := find():
                timer.stop()
                answer(widget)

        timer.timeout.connect(look)
        timer.start()

    def will_name(self, path):
        def answer(dialog):
            field = dialog.findChild(QLineEdit, "fileNameEdit")
            for view in dialog.findChildren(QAbstractItemView):
                view.clearSelection()
            field.setText(str(path))
            QTest.keyClick(field, Qt.Key.Key_Return)

        self.expect(answer)
        return path

    def will_answer(self, choice):
        self.expect(lambda box: QTest.mouseClick(box.button(getattr(box.StandardButton, choice)), LEFT))

    def pop_up(self, button, title):
        self.expect(lambda menu: self.pick_from(menu, title), QApplication.activePopupWidget)
        self.click(button, settle=False)
        wait_until(lambda: not QApplication.activePopupWidget())
        self.settle()

    def context_menu(self, widget, at, *titles):
        QApplication.sendEvent(widget, QContextMenuEvent(QContextMenuEvent.Reason.Mouse, at, widget.mapToGlobal(at)))
        menu = QApplication.activePopupWidget()
        for title in titles:
            wait_until(menu.isVisible)
            menu = self.pick_from(menu, title)
        self.settle()

    def drop(self, path):
        data = QMimeData()
        data.setUrls([QUrl.fromLocalFile(str(path))])
        details = QPointF(self.window.rect().center()), Qt.DropAction.CopyAction, data, LEFT, PLAIN
        for event in (QDragEnterEvent(*details), QDropEvent(*details)):
            QApplication.sendEvent(self.window, event)
        self.settle()

    def click_spot(self, chart, key):
        self.click(chart, area_of(next(spot for spot in chart.spots if spot.key == key)).center().toPoint())

    # Habits

    def load_data(self, **arrays):
        np.savez(path := self.will_name(self.folder / "data.npz"), **arrays)
        self.press("Ctrl+I")
        return path

    def row_of(self, tensor):
        """The row in Layers of the op that reads the constant of this name."""
        wanted = nets.named(self.document.display.shown.model, tensor).id
        return next(
            n for n, node in enumerate(self.space.layers.table.source.rows) if node.op and wanted in node.weights
        )

    def sort_layers(self, title):
        table = self.space.layers.table
        number = [column.title for column in table.source.columns].index(title)
        table.horizontalScrollBar().setValue(table.horizontalHeader().sectionPosition(number))
        self.click(table.horizontalHeader().viewport(), QPoint(table.columnViewportPosition(number) + 20, 8))

    def open(self, model, name="model.tflite"):
        path = model if hasattr(model, "exists") else saved(model, self.folder / name)
        self.will_name(path)
        self.press("Ctrl+O")
        return path

    def add_pass(self, name):
        self.pop_up(self.window.bar.add, name)

    def export(self, name):
        path = self.will_name(self.folder / name)
        self.press("Ctrl+E")
        return path

    def view(self, name):
        self.click(self.window.menus.views.buttons[name])

    def titles(self, canvas=None):
        look = (canvas or self.graph.canvas).look
        nodes = self.graph.graph.diagram.nodes
        return [n.card_on(look.side).title for i, n in enumerate(nodes) if self.graph.graph.node_sides[i] & look.sides]

    def node(self, title, nth=0):
        nodes = self.graph.graph.diagram.nodes
        return [number for number, node in enumerate(nodes) if node.card_on(1).title == title][nth]

    def spot(self, node, row=None):
        """Where a node's header, or one of its rows, is on the canvas."""
        graph = self.graph.graph
        box = graph.rect(node)
        point = QPointF(box.center().x(), box.top() + 10)
        if row is not None:
            point = row_rects(box, graph.diagram.nodes[node].card_on(1))[row][1].center()
        return self.graph.canvas.transform().map(point).toPoint()

    def click_node(self, title, nth=0, row=None):
        self.press("Space", self.graph.canvas)
        if row is not None:  # rows are only drawn from near by
            self.graph.canvas.approach(self.node(title, nth))
        self.click(self.graph.canvas, self.spot(self.node(title, nth), row))

    def overlapping_nodes(self):
        graph = self.graph.graph
        rects = [rect for rect, is_frame in zip(graph.rects, graph.is_frame, strict=True) if not is_frame]
        return [pair for pair in combinations(rects, 2) if pair[0].intersects(pair[1])]
