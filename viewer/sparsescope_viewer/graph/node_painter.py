"""Paints one node: as a card from near by, as its name from afar, or as the frame of an open group."""

import re

from PySide6.QtCore import QLineF, QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPen, QTransform

from sparsescope.text import percent, size
from sparsescope_viewer.graph.cards import GROUP, Card, Row
from sparsescope_viewer.graph.geometry import Geometry
from sparsescope_viewer.graph.look import Look
from sparsescope_viewer.graph.placing import (
    BADGES,
    BAR,
    FRAME_HEADER,
    LABEL_HEIGHT,
    LABEL_WIDTH,
    PILL,
    ROW,
    STEM,
    header_height,
)
from sparsescope_viewer.graph.typeface import CENTRE, LEFT, RIGHT, Typeface
from sparsescope_viewer.widgets import theme

_PADDING, _SIGN, _TAG_LINE = 8, 14, 12
# Rounding alone leaves a few in a hundred.
_NOTABLE_ZEROS = 0.05
# From afar there is no room for it.
_BATCH_OF_IMAGES = re.compile(r"^[1?]×(?=[^×]+×[^×]+×[^×]+$)")
_CHANGE_MARKS = {"added": "+ ", "removed": "− ", "changed": "Δ "}


def row_rects(box: QRectF, card: Card) -> list[tuple[Row, QRectF]]:
    found, top = [], box.top() + header_height(card) + 2
    for row in card.rows:
        height = ROW if row.zeros is None else ROW + BAR
        found.append((row, QRectF(box.left() + 1, top, box.width() - 2, height)))
        top += height
    return found


