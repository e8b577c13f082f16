"""The block configs that are of use for one tensor, side by side."""

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from PySide6.QtCore import QRectF, QSize, Qt, Signal
from PySide6.QtGui import QImage, QPainter, QPaintEvent, QPen
from PySide6.QtWidgets import QAbstractButton, QSizePolicy, QWidget

from sparsescope.analysis.heatmap import Mode, Sheet, render
from sparsescope.analysis.zeros import PRUNED_FROM, STANDARD_BLOCKS
from sparsescope.model import Model
from sparsescope.model.weights import Weight
from sparsescope.sparse.layout import Block
from sparsescope.targets import Target
from sparsescope.text import percent, size
from sparsescope_viewer.widgets import theme
from sparsescope_viewer.widgets.basics import STRETCH, Line, button, column, row, tip
from sparsescope_viewer.widgets.pictures import to_image

if TYPE_CHECKING:
    from sparsescope.analysis.configs import Config

_SIDE = 32
_LINE, _PICTURE = 13, 22


class Thumbnail(NamedTuple):
    config: "Config"
    image: QImage


def make_thumbnails(model: Model, weight: Weight, sheet: Sheet, target: Target, extra: Block) -> list[Thumbnail]:
    """Each shows one corner of the tensor cell by cell, since pooling would hide what tells configs apart."""
    from sparsescope.analysis.configs import block_configs

    rows, columns = sheet.shape
    corner = sheet.numbers.part((slice(8 * _SIDE), slice(8 * _SIDE))).nonzero()
    top, left = (int(index[0]) // 16 * 16 if index.size else 0 for index in corner.nonzero())
    top, left = max(0, min(top, (rows - _SIDE) // 16 * 16)), max(0, min(left, (columns - _SIDE) // 16 * 16))
    window = top, left, min(rows - top, _SIDE), min(columns - left, _SIDE)
    thumbnails = []
    for config in block_configs(model, weight, target, list(dict.fromkeys((*STANDARD_BLOCKS, extra)))):
        tile = render(sheet, Mode.BLOCKS, (_SIDE, _SIDE), window, config.stats.block)
        pixels = tile.pixels[top - tile.top :, left - tile.left :][:_SIDE, :_SIDE]
        thumbnails.append(Thumbnail(config, to_image(pixels)))
    return thumbnails


def _caption(configs: "list[Config]") -> str:
    usable = [config for config in configs if not config.obstacle]
    if not configs:
        return ""
    if not usable:
        is_dense = configs[0].stats.zeros < PRUNED_FROM * configs[0].stats.elements
        return "Too few zeros to store it sparse" if is_dense else f"No use in storing it sparse: {configs[0].obstacle}"
    if all(config.why_no_kernel for config in usable):
        return "Store it sparse, for a smaller file but no more speed:"
    return "Store it sparse. Only a block with a kernel can be faster:"


class ConfigButton(QAbstractButton):
    def __init__(self) -> None:
        super().__init__()
        self.thumbnail: Thumbnail | None = None
        self.is_current = False
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.setMaximumWidth(110)
        self.setCursor(Qt.CursorShape.PointingHandCursor)

    def sizeHint(self) -> QSize:
        return QSize(64, 3 * _LINE + _PICTURE + 8)

    def show_thumbnail(self, thumbnail: Thumbnail | None) -> None:
        self.thumbnail = thumbnail
        self.setEnabled(thumbnail is not None)
        self.update()
        if thumbnail is None:
            return
        config, stats = thumbnail.config, thumbnail.config.stats
        self.setText(str(stats.block))
        lines = [
            f"{stats.block} blocks: {stats.empty_blocks:,} of {stats.blocks:,} are empty, "
            f"and hold {percent(stats.ratio)} of the zeros.",
            "" if stats.encoded_bytes is None else f"Encoded so, it takes {stats.encoded_bytes:,} bytes.",
            f"No kernel: {config.why_no_kernel}." if config.why_no_kernel else "A sparse kernel can run it.",
            f"It cannot be encoded so: {config.obstacle}." if config.obstacle else "Click to encode this tensor so.",
            "That is lossy: its hybrid op leaves XNNPACK, and rounds more coarsely." if config.is_lossy else "",
        ]
        self.setToolTip(tip("\n".join(filter(None, lines))))

    def paintEvent(self, event: QPaintEvent) -> None:
        if self.thumbnail is None:
            return
        (config, image), colours, area = self.thumbnail, theme.current(), QRectF(self.rect())
        stats = config.stats
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            is_lit = self.is_current or self.hasFocus()
            painter.setPen(QPen(colours.accent if is_lit else colours.line, 2 if self.hasFocus() else 1))
            painter.setBrush(theme.mixed(colours.base, colours.good, 0.14) if config.is_best else colours.base)
            painter.drawRoundedRect(area.adjusted(0.5, 0.5, -0.5, -0.5), 4, 4)
            painter.drawImage(QRectF(5, _LINE + 4, area.width() - 10, _PICTURE), image)
            lines = (
                (
                    2,
                    f"{stats.block} ★" if config.is_best else str(stats.block),
                    colours.good if config.is_best else colours.text,
                ),
                (
                    _LINE + _PICTURE + 5,
                    "–" if stats.encoded_bytes is None else size(stats.encoded_bytes),
                    colours.faint if config.obstacle else colours.text,
                ),
                (
                    2 * _LINE + _PICTURE + 5,
                    f"{percent(stats.empty_share)} empty" if config.why_no_kernel else "✓ kernel",
                    colours.faint if config.why_no_kernel else colours.good,
                ),
            )
            for number, (top, text, colour) in enumerate(lines):
                painter.setFont(theme.font(10, bold=number == 0))
                if painter.fontMetrics().horizontalAdvance(text) > area.width() - 6:
                    painter.setFont(theme.font(9, bold=number == 0))
                if painter.fontMetrics().horizontalAdvance(text) > area.width() - 4:
                    text = text.removesuffix(" empty")
                painter.setPen(colour)
                painter.drawText(QRectF(0, top, area.width(), _LINE), Qt.AlignmentFlag.AlignCenter, text)


class ConfigStrip(QWidget):
    chosen = Signal(object)
    # A config whose kernel is on another target.
    chosen_elsewhere = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self.buttons = [ConfigButton() for _ in range(len(STANDARD_BLOCKS) + 1)]
        self.caption = Line("faint")
        box = row(*self.buttons, STRETCH)
        for number in range(len(self.buttons)):
            box.setStretch(number, 100)
        box.setSpacing(3)
        self._elsewhere: Config | None = None
        self.switch = button("", "Switch the target, and encode this tensor for its kernel", self._announce_elsewhere)
        self.switch.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.setLayout(column(self.caption, box, self.switch))
        for each in self.buttons:
            each.clicked.connect(partial(self._announce, each))
        self.show_thumbnails([], STANDARD_BLOCKS[0])

    def _announce(self, source: ConfigButton, *_: object) -> None:
        if source.thumbnail:
            self.chosen.emit(source.thumbnail.config)

    def _announce_elsewhere(self) -> None:
        self.chosen_elsewhere.emit(self._elsewhere)

    def show_thumbnails(self, thumbnails: list[Thumbnail], current: Block) -> None:
        for number, each in enumerate(self.buttons):
            thumbnail = thumbnails[number] if number < len(thumbnails) else None
            each.is_current = thumbnail is not None and thumbnail.config.stats.block == current
            each.show_thumbnail(thumbnail)
            if thumbnails:  # while they are being worked out, the strip keeps its size
                each.setVisible(thumbnail is not None and (not thumbnail.config.obstacle or each is self.buttons[-1]))
        self.caption.say(_caption([each.config for each in thumbnails]))
        self._elsewhere = config = next((each.config for each in thumbnails if each.config.kernel_target), None)
        self.switch.setVisible(config is not None)
        if config:
            cost = "no GPU, and lossy" if config.is_lossy else "no GPU"
            self.switch.setText(f"Use the {config.stats.block} kernel of {config.kernel_target} ({cost})")
