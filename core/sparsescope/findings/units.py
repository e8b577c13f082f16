"""A weight's heads and neurons: where they lie, and how many of them are zero."""

from collections import defaultdict
from itertools import groupby
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from sparsescope.analysis.patterns import Pattern, detect_pattern
from sparsescope.analysis.zeros import count_zeros, remembered
from sparsescope.errors import PassError, TensorError
from sparsescope.model import Model
from sparsescope.model.weights import Weight
from sparsescope.passes.trim import FilterAxis, TiedUnits, units_of
from sparsescope.sparse.layout import Mask


class _Place(NamedTuple):
    tied: TiedUnits
    along: FilterAxis


_known: WeakKeyDictionary[Model, dict[int, list[_Place]]] = WeakKeyDictionary()


def _places(model: Model, weight: Weight) -> list[_Place]:
    if model not in _known:
        places: dict[int, list[_Place]] = defaultdict(list)
        try:
            found = units_of(model)
        except (PassError, TensorError):  # the findings name the damage
            found = []
        for tied in found:
            for axis in tied.axes if tied.noun != "channel" and tied.units > 1 else ():
                places[axis.weight.id].append(_Place(tied, axis))
        _known[model] = dict(places)
    return sorted(_known[model].get(weight.id, []), key=lambda place: place.along.axis)


def head_boundaries(model: Model, weight: Weight) -> dict[int, list[int]]:
    """For each axis that runs through heads, the places at which one ends and the next begins."""
    return {
        along.axis: (np.flatnonzero(np.diff(along.units)) + 1).tolist()
        for tied, along in _places(model, weight)
        if tied.noun == "head"
    }


def head_labels(model: Model, weight: Weight) -> dict[int, list[str]]:
    """What lies between the boundaries, such as "head 3". A fused projection has each head several times."""
    labels = {}
    for place in _places(model, weight):
        if place.tied.noun == "head":
            noun = "head" if _name(place, with_side=False) == "heads" else "group"
            units = [unit for unit, _ in groupby(place.along.units.tolist())]
            labels[place.along.axis] = [f"{noun} {unit}" if unit >= 0 else "" for unit in units]
    return labels


def unit_noun(model: Model, weight: Weight) -> str:
    """What trimming this weight removes."""
    nouns = {tied.noun for tied, _ in _places(model, weight)}
    return next((noun for noun in ("head", "neuron") if noun in nouns), "channel")


def pattern_in(model: Model, weight: Weight) -> Pattern:
    """The weight's pattern, which counts the heads or neurons that are zero where it has such."""
    pattern, shape = detect_pattern(weight), weight.tensor.shape
    if pattern.kind not in ("channels", "dense") or len(shape) != 2 or not weight.is_filter:
        return pattern
    if count_zeros(weight) < min(shape):
        return pattern
    filled = remembered(weight, "filled lines", lambda: _filled_lines(weight))
    if all(lines.all() for lines in filled):
        return pattern
    # One head is worth a mention even if it is too few zeros to count as pruning.
    places = [place for place in _places(model, weight) if pattern.kind == "channels" or place.tied.noun == "head"]
    counts = [(place, zero) for place in places if (zero := _zero_units(place, filled[place.along.axis]))]
    if not counts:
        return pattern
    parts = [f"{zero:,} of {place.tied.units:,} {_name(place, len(counts) > 1)}" for place, zero in counts]
    verb = "is" if sum(zero for _, zero in counts) == 1 else "are"
    return Pattern("channels", f"{' and '.join(parts)} {verb} zero")


def _filled_lines(weight: Weight) -> tuple[Mask, Mask]:
    mask = weight.numbers(scaled=False).nonzero()
    return np.asarray(mask.any(1)), np.asarray(mask.any(0))


def _zero_units(place: _Place, filled: Mask) -> int:
    units = place.along.units
    return place.tied.units - np.unique(units[filled & (units >= 0)]).size


def _name(place: _Place, with_side: bool) -> str:
    tied, along = place
    widths = [(np.count_nonzero(axis.units >= 0), axis.axis) for axis in tied.axes]
    if tied.noun == "head":
        # Keys that serve several queries have fewer rows than the output projection has columns.
        is_grouped = min(widths)[0] < max((width for width, axis in widths if axis), default=0)
        name = "groups of heads" if is_grouped else "heads"
    else:
        # Blockwise weights tie the neurons of a block.
        name = "blocks of neurons" if min(widths)[0] > tied.units else "neurons"
    return f"{'input' if along.axis else 'output'} {name}" if with_side else name
