"""What the window shows with no model: the examples and recent files."""

from functools import partial
from pathlib import Path

from PySide6.QtCore import QSize, Qt, Signal
from PySide6.QtGui import QIcon, QShowEvent
from PySide6.QtWidgets import QCommandLinkButton, QGridLayout, QPushButton, QWidget

from sparsescope.text import printable, shorten
from sparsescope_resources import EXAMPLES, ICON
from sparsescope_viewer.shell.settings import Settings
from sparsescope_viewer.state.loading import Request
from sparsescope_viewer.widgets import theme
from sparsescope_viewer.widgets.basics import STRETCH, button, clear, column, holding, label, row


class Welcome(QWidget):
    open_requested = Signal(object)
    browse_requested = Signal()

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._settings = settings
        self.examples: dict[str, QCommandLinkButton] = {}
        self._recent = column()

    def showEvent(self, event: QShowEvent) -> None:
        if not self.examples:  # built late, since most starts go straight to a model
            self._build()
        clear(self._recent)
        paths = self._settings.recent_files()[:6]
        if paths:
            self._recent.addWidget(label("Recent", bold=True))
        for path in paths:
            link = button(shorten(printable(f"{path.name}  ({path.parent})"), 90), str(path), partial(self._open, path))
            link.setAutoRaise(True)
            self._recent.addWidget(link)

    def _open(self, path: Path) -> None:
        self.open_requested.emit(Request(path))

    def _build(self) -> None:
        icon, title = label(), label("Sparsescope")
        icon.setPixmap(QIcon(str(ICON)).pixmap(QSize(64, 64), self.devicePixelRatioF()))
        title.setFont(theme.font(28, bold=True))
        self.browse = QPushButton("Open a model…", autoDefault=True)
        self.browse.clicked.connect(self.browse_requested)
        grid = QGridLayout()
        for number, (name, example) in enumerate(EXAMPLES.items()):
            story = example.story + (f" Try {example.suggestion.partition(':')[0]}." if example.suggestion else "")
            card = self.examples[name] = QCommandLinkButton(example.title, story)
            card.setIcon(QIcon(str(ICON)))
            card.setFixedSize(380, 84)
            card.clicked.connect(lambda _=False, chosen=example: self.open_requested.emit(Request.of_example(chosen)))
            grid.addWidget(card, number // 2, number % 2)
        heading = row(
            icon, column(title, label("See why a pruned model is no smaller or faster, or shrink any model.")), STRETCH
        )
        heading.setSpacing(14)
        invitation = row(self.browse, label("or drop a model, a bundle or a C array here"), STRETCH)
        page = column(heading, invitation, label("Examples", bold=True), grid, self._recent)
        page.setSpacing(16)
        frame = column()
        frame.addWidget(holding(page), 0, Qt.AlignmentFlag.AlignCenter)
        self.setLayout(frame)
        self.browse.setFocus()
