"""Desktop habits, and what users and other programs do at the worst moment."""

import csv
import gc
import os
import threading
import time
import weakref
import xml.etree.ElementTree as ET
import zipfile

import numpy as np
import psutil
import pytest
from PySide6.QtCore import QEvent, Qt
from PySide6.QtGui import QImage, QTextDocumentFragment
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QComboBox, QLabel, QWidget

from sparsescope.passes import Densify
from sparsescope.progress import checkpoint
from sparsescope_viewer.shell import desktop
from sparsescope_viewer.state.loading import Request
from sparsescope_viewer.widgets import theme
from tests import nets
from tests.support import assert_close, saved, to_bytes
from tests.viewer.user import wait_until

HOSTILE = "=<b>&x</b><img src=http://x/>/../\udcff"


def test_a_bad_file_leaves_the_open_model_as_it_was(user):
    path = user.open(nets.mlp())
    (user.folder / "cut.tflite").write_bytes(path.read_bytes()[:500])
    scene = user.document.display.scene
    user.open(user.folder / "cut.tflite")
    assert "cut short" in user.message
    assert user.document.display.scene is scene


def test_recent_files_and_theme_are_remembered(start):
    first = start()
    first.open(nets.mlp(), "a&b.tflite")
    first.menu("View", "Theme", "Dark")
    assert first.graph.canvas.grab().toImage().pixelColor(5, 5) == theme.DARK.canvas
    first.press("Ctrl+Q", settle=False)
    theme.apply("Light")
    second = start()
    second.window.resize(first.window.size())
    assert theme.current() is theme.DARK
    second.menu("File", "Open recent", "b.tflite")
    assert second.document.request.path.name == "a&b.tflite"


def test_settings_of_format_version_1_open_and_damaged_ones_are_ignored(start, tmp_path):
    (tmp_path / "settings.ini").write_text("[General]\nversion=1\ntheme=Dark\nrecent=a.tflite\n[layout]\nwindow=junk\n")
    user = start()
    assert [path.name for path in user.window.settings.recent_files()] == ["a.tflite"]
    assert theme.current() is theme.DARK


def test_unexported_work_is_not_dropped_without_a_question(user):
    user.open(nets.mlp())
    user.add_pass("sparse-encode")
    user.will_answer("Cancel")
    user.press("Ctrl+Q")
    assert user.window.isVisible()
    user.export("out.tflite")
    user.press("Ctrl+Q", settle=False)
    assert not user.window.isVisible()


def test_fits_1280x720_and_tab_reaches_every_panel(user):
    user.open(nets.convnet())
    user.add_pass("sparse-encode")
    user.window.resize(1280, 720)
    user.press("Ctrl+4")
    assert (user.window.width(), user.window.height()) == (1280, 720)
    assert user.graph.finder.field.isVisible()
    reached = set()
    for _ in range(90):
        QTest.keyClick(QApplication.focusWidget(), Qt.Key.Key_Tab)
        reached.add(QApplication.focusWidget())
    space = user.space
    wanted = {space.layers.table, user.graph.canvas, user.heat.canvas, user.heat.strip.buttons[0], space.steps.list}
    assert wanted | {space.records.table, user.window.menus.toolbar.target, space.options.editors["block"]} <= reached
    user.press("Alt+3")
    assert space.layers.table.hasFocus()


def test_no_shortcut_is_taken_twice(user):
    keys = [key.toString() for action in user.window.menus.actions.values() for key in action.shortcuts()]
    assert len(keys) == len(set(keys))


def test_pictures_tensor_table_and_report_are_saved_with_names_as_text(user):
    model = nets.changed(nets.changed(nets.mlp(), "w0", name=HOSTILE), "x", name="<b>&in")
    user.open(model)
    for what in ("graph", "heatmap"):
        for suffix in ("png", "svg"):
            user.will_name(user.folder / f"{what}.{suffix}")
            user.menu("File", f"Save {what}")
        assert QImage(str(user.folder / f"{what}.png")).width() > 400
    assert "<b>&in" in "".join(ET.parse(user.folder / "graph.svg").getroot().itertext())
    assert "input channels" in "".join(ET.parse(user.folder / "heatmap.svg").getroot().itertext())
    for title, name in (("tensor", "w.npy"), ("table", "t.csv"), ("report", "r.html")):
        user.will_name(user.folder / name)
        user.menu("File", f"Save {title}")
    np.testing.assert_array_equal(np.load(user.folder / "w.npy"), nets.named(model, HOSTILE).values())
    rows = list(csv.DictReader((user.folder / "t.csv").read_text("utf-8-sig").splitlines()))
    assert rows[0]["name"].startswith("'=<b>")
    assert "<img src=http" not in (user.folder / "r.html").read_text("utf-8")


