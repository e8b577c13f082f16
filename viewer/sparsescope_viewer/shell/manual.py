"""The manual, shown from the files that come with the program."""

from pathlib import Path

from PySide6.QtCore import Qt, QUrl
from PySide6.QtGui import QDesktopServices, QImage, QTextCursor, QTextDocument
from PySide6.QtWidgets import QDialog, QListWidget, QTextBrowser, QWidget

from sparsescope_resources import manual_folder
from sparsescope_viewer.widgets.basics import row

_FIRST_PAGES = ("tutorial", "window", "data", "passes", "targets")
_PICTURE_WIDTH = 700


class _Page(QTextBrowser):
    def loadResource(self, kind: int, name: QUrl | str) -> object:
        if kind != QTextDocument.ResourceType.ImageResource:
            return super().loadResource(kind, name)
        picture = QImage(self.source().resolved(QUrl(name)).toLocalFile())
        width = round(_PICTURE_WIDTH * self.devicePixelRatioF())
        picture = picture.scaledToWidth(width, Qt.TransformationMode.SmoothTransformation)
        picture.setDevicePixelRatio(self.devicePixelRatioF())
        return picture


class Manual(QDialog):
    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("Sparsescope manual")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.resize(980, 640)
        order = {stem: number for number, stem in enumerate(_FIRST_PAGES)}
        self._paths = sorted(manual_folder().glob("*.md"), key=lambda path: (order.get(path.stem, len(order)), path))
        self.contents, self.page = QListWidget(), _Page(openLinks=False)
        self.contents.addItems([path.read_text("utf-8").partition("\n")[0].lstrip("# ") for path in self._paths])
        self.contents.setFixedWidth(200)
        self.contents.setWordWrap(True)
        self.contents.setSpacing(3)
        self.contents.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.page.document().setDocumentMargin(14)
        self.setLayout(row(self.contents, self.page, margin=6))
        self.contents.currentRowChanged.connect(lambda number: self._show(self._paths[number]))
        self.page.anchorClicked.connect(self._follow)
        self.contents.setCurrentRow(_FIRST_PAGES.index("window"))

    def _show(self, path: Path) -> None:
        self.page.setSource(QUrl.fromLocalFile(str(path)), QTextDocument.ResourceType.MarkdownResource)

    def _follow(self, link: QUrl) -> None:
        url = self.page.source().resolved(link)
        if (path := Path(url.toLocalFile())) not in self._paths:
            QDesktopServices.openUrl(url)
            return
        self.contents.setCurrentRow(self._paths.index(path))
        block = self.page.document().begin()
        while block.isValid() and not (block.blockFormat().headingLevel() and _anchor(block.text()) == url.fragment()):
            block = block.next()
        if block.isValid():  # from the end, so that the heading comes to rest at the top
            self.page.moveCursor(QTextCursor.MoveOperation.End)
            self.page.setTextCursor(QTextCursor(block))


def _anchor(heading: str) -> str:
    return "".join(char for char in heading.lower().replace(" ", "-") if char.isalnum() or char in "-_")
