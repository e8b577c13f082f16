"""The figures that an op can have, as any view sorts, sums and colours by them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

from sparsescope.text import amount, duration, percent, shorten, size

if TYPE_CHECKING:
    from sparsescope.profiling.figures import Activity, LayerChanges, Profile


class Metric(NamedTuple):
    """`total` makes a module's figure from those of its ops."""

    title: str
    help: str
    wording: Callable[[float], str]
    total: Callable[[list[float]], float] = sum


def _mean(values: list[float]) -> float:
    return sum(values) / len(values)


def _error(share: float) -> str:
    return "<0.01%" if 0 < share < 1e-4 else f"{share * 100:.3g}%" if share < 9.995 else ">999%"


def _time(seconds: float) -> str:
    return "<1 µs" if seconds < 1e-6 else duration(seconds)


def run_time(profile: "Profile") -> str:
    """No one run takes the time of several signatures, so two are listed, and more are said to be added up."""
    times = {each.subgraph: (each.name, each.seconds) for each in profile.signatures if each.seconds}
    if len(times) == 2:
        return ", ".join(f"{shorten(name, 16)} {duration(seconds)}" for name, seconds in times.values())
    total = duration(profile.seconds) if profile.seconds else ""
    return f"{total} for all {len(times):,} signatures" if len(times) > 2 else total


def _yes_or_no(share: float) -> str:
    return "yes" if share == 1 else percent(share) if share else "no"


BYTES = Metric("Size", "Stored bytes of its weights. A shared weight counts for its first reader", size)
MACS = Metric("Multiply-adds", "For one run", amount)
TIME = Metric("Time", "On one thread of this machine, in the target's runtime", _time)
XNNPACK = Metric("XNNPACK", "Whether LiteRT's fast kernels take it; for a module, the share of ops", _yes_or_no, _mean)
LIVE = Metric("Live memory", "Bytes of activations that must exist while it runs; for a module, the most", size, max)
ERROR = Metric("Output error", "How far its output is from the source's; for a module, the most", _error, max)
OWN_ERROR = Metric("Own error", "The error that it adds by itself; for a module, the most", _error, max)
DEAD = Metric("Dead channels", "Output channels that kept one value on all of your data", "{:,.0f}".format)
SENSITIVITY = Metric(
    "Sensitivity", "Its share of the harm that pruning or quantizing does, as Optimize found on your data", percent
)
METRICS = (BYTES, MACS, TIME, XNNPACK, LIVE, ERROR, OWN_ERROR, DEAD, SENSITIVITY)


@dataclass(frozen=True, eq=False)
class ModelFigures:
    """What is known so far about one model. `values` has, for each metric that has arrived, figures by op id."""

    profile: "Profile | None" = None
    changes: "LayerChanges | None" = None
    activity: "Activity | None" = None
    values: Mapping[Metric, Mapping[int, float]] = field(default_factory=dict)

    def of(self, metric: Metric) -> Mapping[int, float]:
        return self.values.get(metric, {})

    def total(self, metric: Metric, ops: Iterable[int]) -> float | None:
        figures = self.of(metric)
        known = [figures[op] for op in ops if op in figures]
        return metric.total(known) if known else None

    def with_values(self, metric: Metric, figures: Iterable[tuple[int, float | None]]) -> "ModelFigures":
        known = {op: figure for op, figure in figures if figure is not None}
        return replace(self, values={**self.values, metric: known}) if known else self

    def with_profile(self, profile: "Profile") -> "ModelFigures":
        fields = {BYTES: "weight_bytes", MACS: "macs", TIME: "seconds", XNNPACK: "delegated", LIVE: "live_bytes"}
        made = replace(self, profile=profile)
        for metric, name in fields.items():
            made = made.with_values(metric, ((op, getattr(found, name)) for op, found in profile.ops.items()))
        return made

    def with_changes(self, changes: "LayerChanges") -> "ModelFigures":
        made = replace(self, changes=changes).with_values(ERROR, ((c.op.id, c.error) for c in changes.layers))
        return made.with_values(OWN_ERROR, ((c.op.id, c.own_error) for c in changes.layers))

    def with_activity(self, activity: "Activity") -> "ModelFigures":
        idle = ((op, channels.total) for op, channels in activity.layers.items())
        return replace(self, activity=activity).with_values(DEAD, idle)
