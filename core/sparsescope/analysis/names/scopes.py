"""Decides which of the framework's layers each op came from, and drops the scopes that only wrap the model."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Set

from sparsescope.analysis.names.operands import main_weight, only_moves
from sparsescope.analysis.names.raw import Piece, pieces
from sparsescope.analysis.names.tree import Path
from sparsescope.model import Model, Op
from sparsescope.model.weights import weights_of

# Layers that converters fold into the one before.
_FOLDED = re.compile(r"(batch_?norm(alization|[123]d)?|activation|re_?lu)[_.\d]*$|(.*[_.])?(bn|relu)[_\d]*$", re.I)
_DENSE = re.compile(r"proj|linear|dense|fc|head$|classifier", re.I)
_WRAPPER = re.compile(r"(model|module|sequential|functional|transformer)[_\d]*$", re.I)
_LIST_ITEM = re.compile(r"(_*[A-Z]\w*)\.(\d+)$")
_BLOCK = re.compile(r"(layers?|blocks?|h)[._]\d+$")
_NEARLY_ALL = 0.9


def sources(model: Model, ops: list[Op], layers: Set[int]) -> dict[int, Piece]:
    """The piece that names each of these ops of one subgraph, for those that have one."""
    found: dict[int, Piece] = {}
    for op in ops:
        if op.id in layers or not (named := _result_pieces(model, op)):
            continue
        if len(named) > 1:
            is_fused = op.option("fused_activation_function", "NONE") != "NONE"
            named.sort(key=lambda piece: (not piece.scope, is_fused and _is_folded(piece)))
        found[op.id] = named[0]
    found.update(_layer_sources(model, [op for op in ops if op.id in layers]))
    claimed = {piece.scope for op, piece in found.items() if op in layers}
    for op in ops:
        if op.id in layers and op.id not in found and (piece := _last_layer_source(model, op, found, claimed)):
            found[op.id] = piece
    return found


def _last_layer_source(model: Model, op: Op, found: Mapping[int, Piece], claimed: Set[Path]) -> Piece | None:
    """An output loses its layer's name. The RESHAPE before it may still have that, or a signature may name it."""
    data = model.operand(op, 0)
    before = model.producers.get(data.id) if data else None
    scope = found[before.id].scope if before and before.id in found and only_moves(before) else ()
    if scope and scope not in claimed and _DENSE.search(scope[-1]):
        return Piece(scope)
    aliases = (name for entry in model.signatures for name, tensor in entry.outputs if name and tensor == op.output)
    return next((Piece((), piece.leaf) for name in aliases for piece in pieces(name)), None)


def _result_pieces(model: Model, op: Op) -> list[Piece]:
    result = model.result(op)
    return pieces(result.name) if result else []


def _is_folded(piece: Piece) -> bool:
    return not piece.kinds and _FOLDED.match(piece.scope[-1] if piece.scope else piece.leaf) is not None


def _layer_sources(model: Model, layers: list[Op]) -> dict[int, Piece]:
    """A fused name also lists every layer that had an equal constant, such as a bias of zeros.

    Such a stranger turns up in many names, and has an op of its own. So ops with the least choice choose first.
    """

    def possible(op: Op, named: list[Piece]) -> list[Piece]:
        return [piece for piece in named if not _is_folded(piece) and (not piece.kinds or op.kind in piece.kinds)]

    own = {op.id: possible(op, _result_pieces(model, op)) for op in layers}
    choices = {op: {piece.scope for piece in named if piece.kinds} for op, named in own.items()}
    mentions = Counter(scope for scopes in choices.values() for scope in scopes)
    claimed: set[Path] = set()
    found = {}
    for op in sorted(layers, key=lambda op: len(choices[op.id])):
        named = own[op.id]
        if not choices[op.id] and (weight := main_weight(weights_of(model), op)):
            of_weight = possible(op, pieces(weight.tensor.name))
            named = named + [piece._replace(leaf="") for piece in of_weight if piece.scope]
        biased = {piece.scope for piece in named if piece.leaf.startswith("BiasAdd")}
        ranks = [
            (not p.scope, p.scope not in biased, not p.kinds, p.scope in claimed, mentions[p.scope], position)
            for position, p in enumerate(named)
        ]
        if ranks:
            piece = named[min(ranks)[-1]]
            claimed.add(piece.scope)
            is_op_word = piece.scope and (piece.kinds or piece.scope in biased)
            found[op.id] = piece._replace(leaf="") if is_op_word else piece
    return found


def tidied(counts: Mapping[Path, int]) -> dict[Path, Path]:
    """The path to show for each scope, given how many ops are in it."""
    paths = _with_lists_named({scope: scope for scope in counts})
    while wrapper := _wrapper(paths, counts):
        paths = {scope: path[1:] if path[:1] == (wrapper,) else path for scope, path in paths.items()}
    return _without_only_children(paths)


def _with_lists_named(paths: dict[Path, Path]) -> dict[Path, Path]:
    """`LlamaDecoderLayer.7` becomes `layers.7`, unless its parent has blocks of another class too."""
    classes: dict[Path, set[str]] = defaultdict(set)
    for path in paths.values():
        for depth, part in enumerate(path):
            if (item := _LIST_ITEM.match(part)) and item[1].endswith(("Layer", "Block")):
                classes[path[:depth]].add(item[1])

    def renamed(parent: Path, part: str) -> str:
        item = _LIST_ITEM.match(part)
        return f"layers.{item[2]}" if item and classes.get(parent) == {item[1]} else part

    return {scope: tuple(renamed(path[:n], part) for n, part in enumerate(path)) for scope, path in paths.items()}


def _wrapper(paths: dict[Path, Path], counts: Mapping[Path, int]) -> str | None:
    """An outermost scope that tells no layers apart."""
    held: Counter[str] = Counter()
    for scope, path in paths.items():
        if path:
            held[path[0]] += counts[scope]
    parents = {path[0] for path in paths.values() if len(path) > 1 and not _BLOCK.match(path[0])}
    nearly_all = _NEARLY_ALL * held.total()
    for suspects in (
        {part for part in parents if held[part] >= nearly_all},
        {part for part in parents if _WRAPPER.match(part)},
        {path[0] for path in paths.values() if path and path[0] in parents and any(map(_BLOCK.match, path[1:]))},
    ):
        if len(suspects) == 1:
            [part] = suspects
            inside = {path[1] for path in paths.values() if len(path) > 1 and path[0] == part}
            if inside.isdisjoint(held.keys() - {part}) or held[part] >= nearly_all or _WRAPPER.match(part):
                return part
    return None


def _without_only_children(paths: dict[Path, Path]) -> dict[Path, Path]:
    """Drops each inner scope that is all that its parent holds, as in `FeatureExtractor/MobilenetV1/...`."""
    contents: dict[Path, set[str | None]] = defaultdict(set)
    for path in paths.values():
        for depth, part in enumerate((*path, None)):
            contents[path[:depth]].add(part)

    def says_something(path: Path, depth: int) -> bool:
        is_inner = depth > 0 and contents[path[: depth + 1]] != {None}
        return not is_inner or len(contents[path[:depth]]) > 1 or any(map(_BLOCK.match, path[: depth + 1]))

    return {
        scope: tuple(part for depth, part in enumerate(path) if says_something(path, depth))
        for scope, path in paths.items()
    }
