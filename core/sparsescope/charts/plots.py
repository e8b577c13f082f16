"""Charts with axes. Each takes its data first, so that `partial` makes a `Chart` of it."""

import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from matplotlib.axis import Axis
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator

from sparsescope.analysis.file_parts import Part
from sparsescope.analysis.statistics import Statistics
from sparsescope.charts.canvas import Ink, Mark, size_of
from sparsescope.text import amount, counted, percent, shorten, size

if TYPE_CHECKING:
    from sparsescope.profiling.memory import MemoryCurve
    from sparsescope.runtime.accuracy import Accuracy

Wording = Callable[[float], str]
_PART_COLOURS = dict(
    zip(
        Part,
        ("#3f82de", "#ee9a18", "#a05fc0", "#2fa383", "#d8655c", "#b08a4f", "#8f9a2c", "#6c7a92", "#b4bac6", "#e08ab8"),
        strict=True,
    )
)
_MOST_CLASSES, _LISTED_TENSORS = 20, 4
# The room that a class name needs along an axis, and that which the titles take from it.
_TICK_ROOM, _FRAME = 10, 65


class Curve(NamedTuple):
    title: str
    points: Sequence[tuple[float, float]]
    wording: Wording


class Dot(NamedTuple):
    cost: float
    quality: float
    tip: str
    is_within: bool = True
    note: str = ""


def _word(axis: Axis, wording: Wording, ticks: int = 4) -> None:
    axis.set_major_locator(MaxNLocator(ticks))
    axis.set_major_formatter(FuncFormatter(lambda value, _: wording(value)))


def histogram(found: Statistics, figure: Figure, ink: Ink) -> list[Mark]:
    axes = figure.subplots()
    reach = 0 if found.most > found.least else abs(found.most) / 2 or 1
    edges = np.linspace(found.least - reach, found.most + reach, len(found.histogram) + 1).tolist()
    axes.stairs(found.histogram, edges, fill=True, color=ink.accent)
    axes.set_title("Real values that are not zero")
    axes.grid(axis="y")
    _word(axes.xaxis, "{:.3g}".format)
    _word(axes.yaxis, amount)
    top, bins = axes.get_ylim()[1], zip(edges, edges[1:], found.histogram.tolist(), strict=False)
    return [
        Mark(axes, low, f"{counted(count, 'value')} from {low:.3g} to {high:.3g}", (low, 0), (high, top))
        for low, high, count in bins
    ]


def sweep(curves: Sequence[Curve], sparsity: float, figure: Figure, ink: Ink) -> list[Mark]:
    """Side by side, against sparsity, which is the marks' key."""
    marks = []
    for axes, curve in zip(figure.subplots(1, len(curves), squeeze=False)[0], curves, strict=True):
        axes.plot(*zip(*curve.points, strict=True), "o-", color=ink.accent, markersize=4)
        axes.axvline(sparsity, color=_PART_COLOURS[Part.SPARSE_INDICES])
        top = 1.08 * max(y for _, y in curve.points) or 1
        axes.set(title=curve.title, xlabel="Share of zeros", xlim=(-0.03, 1), xticks=(0, 0.5, 1), ylim=(0, top))
        axes.grid(axis="y")
        axes.xaxis.set_major_formatter(lambda share, _: percent(share))
        _word(axes.yaxis, curve.wording, 3)
        marks += [Mark(axes, x, f"{curve.wording(y)} at {percent(x)} zeros", (x, y)) for x, y in curve.points]
    return marks


