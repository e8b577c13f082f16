"""The colour of each node, and what the legend says of it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PySide6.QtGui import QColor

from sparsescope.analysis.heatmap import ramp
from sparsescope.model.kinds import Family
from sparsescope.sparse.layout import Array
from sparsescope.text import percent, size
from sparsescope_viewer.graph.cards import GROUP
from sparsescope_viewer.graph.diagram import Diagram, Node
from sparsescope_viewer.graph.groups import items_of
from sparsescope_viewer.state.metrics import BYTES, METRICS, TIME, XNNPACK, Metric, ModelFigures
from sparsescope_viewer.widgets import theme

FAMILY = "Family"
_FAMILIES: dict[str, str] = {
    GROUP: "#46508c",
    Family.LAYER: "#2f6fb8",
    Family.RECURRENT: "#7a4fb0",
    Family.ACTIVATION: "#a8433a",
    Family.POOL: "#2c7a5b",
    Family.SHAPE: "#85683c",
    Family.MATH: "#566173",
    Family.QUANTIZATION: "#a03f7c",
    Family.CONTROL: "#1f7f91",
    Family.CUSTOM: "#6f6f28",
}
TERMINALS = {"Input": "#dfe3ea", "Output": "#dfe3ea", "State": "#ddcdf2"}
CHANGES = {"added": "#0f8a64", "removed": "#c9403a", "changed": "#ee9a18", "same": "#9aa3b2"}
SPARSITY = Metric("Sparsity", "The share of zeros in its weights", percent)
SAVING = Metric("Possible saving", "The bytes that a lossless pass can save on the target", size)
BY_TITLE = {metric.title: metric for metric in (SPARSITY, *METRICS, SAVING)}
_HEAT = ((255, 243, 190), (253, 190, 90), (238, 104, 48), (176, 20, 66))
# Figures that span more than this ratio get a logarithmic scale, which reaches no further down than the other.
_WIDEST_LINEAR, _WIDEST_LOGARITHMIC = 50, 1e3


class Scale(NamedTuple):
    """A colour bar, and the figures at its start, middle and end."""

    colours: list[QColor]
    labels: tuple[str, str, str]
    is_logarithmic: bool


class Colouring(NamedTuple):
    """`shades` has each node's place in `palette`, and `notes` the figure that is written on it, if any."""

    palette: list[QColor]
    shades: Array
    notes: list[str]
    legend: list[tuple[str, QColor]]
    scale: Scale | None = None


def by_family(diagram: Diagram, side: int, figures: ModelFigures) -> Colouring:
    names = [node.card_on(side).family for node in diagram.nodes]
    times = [_total(diagram, node, TIME, figures) if node.is_group else None for node in diagram.nodes]
    notes = [TIME.wording(time) if time else "" for time in times]
    return _by_name(_FAMILIES, names, notes, [name for name in _FAMILIES if name in names])


def by_change(diagram: Diagram, side: int) -> Colouring:
    families = [node.card_on(side).family for node in diagram.nodes]
    names = [
        node.change or (family if family in TERMINALS else "same")
        for node, family in zip(diagram.nodes, families, strict=True)
    ]
    return _by_name(CHANGES, names, [_changes_in(diagram, node) for node in diagram.nodes], list(CHANGES))


def by_metric(
    diagram: Diagram, sides: dict[int, ModelFigures], metric: Metric, savings: dict[int, int]
) -> dict[int, Colouring]:
    """A colouring for each side, on one scale."""
    values = {
        side: [_value(diagram, node, side, metric, figures, savings) for node in diagram.nodes]
        for side, figures in sides.items()
    }
    # An open group's total would push all that it holds to the pale end.
    known = [
        v for found in values.values() for v, node in zip(found, diagram.nodes, strict=True) if v and not node.level
    ]
    low, high, is_logarithmic = _range(metric, known)
    stops = _HEAT[::-1] if metric is XNNPACK else _HEAT
    colours = [QColor(*rgb) for rgb in ramp(stops)[::4].tolist()]
    middle = (low * high) ** 0.5 if is_logarithmic else high / 2
    scale = Scale(colours, (metric.wording(low), metric.wording(middle), metric.wording(high)), is_logarithmic)
    none = theme.mixed(theme.current().canvas, theme.current().line, 0.8)
    stretch: Callable[[Array], Array] = np.log if is_logarithmic else np.asarray
    ends = stretch(np.array([low, high]))
    made = {}
    for side, found in values.items():
        clipped = np.clip(np.nan_to_num(np.array([value or 0 for value in found], float), nan=high), low, high)
        shades = np.interp(stretch(clipped), ends, (0, len(colours) - 1)).round().astype(int)
        shades[[value is None for value in found]] = len(colours)
        notes = ["" if value is None else metric.wording(value) for value in found]
        made[side] = Colouring([*colours, none], shades, notes, [], scale if any(notes) else None)
    return made


def _range(metric: Metric, known: list[float]) -> tuple[float, float, bool]:
    finite = [value for value in known if np.isfinite(value)]
    if metric in (SPARSITY, XNNPACK) or not finite:
        return 0, 1, False
    low, high = min(finite), max(finite)
    # Times add up, and the few largest are what is looked for.
    if metric is TIME or high <= low * _WIDEST_LINEAR:
        return 0, high, False
    return max(low, high / _WIDEST_LOGARITHMIC), high, True


def _value(
    diagram: Diagram, node: Node, side: int, metric: Metric, figures: ModelFigures, savings: dict[int, int]
) -> float | None:
    card = node.card_on(side)
    if metric is SPARSITY:
        return card.zeros
    if metric is BYTES:
        return card.bytes or None
    if metric is SAVING:
        return sum([savings.get(weight, 0) for weight in card.weights]) or None
    return _total(diagram, node, metric, figures)


def _total(diagram: Diagram, node: Node, metric: Metric, figures: ModelFigures) -> float | None:
    if not figures.of(metric):
        return None
    ops = [item.op for item in items_of(node.member) if item.op is not None]
    if metric.total is sum:
        ops += [hidden for op in ops for hidden in diagram.outline.folded.get(op, ())]
    return figures.total(metric, ops)


def _changes_in(diagram: Diagram, node: Node) -> str:
    if not node.is_group or node.change != "changed":
        return ""
    return f"{sum(diagram.outline.change_of(item) is not None for item in items_of(node.member)):,} differ"


def _by_name(colours: dict[str, str], names: list[str], notes: list[str], listed: list[str]) -> Colouring:
    known = {name: number for number, name in enumerate(colours | TERMINALS)}
    palette = [QColor(colour) for colour in (colours | TERMINALS).values()]
    shades = np.array([known[name] for name in names], int)
    return Colouring(palette, shades, notes, [(str(name), palette[known[name]]) for name in listed])
