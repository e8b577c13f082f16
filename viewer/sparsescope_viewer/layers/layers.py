"""Every layer against every block config."""

from functools import partial
from typing import NamedTuple

from PySide6.QtGui import QColor

from sparsescope.analysis.heatmap import BLANK
from sparsescope.analysis.zeros import STANDARD_BLOCKS, BlockStats, block_stats, for_each
from sparsescope.model.weights import Weight
from sparsescope.text import percent, size
from sparsescope_viewer.state.document import Document
from sparsescope_viewer.widgets import theme
from sparsescope_viewer.widgets.basics import column, label
from sparsescope_viewer.widgets.lazy import LazyPanel
from sparsescope_viewer.widgets.table import Column, Table


class Layer(NamedTuple):
    id: int
    name: str
    stats: list[BlockStats]


def _layer(weight: Weight) -> Layer:
    return Layer(weight.id, weight.tensor.label, block_stats(weight))


def _block_column(number: int) -> Column[Layer]:
    def share(layer: Layer) -> float:
        return layer.stats[number].empty_share

    def tooltip(layer: Layer) -> str:
        stats = layer.stats[number]
        encoded = "" if stats.encoded_bytes is None else f"; {size(stats.encoded_bytes)} when encoded so"
        return f"{layer.name}\n{percent(stats.empty_share)} of {stats.block} blocks are empty{encoded}"

    shade = partial(theme.mixed, QColor(*BLANK), theme.ZEROS)
    return Column(
        str(STANDARD_BLOCKS[number]),
        lambda layer: f"{share(layer) * 100:.0f}",
        4,
        share,
        tooltip=tooltip,
        fill=lambda layer: shade(share(layer)),
        is_number=True,
    )


class LayersPanel(LazyPanel):
    def __init__(self, document: Document) -> None:
        super().__init__(document.display.scene_changed, document.display.view_changed)
        self._document = document
        columns = [
            Column[Layer]("Layer", lambda layer: layer.name, is_path=True),
            *map(_block_column, range(len(STANDARD_BLOCKS))),
        ]
        self.table = Table(columns, "Layers against block configs", "No layers")
        self.table.horizontalHeader().setSortIndicatorShown(False)
        self.table.setShowGrid(True)
        self.table.horizontalHeader().setFont(theme.font(10))
        self.setLayout(column(label("Percent of blocks that are empty", wrap=True), self.table, margin=4))
        self.table.chosen.connect(self._choose)
        document.display.selection_changed.connect(self._mark)

    def forget(self) -> None:
        self._document.tasks.cancel("layers")

    def refresh(self) -> None:
        side = self._document.display.shown
        layers = [summary.weight for summary in (side.summaries.values() if side else ()) if summary.is_layer]
        self.table.set_rows([])
        self._document.tasks.start("layers", lambda: for_each(_layer, layers), self._show, status="Counting blocks")

    def _show(self, layers: list[Layer]) -> None:
        self.table.set_rows(layers)
        self._mark()

    def _mark(self) -> None:
        tensor = self._document.display.selection.tensor
        self.table.mark(lambda layer: layer.id == tensor)

    def _choose(self, layer: Layer, number: int) -> None:
        self._document.display.select_tensor(layer.id)
        if number:
            self._document.display.set_block(STANDARD_BLOCKS[number - 1])