class NodePainter:
    """A `box` is in the painter's own units."""

    def __init__(self) -> None:
        self._title, self._tag = Typeface(theme.font(12, bold=True)), Typeface(theme.font(10, bold=True))
        self._body, self._small = Typeface(theme.font(11)), Typeface(theme.font(10))
        self._tiny = Typeface(theme.font(9), Qt.TextElideMode.ElideLeft)
        # Names that are cut short mostly differ at the end.
        self._tail = Typeface(theme.font(10), Qt.TextElideMode.ElideLeft)
        self.follow_theme()

    def follow_theme(self) -> None:
        self._colours = theme.current()

    def frame(
        self, painter: QPainter, geometry: Geometry, look: Look, node: int, to_box: QTransform, seen: QRectF
    ) -> None:
        """Its title slides along the header to stay in the part of the graph that is `seen`."""
        box, seen, zoom = to_box.mapRect(geometry.rect(node)), to_box.mapRect(seen), to_box.m11()
        card, colour, name = _appearance(geometry, look, node)
        header = QRectF(box.left(), box.top(), box.width(), FRAME_HEADER * zoom)
        painter.setPen(QPen(theme.mixed(self._colours.edge, colour, 0.6), 1))
        painter.setBrush(QColor(colour.red(), colour.green(), colour.blue(), 20))
        painter.drawRoundedRect(box, 6 * zoom, 6 * zoom)
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(theme.mixed(self._colours.base, colour, 0.3))
        painter.drawRoundedRect(header.adjusted(0.5, 0.5, -0.5, 0), 6 * zoom, 6 * zoom)
        painter.setPen(self._colours.text)
        line = header.intersected(QRectF(seen.left(), header.top(), seen.width(), header.height()))
        line.adjust(_PADDING * zoom, 0, -_PADDING * zoom, 0)
        if line.width() < 2 * _SIGN:
            return
        self._sign(painter, QPointF(line.left() + 5, line.center().y()), is_open=True)
        line.setLeft(line.left() + _SIGN + 2)
        line.setLeft(line.left() + (self._title if zoom == 1 else self._tag).draw(painter, line, LEFT, name) + _PADDING)
        totals = [look.colouring.notes[node], *_totals(card)]
        self._as_many_as_fit(painter, line, RIGHT, list(dict.fromkeys(filter(None, totals))))

    def tag(self, painter: QPainter, geometry: Geometry, look: Look, node: int, box: QRectF) -> None:
        """The name at a size that can be read, and below it as much as there is room for."""
        card, colour, name = _appearance(geometry, look, node)
        radius = min(box.height() / 2, 9) if card.is_terminal else 3
        self._shape(painter, box, card, colour, radius, 2.5)
        if card.zeros and card.zeros >= _NOTABLE_ZEROS and box.height() > _TAG_LINE:
            painter.fillRect(
                QRectF(box.left() + 1, box.bottom() - 1.5, (box.width() - 2) * card.zeros, 2.5), theme.ZEROS
            )
        # Two lines may fill it, but more leave a margin.
        width, room = box.width() - 4, int(max(1, min(2, box.height() // _TAG_LINE), (box.height() - 5) // _TAG_LINE))
        face = self._tag if self._tag.fits(name, width) else self._tail
        names = [name] if room == 1 or face.fits(name, width) else face.in_two(name)
        note = look.colouring.notes[node]
        shapes = [row.name for row in card.rows if row.zeros is not None][:1]
        fused = f"{card.title} + {card.note}"
        title = fused if card.note and self._small.fits(fused, width) else card.title
        details = [note, *_totals(card)] if card.family == GROUP else [note, title, *shapes, *_totals(card)[1:]]
        details = [text for text in dict.fromkeys(details) if text and text != card.name]
        count = min(room, len(names) + len(details))
        line = QRectF(box.left() + 2, box.center().y() - count * _TAG_LINE / 2, width, _TAG_LINE)
        painter.setPen(theme.ink_on(colour))
        for text in names:
            face.draw(painter, line, CENTRE, text)
            line.translate(0, _TAG_LINE)
        for left in range(count - len(names), 0, -1):
            used = self._as_many_as_fit(painter, line, CENTRE, details[: len(details) - left + 1])
            if not used and card.family != GROUP:  # part of a long op type says more than an empty line
                self._small.draw(painter, line, CENTRE, details[0])
            details = details[max(1, used) :]
            line.translate(0, _TAG_LINE)

    def result_below(self, painter: QPainter, card: Card, box: QRectF) -> None:
        """The shape of a tag's result, beside the wire that carries it."""
        painter.setPen(self._colours.faint)
        area = QRectF(box.center().x() + 4, box.bottom() + 2, box.width() * 0.58, _TAG_LINE - 1)
        shape = card.result.partition(" ")[0] if card.is_terminal else card.result.partition(",")[0]
        self._tiny.draw(painter, area, LEFT, _BATCH_OF_IMAGES.sub("", shape))

    def _as_many_as_fit(self, painter: QPainter, line: QRectF, alignment: Qt.AlignmentFlag, texts: list[str]) -> int:
        for count in range(len(texts), 0, -1):
            if self._small.fits(text := " · ".join(texts[:count]), round(line.width(), 1)):
                self._small.draw(painter, line, alignment, text)
                return count
        return 0

    def card(self, painter: QPainter, geometry: Geometry, look: Look, node: int) -> None:
        colours, box = self._colours, geometry.rect(node)
        card, colour, name = _appearance(geometry, look, node)
        radius, header = PILL / 2 if card.is_terminal else 5, header_height(card)
        self._shape(painter, box, card, colour, radius, 4)
        if box.height() > header:
            painter.fillRect(box.adjusted(1, header, -1, -3), colours.base)
        painter.setPen(theme.ink_on(colour))
        lines = QRectF(box.left() + _PADDING, box.top(), box.width() - 2 * _PADDING, header)
        if card.is_terminal:
            self._title.draw(painter, lines, CENTRE, name)
        else:
            self._header(painter, lines, card, name, look.colouring.notes[node] or card.note)
        for row, area in row_rects(box, card):
            self._row(painter, row, area, row.tensor is not None and row.tensor == look.selected_tensor)
        self._badges(painter, box, card)
        self._result(painter, box, card, geometry.is_vertical)

    def _shape(self, painter: QPainter, box: QRectF, card: Card, colour: QColor, radius: float, depth: float) -> None:
        painter.setPen(Qt.PenStyle.NoPen)
        if card.family == GROUP:  # a second card behind it says that there is more inside
            painter.setBrush(theme.mixed(self._colours.canvas, colour, 0.45))
            painter.drawRoundedRect(box.translated(depth, depth), radius, radius)
        painter.setBrush(colour)
        painter.drawRoundedRect(box, radius, radius)

    def _header(self, painter: QPainter, area: QRectF, card: Card, name: str, note: str) -> None:
        first, second = (QRectF(area.left(), area.top() + top, area.width(), 16) for top in (3, 19))
        if card.family == GROUP:
            self._sign(painter, QPointF(first.left() + 5, first.center().y() + 1), is_open=False)
            first.setLeft(first.left() + _SIGN + 2)
        (self._title if self._title.fits(name, first.width()) else self._tag).draw(painter, first, LEFT, name)
        taken = self._body.draw(painter, second, RIGHT, note) + 4 if note else 0
        self._body.draw(painter, second.adjusted(0, 0, -taken, 0), LEFT, card.title)

    @staticmethod
    def _sign(painter: QPainter, centre: QPointF, *, is_open: bool) -> None:
        painter.setBrush(Qt.BrushStyle.NoBrush)
        painter.drawRoundedRect(QRectF(centre.x() - 5, centre.y() - 5, 10, 10), 2, 2)
        for arm in (QPointF(2.5, 0),) if is_open else (QPointF(2.5, 0), QPointF(0, 2.5)):
            painter.drawLine(QLineF(centre - arm, centre + arm))

    def finding(self, painter: QPainter, box: QRectF, severity: str, diameter: float) -> None:
        colours = self._colours
        spot = QRectF(box.right() - diameter * 0.6, box.top() - diameter * 0.4, diameter, diameter)
        tone = {"error": colours.bad, "warning": colours.warning}.get(severity, colours.accent)
        painter.setPen(QPen(colours.canvas, 1.5))
        painter.setBrush(tone)
        painter.drawEllipse(spot)
        if diameter > _TAG_LINE:
            painter.setPen(theme.ink_on(tone))
            self._title.draw(painter, spot, CENTRE, "i" if severity == "advice" else "!")

    def _row(self, painter: QPainter, row: Row, area: QRectF, is_selected: bool) -> None:
        colours = self._colours
        if is_selected:
            painter.fillRect(area, theme.mixed(colours.base, colours.accent, 0.16))
        line = QRectF(area.left() + _PADDING - 1, area.top(), area.width() - 2 * _PADDING + 2, ROW)
        painter.setPen(colours.text)
        taken = self._body.draw(painter, line.adjusted(48, 0, 0, 0), RIGHT, row.text) if row.text else 0
        if row.zeros is None:
            painter.setPen(colours.faint)
        self._body.draw(painter, line.adjusted(0, 0, -taken - 4, 0), LEFT, row.name)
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
            self._small.draw(painter, pill, CENTRE, badge)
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
        self._small.draw(painter, area, CENTRE, text)


def _appearance(geometry: Geometry, look: Look, place: int) -> tuple[Card, QColor, str]:
    node = geometry.diagram.nodes[place]
    card, mark = node.card_on(look.side), _CHANGE_MARKS.get(node.change or "", "") if look.marks_changes else ""
    return card, look.colouring.palette[look.colouring.shades[place]], mark + card.name


def _totals(card: Card) -> list[str]:
    """Its bytes, and its zeros if it has any to speak of."""
    zeros = f"{percent(card.zeros)} zeros" if card.zeros and card.zeros >= _NOTABLE_ZEROS else ""
    return [size(card.bytes), zeros] if card.bytes else []
