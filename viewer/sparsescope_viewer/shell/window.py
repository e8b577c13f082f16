"""The main window: it holds the document, and shows the welcome view or the workspace."""

from pathlib import Path

from PySide6.QtCore import QEvent, QFileSystemWatcher, QSettings, QSize, Qt, QTimer
from PySide6.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent, QGuiApplication
from PySide6.QtWidgets import QMainWindow, QProgressBar, QSizePolicy, QStackedWidget

from sparsescope.errors import SparsescopeError
from sparsescope.passes import parse_pass
from sparsescope.text import printable
from sparsescope_viewer.pipeline.bar import PipelineBar
from sparsescope_viewer.shell.commands import Commands
from sparsescope_viewer.shell.menus import Menus
from sparsescope_viewer.shell.settings import Settings
from sparsescope_viewer.shell.welcome import Welcome
from sparsescope_viewer.shell.workspace import Workspace
from sparsescope_viewer.state.loading import stamp_of
from sparsescope_viewer.state.optimizer import Goal
from sparsescope_viewer.state.session import Session
from sparsescope_viewer.widgets import theme
from sparsescope_viewer.widgets.banner import Banner
from sparsescope_viewer.widgets.basics import Line, button, column, holding, row, tip
from sparsescope_viewer.widgets.icons import icon

_PREFERRED_SIZE, _FRAME = QSize(1440, 900), QSize(16, 48)
# Work shorter than this is not announced, and longer work is reported this often.
_PROGRESS_MS = 150
_TONES = {True: "good", False: "warning"}


