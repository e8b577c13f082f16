"""The records that a profile consists of. A figure that is not known is None."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from sparsescope.analysis.file_parts import Part
from sparsescope.model import Model, Op
from sparsescope.targets import Target


class OpProfile(NamedTuple):
    """An op that runs other subgraphs has their time. Their ops have the multiply-adds, for one run, and no time."""

    op: Op
    subgraph: int
    position: int
    layer: str
    macs: int | None
    weight_bytes: int
    live_bytes: int | None
    seconds: float | None = None
    delegated: bool | None = None


class SignatureProfile(NamedTuple):
    """`inputs` says what the shapes and times are for."""

    name: str
    subgraph: int
    inputs: str
    input_shapes: Mapping[str, tuple[int, ...]]
    macs: int | None
    weight_bytes: int
    peak_live_bytes: int | None
    seconds: float | None = None
    # What the ops took on their own, as a share of the signature's time, before they were scaled to add up to it.
    unscaled_ratio: float | None = None
    # Why the signature, or some of its ops, have no time.
    problem: str = ""


class LayerChange(NamedTuple):
    """Root mean square errors of an op's output, as shares of that of the first model's values.

    `error` has built up from the model's inputs. `own_error` is with the first model's values as the op's inputs.
    """

    op: Op
    subgraph: int
    position: int
    layer: str
    error: float
    own_error: float


class LayerChanges(NamedTuple):
    """The ops are the second model's, in the order of execution."""

    layers: tuple[LayerChange, ...]
    inputs: str
    problem: str = ""

    def worst(self) -> list[LayerChange]:
        """Those that add any error, by how much."""
        return sorted((layer for layer in self.layers if layer.own_error), key=lambda layer: -layer.own_error)


class IdleChannels(NamedTuple):
    """Of the `channels` along the last axis of an op's result, those that kept one value: zero, or another."""

    channels: int
    zero: tuple[int, ...]
    constant: tuple[int, ...]

    @property
    def total(self) -> int:
        return len(self.zero) + len(self.constant)


class Activity(NamedTuple):
    """`layers` is by op id, and has every layer that was watched."""

    layers: Mapping[int, IdleChannels]
    inputs: str
    problem: str = ""


@dataclass(frozen=True, eq=False)
class Profile:
    model: Model
    target: Target
    file: Mapping[Part, int]
    weight_ram_bytes: int
    signatures: tuple[SignatureProfile, ...]
    # By op id, in the model's order.
    ops: Mapping[int, OpProfile]
    # The runtime that the times are from.
    runtime: str = ""
    arena_bytes: int | None = None
    changes: LayerChanges | None = None
    activity: Activity | None = None

    @property
    def seconds(self) -> float | None:
        """Of one call to each signature that ran. Those that share a subgraph count once."""
        times = {s.subgraph: s.seconds for s in self.signatures if s.seconds is not None}
        return sum(times.values()) if times else None

    @property
    def macs(self) -> int | None:
        return known_sum(op.macs for op in self.ops.values())

    def slowest(self) -> list[OpProfile]:
        return sorted((op for op in self.ops.values() if op.seconds), key=lambda op: -(op.seconds or 0))


def known_sum(figures: Iterable[int | None]) -> int | None:
    listed = list(figures)
    return None if None in listed else sum(filter(None, listed))