def file_parts(parts: Mapping[Part, int], figure: Figure, ink: Ink) -> list[Mark]:
    axes, total, start, marks = figure.subplots(), sum(parts.values()), 0, []
    for part, count in sorted(parts.items(), key=lambda item: -item[1]):
        label = f"{part.label} {size(count)}"
        is_listed = count >= total / 200
        axes.barh(0, count, 1, start, color=_PART_COLOURS[part], label=label if is_listed else None)
        marks.append(Mark(axes, part, f"{label}, {percent(count / total)}", (start, -0.5), (start + count, 0.5)))
        start += count
    axes.set(title=f"The file, {size(total)}", xlim=(0, total), ylim=(-0.5, 0.5))
    axes.set_axis_off()
    columns = max(1, int(size_of(figure)[0] // 150))
    figure.legend(loc="outside lower left", ncols=columns, handlelength=0.8, handletextpad=0.4, columnspacing=1)
    return marks


def live_memory(curve: "MemoryCurve", figure: Figure, ink: Ink) -> list[Mark]:
    """The marks' keys are op ids."""
    moments, at_peak = curve
    axes, levels = figure.subplots(), [moment.bytes for moment in moments]
    peak = int(np.argmax(levels))
    top = max(1, levels[peak]) * 1.1
    axes.stairs(levels, np.arange(len(levels) + 1) - 0.5, fill=True, color=ink.accent, alpha=0.75)
    axes.plot(peak, levels[peak], "v", color=ink.bad)
    held = [f"{shorten(name, 30)} {size(count)}" for name, count in at_peak[:_LISTED_TENSORS]]
    held += [f"{len(at_peak) - _LISTED_TENSORS:,} more"] * (len(at_peak) > _LISTED_TENSORS)
    lines = textwrap.fill(f"It holds {', '.join(held)}", int(size_of(figure)[0] / 7.5))
    axes.set_title(lines, size="medium", weight="normal", color=ink.faint)
    title = f"Live memory peaks at {size(levels[peak])}, in {shorten(moments[peak].layer, 36)}"
    figure.suptitle(title, x=0.015, ha="left", weight="bold", size=12)
    axes.set(xlabel="Ops in the order of execution", xlim=(-0.5, len(levels) - 0.5), ylim=(0, top))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    _word(axes.yaxis, size)
    return [
        Mark(axes, moment.op, f"{moment.layer}\n{size(moment.bytes)} live", (x - 0.5, 0), (x + 0.5, top))
        for x, moment in enumerate(moments)
    ]


def ranking(title: str, bars: Sequence[tuple[str, float]], wording: Wording, figure: Figure, ink: Ink) -> list[Mark]:
    axes, places = figure.subplots(), range(len(bars))
    drawn = axes.barh(places, [value for _, value in bars], color=ink.accent)
    axes.bar_label(drawn, [wording(value) for _, value in bars], padding=3)
    axes.set_yticks(places, [shorten(name, 36) for name, _ in bars])
    axes.set(xticks=[], ylim=(max(len(bars), 6) - 0.5, -0.5))
    axes.margins(x=0.18)
    axes.spines["bottom"].set_visible(False)
    figure.suptitle(title, x=0.01, ha="left", weight="bold", size=12)
    return []


def confusion(found: "Accuracy", figure: Figure, ink: Ink) -> list[Mark]:
    """Of the result's answers. Of many classes, those with the most mistakes."""
    classes = np.array(found.classes)
    is_cut = len(classes) > _MOST_CLASSES
    if is_cut:
        is_wrong = found.labels != found.new
        involved = np.searchsorted(classes, np.concatenate([found.labels[is_wrong], found.new[is_wrong]]))
        classes = np.sort(classes[np.argsort(-np.bincount(involved, minlength=len(classes)))[:_MOST_CLASSES]])
    counts = (found.labels == classes[:, None]).astype(float) @ (found.new == classes[:, None]).T
    names, axes = [shorten(found.class_name(number), 12) for number in classes.tolist()], figure.subplots()
    shades = np.sqrt(counts / max(1, counts.max()))  # so that a few mistakes still show
    axes.imshow(shades, LinearSegmentedColormap.from_list("", [ink.paper, ink.accent]), aspect="auto", vmin=0, vmax=1)
    axes.set(title="The most confused classes" if is_cut else "Confusion matrix", xlabel="Answer", ylabel="Label")
    is_long = max(map(len, names)) > 2
    across, down = (math.ceil(len(names) * _TICK_ROOM / max(_TICK_ROOM, side - _FRAME)) for side in size_of(figure))
    alignment = "right" if is_long else "center"
    axes.set_xticks(range(0, len(names), across), names[::across], rotation=45 * is_long, ha=alignment, size=9)
    axes.set_yticks(range(0, len(names), down), names[::down], size=9)
    has_room, marks = min(size_of(figure)) / len(names) > 17, []
    for (row, column), count in np.ndenumerate(counts.astype(int)):
        if count and has_room:
            colour = ink.paper if shades[row, column] > 0.6 else ink.text
            axes.text(column, row, str(count), ha="center", va="center", size=9, color=colour)
        tip = f"{counted(int(count), 'sample')} of {names[row]} taken for {names[column]}"
        marks.append(Mark(axes, (row, column), tip, (column - 0.5, row - 0.5), (column + 0.5, row + 0.5)))
    return marks


def trade_off(
    dots: Sequence[Dot], titles: tuple[str, str], wording: Wording, limit: float, figure: Figure, ink: Ink
) -> list[Mark]:
    """Cost across and a share up, with a line at the budget. The marks' keys are places in `dots`."""
    axes = figure.subplots()
    shown = {n: dot for n, dot in enumerate(dots) if dot.cost > 0 and math.isfinite(dot.quality)}
    for is_within, colour, label in ((True, ink.good, "within the budget"), (False, ink.bad, "past it, or too close")):
        if group := [(dot.cost, dot.quality) for dot in shown.values() if dot.is_within is is_within]:
            shape = "o" if is_within else "X"
            axes.plot(*zip(*group, strict=True), shape, color=colour, markersize=8, label=label)
    axes.axhline(limit, color=ink.faint, linestyle="--", linewidth=1, label="budget")
    for dot in shown.values():
        if dot.note:
            axes.annotate(dot.note, (dot.cost, dot.quality), (0, 13), textcoords="offset points", ha="center")
    axes.set(xlabel=titles[0], ylabel=titles[1])
    costs = [dot.cost for dot in shown.values()] or [1]
    is_wide = max(costs) > 5 * min(costs)  # then the small ones, which matter most, would crowd together
    axes.set_xscale("log" if is_wide else "linear")
    _word(axes.xaxis, wording, 5)
    if is_wide:
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.minorticks_off()
    axes.margins(0.1, 0.12)
    axes.grid()
    _word(axes.yaxis, lambda share: f"{100 * share:.4g}%", 6)
    figure.legend(loc="outside upper left", ncols=3, handletextpad=0.3, columnspacing=1)
    return [Mark(axes, number, dot.tip, (dot.cost, dot.quality)) for number, dot in shown.items()]
