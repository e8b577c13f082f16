"""Labels, buttons and boxes. Text from a model always stays text in them."""

from collections.abc import Callable, Sequence

from PySide6.QtCore import QSize, Qt, Signal
from PySide6.QtGui import QColor, QPainter, QPaintEvent
from PySide6.QtWidgets import (
    QBoxLayout,
    QButtonGroup,
    QComboBox,
    QLabel,
    QLayout,
    QMenu,
    QSizePolicy,
    QToolButton,
    QWidget,
)

from sparsescope_viewer.widgets import theme

STRETCH = None
_AS_HTML = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "\n": "<br>"})


def tip(text: str) -> str:
    """Qt guesses whether a tooltip is HTML, so each is made HTML with its text escaped."""
    return f"<qt>{text.translate(_AS_HTML)}</qt>" if text else ""


def mnemonic_free(text: str) -> str:
    return text.replace("&", "&&")


def label(text: str = "", *, wrap: bool = False, bold: bool = False) -> QLabel:
    made = QLabel(text, textFormat=Qt.TextFormat.PlainText, wordWrap=wrap)
    if wrap:  # a long word must not widen its panel
        made.setMinimumWidth(40)
    if bold:
        font = made.font()
        font.setBold(True)
        made.setFont(font)
    return made


class _Button(QToolButton):
    """Underlined while it is down, which the style alone barely shows in the dark theme."""

    def sizeHint(self) -> QSize:
        """The style draws a menu's arrow over the text, unless there is room to spare."""
        return super().sizeHint() + QSize(8 if self.popupMode() is self.ToolButtonPopupMode.InstantPopup else 0, 0)

    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        if self.isChecked():
            with QPainter(self) as painter:
                painter.fillRect(3, self.height() - 3, self.width() - 6, 2, theme.current().accent)


def button(
    text: str, tooltip: str, clicked: Callable[[], object] | None = None, *, checkable: bool = False
) -> QToolButton:
    made = _Button()
    made.setText(mnemonic_free(text))
    made.setToolTip(tip(tooltip))
    made.setCheckable(checkable)
    made.setFocusPolicy(Qt.FocusPolicy.StrongFocus)  # so that a click ends typing in a field
    if len(text) == 1:
        made.setAccessibleName(tooltip)
    if clicked:
        made.clicked.connect(lambda: clicked())
    return made


def menu_button(text: str, tooltip: str, menu: QMenu) -> QToolButton:
    made = button(text, tooltip)
    made.setPopupMode(QToolButton.ToolButtonPopupMode.InstantPopup)
    made.setMenu(menu)
    return made


def combo(items: Sequence[str], tooltip: str) -> QComboBox:
    made = QComboBox()
    made.addItems(list(items))
    made.setToolTip(tip(tooltip))
    made.setAccessibleName(tooltip.partition("\n")[0])
    return made


def _box(direction: QBoxLayout.Direction, items: Sequence[QWidget | QLayout | None], margin: int) -> QBoxLayout:
    box = QBoxLayout(direction)
    box.setContentsMargins(margin, margin, margin, margin)
    box.setSpacing(4)
    for item in items:
        if item is STRETCH:
            box.addStretch(1)
        elif isinstance(item, QLayout):
            box.addLayout(item)
        else:
            box.addWidget(item)
    return box


def row(*items: QWidget | QLayout | None, margin: int = 0) -> QBoxLayout:
    return _box(QBoxLayout.Direction.LeftToRight, items, margin)


def column(*items: QWidget | QLayout | None, margin: int = 0) -> QBoxLayout:
    return _box(QBoxLayout.Direction.TopToBottom, items, margin)


def holding(layout: QLayout) -> QWidget:
    widget = QWidget()
    widget.setLayout(layout)
    return widget


def clear(layout: QLayout) -> None:
    while item := layout.takeAt(0):
        if widget := item.widget():
            widget.hide()
            widget.deleteLater()


class Line(QLabel):
    """One line that is shortened to fit, in one of the theme's colours, with the whole text as its tooltip."""

    def __init__(
        self, tone: str = "text", *, bold: bool = False, elide: Qt.TextElideMode = Qt.TextElideMode.ElideRight
    ) -> None:
        super().__init__(textFormat=Qt.TextFormat.PlainText)
        self.tone, self._elide = tone, elide
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
        font = self.font()
        font.setBold(bold)
        self.setFont(font)

    def say(self, text: str, tone: str | None = None) -> None:
        self.tone = tone or self.tone
        self.setText(text)
        self.setToolTip(tip(text))
        self.update()

    def minimumSizeHint(self) -> QSize:
        return QSize(20, self.fontMetrics().height())

    def paintEvent(self, event: QPaintEvent) -> None:
        colour: QColor = getattr(theme.current(), self.tone)
        with QPainter(self) as painter:
            painter.setPen(colour)
            text = self.fontMetrics().elidedText(self.text(), self._elide, self.width())
            painter.drawText(self.rect(), Qt.AlignmentFlag.AlignVCenter, text)


class Segments(QWidget):
    """A row of buttons of which one is down."""

    chosen = Signal(str)

    def __init__(self, tooltips: dict[str, str]) -> None:
        super().__init__()
        self.buttons = {text: button(text, tooltip, checkable=True) for text, tooltip in tooltips.items()}
        group = QButtonGroup(self)
        for each in self.buttons.values():
            group.addButton(each)
        group.buttonClicked.connect(self._announce)
        box = row(*self.buttons.values())
        box.setSpacing(0)
        self.setLayout(box)
        self.setSizePolicy(QSizePolicy.Policy.Fixed, QSizePolicy.Policy.Fixed)

    def _announce(self, pressed: QToolButton) -> None:
        self.chosen.emit(pressed.text())

    @property
    def choice(self) -> str:
        return next(text for text, each in self.buttons.items() if each.isChecked())

    def show_choice(self, text: str) -> None:
        self.buttons[text].setChecked(True)
