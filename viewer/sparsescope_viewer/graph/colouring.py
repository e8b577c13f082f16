"""The colour of each node, and the legend that explains it."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PySide6.QtGui import QColor

from sparsescope.analysis.heatmap import RAMPS, Mode, ramp
from sparsescope.model.kinds import Family
from sparsescope.sparse.layout import Array
from sparsescope.text import amount, percent, size
from sparsescope_viewer.graph.cards import Card
from sparsescope_viewer.graph.diagram import Diagram

FAMILY = "Family"
_FAMILIES: dict[str, str] = {
    Family.LAYER: "#2f5fa8",
    Family.RECURRENT: "#7a4fb0",
    Family.ACTIVATION: "#a8433a",
    Family.POOL: "#2c7a5b",
    Family.SHAPE: "#85683c",
    Family.MATH: "#4a5566",
    Family.QUANTIZATION: "#a03f7c",
    Family.CONTROL: "#1f7f91",
    Family.CUSTOM: "#6f6f28",
}
TERMINALS = {"Input": "#dfe3ea", "Output": "#dfe3ea", "State": "#ddcdf2"}
CHANGES = {"added": "#0f8a64", "removed": "#c9403a", "changed": "#ee9a18", "same": "#9aa3b2"}
_NONE = "#c9ced8"
_STEPS = 6
METRICS: dict[str, tuple[Callable[[Card, dict[int, int]], float | None], Callable[[float], str]]] = {
    "Sparsity": (lambda card, savings: card.zeros, percent),
    "Bytes": (lambda card, savings: card.bytes or None, size),
    "Multiply-adds": (lambda card, savings: card.multiply_adds or None, amount),
    "Possible saving": (lambda card, savings: sum(savings.get(w, 0) for w in card.weights) or None, size),
}


class Colouring(NamedTuple):
    """`shades` has each node's place in `palette`."""

    palette: list[QColor]
    shades: Array
    legend: list[tuple[str, QColor]]


def colouring(diagram: Diagram, side: int, by: str | None, savings: dict[int, int]) -> Colouring:
    """By family or by a metric, or by change if `by` is None."""
    cards = [node.card_on(side) for node in diagram.nodes]
    if by is None:
        names = [
            node.change or (card.family if card.family in TERMINALS else "same")
            for node, card in zip(diagram.nodes, cards, strict=True)
        ]
        return _by_name(CHANGES, names, list(CHANGES))
    if by == FAMILY:
        names = [card.family for card in cards]
        return _by_name(_FAMILIES, names, [name for name in _FAMILIES if name in names])
    measure, wording = METRICS[by]
    values = [measure(card, savings) for card in cards]
    peak = 1 if by == "Sparsity" else max((value for value in values if value), default=1)
    # Costs span orders of magnitude, so each step is a quarter of the next.
    bounds = [(n + 1) / _STEPS if by == "Sparsity" else peak * math.pow(4, n + 1 - _STEPS) for n in range(_STEPS)]
    stops = ramp(RAMPS[Mode.MAGNITUDE])[np.linspace(48, 240, _STEPS).astype(int)].tolist()
    palette = [*(QColor(*rgb) for rgb in stops), QColor(_NONE)]
    shades = np.searchsorted(bounds[:-1], np.array([value or 0 for value in values], float))
    shades[[value is None for value in values]] = _STEPS
    used = sorted(set(shades.tolist()))
    return Colouring(palette, shades, [(f"≤ {wording(bounds[n])}" if n < _STEPS else "none", palette[n]) for n in used])


def _by_name(colours: dict[str, str], names: list[str], listed: list[str]) -> Colouring:
    known = {name: number for number, name in enumerate(colours | TERMINALS)}
    palette = [QColor(colour) for colour in (colours | TERMINALS).values()]
    shades = np.array([known[name] for name in names], int)
    return Colouring(palette, shades, [(str(name), palette[known[name]]) for name in listed])
