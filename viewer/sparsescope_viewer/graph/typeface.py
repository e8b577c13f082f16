"""Draws text that is shortened to fit, and remembers how."""

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QFont, QFontMetricsF, QPainter

LEFT = Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter
RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
CENTRE = Qt.AlignmentFlag.AlignCenter
_BREAKS = "/_ ."


class Typeface:
    def __init__(self, font: QFont, elide: Qt.TextElideMode = Qt.TextElideMode.ElideMiddle) -> None:
        font.setHintingPreference(QFont.HintingPreference.PreferNoHinting)  # so that widths hold at any zoom
        self.font, self._metrics, self._elide = font, QFontMetricsF(font), elide
        self._fitted: dict[tuple[str, float], tuple[str, float]] = {}

    def fit(self, text: str, width: float) -> tuple[str, float]:
        if (text, width) not in self._fitted:
            if len(self._fitted) > 20_000:
                self._fitted.clear()
            shortened = self._metrics.elidedText(text, self._elide, width)
            self._fitted[text, width] = shortened, self._metrics.horizontalAdvance(shortened)
        return self._fitted[text, width]

    def fits(self, text: str, width: float) -> bool:
        return self.fit(text, width)[0] == text

    def in_two(self, text: str) -> list[str]:
        """Broken after the separator that is nearest to its middle, or between the two names of a run."""
        first, dots, last = text.partition(" … ")
        if dots:
            return [f"{first} …", last]
        breaks = [place + 1 for place, letter in enumerate(text[:-1]) if letter in _BREAKS]
        cut = min(breaks or [len(text) // 2], key=lambda place: abs(2 * place - len(text)))
        return [text[:cut].rstrip(), text[cut:]]

    def draw(self, painter: QPainter, area: QRectF, alignment: Qt.AlignmentFlag, text: str) -> float:
        """Returns the width that it took."""
        shortened, width = self.fit(text, round(area.width(), 1))
        painter.setFont(self.font)
        painter.drawText(area, alignment | Qt.TextFlag.TextDontClip, shortened)
        return width
