"""Places the nodes and wires of a diagram, each open group as one large node of the level around it."""

from collections import Counter
from itertools import pairwise
from typing import NamedTuple

from sparsescope.progress import checkpoint
from sparsescope_viewer.graph.cards import Card
from sparsescope_viewer.graph.diagram import Diagram, Level, Wire
from sparsescope_viewer.graph.spacing import Extent, Spacing, Stop, spaced
from sparsescope_viewer.graph.wrapping import LANE, Column, columns_of, extent_of

WIDTH, HEADER, PILL, ROW, BAR, BADGES = 196, 38, 30, 17, 7, 20
FRAME_HEADER, _FRAME_PADDING = 32, 14
# The result's shape hangs on a stem after the node. Edges turn past it, so none ever crosses a label.
LABEL_HEIGHT, LABEL_WIDTH, STEM = 14, 112, 4
_TURN = 16


class Point(NamedTuple):
    across: float
    along: float

    def moved(self, by: "Point") -> "Point":
        return Point(self.across + by.across, self.along + by.along)


class Route(NamedTuple):
    wire: Wire
    points: list[Point]
    # False for one that goes on through its frame.
    has_arrow: bool


def header_height(card: Card) -> int:
    return PILL if card.is_terminal else HEADER


def card_height(card: Card) -> int:
    body = sum([ROW if row.zeros is None else ROW + BAR for row in card.rows]) + BADGES * bool(card.badges)
    return header_height(card) + (body + 5 if body else 0)


class _Layout:
    """One level, measured from its own corner."""

    def __init__(self, spacing: Spacing, columns: list[Column]) -> None:
        self.spacing, self.extent = spacing, extent_of(columns)
        self._columns = [column for column in columns for _ in column.layers]
        self._starts = spacing.starts()
        self._lanes: Counter[int] = Counter()

    def start(self, stop: Stop) -> Point:
        column = self._columns[stop.layer]
        return Point(stop.across + column.shift, self._starts[stop.layer] - self._starts[column.layers.start])

    def end(self, stop: Stop) -> Point:
        return self.start(stop).moved(Point(0, self.spacing.bands[stop.layer].length))

    def points(self, path: list[Stop], source_length: float) -> list[Point]:
        """Straight to the end of each layer, and then over to the next."""
        points = [self.start(path[0]).moved(Point(0, source_length))]
        for stop, onward in pairwise(path):
            points.append(self.end(stop))
            if self._columns[stop.layer] is not self._columns[onward.layer]:
                points += self._detour(stop, onward)
            points.append(self.start(onward))
        return points

    def _detour(self, stop: Stop, onward: Stop) -> list[Point]:
        """From the foot of one column up the gutter to the head of the next, in a lane of its own."""
        column, lane = self._columns[stop.layer], LANE * self._lanes[stop.layer]
        self._lanes[stop.layer] += 1
        foot, gutter, head = column.length + LANE + lane, column.high + _TURN + lane, -_TURN - lane
        leaving, arriving = self.start(stop).across, self.start(onward).across
        return [Point(leaving, foot), Point(gutter, foot), Point(gutter, head), Point(arriving, head)]


class Placement:
    """`corners` and `extents` are by node. `room` is the size of the view, which the top level is wrapped for."""

    def __init__(self, diagram: Diagram, room: Extent, *, is_vertical: bool) -> None:
        self._diagram, self._is_vertical = diagram, is_vertical
        self.corners = [Point(0, 0)] * len(diagram.nodes)
        self.extents = [Extent(0, 0)] * len(diagram.nodes)
        self.routes: list[Route] = []
        self._layouts: dict[Level, _Layout] = {}
        # From a frame's corner to that of its level. The header is on top, whichever way the graph runs.
        header = Point(0, FRAME_HEADER) if is_vertical else Point(FRAME_HEADER, 0)
        self._inset = header.moved(Point(_FRAME_PADDING, _FRAME_PADDING))
        self._measure(diagram.top, room)
        self._place(diagram.top, Point(0, 0))

    def _measure(self, level: Level, room: Extent | None = None) -> Extent:
        checkpoint()
        for node in level.nodes:
            self.extents[node] = self._extent(node)
        extents = [self.extents[node] for node in level.nodes] + [Extent(0, 0)] * (level.count - len(level.nodes))
        spacing = spaced(level.grid, extents, [(wire.source, wire.target) for wire in level.wires])
        self._layouts[level] = _Layout(spacing, columns_of(spacing, room))
        return self._layouts[level].extent

    def _extent(self, place: int) -> Extent:
        node = self._diagram.nodes[place]
        if node.level:
            inner = self._measure(node.level)
            return Extent(
                inner.across + self._inset.across + _FRAME_PADDING, inner.along + self._inset.along + _FRAME_PADDING
            )
        cards = [card for card in node.cards if card]
        height, has_label = max(map(card_height, cards)), any(card.result for card in cards)
        if self._is_vertical:
            return Extent(WIDTH, height, has_label * (STEM + LABEL_HEIGHT))
        return Extent(height, WIDTH, has_label * (STEM + LABEL_WIDTH))

    def _place(self, level: Level, origin: Point, frame: int | None = None) -> None:
        checkpoint()
        layout = self._layouts[level]
        for node, stop in zip(level.nodes, layout.spacing.nodes, strict=False):
            self.corners[node] = layout.start(stop).moved(origin).moved(Point(-self.extents[node].across / 2, 0))
            if inner := self._diagram.nodes[node].level:
                self._place(inner, self.corners[node].moved(self._inset), node)
        for wire, path in zip(level.wires, layout.spacing.paths, strict=True):
            length = 0 if wire.source == level.entry else self.extents[level.nodes[wire.source]].along
            points = layout.points(path, length)
            if frame is not None and wire.source == level.entry:
                # Where nothing is beside the entry, a wire need not pass through it.
                is_alone = path[0].layer == 0 and points[0] == points[1]
                points = self._way_in(frame, layout, path[0]) + points[2 * is_alone :]
            if frame is not None and wire.target == level.exit:
                way_out = self._way_out(frame, layout, path[-1])
                is_alone = points[-1].along >= layout.extent.along - 1
                points = points[:-1] + way_out[-1:] if is_alone else points + way_out
            self.routes.append(Route(wire, [point.moved(origin) for point in points], wire.target != level.exit))

    def _way_in(self, frame: int, layout: _Layout, entry: Stop) -> list[Point]:
        """From where the outer wires meet the frame. To pass earlier layers, it keeps to the frame's margin."""
        gate = Point(self.extents[frame].across / 2 - self._inset.across, -_FRAME_PADDING)
        margin, along = -_FRAME_PADDING / 2, layout.start(entry).along
        return [gate, Point(margin, 0), Point(margin, along - _TURN)] if entry.layer else [gate]

    def _way_out(self, frame: int, layout: _Layout, exit: Stop) -> list[Point]:
        foot, end = layout.extent.along, layout.end(exit)
        gate = Point(self.extents[frame].across / 2 - self._inset.across, foot + _FRAME_PADDING)
        margin = layout.extent.across + _FRAME_PADDING / 2
        return (
            [end, Point(margin, end.along + _TURN), Point(margin, foot), gate] if end.along < foot - 1 else [end, gate]
        )
