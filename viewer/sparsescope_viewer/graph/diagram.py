"""The nodes and edges of one subgraph, before and after, in one layout so that both views line up."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from sparsescope.analysis.diff import Change
from sparsescope.model import Model, Op, ops
from sparsescope.model.weights import weights_of
from sparsescope.progress import checkpoint
from sparsescope.text import dims, shorten
from sparsescope_viewer.graph import layering
from sparsescope_viewer.graph.cards import BADGE_HELP, Card, Row, op_card, terminal_card, title_of
from sparsescope_viewer.graph.layering import Link
from sparsescope_viewer.graph.sugiyama import Grid
from sparsescope_viewer.state.scene import Scene, Side

BEFORE, AFTER = 0, 1
_MOST_STUB_ROWS = 3


@dataclass(slots=True)
class Node:
    """An op, or a tensor that is an input, an output or shared state. It has a card on each side that has it."""

    key: int
    op: int | None
    tensor: int | None
    cards: list[Card | None] = field(default_factory=lambda: [None, None])
    change: Change | None = None

    def card_on(self, side: int) -> Card:
        """Its card on a side, or on the other if that side lacks the node."""
        card = self.cards[side] or self.cards[1 - side]
        assert card is not None
        return card


class Diagram(NamedTuple):
    """Links join places in `nodes`, and map to a bit for each side that has them."""

    scene: Scene
    subgraph: int
    nodes: list[Node]
    places: dict[int, int]
    links: dict[Link, int]
    stubs: set[Link]
    grid: Grid
    sources: dict[int, list[int]]
    targets: dict[int, list[int]]

    def names(self, node: int, side: int) -> list[str]:
        """The node's type, and the names and types of its tensors."""
        found = self.nodes[node]
        model = (self.scene.before, self.scene.after)[side if found.cards[side] else 1 - side].model
        if found.op is not None:
            return op_names(model, model.ops[found.op])
        return [found.card_on(side).family, *_tensor_names(model, [found.tensor])]

    def describe(self, node: int, side: int) -> str:
        badges = [
            f"{badge}: {BADGE_HELP.get(badge, 'stored so, and dequantized at run time')}"
            for badge in self.nodes[node].card_on(side).badges
        ]
        return "\n".join([shorten(name, 120) for name in self.names(node, side)[:8]] + badges)

    def first_node(self) -> int:
        """Where a reader would start: the highest input that is used, or else the highest node."""

        def lateness(node: int) -> tuple[bool, bool, int]:
            return node not in self.targets, self.nodes[node].card_on(AFTER).family != "Input", self.grid.nodes[node][0]

        return min(range(len(self.nodes)), key=lateness)

    def reachable(self, start: int, neighbours: dict[int, list[int]]) -> set[int]:
        seen, pending = {start}, [start]
        while pending:
            for node in neighbours.get(pending.pop(), ()):
                if node not in seen:
                    seen.add(node)
                    pending.append(node)
        return seen


def op_names(model: Model, op: Op) -> list[str]:
    checkpoint()
    constants = [weight.id for slot in range(len(op.inputs)) if (weight := weights_of(model).of(op, slot))]
    return [f"{title_of(op.kind)}, {model.op_label(op)}", *_tensor_names(model, [*op.outputs, *constants])]


def _tensor_names(model: Model, ids: list[int | None]) -> list[str]:
    tensors = (model.tensors[tensor] for tensor in ids if tensor is not None)
    return [f"{tensor.label} {tensor.dtype} {dims(tensor.dynamic_shape)}" for tensor in tensors]