def test_markup_in_names_stays_text_in_labels_and_tooltips(user):
    user.open(nets.changed(nets.mlp(), "w0", name=HOSTILE))
    user.add_pass("sparse-encode")
    user.tab(user.space.findings)
    assert "<b>&x</b>" in user.tab(user.space.properties).view.toPlainText()
    showing = [label for label in user.window.findChildren(QLabel) if "<b>" in label.text()]
    assert "&lt;b&gt;" in user.heat.title.toolTip()
    assert all(label.textFormat() is Qt.TextFormat.PlainText for label in showing)
    tips = [widget.toolTip() for widget in user.window.findChildren(QWidget) if "img" in widget.toolTip()]
    tips.append(user.space.records.table.model().index(0, 0).data(Qt.ItemDataRole.ToolTipRole))
    assert all("<b>&x</b>" in QTextDocumentFragment.fromHtml(text).toPlainText() for text in tips)


def test_a_task_bundle_asks_which_model(user):
    with zipfile.ZipFile(user.folder / "two.task", "w") as bundle:
        bundle.writestr("a.tflite", to_bytes(nets.mlp()))
        bundle.writestr("b.tflite", to_bytes(nets.convnet()))

    def choose_second(dialog):
        QTest.keyClick(dialog.findChild(QComboBox), Qt.Key.Key_Down)
        QTest.keyClick(dialog, Qt.Key.Key_Return)

    user.expect(choose_second, lambda: (w := QApplication.activeModalWidget()) and w.inherits("QInputDialog") and w)
    user.open(user.folder / "two.task")
    assert "Conv2D" in user.titles()
    assert "two.task › b.tflite" in user.window.windowTitle()


def test_a_file_that_changes_on_disk_reloads_with_the_pipeline(user):
    path = user.open(nets.mlp())
    user.add_pass("sparse-encode")
    user.click_node("FullyConnected", 1)
    saved(nets.mlp(widths=(64, 64, 64, 64, 8)), user.folder / "new.tflite").replace(path)
    wait_until(lambda: "changed on disk" in user.message)
    user.click(user.window.banner.action)
    assert (user.specs, user.selected_name) == (["sparse-encode"], "w1")
    assert nets.named(user.document.display.scene.after.model, "w3").is_sparse


@pytest.mark.parametrize("fate", ["deleted", "changed"])
def test_the_open_model_outlives_its_file(user, fate):
    path = user.open(nets.mlp())
    user.add_pass("sparse-encode")
    path.unlink() if fate == "deleted" else os.truncate(path, 100)
    wait_until(lambda: fate in user.message)
    user.press("F5")
    assert "Cannot open" in user.message
    assert_close(nets.mlp(), user.export("out.tflite").read_bytes())


@pytest.fixture
def endless_densify(monkeypatch):
    started = threading.Event()

    def never_end(self, job):
        started.set()
        while True:
            checkpoint()
            time.sleep(0.005)

    monkeypatch.setattr(Densify, "apply", never_end)
    return started


@pytest.mark.parametrize("then", ["cancel", "undo", "open another", "quit"])
def test_work_in_progress_gives_way(user, endless_densify, then):
    user.open(nets.mlp())
    user.document.pipeline.add_pass(Densify())
    wait_until(lambda: endless_densify.is_set() and user.window.cancel.isVisible())
    assert user.window.activity.text() == "Running densify"
    if then == "cancel":
        user.click(user.window.cancel)
        assert "cancelled" in user.window.outcome.check_line.text()
    elif then == "undo":
        user.press("Ctrl+Z")
    elif then == "open another":
        user.will_answer("Discard")
        user.window.commands.open(Request(saved(nets.convnet(), user.folder / "b.tflite")))
        user.settle()
        assert "Conv2D" in user.titles()
    else:
        user.will_answer("Discard")
        user.press("Ctrl+Q", settle=False)
    assert not user.document.tasks.is_busy


@pytest.mark.no_qt_log  # it would keep each of the offscreen platform's warnings, which would count as a leak
def test_opening_and_closing_100_models_leaks_nothing(user):
    paths = [saved(model, user.folder / f"{n}.tflite") for n, model in enumerate((nets.branching(), nets.loop()))]
    process, buffers, counts = psutil.Process(), [], []
    for number in range(100):
        user.document.open(Request(paths[number % 2]))
        user.settle()
        buffers.append(weakref.ref(user.document.display.scene.before.model.origin.data))
        user.document.pipeline.add_pass(Densify())
        user.space.left.setCurrentIndex(number % 2)
        user.space.centre.setCurrentIndex(number % 4 if number % 96 < 4 else 0)
        user.space.right.setCurrentIndex(number % 4)
        user.settle()
        user.document.close()
        user.settle()
        if number in (27, 99):
            QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
            gc.collect()
            counts.append((len(QApplication.allWidgets()), threading.active_count(), len(gc.get_objects())))
    assert not any(buffer() is not None for buffer in buffers)
    assert counts[1][:2] == counts[0][:2]
    assert counts[1][2] - counts[0][2] < 500
    assert not process.children()


@pytest.mark.skipif(not desktop.is_supported(), reason="desktop entries are for Linux")
def test_the_desktop_entry_is_installed(user, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    user.menu("Help", "applications menu")
    assert "-m sparsescope_viewer %f" in (tmp_path / "applications/sparsescope.desktop").read_text()
