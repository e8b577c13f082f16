"""Starts Qt and the window, for a user or for one screenshot."""

import gc
import os
import signal
import sys
import tempfile
from argparse import Namespace
from pathlib import Path

from PySide6.QtCore import QEventLoop, QMessageLogContext, QSettings, QTimer, QtMsgType, qInstallMessageHandler
from PySide6.QtGui import QIcon
from PySide6.QtWidgets import QApplication

from sparsescope.cli import BAD_INPUT, DONE, complain
from sparsescope.cli.loading import recipe_from
from sparsescope.errors import SparsescopeError
from sparsescope_resources import EXAMPLES, ICON
from sparsescope_viewer.launch import why_qt_failed
from sparsescope_viewer.shell.window import MainWindow
from sparsescope_viewer.state.data import DataRequest
from sparsescope_viewer.state.document import Document
from sparsescope_viewer.state.loading import Request
from sparsescope_viewer.widgets.pictures import save_image

_COLLECT_EVERY_MS = 3000
_MOST_OBJECTS_TO_WALK = 50_000
_MOST_OPS_FOR_FULL_COLLECTION = 1000


def _print_unless_noise(kind: QtMsgType, context: QMessageLogContext, message: str) -> None:
    if not message.startswith("This plugin does not support"):  # the offscreen platform, about window hints
        print(message, file=sys.stderr)


def start_qt() -> QApplication:
    complaints: list[str] = []

    def instead_of_aborting(kind: QtMsgType, context: QMessageLogContext, message: str) -> None:
        complaints.append(message.partition("\n")[0])
        if kind is QtMsgType.QtFatalMsg:
            complain(why_qt_failed(complaints[0].rstrip(". ")))
            os._exit(BAD_INPUT)

    qInstallMessageHandler(instead_of_aborting)
    # Fusion is the one style that follows a palette everywhere. Naming it here spares Python the loading of QStyle.
    application = QApplication(["Sparsescope", "-style", "Fusion"])
    qInstallMessageHandler(_print_unless_noise)
    application.setApplicationName("Sparsescope")
    application.setDesktopFileName("sparsescope")
    # Each call from Qt into Python must win the GIL back from the workers, so they must yield it soon.
    sys.setswitchinterval(0.0005)
    return application


def run(arguments: Namespace) -> int:
    request = _request(arguments)
    application = start_qt()
    if arguments.screenshot:
        with tempfile.TemporaryDirectory() as folder:  # the user's settings neither shape the picture nor change
            settings = QSettings(str(Path(folder) / "settings.ini"), QSettings.Format.IniFormat)
            _screenshot(MainWindow(settings), request, arguments.screenshot, arguments.first_paint)
            settings.sync()
        return DONE
    application.setWindowIcon(QIcon(str(ICON)))
    settings = QSettings(QSettings.Format.IniFormat, QSettings.Scope.UserScope, "Sparsescope", "Sparsescope")
    window = MainWindow(settings)
    if request:
        window.document.open(request)
    window.show()
    signal.signal(signal.SIGINT, lambda *_: application.exit(DONE))
    collector = QTimer(window, interval=_COLLECT_EVERY_MS)
    collector.timeout.connect(lambda: _collect(window.document))
    collector.start()
    status = application.exec()
    window.document.tasks.shut_down()
    settings.sync()
    return status


def _request(arguments: Namespace) -> Request | None:
    recipe = recipe_from(arguments)
    data = DataRequest(arguments.inputs, arguments.input_range, arguments.signature) if arguments.inputs else None
    if arguments.example is not None:
        if arguments.example not in EXAMPLES or arguments.model:
            from sparsescope.passes.options import suggest

            raise SparsescopeError(f"give either MODEL or an example; {suggest(arguments.example, EXAMPLES)}")
        request = Request.of_example(EXAMPLES[arguments.example], recipe)
        return request._replace(select=arguments.select, data=data or request.data)
    if arguments.model is None:
        if recipe.steps or arguments.select or arguments.inputs:
            raise SparsescopeError("--pass, --recipe, --inputs and --select need a MODEL")
        return None
    return Request(arguments.model, arguments.member, recipe, data, arguments.select)


def _screenshot(window: MainWindow, request: Request | None, path: Path, at_first_paint: bool) -> None:
    failures: list[Exception] = []
    document = window.document
    document.failed.connect(failures.append)
    for question in (document.ambiguous, document.data_refused):
        question.disconnect()
        question.connect(lambda _, error: failures.append(error))
    if request:
        document.open(request)
    window.show()
    # The last timer to run out may start nothing, and then no event would end the wait.
    QTimer(window, interval=50).start()
    try:
        while not failures and request and not (window.is_drawn if at_first_paint else window.is_settled):
            QApplication.processEvents(QEventLoop.ProcessEventsFlag.WaitForMoreEvents)
        if failures or (document.preview and document.preview.error and request and request.recipe.steps):
            raise failures[0] if failures else SparsescopeError(document.preview and document.preview.error)
        QApplication.sendPostedEvents()
        window.progress.hide()
        save_image(window.grab().toImage(), path)
    finally:
        document.tasks.shut_down()


def _collect(document: Document) -> None:
    """Collects cycles on the GUI thread, where widgets must die, and never walks a large model."""
    if document.tasks.is_busy:
        return
    if gc.get_count()[0] > _MOST_OBJECTS_TO_WALK:
        gc.freeze()
    elif gc.get_count()[0] > 0:
        if not document.preview or len(document.preview.result.source.ops) < _MOST_OPS_FOR_FULL_COLLECTION:
            gc.unfreeze()
        gc.collect()
        gc.freeze()