class MainWindow(QMainWindow):
    def __init__(self, store: QSettings) -> None:
        super().__init__()
        self.settings = Settings(store)
        theme.apply(self.settings.theme)
        self.session = session = Session(self)
        self.document, self.assessment, self.figures = session.document, session.assessment, session.figures
        self.figures.set_measuring(self.settings.is_measuring)
        self.banner, self.welcome = Banner(), Welcome(self.settings)
        self.workspace, self.bar = Workspace(session, self.settings), PipelineBar(session)
        self.commands = Commands(self, session, self.banner)
        self.menus = Menus(self)
        self.pages = QStackedWidget()
        self.pages.addWidget(self.welcome)
        self.pages.addWidget(self.workspace)
        page = column(self.banner, self.pages)
        page.setStretch(1, 1)
        self.setCentralWidget(holding(page))
        self._watcher = QFileSystemWatcher(self)
        self._build_status_bar()
        self._connect()
        self._restore_layout()
        self.setAcceptDrops(True)
        self._refresh()

    @property
    def is_drawn(self) -> bool:
        """Whether the graph and the heatmap of the open model are both there."""
        is_loading = self.document.tasks.has_urgent_work
        return not is_loading and self.workspace.graph.is_drawn and self.workspace.heat.is_drawn

    @property
    def is_settled(self) -> bool:
        return self.session.is_settled

    def set_measuring(self, is_on: bool) -> None:
        self.settings.is_measuring = is_on
        self.figures.set_measuring(is_on)

    def set_theme(self, choice: str) -> None:
        self.settings.theme = choice
        theme.apply(choice)

    def _build_status_bar(self) -> None:
        self.outcome = self.bar.outcome
        self.bar.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.activity = Line("faint")
        self.activity.setMaximumWidth(230)
        self.opener = button("", "")
        self.opener.setDefaultAction(toggle := self.workspace.results.toggleViewAction())
        self.opener.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
        toggle.setToolTip(tip("The steps, their options, their records and the full check (Ctrl+J)"))
        toggle.setIconVisibleInMenu(False)
        toggle.setIcon(icon("up"))
        toggle.toggled.connect(lambda is_open: toggle.setIcon(icon("down" if is_open else "up")))
        self.cancel = button("Cancel", "Stop the work in progress (Ctrl+.)", self.document.tasks.cancel_announced)
        bar = QProgressBar(maximum=0, textVisible=False)
        bar.setFixedSize(40, 8)
        self.progress = holding(row(self.activity, bar, self.cancel))
        self.statusBar().addWidget(self.bar, 1)
        self.statusBar().addPermanentWidget(self.progress)
        self.statusBar().addPermanentWidget(self.opener)
        self.statusBar().setSizeGripEnabled(False)
        self.statusBar().setMinimumHeight(self.cancel.sizeHint().height() + 6)
        self.progress.hide()
        self._progress_timer = QTimer(self, interval=_PROGRESS_MS)
        self._progress_timer.timeout.connect(self._show_progress)

    def _connect(self) -> None:
        document, workspace = self.document, self.workspace
        self.welcome.open_requested.connect(self.commands.open)
        self.welcome.browse_requested.connect(self.commands.browse)
        document.opened.connect(self._greet)
        document.failed.connect(self._complain)
        document.data_refused.connect(lambda request, error: self.commands.settle_data(request, error))
        document.data_given.connect(lambda: workspace.bring_forward(workspace.data))
        requests, commands = document.requests, self.commands
        requests.save_picture.connect(lambda what, save: commands.save_picture(what, save))
        requests.save_tensor.connect(commands.save_tensor)
        requests.open_data_file.connect(commands.load_data_file)
        requests.open_data_folder.connect(commands.load_data_folder)
        requests.optimize.connect(commands.ask_for_goal)
        self.session.optimizer.finished.connect(lambda text, is_good: self.banner.say(text, _TONES[is_good]))
        document.pipeline.history.indexChanged.connect(self.banner.dismiss_news)
        document.ambiguous.connect(lambda proceed, error: self.commands.choose_member(proceed, error))
        for signal in (
            document.tasks.changed,
            document.pipeline.changed,
            document.display.view_changed,
            document.pipeline.history.indexChanged,
        ):
            signal.connect(self._refresh)
        self._watcher.fileChanged.connect(self._notice_change)
        self._watcher.directoryChanged.connect(self._notice_change)
        QGuiApplication.styleHints().colorSchemeChanged.connect(self._follow_system_theme)

    def _follow_system_theme(self) -> None:
        theme.apply(self.settings.theme)

    def _refresh(self) -> None:
        document = self.document
        self.menus.refresh()
        for part in (self.bar, self.opener):
            part.setVisible(document.preview is not None)
        is_starting = document.preview is None and document.is_opening and not self.isVisible()
        if is_starting or document.preview or not document.is_opening:
            self.pages.setCurrentWidget(self.workspace if document.preview or is_starting else self.welcome)
        if is_starting:
            self.menus.toolbar.show()
        name = (
            f"{printable(document.request.name)}{'*' * document.pipeline.has_unsaved_work} – "
            if document.request
            else ""
        )
        self.setWindowTitle(f"{name.replace('[*]', '[ *]')}Sparsescope")
        if not document.tasks.status:
            self._progress_timer.stop()
            self.progress.hide()
        elif not self._progress_timer.isActive():
            self._progress_timer.start()

    def _show_progress(self) -> None:
        self.activity.say(printable(self.document.tasks.status))
        self.progress.show()

    def _complain(self, error: Exception) -> None:
        text = str(error) if isinstance(error, SparsescopeError) else f"unexpected {type(error).__name__}: {error}"
        self.banner.say(text[:1].upper() + text[1:], "bad")

    def _greet(self, is_reload: bool) -> None:
        document, request = self.document, self.document.request
        self.banner.hide()
        if watched := self._watcher.files() + self._watcher.directories():
            self._watcher.removePaths(watched)
        if request is None:
            return
        self.pages.setCurrentWidget(self.workspace)
        self._watcher.addPaths([str(request.path), str(request.path.absolute().parent)])
        if not is_reload:
            self.workspace.graph.canvas.setFocus()
        if request.example is None:
            self.settings.add_recent_file(request.path)
        elif document.pipeline.recipe.steps:
            return
        elif request.example.suggestion is None:
            self.banner.say(request.example.story, offer=("Shrink it", self._shrink_within_a_point))
        else:
            suggestion = parse_pass(request.example.suggestion)
            self.banner.say(
                request.example.story, offer=(f"Try {suggestion.name}", lambda: document.pipeline.add_pass(suggestion))
            )

    def _shrink_within_a_point(self) -> None:
        from sparsescope.search import Budget  # slow to import

        self.session.optimizer.start(Goal("size", Budget(max_drop=1)))

    def _notice_change(self) -> None:
        """The whole file is in memory, so nothing is lost whatever happens to it on disk."""
        document, request = self.document, self.document.request
        if request is None or self.commands.is_exporting or (stamp := stamp_of(request.path)) == document.stamp:
            return
        document.stamp = stamp
        if stamp is None:
            self.banner.say(f"{request.path.name} was deleted. The open model can still be exported.", "warning")
            return
        self._watcher.addPath(str(request.path))  # replacing a file ends the watch on it
        self.banner.say(
            f"{request.path.name} changed on disk. A reload keeps the pipeline.", "warning", ("Reload", document.reload)
        )

    def _restore_layout(self) -> None:
        if not self.restoreGeometry(self.settings.layout_of("window")):
            self.resize(_PREFERRED_SIZE)
            room = self.screen().availableSize() - _FRAME
            if QGuiApplication.platformName() != "offscreen" and room.boundedTo(_PREFERRED_SIZE) != _PREFERRED_SIZE:
                self.resize(room.boundedTo(_PREFERRED_SIZE))
                self.setWindowState(Qt.WindowState.WindowMaximized)

    def event(self, event: QEvent) -> bool:
        if event.type() is not QEvent.Type.UpdateRequest:
            return super().event(event)
        with self.document.tasks.paused():
            return super().event(event)

    def closeEvent(self, event: QCloseEvent) -> None:
        if not self.commands.may_drop_work():
            event.ignore()
            return
        self.settings.save_layout("window", self.saveGeometry())
        self.workspace.save_layout()
        self.hide()
        self.document.tasks.shut_down()

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if any(url.isLocalFile() for url in event.mimeData().urls()):
            event.acceptProposedAction()

    def dropEvent(self, event: QDropEvent) -> None:
        path = next((Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()), None)
        if path is None:
            return
        event.acceptProposedAction()
        # Later, so that the file manager is not kept waiting by a question.
        QTimer.singleShot(0, self, lambda: self.commands.open_dropped(path))
