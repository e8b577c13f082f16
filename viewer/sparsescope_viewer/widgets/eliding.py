"""Shortens layer names, which mostly differ in their numbers."""

import re

from PySide6.QtCore import Qt
from PySide6.QtGui import QFontMetrics

# How many letters of a word are kept, from the most down.
_KEPT_LETTERS = (12, 8, 6, 5, 4, 3)
_NUMBER = re.compile(r"\d+")


def fitted_name(name: str, metrics: QFontMetrics, width: int) -> str:
    """Its middle goes. If that would take a number with it, its words lose their ends instead."""
    elided = metrics.elidedText(name, Qt.TextElideMode.ElideMiddle, width)
    if _NUMBER.findall(elided) == _NUMBER.findall(name):
        return elided
    shorter = (re.sub(rf"([A-Za-z]{{{kept}}})[a-z]{{3,}}", r"\1…", name) for kept in _KEPT_LETTERS)
    return next((text for text in shorter if metrics.horizontalAdvance(text) <= width), elided)
