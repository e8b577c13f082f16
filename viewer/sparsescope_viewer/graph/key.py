"""What the graph's colours mean: swatches, a colour bar, or why there is nothing to colour by yet."""

from PySide6.QtCore import QRectF, QSize, Qt
from PySide6.QtGui import QLinearGradient, QPainter, QPaintEvent
from PySide6.QtWidgets import QSizePolicy, QWidget

from sparsescope_viewer.graph.colouring import Colouring, Scale
from sparsescope_viewer.widgets import theme
from sparsescope_viewer.widgets.basics import Line, row
from sparsescope_viewer.widgets.legend import Legend

_BAR_HEIGHT, _WIDEST_BAR = 8, 300


class ColourBar(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.scale: Scale | None = None
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)

    def sizeHint(self) -> QSize:
        return QSize(_WIDEST_BAR, _BAR_HEIGHT + 16)

    def paintEvent(self, event: QPaintEvent) -> None:
        if self.scale is None:
            return
        colours, (low, middle, high), is_logarithmic = self.scale
        bar = QRectF(2, 1, min(_WIDEST_BAR, self.width() - 8), _BAR_HEIGHT)
        gradient = QLinearGradient(bar.topLeft(), bar.topRight())
        gradient.setStops([(number / (len(colours) - 1), colour) for number, colour in enumerate(colours)])
        line = QRectF(bar.left(), bar.bottom() + 1, bar.width(), 14)
        with QPainter(self) as painter:
            painter.fillRect(bar, gradient)
            painter.setFont(theme.font(11))
            painter.setPen(theme.current().faint)
            painter.drawText(line, Qt.AlignmentFlag.AlignLeft, low)
            painter.drawText(line, Qt.AlignmentFlag.AlignHCenter, f"{middle} (log)" if is_logarithmic else middle)
            painter.drawText(line, Qt.AlignmentFlag.AlignRight, high)


class ColourKey(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.swatches, self.bar, self.excuse = Legend(), ColourBar(), Line("faint")
        self.setLayout(row(self.swatches, self.bar, self.excuse))
        self.explain(None, "")

    def explain(self, colouring: Colouring | None, excuse: str) -> None:
        """`excuse` is for a figure that no node has."""
        entries, self.bar.scale = (colouring.legend, colouring.scale) if colouring else ([], None)
        self.swatches.show_entries(entries)
        self.excuse.say(excuse)
        self.swatches.setVisible(bool(entries))
        self.bar.setVisible(self.bar.scale is not None)
        self.excuse.setVisible(not entries and self.bar.scale is None)
        self.bar.update()
