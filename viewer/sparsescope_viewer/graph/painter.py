"""Paints part of a graph, with less detail the more of it is in view."""

from dataclasses import dataclass, field

import numpy as np
from PySide6.QtCore import QLineF, QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QFont, QFontMetricsF, QPainter, QPainterPath, QPen, QPolygonF

from sparsescope.progress import checkpoint
from sparsescope.sparse.layout import Array
from sparsescope_viewer.graph.cards import Card, Row
from sparsescope_viewer.graph.colouring import CHANGES, TERMINALS, Colouring
from sparsescope_viewer.graph.geometry import BADGES, BAR, HEADER, LABEL_HEIGHT, LABEL_WIDTH, ROW, STEM, WIDTH, Geometry
from sparsescope_viewer.widgets import theme

# Zoom levels from which cards, and then just titles, are drawn; and how many of each fit in a frame's time.
_CARD_ZOOM, _TITLE_ZOOM = 0.5, 0.24
_MOST_CARDS, _MOST_TITLES, _MOST_CURVES, _MOST_OUTLINES = 110, 420, 160, 400
_PADDING = 8
_LEFT = Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter
_RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
_CENTRE = Qt.AlignmentFlag.AlignCenter
_CHANGE_MARKS = {"added": "+ ", "removed": "− ", "changed": "Δ "}


@dataclass
class Look:
    """Everything besides geometry that decides how a graph is painted. Nodes go by their place."""

    colouring: Colouring
    side: int
    # A bit for each side whose nodes are drawn.
    sides: int
    marks_changes: bool = False
    selected: int | None = None
    selected_tensor: int | None = None
    matches: Array = field(default_factory=lambda: np.zeros(0, int))
    # Which nodes stay bright while tracing.
    traced: Array | None = None
    severities: dict[int, str] = field(default_factory=dict)


def row_rects(box: QRectF, card: Card) -> list[tuple[Row, QRectF]]:
    found, top = [], box.top() + HEADER + 2
    for row in card.rows:
        height = ROW if row.zeros is None else ROW + BAR
        found.append((row, QRectF(box.left() + 1, top, box.width() - 2, height)))
        top += height
    return found


class _Typeface:
    def __init__(self, font: QFont) -> None:
        font.setHintingPreference(QFont.HintingPreference.PreferNoHinting)  # so that widths hold at any zoom
        self.font, self._metrics = font, QFontMetricsF(font)
        self._fitted: dict[tuple[str, float], tuple[str, float]] = {}

    def fit(self, text: str, width: float) -> tuple[str, float]:
        if (text, width) not in self._fitted:
            if len(self._fitted) > 20_000:
                self._fitted.clear()
            shortened = self._metrics.elidedText(text, Qt.TextElideMode.ElideMiddle, width)
            self._fitted[text, width] = shortened, self._metrics.horizontalAdvance(shortened)
        return self._fitted[text, width]


