"""A model's modules as nested tiles, sized by a figure and coloured by their zeros."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import LinearSegmentedColormap, to_hex
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from sparsescope.analysis.heatmap import WASTED
from sparsescope.charts.canvas import Ink, Mark, size_of
from sparsescope.profiling.layer_tree import Node
from sparsescope.text import percent, shorten

_SCALE = LinearSegmentedColormap.from_list(
    "zeros", ["#9cc3f5", "#d5e6fa", "#fbe8bd", "#f6c367", "#{:02x}{:02x}{:02x}".format(*WASTED)]
)
_NO_WEIGHTS, _ON_TILE = "#a3a9b4", "#1b2330"
_LEGEND, _HEADING, _LINE, _PADDING = 22, 15, 13, 7
_TEXT_SIZE, _SHORTEST_LABEL = 10, 30
# A module smaller than this is one tile, since its parts could not be told apart.
_SMALLEST_OPEN = (64, 44)
_MOST_TILES = 150


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float

    @property
    def corners(self) -> list[tuple[float, float]]:
        right, bottom = self.x + self.width, self.y + self.height
        return [(self.x, self.y), (right, self.y), (right, bottom), (self.x, bottom)]


class _Tile(NamedTuple):
    node: Node
    value: float
    box: Box
    is_open: bool = False


def treemap(
    root: Node, measure: Callable[[Node], float], wording: Callable[[float], str], figure: Figure, ink: Ink
) -> list[Mark]:
    """The marks' keys are the nodes' keys."""
    (width, height), total = size_of(figure), measure(root)
    figure.set_layout_engine("none")
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
    axes.set_axis_off()
    tiles = list(_tiles(root, measure, Box(2, 2, width - 4, height - 4 - _LEGEND)))
    fills = [ink.line if tile.is_open else _fill(tile.node.totals.sparsity) for tile in tiles]
    shapes = [tile.box.corners for tile in tiles]
    axes.add_collection(PolyCollection(shapes, facecolors=fills, edgecolors=ink.paper, linewidths=1))
    marks = []
    for tile in tiles:
        _label(axes, tile, wording(tile.value), ink)
        zeros = "" if tile.node.totals.sparsity is None else f"\n{percent(tile.node.totals.sparsity)} zeros"
        tip = f"{tile.node.name}\n{wording(tile.value)}, {percent(tile.value / total)} of all{zeros}"
        marks.append(Mark(axes, tile.node.key, tip, tile.box.corners[0], tile.box.corners[2]))
    _legend(axes, height - _LEGEND / 2, ink)
    return marks


def _fill(sparsity: float | None) -> str:
    return _NO_WEIGHTS if sparsity is None else to_hex(_SCALE(float(sparsity)))


def _label(axes: Axes, tile: _Tile, figure: str, ink: Ink) -> None:
    """In a tile that is too narrow for its name, the text runs upward."""
    box, title = tile.box, tile.node.title
    is_turned = not tile.is_open and box.height > box.width and _width(title) > box.width - _PADDING
    along, across = (box.height, box.width) if is_turned else (box.width, box.height)
    room = along - _PADDING
    if room < _SHORTEST_LABEL or across < _LINE + 2:
        return
    if tile.is_open:
        lines = [both if _width(both := f"{title}  {figure}") <= room else _fitted(title, room)]
    else:
        lines = [_fitted(title, room), *([figure] if across > 2 * _LINE + 4 and _width(figure) <= room else [])]
    colour = ink.text if tile.is_open else _ON_TILE
    axes.text(box.x + 3, box.y + 3, "\n".join(lines), va="top", size=_TEXT_SIZE, color=colour, rotation=90 * is_turned)


def _fitted(text: str, room: float) -> str:
    shorter = (shorten(text, length) for length in range(len(text), 2, -1))
    return next((each for each in shorter if _width(each) <= room), "")


def _width(text: str) -> float:
    return sum(map(_letter_width, text))


@cache
def _letter_width(letter: str) -> float:
    return float(text_to_path.get_text_width_height_descent(letter, FontProperties(size=_TEXT_SIZE), False)[0])


def _legend(axes: Axes, middle: float, ink: Ink) -> None:
    axes.text(60, middle, "no zeros", ha="right", va="center", color=ink.faint)
    axes.imshow([range(64)], _SCALE, aspect="auto", extent=(66, 166, middle + 5, middle - 5))
    axes.text(172, middle, "all zeros", va="center", color=ink.faint)
    axes.fill(*zip(*Box(245, middle - 5, 10, 10).corners, strict=True), color=_NO_WEIGHTS)
    axes.text(260, middle, "no weights", va="center", color=ink.faint)


def _tiles(parent: Node, measure: Callable[[Node], float], box: Box) -> Iterator[_Tile]:
    """Parents come before their children."""
    sized = sorted(((measure(node), node) for node in parent.children), key=lambda pair: -pair[0])
    sized = [pair for pair in sized if pair[0] > 0]
    if rest := sized[_MOST_TILES:]:
        name = f"{len(rest):,} smaller layers"
        sized[_MOST_TILES:] = [(sum(value for value, _ in rest), Node(name, name, parent.totals))]
        sized.sort(key=lambda pair: -pair[0])
    for (value, node), place in zip(sized, squarified([value for value, _ in sized], box), strict=True):
        has_room = place.width >= _SMALLEST_OPEN[0] and place.height >= _SMALLEST_OPEN[1]
        is_open = node.is_module and bool(node.children) and has_room
        yield _Tile(node, value, place, is_open)
        if is_open:
            inside = Box(place.x + 2, place.y + _HEADING, place.width - 4, place.height - _HEADING - 2)
            yield from _tiles(node, measure, inside)


def squarified(values: Sequence[float], box: Box) -> Iterator[Box]:
    """Boxes with areas in proportion to values that descend. Strips along the short side grow while that helps."""
    start = 0
    while start < len(values):
        side, length = sorted((box.width, box.height))
        left, end = sum(values[start:]), start + 1

        def worst(strip: Sequence[float], side: float = side, per_value: float = length / left) -> float:
            depth = max(1e-9, sum(strip) * per_value)
            extents = (max(1e-9, side * value / sum(strip)) for value in (strip[0], strip[-1]))
            return max(max(extent / depth, depth / extent) for extent in extents)

        while end < len(values) and worst(values[start : end + 1]) <= worst(values[start:end]):
            end += 1
        strip, offset, is_wide = values[start:end], 0.0, box.width >= box.height
        depth = length * sum(strip) / left
        for value in strip:
            extent = side * value / sum(strip)
            yield Box(box.x, box.y + offset, depth, extent) if is_wide else Box(box.x + offset, box.y, extent, depth)
            offset += extent
        if is_wide:
            box = box._replace(x=box.x + depth, width=box.width - depth)
        else:
            box = box._replace(y=box.y + depth, height=box.height - depth)
        start = end
