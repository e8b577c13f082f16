"""What is drawn while some groups are open: nodes, a level for each open group, and the wires on each."""

from collections import defaultdict
from collections.abc import Set
from dataclasses import dataclass, field
from typing import NamedTuple

from sparsescope.analysis.diff import Change
from sparsescope.progress import checkpoint
from sparsescope.text import shorten
from sparsescope_viewer.graph.cards import BADGE_HELP, Card, Row, group_card, result_text
from sparsescope_viewer.graph.groups import Group, GroupKey, Member, items_of
from sparsescope_viewer.graph.layering import Link, Shape, grids_of, stubs_among
from sparsescope_viewer.graph.outline import AFTER, BEFORE, Item, Outline
from sparsescope_viewer.graph.sugiyama import Grid

Key = int | GroupKey
_MOST_NAMED_STUBS = 3


@dataclass(slots=True, eq=False)
class Node:
    """An item or a group, with a card on each side that has it. An open group is a frame around its `level`."""

    member: Member
    cards: list[Card | None]
    change: Change | None
    # The node of the open group that it is in.
    parent: int | None
    level: "Level | None" = None

    @property
    def is_group(self) -> bool:
        return isinstance(self.member, Group)

    def card_on(self, side: int) -> Card:
        """Its card on a side, or on the other if that side lacks the node."""
        card = self.cards[side] or self.cards[1 - side]
        assert card is not None
        return card


class Wire(NamedTuple):
    """One drawn edge, between two numbers of a level. It stands for `links` between items."""

    source: int
    target: int
    links: list[Link]


@dataclass(eq=False)
class Level:
    """The members of an open group, as places in the diagram's nodes.

    Wires go by a member's position in `nodes`. Two more numbers may follow those: `entry`, where wires come in
    through the frame, and `exit`, where they leave.
    """

    nodes: list[int] = field(default_factory=list)
    wires: list[Wire] = field(default_factory=list)
    entry: int | None = None
    exit: int | None = None
    grid: Grid = field(default_factory=lambda: Grid({}, {}))

    @property
    def count(self) -> int:
        return len(self.nodes) + (self.entry is not None) + (self.exit is not None)


