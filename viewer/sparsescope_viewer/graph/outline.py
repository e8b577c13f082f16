"""Every op, input and output of one subgraph and the links between them, before and after in one."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from string import digits

from sparsescope.analysis.diff import Change
from sparsescope.analysis.names import names_of
from sparsescope.analysis.names.tree import Path, common_path
from sparsescope.model import Model, Tensor, ops
from sparsescope.model.weights import weights_of
from sparsescope.progress import checkpoint
from sparsescope.text import dims, printable, shorten
from sparsescope_viewer.graph.cards import Card, op_card, op_title, terminal_card
from sparsescope_viewer.graph.layering import Link
from sparsescope_viewer.state.scene import Scene, Side

BEFORE, AFTER = 0, 1
# A set of sides has a bit for each.
BOTH = 1 << BEFORE | 1 << AFTER
_FEWEST_IN_SERIES = 5
_NO_DIGITS = str.maketrans("", "", digits)


@dataclass(slots=True, eq=False)
class Item:
    """An op, or a tensor whose `role` is Input, Output or State. The key is its id, inverted for an output."""

    key: int
    name: str
    module: Path = ()
    op: int | None = None
    tensor: int | None = None
    role: str = ""
    sides: int = 0


class Outline:
    """Links join the keys of items, and map to the sides that have them."""

    def __init__(self, scene: Scene, subgraph: int, *, is_folded: bool) -> None:
        self.scene, self.subgraph, self.is_folded = scene, subgraph, is_folded
        self.items: dict[int, Item] = {}
        self.links: dict[Link, int] = {}
        # For an op, those that prepare its constants and are not shown.
        self.folded: dict[int, set[int]] = defaultdict(set)
        self._shared_state: dict[Model, set[int]] = {}
        # What the signature calls its inputs and outputs, by their key.
        self._ports: dict[int, str] = {}
        if scene.after is scene.before:
            self._add(scene.before.model, BOTH)
        else:
            self._add(scene.before.model, 1 << BEFORE)
            self._add(scene.after.model, 1 << AFTER)
        self.sources: dict[int, list[int]] = {key: [] for key in self.items}
        self.targets: dict[int, list[int]] = {key: [] for key in self.items}
        for source, target in self.links:
            self.sources[target].append(source)
            self.targets[source].append(target)
        self._move_series_into_modules()

    def side(self, number: int) -> Side:
        return self.scene.after if number == AFTER else self.scene.before

    def side_with(self, item: Item, preferred: int) -> Side:
        return self.side(preferred if item.sides >> preferred & 1 else 1 - preferred)

    def card(self, item: Item, preferred: int) -> Card:
        side = self.side_with(item, preferred)
        if item.op is not None:
            return op_card(side, side.model.ops[item.op], self._shared_state[side.model], is_folded=self.is_folded)
        assert item.tensor is not None
        return terminal_card(item.name, side.model.tensors[item.tensor], item.role)

    def texts(self, item: Item, preferred: int) -> list[str]:
        """Its layer name and type, and the raw names and types of its tensors."""
        model = self.side_with(item, preferred).model
        if item.op is None:
            return [f"{item.role} {item.name}", *_tensor_texts(model, [item.tensor])]
        return op_texts(model, item.op)

    def change_of(self, item: Item) -> Change | None:
        if item.sides != BOTH:
            return "added" if item.sides >> AFTER else "removed"
        return None if item.op is None else self.scene.diff.ops.get(item.op)

    def connected(self, keys: Sequence[int]) -> set[int]:
        """These items, all that feed them, and all that they feed."""
        return _reachable(keys, self.sources) | _reachable(keys, self.targets)

    def _add(self, model: Model, sides: int) -> None:
        if self.subgraph >= len(model.subgraphs):
            return
        graph, names = model.subgraphs[self.subgraph], names_of(model)
        shared = self._shared_state[model] = {t for t, users in ops.state_users(model).items() if len(users) > 1}
        for signature in (each for each in model.signatures if each.subgraph == self.subgraph):
            self._ports |= {tensor: printable(name) for name, tensor in signature.inputs if name}
            self._ports |= {~tensor: printable(name) for name, tensor in signature.outputs if name}
        hidden = self._fold(model) if self.is_folded else set()
        makers = {tensor: self._terminal(model.tensors[tensor], "Input", sides) for tensor in graph.inputs}
        for state in graph.tensors if shared else ():
            if state.id in shared and state.id not in makers and state.id not in model.producers:
                makers[state.id] = self._terminal(state, "State", sides)
        shown = [op for op in graph.ops if op.id not in hidden]
        for op in shown:
            if op.id not in self.items:
                self.items[op.id] = Item(op.id, names.op(op), names.module_of(op), op.id)
            self.items[op.id].sides |= sides
            for result in op.outputs:
                if result is not None:
                    makers[result] = op.id
        checkpoint()
        readers = [(source, op.id) for op in shown for source in op.inputs if source is not None]
        readers += [(output, self._terminal(model.tensors[output], "Output", sides)) for output in graph.outputs]
        for source, reader in readers:
            if source in makers:
                link = makers[source], reader
                self.links[link] = self.links.get(link, 0) | sides

    def _fold(self, model: Model) -> set[int]:
        hidden: set[int] = set()
        for weight in weights_of(model):
            if weight.chain and weight.uses and not weight.is_exposed:
                self.folded[weight.uses[0].op.id].update(op.id for op in weight.chain)
                hidden.update(op.id for op in weight.chain)
        return hidden

    def _terminal(self, tensor: Tensor, role: str, sides: int) -> int:
        key = ~tensor.id if role == "Output" else tensor.id
        name = shorten(self._ports.get(key, tensor.label), 80)
        self.items.setdefault(key, Item(key, name, tensor=tensor.id, role=role)).sides |= sides
        return key

    def _move_series_into_modules(self) -> None:
        """Numbered inputs and outputs, such as each block's cache, are shown with the ops that use them."""
        series = {item: (item.role, item.name.translate(_NO_DIGITS)) for item in self.items.values() if item.role}
        lengths = Counter(series.values())
        for item, stem in series.items():
            neighbours = (self.items[key] for key in self.sources[item.key] + self.targets[item.key])
            modules = [other.module for other in neighbours if not other.role]
            if modules and lengths[stem] >= _FEWEST_IN_SERIES:
                item.module = reduce(common_path, modules)


def op_texts(model: Model, op_id: int) -> list[str]:
    checkpoint()
    op, weights = model.ops[op_id], weights_of(model)
    constants = [weight.id for slot in range(len(op.inputs)) if (weight := weights.of(op, slot))]
    tensors = _tensor_texts(model, [*op.outputs, *constants])
    return [names_of(model).op(op), f"{op_title(op)}, {model.op_label(op)}", *tensors]


def _tensor_texts(model: Model, ids: list[int | None]) -> list[str]:
    tensors = (model.tensors[tensor] for tensor in ids if tensor is not None)
    return [f"{tensor.label} {tensor.dtype} {dims(tensor.dynamic_shape)}" for tensor in tensors]


def _reachable(starts: Sequence[int], neighbours: dict[int, list[int]]) -> set[int]:
    seen, pending = set(starts), list(starts)
    while pending:
        for key in neighbours[pending.pop()]:
            if key not in seen:
                seen.add(key)
                pending.append(key)
    return seen