class GraphPainter:
    def __init__(self) -> None:
        self._title, self._large = _Typeface(theme.font(12, bold=True)), _Typeface(theme.font(21))
        self._body, self._small = _Typeface(theme.font(11)), _Typeface(theme.font(10))
        self._colours = theme.current()

    def paint(self, painter: QPainter, geometry: Geometry, look: Look, area: QRectF, zoom: float | None) -> None:
        """`area` is in the graph's own units. Without a zoom, everything is drawn in full."""
        self._colours = theme.current()
        nodes, segments = geometry.nodes_in(area), geometry.segments_in(area)
        nodes = nodes[geometry.node_sides[nodes] & look.sides > 0]
        segments = segments[geometry.links[segments, 2] & look.sides > 0]
        has_cards = zoom is None or (zoom >= _CARD_ZOOM and len(nodes) <= _MOST_CARDS)
        is_curved = zoom is None or (zoom >= _TITLE_ZOOM and len(segments) <= _MOST_CURVES)
        bright = look.traced
        for is_bright in (False, True) if bright is not None else (True,):
            painter.setOpacity(1 if is_bright else 0.22)
            some_nodes, some_segments = nodes, segments
            if bright is not None:
                some_nodes = nodes[bright[nodes] == is_bright]
                some_segments = segments[bright[geometry.links[segments, :2]].all(1) == is_bright]
            self._edges(painter, geometry, look, some_segments, is_curved, has_cards)
            if has_cards:
                for node in some_nodes.tolist():
                    checkpoint()
                    self._card(painter, geometry, look, node)
            else:
                has_titles = (zoom or 1) >= _TITLE_ZOOM and len(nodes) <= _MOST_TITLES
                self._boxes(painter, geometry, look, some_nodes, zoom or 1, has_titles)
        self._highlights(painter, geometry, look, nodes, zoom or 1)

    def _edges(
        self, painter: QPainter, geometry: Geometry, look: Look, segments: Array, is_curved: bool, has_arrows: bool
    ) -> None:
        links = geometry.links[segments]
        tones = np.zeros(len(segments), int)
        if look.marks_changes:
            tones = np.array([0, 1, 2, 0])[links[:, 2]]
        if look.selected is not None:
            tones[(links[:, 0] == look.selected) | (links[:, 1] == look.selected)] = 3
        colours = (self._colours.edge, QColor(CHANGES["removed"]), QColor(CHANGES["added"]), self._colours.accent)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing, is_curved)
        for tone in np.flatnonzero(np.bincount(tones)).tolist():
            chosen = segments[tones == tone]
            pen = QPen(colours[tone], 1, Qt.PenStyle.DashLine if tone == 1 and is_curved else Qt.PenStyle.SolidLine)
            pen.setCosmetic(len(segments) > 40 or not has_arrows)
            painter.setPen(pen)
            if not is_curved:
                painter.drawLines(geometry.lines[chosen].tolist())
                continue
            painter.setBrush(Qt.BrushStyle.NoBrush)
            for line in geometry.lines[chosen].tolist():
                painter.drawPath(_curve(line, geometry.is_vertical))
            if has_arrows:
                painter.setPen(Qt.PenStyle.NoPen)
                painter.setBrush(colours[tone])
                for line in geometry.lines[chosen[geometry.links[chosen, 3] > 0]].tolist():
                    painter.drawPolygon(_arrow(line.p2(), geometry.is_vertical))

    def _boxes(
        self, painter: QPainter, geometry: Geometry, look: Look, nodes: Array, zoom: float, has_titles: bool
    ) -> None:
        painter.setRenderHint(QPainter.RenderHint.Antialiasing, False)
        shades = look.colouring.shades[nodes]
        for shade in np.flatnonzero(np.bincount(shades)).tolist():
            colour, chosen = look.colouring.palette[shade], nodes[shades == shade]
            if zoom * WIDTH < 3:  # each is a dot, and dots that coincide are drawn once
                centres = (geometry.boxes[chosen, :2] + geometry.boxes[chosen, 2:]) / 2
                cells = np.round(centres * zoom / 2) @ (1 << 24, 1)
                painter.setPen(_cosmetic(colour, 3))
                painter.drawPointsNp(*np.ascontiguousarray(centres[np.unique(cells, return_index=True)[1]].T))
                continue
            painter.setPen(_cosmetic(colour, 1) if zoom * HEADER < 1.5 else QPen(Qt.PenStyle.NoPen))
            painter.setBrush(colour)
            painter.drawRects(geometry.rects[chosen].tolist())
            if has_titles:
                painter.setFont(self._large.font)
                painter.setPen(theme.ink_on(colour))
                for node in chosen.tolist():
                    box = geometry.rect(node)
                    painter.drawText(
                        box,
                        _CENTRE,
                        self._large.fit(geometry.diagram.nodes[node].card_on(look.side).title, box.width() - 6)[0],
                    )

    def _card(self, painter: QPainter, geometry: Geometry, look: Look, node: int) -> None:
        colours, box, card = self._colours, geometry.rect(node), geometry.diagram.nodes[node].card_on(look.side)
        colour = look.colouring.palette[look.colouring.shades[node]]
        change = geometry.diagram.nodes[node].change if look.marks_changes else None
        radius = HEADER / 2 if card.family in TERMINALS else 5
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(colour)
        painter.drawRoundedRect(box, radius, radius)
        if box.height() > HEADER:
            painter.fillRect(box.adjusted(1, HEADER, -1, -3), colours.base)
        header = QRectF(box.left() + _PADDING, box.top(), box.width() - 2 * _PADDING, HEADER)
        painter.setPen(theme.ink_on(colour))
        note_width = self._text(painter, self._small, header, _RIGHT, card.note) + 4 if card.note else 0
        title = _CHANGE_MARKS.get(change or "", "") + card.title
        self._text(
            painter,
            self._title,
            header.adjusted(0, 0, -note_width, 0),
            _CENTRE if card.family in TERMINALS else _LEFT,
            title,
        )
        for row, area in row_rects(box, card):
            self._row(painter, row, area, row.tensor is not None and row.tensor == look.selected_tensor)
        self._badges(painter, box, card)
        self._result(painter, box, card, geometry.is_vertical)
        if severity := look.severities.get(node):
            spot = QRectF(box.right() - 9, box.top() - 7, 16, 16)
            tone = {"error": colours.bad, "warning": colours.warning}.get(severity, colours.accent)
            painter.setPen(QPen(colours.canvas, 1.5))
            painter.setBrush(tone)
            painter.drawEllipse(spot)
            painter.setPen(theme.ink_on(tone))
            self._text(painter, self._title, spot, _CENTRE, "i" if severity == "advice" else "!")

    def _row(self, painter: QPainter, row: Row, area: QRectF, is_selected: bool) -> None:
        colours = self._colours
        if is_selected:
            painter.fillRect(area, theme.mixed(colours.base, colours.accent, 0.16))
        line = QRectF(area.left() + _PADDING - 1, area.top(), area.width() - 2 * _PADDING + 2, ROW)
        painter.setPen(colours.text)
        taken = self._text(painter, self._body, line.adjusted(48, 0, 0, 0), _RIGHT, row.text) if row.text else 0
        if row.zeros is None:
            painter.setPen(colours.faint)
        self._text(painter, self._body, line.adjusted(0, 0, -taken - 4, 0), _LEFT, row.name)
        if row.zeros is not None:
            painter.fillRect(QRectF(line.left(), line.bottom(), line.width(), 4), colours.line)
            painter.fillRect(QRectF(line.left(), line.bottom(), line.width() * row.zeros, 4), theme.ZEROS)

    def _badges(self, painter: QPainter, box: QRectF, card: Card) -> None:
        left, colours = box.left() + _PADDING - 2, self._colours
        for badge in card.badges:
            pill = QRectF(left, box.bottom() - BADGES - 1, self._small.fit(badge, 99)[1] + 10, 15)
            tone = colours.bad if badge == "shared state" else colours.accent
            painter.setPen(Qt.PenStyle.NoPen)
            painter.setBrush(theme.mixed(colours.base, tone, 0.16))
            painter.drawRoundedRect(pill, 7, 7)
            painter.setPen(tone)
            self._text(painter, self._small, pill, _CENTRE, badge)
            left = pill.right() + 3

    def _result(self, painter: QPainter, box: QRectF, card: Card, is_vertical: bool) -> None:
        if not card.result:
            return
        text, width = self._small.fit(card.result, box.width() if is_vertical else LABEL_WIDTH - 6)
        area = QRectF(0, 0, width + 6, LABEL_HEIGHT - 2)
        centre = (box.center().x(), box.bottom() + STEM + area.height() / 2)
        area.moveCenter(
            QPointF(*centre) if is_vertical else QPointF(box.right() + STEM + LABEL_WIDTH / 2, box.center().y())
        )
        painter.fillRect(area, self._colours.canvas)
        painter.setPen(self._colours.faint)
        self._text(painter, self._small, area, _CENTRE, text)

    @staticmethod
    def _text(painter: QPainter, face: _Typeface, area: QRectF, alignment: Qt.AlignmentFlag, text: str) -> float:
        shortened, width = face.fit(text, area.width())
        painter.setFont(face.font)
        painter.drawText(area, alignment | Qt.TextFlag.TextDontClip, shortened)
        return width

    def _highlights(self, painter: QPainter, geometry: Geometry, look: Look, nodes: Array, zoom: float) -> None:
        painter.setBrush(Qt.BrushStyle.NoBrush)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing, False)
        gap = max(4, 2 / zoom)
        matches = np.intersect1d(look.matches, nodes, assume_unique=True)
        painter.setPen(_cosmetic(theme.ZEROS, 2 if len(matches) < _MOST_CARDS else 1))
        for node in matches[:: len(matches) // _MOST_OUTLINES + 1].tolist():
            painter.drawRect(geometry.rect(node).adjusted(-gap, -gap, gap, gap))
        if look.selected is None or not geometry.node_sides[look.selected] & look.sides:
            return
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setPen(_cosmetic(self._colours.accent, 2.5))
        painter.drawRoundedRect(geometry.rect(look.selected).adjusted(-gap, -gap, gap, gap), 8, 8)


def _cosmetic(colour: QColor, width: float) -> QPen:
    pen = QPen(colour, width)
    pen.setCosmetic(True)
    return pen


def _curve(line: QLineF, is_vertical: bool) -> QPainterPath:
    start, end = line.p1(), line.p2()
    pull = QPointF(0, line.dy() * 0.6) if is_vertical else QPointF(line.dx() * 0.6, 0)
    path = QPainterPath(start)
    if line.dx() and line.dy():
        path.cubicTo(start + pull, end - pull, end)
    else:
        path.lineTo(end)
    return path


def _arrow(tip: QPointF, is_vertical: bool) -> QPolygonF:
    wings = ((-3.5, -6), (3.5, -6)) if is_vertical else ((-6, -3.5), (-6, 3.5))
    return QPolygonF([tip, *(tip + QPointF(*wing) for wing in wings)])