class Diagram:
    """Nodes go by their place in `nodes`, in which a frame comes before what it holds."""

    def __init__(self, outline: Outline, root: Group, opened: Set[GroupKey]) -> None:
        self.outline, self.root = outline, root
        self.nodes: list[Node] = []
        # By the key of a group that is drawn, or of any item: its node, or the closed group that hides it.
        self.places: dict[Key, int] = {}
        # Links between nodes that are named on both and not drawn.
        self.stubs: set[Link] = set()
        self._opened = opened
        self._undrawn: list[Link] = []
        self.top = self._level(root, None, list(outline.links))
        levels = [self.top, *(node.level for node in self.nodes if node.level)]
        checkpoint("Laying out the graph")
        shapes = [Shape(level.count, tuple((wire.source, wire.target) for wire in level.wires)) for level in levels]
        for level, grid in zip(levels, grids_of(shapes), strict=True):
            level.grid = grid
        self._label_stubs()

    @property
    def opened(self) -> set[GroupKey]:
        return {node.member.key for node in self.nodes if node.level and isinstance(node.member, Group)}

    def shows(self, key: Key) -> bool:
        """Whether it has a node of its own."""
        return key in self.places and self.nodes[self.places[key]].member.key == key

    def neighbours(self, node: int, *, is_onward: bool) -> list[int]:
        links = self.outline.targets if is_onward else self.outline.sources
        keys = {other for item in items_of(self.nodes[node].member) for other in links[item.key]}
        return sorted({self.places[key] for key in keys} - {node})

    def describe(self, node: int, side: int) -> str:
        member, card = self.nodes[node].member, self.nodes[node].card_on(side)
        if isinstance(member, Group):
            totals = [card.title, *(f"{row.name} {row.text}".strip() for row in card.rows)]
            return "\n".join([member.name, *totals, "Click to close" if self.nodes[node].level else "Click to open"])
        badges = [
            f"{badge}: {BADGE_HELP.get(badge, 'stored so, and dequantized at run time')}" for badge in card.badges
        ]
        return "\n".join([shorten(text, 400) for text in self.outline.texts(member, side)[:8]] + badges)

    def _level(self, group: Group, frame: int | None, links: list[Link]) -> Level:
        """`links` are those that are drawn and have an end in the group."""
        owners, count = group.owners, len(group.members)
        outside = -1
        joined: dict[Link, list[Link]] = defaultdict(list)
        for link in links:
            joined[owners.get(link[0], outside), owners.get(link[1], outside)].append(link)
        stubs = stubs_among(count, {ends for ends in joined if ends[0] != ends[1] and outside not in ends})
        level = Level()
        # Every member of a parallel group would be wired to both ends, which says nothing.
        if not group.is_parallel:
            level.entry = count if any(source == outside for source, _ in joined) else None
            level.exit = count + (level.entry is not None) if any(target == outside for _, target in joined) else None
        passed_on: dict[int, list[Link]] = defaultdict(list)
        for (source, target), carried in sorted(joined.items()):
            if (source, target) in stubs:
                self._undrawn += carried
                continue
            for end in {source, target}:
                passed_on[end] += carried
            start, finish = level.entry if source == outside else source, level.exit if target == outside else target
            if start is not None and finish is not None and start != finish:
                level.wires.append(Wire(start, finish, carried))
        for number, member in enumerate(group.members):
            level.nodes.append(self._add(member, group.name_of(member), frame, passed_on[number]))
        return level

    def _add(self, member: Member, name: str, frame: int | None, links: list[Link]) -> int:
        checkpoint()
        place = self.places[member.key] = len(self.nodes)
        after = self._card(member, name, AFTER)
        is_compared = self.outline.scene.before is not self.outline.scene.after
        cards = [self._card(member, name, BEFORE) if is_compared else after, after]
        node = Node(member, cards, self._change(member) if is_compared else None, frame)
        self.nodes.append(node)
        if isinstance(member, Group) and member.key in self._opened:
            node.level = self._level(member, place, links)
        else:
            self.places.update((item.key, place) for item in items_of(member))
        return place

    def _card(self, member: Member, name: str, number: int) -> Card | None:
        items = [item for item in items_of(member) if item.sides >> number & 1]
        if not items:
            return None
        if isinstance(member, Item):
            return self.outline.card(member, number)._replace(name=name)
        side, ops = self.outline.side(number), [item.op for item in items if item.op is not None]
        return group_card(side, ops, self._result(member, items, number), len(items))._replace(name=name)

    def _result(self, group: Group, items: list[Item], number: int) -> str:
        """The shape that a group hands on, if there is only one."""
        keys, side = {item.key for item in group.items}, self.outline.side(number)
        leaving = [
            item.op for item in items if item.op is not None and not keys.issuperset(self.outline.targets[item.key])
        ]
        shapes = {result_text(side, side.model.ops[op]) for op in leaving}
        return shapes.pop() if len(shapes) == 1 else ""

    def _change(self, member: Member) -> Change | None:
        changes = {self.outline.change_of(item) for item in items_of(member)}
        return changes.pop() if len(changes) == 1 else "changed"

    def _label_stubs(self) -> None:
        sides: dict[Link, int] = defaultdict(int)
        for source, target in self._undrawn:
            sides[self.places[source], self.places[target]] |= self.outline.links[source, target]
        self.stubs = set(sides)
        for side in (BEFORE, AFTER):
            arriving: dict[int, list[str]] = defaultdict(list)
            leaving: dict[int, int] = defaultdict(int)
            for source, target in sorted(link for link in sides if sides[link] >> side & 1):
                arriving[target].append(self.nodes[source].card_on(side).name)
                leaving[source] += 1
            for number in arriving.keys() | leaving.keys():
                if card := self.nodes[number].cards[side]:
                    rows = (*card.rows, *_stub_rows(arriving[number], leaving[number]))
                    self.nodes[number].cards[side] = card._replace(rows=rows)


def _stub_rows(sources: list[str], readers: int) -> list[Row]:
    named = ", ".join(sources) if len(sources) <= _MOST_NAMED_STUBS else f"{len(sources)} far inputs"
    rows = [Row(f"↳ {named}", "")] if sources else []
    return [*rows, Row(f"→ {readers} far {'reader' if readers == 1 else 'readers'}", "")] if readers else rows
