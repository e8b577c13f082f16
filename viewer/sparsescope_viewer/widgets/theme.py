"""Light and dark colours, for Qt's own widgets and for those that we paint."""

from typing import NamedTuple

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QFont, QGuiApplication, QPalette
from PySide6.QtWidgets import QApplication

from sparsescope.analysis.heatmap import WASTED

CHOICES = ("System", "Light", "Dark")
# Zeros are orange wherever they are shown as waste.
ZEROS = QColor(*WASTED)


class Colours(NamedTuple):
    window: QColor
    base: QColor
    canvas: QColor
    text: QColor
    faint: QColor
    line: QColor
    edge: QColor
    accent: QColor
    good: QColor
    warning: QColor
    bad: QColor


def _colours(names: str) -> Colours:
    return Colours(*(QColor(f"#{name}") for name in names.split()))


LIGHT = _colours("f1f2f5 ffffff f9fafb 1b2330 5d6778 ccd1da 737d8e 1d66c9 0c7a58 a35f00 c22f3e")
DARK = _colours("1c1e24 2f343e 17191e e4e7ec a5aebd 4a515f 8b94a5 5ea2f7 4fd0a5 f0b04a ff7d88")


def current() -> Colours:
    return DARK if QGuiApplication.palette().window().color().lightness() < 128 else LIGHT


def mixed(first: QColor, second: QColor, share: float) -> QColor:
    channels = (QColor.red, QColor.green, QColor.blue)
    red, green, blue = (round(channel(first) * (1 - share) + channel(second) * share) for channel in channels)
    return QColor(red, green, blue)


def ink_on(background: QColor) -> QColor:
    brightness = 0.3 * background.red() + 0.59 * background.green() + 0.11 * background.blue()
    return LIGHT.text if brightness > 145 else LIGHT.base


def font(pixels: int, *, bold: bool = False) -> QFont:
    made = QFont(QGuiApplication.font())
    made.setPixelSize(pixels)
    made.setBold(bold)
    return made


def apply(choice: str) -> None:
    system_is_dark = QGuiApplication.styleHints().colorScheme() is Qt.ColorScheme.Dark
    colours = DARK if choice == "Dark" or (choice != "Light" and system_is_dark) else LIGHT
    palette, role = (
        QPalette(mixed(colours.window, colours.line, 0.3 if colours is DARK else 0.15), colours.window),
        QPalette.ColorRole,
    )
    for roles, colour in (
        ((role.Base, role.ToolTipBase), colours.base),
        ((role.AlternateBase,), colours.canvas),
        ((role.Text, role.WindowText, role.ButtonText, role.ToolTipText), colours.text),
        ((role.Highlight, role.Accent, role.Link), colours.accent),
        ((role.HighlightedText,), ink_on(colours.accent)),
        ((role.PlaceholderText,), colours.faint),
        ((role.Mid,), colours.line),
    ):
        for each in roles:
            palette.setColor(each, colour)
    for each in (role.Text, role.WindowText, role.ButtonText):
        palette.setColor(QPalette.ColorGroup.Disabled, each, mixed(colours.text, colours.window, 0.6))
    QApplication.setPalette(palette)
