"""The groups that open and close: the model's modules, and bundles of whatever is too many to read at once."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate, pairwise, takewhile

from sparsescope.analysis.names.tree import Path, common_path
from sparsescope.progress import checkpoint
from sparsescope_viewer.graph.layering import Link, ranks_of
from sparsescope_viewer.graph.outline import Item, Outline

# A module's key is its path. A bundle's is its parent's, and a part that no name can be.
GroupKey = tuple[str, ...]
_MOST_FLAT = 40
_FEWEST_IN_MODULE = 3
# A module with this share of its parent would only be one more click.
_NEARLY_ALL = 0.85
_MOST_ABREAST, _MOST_MEMBERS = 6, 72
_SHORTEST_RUN, _MOST_RUNS = 16, 24


class Group:
    """`items` are all that it holds, however deep. Its `members` are worked out when it is first opened."""

    def __init__(self, outline: Outline, key: GroupKey, name: str, module: Path, items: list[Item]) -> None:
        self._outline = outline
        self.key, self.name, self.module, self.items = key, name, module, items
        # Whether its members run side by side, with no link between them.
        self.is_parallel = False
        self._bundled: list[Member] = []

    @cached_property
    def members(self) -> list["Member"]:
        checkpoint()
        if self.is_parallel:
            return self._bundled
        is_flat = len(self._outline.items) <= _MOST_FLAT
        members = self._bundled or (list(self.items) if is_flat else self._by_module(self.items, self.module))
        members = self._bundle_parallel(members) if len(members) > _MOST_ABREAST else members
        return self._bundle_runs(members) if len(members) > _MOST_MEMBERS else members

    @cached_property
    def owners(self) -> dict[int, int]:
        """For the key of each item, the number of the member that it is or is in."""
        return _owners(self.members)

    def groups_around(self, key: int) -> Iterator["Group"]:
        """Those that must be open to show an item, outermost first."""
        member = self.members[self.owners[key]] if key in self.owners else None
        if isinstance(member, Group):
            yield member
            yield from member.groups_around(key)

    def walk(self) -> Iterator["Group"]:
        for member in self.members:
            if isinstance(member, Group):
                yield member
                yield from member.walk()

    def name_of(self, member: "Member") -> str:
        """A member's name without what this group's frame already says."""
        return member.name.removeprefix("/".join(self.module) + "/") if self.module else member.name

    def _by_module(self, items: list[Item], above: Path) -> list["Member"]:
        depth = len(above)
        parts: dict[str | int, list[Item]] = defaultdict(list)
        for item in items:
            parts[item.module[depth] if len(item.module) > depth else item.key].append(item)
        members: list[Member] = []
        for part, inside in parts.items():
            if not isinstance(part, str) or len(inside) < _FEWEST_IN_MODULE:
                members += inside
                continue
            path = inside[0].module
            for other in {item.module for item in inside}:
                path = common_path(path, other)
            if not self.key and len(inside) >= _NEARLY_ALL * len(self.items):
                members += self._by_module(inside, path)
            else:
                members.append(Group(self._outline, path, "/".join(path), path, inside))
        return members

    def _links_among(self, members: list["Member"]) -> set[Link]:
        owners, targets = _owners(members), self._outline.targets
        links = {
            (owner, owners[target]) for key, owner in owners.items() for target in targets[key] if target in owners
        }
        return {link for link in links if link[0] != link[1]}

    def _bundle(self, members: list["Member"], name: str, *, is_parallel: bool) -> "Group":
        items = [item for member in members for item in items_of(member)]
        bundle = Group(self._outline, (*self.key, f"/{items[0].key}"), name, self.module, items)
        bundle.is_parallel, bundle._bundled = is_parallel, members
        return bundle

    def _bundle_parallel(self, members: list["Member"]) -> list["Member"]:
        abreast: dict[tuple[int, str], list[Member]] = defaultdict(list)
        for member, rank in zip(members, ranks_of(len(members), self._links_among(members)), strict=True):
            abreast[rank, _role(member)].append(member)
        kept: list[Member] = []
        for (_, role), row in abreast.items():
            if len(row) <= _MOST_ABREAST:
                kept += row
                continue
            row.sort(key=lambda member: (len(member.name), member.name))  # which counts 9, 10
            stem = _stem([self.name_of(member) for member in row])
            name = f"{len(row):,} {role.lower()}s" if role else f"{len(row):,} × {stem or 'parallel'}"
            kept.append(self._bundle(row, name, is_parallel=True))
        return members if len(kept) == len(members) else kept

    def _bundle_runs(self, members: list["Member"]) -> list["Member"]:
        """Runs of members that follow one another, cut where the fewest links cross."""
        ranks = ranks_of(len(members), self._links_among(members))
        ordered = [members[number] for number in sorted(range(len(members)), key=ranks.__getitem__)]
        working = [member for member in ordered if not _role(member)]
        opened = [0] * (len(working) + 1)
        for link in self._links_among(working):
            opened[min(link) + 1] += 1
            opened[max(link) + 1] -= 1
        crossing = list(accumulate(opened))
        length, cuts = max(_SHORTEST_RUN, len(working) // _MOST_RUNS), [0]
        while len(working) - cuts[-1] > length * 3 // 2:
            ideal = cuts[-1] + length
            near = range(ideal - length // 3, ideal + length // 3)
            cuts.append(min(near, key=lambda cut: (crossing[cut], abs(cut - ideal))))
        if len(cuts) == 1:
            return members
        runs = [working[start:end] for start, end in pairwise([*cuts, len(working)])]
        bundles = [self._bundle(run, self._run_name(run), is_parallel=False) for run in runs]
        return [*bundles, *(member for member in ordered if _role(member))]

    def _run_name(self, run: list["Member"]) -> str:
        return f"{self.name_of(run[0])} … {self.name_of(run[-1])}"


Member = Group | Item


def root_of(outline: Outline) -> Group:
    return Group(outline, (), "", (), list(outline.items.values()))


def items_of(member: Member) -> list[Item]:
    return member.items if isinstance(member, Group) else [member]


def _owners(members: list[Member]) -> dict[int, int]:
    return {item.key: number for number, member in enumerate(members) for item in items_of(member)}


def _stem(names: list[str]) -> str:
    """What all the names start with, without their numbers."""
    shared = takewhile(lambda letters: len(set(letters)) == 1, zip(*names, strict=False))
    return "".join(letters[0] for letters in shared).rstrip("_/.0123456789")


def _role(member: Member) -> str:
    return member.role if isinstance(member, Item) else ""
