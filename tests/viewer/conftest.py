import threading
import time

import pytest
from PySide6.QtCore import QEvent, QSettings, QTimer
from PySide6.QtWidgets import QApplication

from sparsescope_viewer.shell.window import MainWindow
from tests.viewer.user import User


@pytest.fixture
def start(qtbot, tmp_path):
    """Starts a window. Those of one test share their settings, as two runs of the app do."""
    windows, unanswered = [], []

    def dismiss():
        """A dialog that no one expects must fail the test, not hang it."""
        if dialog := QApplication.activeModalWidget() or QApplication.activePopupWidget():
            unanswered.append(type(dialog).__name__)
            dialog.close()

    watchdog = QTimer(interval=200, timeout=lambda: time.monotonic() > deadline and dismiss())
    deadline = time.monotonic() + 60
    watchdog.start()

    def started():
        window = MainWindow(QSettings(str(tmp_path / "settings.ini"), QSettings.Format.IniFormat))
        window.figures.set_measuring(False)  # it takes a second for each model, and few tests need it
        windows.append(window)
        with qtbot.waitActive(window):
            window.show()
            window.activateWindow()
        return User(window, tmp_path)

    yield started
    watchdog.stop()
    for window in windows:
        window.document.tasks.shut_down()
        window.hide()
        window.deleteLater()
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    assert not unanswered
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("sparsescope")]


@pytest.fixture
def user(start):
    return start()
