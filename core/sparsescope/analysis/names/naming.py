"""Gives each op and weight of a model its name and module."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping

from sparsescope.analysis.names import operands, scopes
from sparsescope.analysis.names.blocks import residual_blocks
from sparsescope.analysis.names.raw import Piece
from sparsescope.analysis.names.spelling import LONGEST, Register, kind_word
from sparsescope.analysis.names.tree import Path, common_path
from sparsescope.model import Model, Op
from sparsescope.model.kinds import called_subgraphs, kind_of
from sparsescope.model.weights import Weight, weights_of

_ROOM_FOR_LAYERS = LONGEST - len("/bias")
_DEEPEST = 24


class Naming:
    """Call `read_raw_names` or `keep`, and then `name_the_rest`. Results are by the id of the op or tensor."""

    def __init__(self, model: Model) -> None:
        self.names: dict[int, str] = {}
        self.modules: dict[int, Path] = {}
        self._model = model
        self._weights = weights_of(model)
        self._op_names, self._weight_names = Register(), Register()
        # Ops that only prepare a constant are named after it, and so come last.
        preparing = {op.id for weight in self._weights if weight.uses for op in weight.chain}
        self._graphs = [[op for op in graph.ops if op.id not in preparing] for graph in model.subgraphs]
        self._layers = {op.id for ops in self._graphs for op in ops if operands.is_layer(self._weights, op)}
        self._callers: dict[int, tuple[Op, str]] = {}
        calling = {op.kind for op in {op.kind: op for op in model.ops.values()}.values() if kind_of(op).calls}
        for op in model.ops.values():
            for role, number in called_subgraphs(op) if op.kind in calling else ():
                self._callers.setdefault(number, (op, role))
        self._leaves: dict[int, str] = {}

    def keep(self, names: Mapping[int, str], modules: Mapping[int, Path], first_new_id: int) -> None:
        """Takes over what an earlier model called the ops and weights that are still here."""
        for items, register in ((self._model.ops, self._op_names), (self._weights.stored, self._weight_names)):
            for item in items:
                if item < first_new_id and item in names:
                    self.names[item] = names[item]
                    register.reserve(names[item], self._model.places[item][0])
                    if item in modules:
                        self.modules[item] = modules[item]
        for number, ops in enumerate(self._graphs):
            for op in ops:
                if op.id not in self.names and op.id not in self._layers:
                    self._name_after_neighbour(op, number)

    def _name_after_neighbour(self, op: Op, subgraph: int) -> None:
        """An op that a pass added belongs to the one that it follows, or else to the one that it serves."""
        before, after = self._adjacent(op)
        if others := [other for other in before + after if other in self.modules]:
            self.modules[op.id] = self.modules[others[0]]
            self._name(op, f"{self.names[others[0]]}/{kind_word(op)}", subgraph)

    def _adjacent(self, op: Op) -> tuple[list[int], list[int]]:
        """The ids of the ops that make an op's inputs, and of those that read its results."""
        model = self._model
        before = [model.producers[t].id for t in op.inputs if t is not None and t in model.producers]
        after = [reader.id for t in op.outputs if t is not None for reader, _ in model.readers.get(t, ())]
        return before, after

    def read_raw_names(self) -> None:
        found: list[dict[int, Piece]] = []
        for number, ops in enumerate(self._graphs):
            # One body may serve many composites, so the names in it mislead.
            is_body = number in self._callers and self._callers[number][1] == "decomposition"
            found.append({} if is_body else scopes.sources(self._model, ops, self._layers))
        paths = scopes.tidied(Counter(piece.scope for pieces in found for piece in pieces.values()))
        parents = {path[:depth] for path in paths.values() for depth in range(len(path))}
        for number, (ops, pieces) in enumerate(zip(self._graphs, found, strict=True)):
            groups: dict[Path, list[Op]] = defaultdict(list)
            for op in ops:
                if piece := pieces.get(op.id):
                    if path := paths[piece.scope]:
                        groups[path].append(op)
                    if piece.leaf and (not piece.scope or (op.id in self._layers and piece.leaf.islower())):
                        self._leaves[op.id] = piece.leaf
            self._name_groups(groups, parents, number)
            if not groups and number not in self._callers:
                self.modules.update(residual_blocks(self._model, ops, self._layers))

    def _name_groups(self, groups: dict[Path, list[Op]], parents: set[Path], subgraph: int) -> None:
        """The op that a scope exists for takes the scope's name. If it works alone, the scope is no module."""
        others = []
        for path, ops in groups.items():
            layers = [op for op in ops if op.id in self._layers]
            working = [op for op in ops if op.id in self._layers or not operands.only_moves(op)]
            heads = [] if path in parents else layers or working or ops
            head = heads[0] if len(heads) == 1 else None
            module = path[:-1] if head and len(working) <= 1 else path
            prefix = "/".join(path)
            for op in ops:
                self.modules[op.id] = module
                if op is head:
                    self._name(op, prefix, subgraph)
                else:
                    others.append((op, f"{prefix}/{self._leaves.get(op.id) or kind_word(op)}"))
        for op, wanted in others:
            self._name(op, wanted, subgraph)

    def _name(self, op: Op, wanted: str, subgraph: int) -> None:
        room = _ROOM_FOR_LAYERS if op.id in self._layers else LONGEST
        self.names[op.id] = self._op_names.claim(wanted, subgraph, room)

    def name_the_rest(self) -> None:
        for number, ops in enumerate(self._graphs):
            unnamed = [op for op in ops if op.id not in self.names]
            if unnamed:
                self._place_beside_neighbours(ops, self._home(number))
            for op in sorted(unnamed, key=lambda op: op.id not in self._leaves):
                self._name(op, "/".join((*self.modules[op.id], self._leaves.get(op.id) or kind_word(op))), number)
        self._name_weights()
        for weight in self._weights:
            for op in weight.chain:
                if op.id not in self.names:
                    self.modules[op.id] = self.modules.get(weight.uses[0].op.id, ())
                    self._name(op, f"{self.names[weight.id]}/{kind_word(op)}", weight.subgraph)

    def _home(self, subgraph: int) -> Path:
        """The module for a subgraph's unnamed ops, which is below the op that calls it."""
        caller, role = self._callers.get(subgraph, (None, ""))
        if caller is None or caller.id not in self.names:
            return ()
        path = (*self.modules[caller.id], self.names[caller.id].rpartition("/")[2].partition("@")[0])
        return (path if role == "decomposition" else (*path, role))[:_DEEPEST]

    def _place_beside_neighbours(self, ops: list[Op], home: Path) -> None:
        modules = self.modules
        following: dict[int, Path] = {}
        upcoming = home
        for op in reversed(ops):
            following[op.id] = upcoming
            upcoming = modules.get(op.id, upcoming)
        previous = home
        for op in ops:
            if op.id not in modules:
                # A layer, or an op with a name of its own, is no part of the norm before it.
                stands_alone = op.id in self._layers or op.id in self._leaves
                around = [previous, following[op.id]] if stands_alone else self._neighbours(op, previous)
                modules[op.id] = common_path(around[0], around[-1]) if around else home
            previous = modules[op.id]

    def _neighbours(self, op: Op, previous: Path) -> list[Path]:
        """The modules that an op takes its input from and gives its result to. One that only moves data picks one."""
        modules = self.modules
        before, after = self._adjacent(op)
        sources = [modules[other] for other in before if other in modules]
        readers = [modules[other] for other in after if other in modules]
        both = ([previous] if previous in sources else sources[:1]) + readers[:1]
        return both[:1] if operands.only_moves(op) else both

    def _name_weights(self) -> None:
        owners = {
            part.id: (weight, suffix)
            for weight in self._weights
            for part, suffix in ((weight.scales, "scales"), (weight.zero_points, "zero_points"))
            if part
        }
        # Signatures each have a tensor for the weights that they share.
        shared: dict[Hashable, str] = {}
        seen: Counter[Hashable] = Counter()
        for weight in sorted(self._weights, key=lambda weight: weight.id in owners):
            owner, suffix = owners.get(weight.id, (None, ""))
            wanted = f"{self.names.get(owner.id, 'constant')}/{suffix}" if owner else self._wanted(weight)
            tensor = weight.tensor
            # Small constants are often equal by chance, so those must have the same place too.
            same = (tensor.buffer, tensor.shape, len(tensor.shape) > 1 or wanted.replace(f"@{weight.subgraph}", ""))
            key = (same, seen[same, weight.subgraph])
            seen[same, weight.subgraph] += 1
            if weight.id not in self.names:
                self.names[weight.id] = shared.get(key) or self._weight_names.claim(wanted, weight.subgraph)
            shared.setdefault(key, self.names[weight.id])

    def _wanted(self, weight: Weight) -> str:
        if not weight.uses:
            return "constant"
        op, slot, *_ = next((use for use in weight.uses if use.op.id in self._layers), weight.uses[0])
        layer = self.names.get(op.id) or kind_word(op)
        return layer if operands.main_weight(self._weights, op) is weight else f"{layer}/{operands.suffix(op, slot)}"