def build(scene: Scene, subgraph: int, *, is_folded: bool) -> Diagram:
    builder = _Builder(subgraph, is_folded)
    if scene.after is scene.before:
        builder.add(scene.before, (BEFORE, AFTER))
    else:
        builder.add(scene.before, (BEFORE,))
        builder.add(scene.after, (AFTER,))
    nodes, links = builder.nodes, builder.links
    for node in nodes:
        is_in_both = all(node.cards)
        changed = scene.diff.ops.get(node.op) if node.op is not None else None
        node.change = changed if is_in_both else "added" if node.cards[AFTER] else "removed"
    checkpoint("Laying out the graph")
    stubs = layering.stubs_among(set(links), layering.ranks_of(len(nodes), set(links)))
    _label_stubs(nodes, stubs, links)
    grid = layering.grid_of(len(nodes), tuple(sorted(links.keys() - stubs)))
    sources: dict[int, list[int]] = defaultdict(list)
    targets: dict[int, list[int]] = defaultdict(list)
    for source, target in links:
        sources[target].append(source)
        targets[source].append(target)
    return Diagram(scene, subgraph, nodes, builder.places, links, stubs, grid, dict(sources), dict(targets))


def _label_stubs(nodes: list[Node], stubs: set[Link], links: dict[Link, int]) -> None:
    """A link that is not drawn is named on both of its nodes."""
    for side in (BEFORE, AFTER):
        arriving: dict[int, list[Row]] = defaultdict(list)
        leaving: dict[int, int] = defaultdict(int)
        for source, target in sorted(stubs):
            if links[source, target] >> side & 1 and (card := nodes[source].cards[side]):
                arriving[target].append(Row(f"↳ {card.title}", card.result.partition(" ")[0]))
                leaving[source] += 1
        for number in arriving.keys() | leaving.keys():
            rows = arriving[number]
            if len(rows) > _MOST_STUB_ROWS:
                rows = [Row(f"↳ {len(rows)} far inputs", "")]
            if leaving[number]:
                rows = [*rows, Row(f"→ {leaving[number]} far {'reader' if leaving[number] == 1 else 'readers'}", "")]
            if card := nodes[number].cards[side]:
                nodes[number].cards[side] = card._replace(rows=(*card.rows, *rows))


class _Builder:
    def __init__(self, subgraph: int, is_folded: bool) -> None:
        self.nodes: list[Node] = []
        self.places: dict[int, int] = {}
        self.links: dict[Link, int] = {}
        self._subgraph, self._is_folded = subgraph, is_folded

    def add(self, side: Side, sides: tuple[int, ...]) -> None:
        model = side.model
        if self._subgraph >= len(model.subgraphs):
            return
        graph, bits = model.subgraphs[self._subgraph], sum(1 << number for number in sides)
        shared = {tensor for tensor, users in ops.state_users(model).items() if len(users) > 1}
        folded = {
            op.id
            for weight in (weights_of(model) if self._is_folded else ())
            if weight.uses and not weight.is_exposed
            for op in weight.chain
        }
        makers = {t: self._node(t, None, t, terminal_card(model.tensors[t], "Input"), sides) for t in graph.inputs}
        for tensor in graph.tensors:
            if tensor.id in shared and tensor.id not in makers and tensor.id not in model.producers:
                makers[tensor.id] = self._node(tensor.id, None, tensor.id, terminal_card(tensor, "State"), sides)
        shown = [op for op in graph.ops if op.id not in folded]
        for op in shown:
            checkpoint()
            place = self._node(op.id, op.id, None, op_card(side, op, shared, is_folded=self._is_folded), sides)
            for result in op.outputs:
                if result is not None:
                    makers[result] = place
        readers = [(source, self.places[op.id]) for op in shown for source in op.inputs if source is not None]
        for output in graph.outputs:
            readers.append(
                (output, self._node(~output, None, output, terminal_card(model.tensors[output], "Output"), sides))
            )
        for source, reader in readers:
            if source in makers:
                link = makers[source], reader
                self.links[link] = self.links.get(link, 0) | bits

    def _node(self, key: int, op: int | None, tensor: int | None, card: Card, sides: tuple[int, ...]) -> int:
        if key not in self.places:
            self.places[key] = len(self.nodes)
            self.nodes.append(Node(key, op, tensor))
        for side in sides:
            self.nodes[self.places[key]].cards[side] = card
        return self.places[key]
