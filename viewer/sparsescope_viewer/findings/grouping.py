"""Findings of one kind as one entry."""

from typing import TYPE_CHECKING, NamedTuple

from sparsescope.text import counted, size

if TYPE_CHECKING:
    from sparsescope.findings import Finding


class Group(NamedTuple):
    findings: "list[Finding]"

    @property
    def summary(self) -> "Finding":
        """One finding that stands for them all."""
        first, gain = self.findings[0], sum(finding.gain for finding in self.findings)
        if len(self.findings) == 1:
            return first
        if first.severity != "advice":
            problem = f"for one, {first.message}"
        elif first.fix:
            problem = f"adding {first.fix.name} saves {size(gain)} in them."
        else:
            problem = "they have zeros that no lossless pass can use here."
        ops = tuple(op for finding in self.findings for op in finding.ops)
        return first._replace(place=counted(len(self.findings), "layer"), problem=problem, ops=ops, gain=gain)


def grouped(findings: "list[Finding]") -> list[Group]:
    """Those about single tensors are of a kind if they are as severe and have the same cure."""
    groups: dict[object, list[Finding]] = {}
    for number, found in enumerate(findings):
        kind = number if found.tensor is None else (found.severity, found.fix, found.target, found.backend)
        groups.setdefault(kind, []).append(found)
    return list(map(Group, groups.values()))
