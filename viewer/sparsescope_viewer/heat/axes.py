"""Chooses which two axes of a tensor of higher rank the heatmap shows."""

from itertools import combinations

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QSizePolicy, QSpinBox, QWidget

from sparsescope.analysis.heatmap import Slicing
from sparsescope_viewer.widgets.basics import STRETCH, clear, combo, row, tip

_HIGHEST_RANK = 8


class AxisPicker(QWidget):
    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self._shown: tuple[object, ...] = ()
        self.indices: list[QSpinBox] = []
        self._boxes = row()
        self.axes = combo([], "Show the whole tensor as a matrix, or one slice along two of its axes")
        self.axes.setSizeAdjustPolicy(self.axes.SizeAdjustPolicy.AdjustToContents)
        self.axes.activated.connect(self._announce)
        self.setLayout(row(self.axes, self._boxes, STRETCH))
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.hide()

    @property
    def slicing(self) -> Slicing | None:
        if not self.indices or self.axes.currentIndex() < 1:
            return None
        rows, columns = self.axes.currentData()
        return Slicing(rows, columns, tuple(box.value() for box in self.indices))

    def show_shape(self, shape: tuple[int, ...], names: tuple[str, ...]) -> None:
        """A tensor with only two axes longer than 1 has nothing to choose."""
        long_axes = [axis for axis, extent in enumerate(shape) if extent > 1]
        shape = shape if len(long_axes) > 2 and len(shape) <= _HIGHEST_RANK else ()
        if (shape, names) == self._shown:
            return
        self._shown = shape, names
        self.setVisible(bool(shape))
        clear(self._boxes)
        short = [name.removeprefix("kernel ").removesuffix(" channels") for name in names]
        self.axes.clear()
        self.axes.addItem("Whole tensor")
        for pair in combinations(long_axes if shape else (), 2):
            self.axes.addItem(f"{short[pair[0]]} × {short[pair[1]]}".capitalize(), pair)
        self.indices = [QSpinBox(prefix=f"{short[axis]} ", maximum=extent - 1) for axis, extent in enumerate(shape)]
        for axis, box in enumerate(self.indices):
            box.setToolTip(tip(f"Which of the {shape[axis]:,} along {names[axis]}"))
            box.valueChanged.connect(self._announce)
            self._boxes.addWidget(box)
            box.hide()

    def _announce(self) -> None:
        slicing = self.slicing
        for axis, box in enumerate(self.indices):
            box.setVisible(slicing is not None and axis not in slicing[:2] and box.maximum() > 0)
        self.changed.emit()
