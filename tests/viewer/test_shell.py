"""Docks, settings, the toolbar and the manual."""

import threading

import pytest
from PySide6.QtCore import QSettings, Qt, QUrl
from PySide6.QtWidgets import QSplitter, QWidget

from sparsescope_viewer.shell.manual import Manual
from tests import nets


def test_the_pipeline_is_one_line_until_it_is_opened(user):
    user.open(nets.mlp())
    assert not user.space.results.isVisible()
    user.add_pass("sparse-encode")
    user.add_pass("densify")
    user.click(user.window.opener)
    assert not user.space.results.isVisible()
    user.click(user.window.bar.steps[0])
    assert user.space.options.isVisible()
    assert user.document.pipeline.step == 0


def test_docks_close_move_are_remembered_and_reset(start):
    first = start()
    first.open(nets.mlp())
    first.click(first.space.right.closer)
    first.space.addDockWidget(Qt.DockWidgetArea.RightDockWidgetArea, first.space.left)
    first.pop_up(first.space.layers.columns, "Waste")
    first.press("F11")
    first.press("Ctrl+Q", settle=False)
    user = start()
    user.open(nets.mlp())
    space = user.space
    assert (space.right.isVisible(), space.left.isVisible(), "Waste" in space.layers.titles) == (False, True, True)
    assert space.left.x() > space.centre.x()
    user.menu("View", "Reset layout")
    assert space.right.isVisible()
    assert space.left.x() < space.centre.x() < space.right.x()


def splitter_state(*sizes):
    splitter = QSplitter()
    for _ in sizes:
        splitter.addWidget(QWidget())
    splitter.setSizes(sizes)
    return splitter.saveState()


def test_the_splitters_of_format_version_1_size_the_docks(start, tmp_path):
    old = QSettings(str(tmp_path / "settings.ini"), QSettings.Format.IniFormat)
    old.setValue("version", 1)
    for name, sizes in {"views": (460, 440, 540), "main": (400, 400), "pipeline": (600, 400, 400)}.items():
        old.setValue(f"layout/{name}", splitter_state(*sizes))
    old.sync()
    user = start()
    user.open(nets.mlp())
    user.press("Ctrl+J")
    space = user.space
    shares = (
        space.left.width() / space.width(),
        space.right.width() / space.width(),
        space.steps.width() / space.width(),
    )
    assert shares == pytest.approx((460 / 1440, 540 / 1440, 600 / 1400), abs=0.02)
    assert space.results.height() / space.height() == pytest.approx(0.5, abs=0.03)
    assert int(old.value("version")) == 2


def test_the_target_is_kept_for_the_next_model(user):
    user.open(nets.mlp())
    user.choose(user.window.menus.toolbar.target, "micro")
    user.open(nets.convnet(), "next.tflite")
    assert user.window.menus.toolbar.target.currentText() == user.document.preview.result.target.name == "micro"


def test_export_and_unfold_work_from_the_find_box(user):
    user.open(nets.mlp())
    user.press("Ctrl+F")
    user.type(user.graph.finder.field, "w1", enter=False)
    user.press("Ctrl+U")
    assert (user.window.menus.actions["Unfold"].isChecked(), user.graph.finder.field.text()) == (True, "w1")
    assert user.export("out.tflite").exists()


def test_help_opens_the_manual_and_follows_its_links(user):
    user.press("F1")
    manual = user.window.findChild(Manual)
    assert manual.page.toPlainText().startswith("The window")
    manual.page.anchorClicked.emit(QUrl("targets.md#findings"))
    assert manual.page.textCursor().block().text() == "Findings"
    manual.close()


def test_work_can_wait_for_other_work(user):
    tasks, gate, order = user.document.tasks, threading.Event(), []
    tasks.start("first", gate.wait, lambda _: order.append("first"))
    tasks.start("second", lambda: None, lambda _: order.append("second"), after=("first",))
    had_begun = tasks.is_running("second")
    gate.set()
    user.settle()
    assert (had_begun, order) == (False, ["first", "second"])
