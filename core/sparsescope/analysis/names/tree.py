"""The tree of modules that a model's ops are in."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from sparsescope.model import Op

Path = tuple[str, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Module:
    """`ops` are those directly in it. It and `children` are in execution order.

    `path` leads here from the root. `name` is the part of it below the parent, which is several parts
    joined by "/" where a module held nothing but one other.
    """

    name: str
    path: Path
    children: tuple["Module", ...]
    ops: tuple[Op, ...]

    def walk(self) -> Iterator["Module"]:
        """This module and all below it, parents first."""
        yield self
        for child in self.children:
            yield from child.walk()


@dataclass(slots=True)
class _Branch:
    children: dict[str, "_Branch"] = field(default_factory=dict)
    ops: list[Op] = field(default_factory=list)


def common_path(one: Path, other: Path) -> Path:
    """The innermost module that holds both."""
    depth = 0
    while depth < min(len(one), len(other)) and one[depth] == other[depth]:
        depth += 1
    return one[:depth]


def grow(placed: Iterable[tuple[Op, Path]]) -> Module:
    """The root of a tree that has each op in the module at its path."""
    root = _Branch()
    branches: dict[Path, _Branch] = {}
    for op, path in placed:
        if path not in branches:
            branch = root
            for part in path:
                branch = branch.children.setdefault(part, _Branch())
            branches[path] = branch
        branches[path].ops.append(op)
    return Module("", (), _children(root, ()), tuple(root.ops))


def _children(parent: _Branch, above: Path) -> tuple[Module, ...]:
    modules = []
    for part, branch in parent.children.items():
        parts = [part]
        while not branch.ops and len(branch.children) == 1:
            [(part, branch)] = branch.children.items()
            parts.append(part)
        path = (*above, *parts)
        modules.append(Module("/".join(parts), path, _children(branch, path), tuple(branch.ops)))
    return tuple(modules)
