"""Turns a chart into pixels or a file. Sizes are in the units of a screen, before any scaling."""

import io
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from sparsescope.sparse.layout import Array

# At this resolution a point is a unit of the screen.
_DPI = 72
_FONT_SIZE = 11
# All charts are drawn on one thread: matplotlib's settings are global, and it opens its fonts anew for each thread.
_artist = ThreadPoolExecutor(1, "charts")


class Ink(NamedTuple):
    paper: str = "#ffffff"
    text: str = "#1b2330"
    faint: str = "#5d6778"
    line: str = "#ccd1da"
    accent: str = "#1d66c9"
    good: str = "#0c7a58"
    bad: str = "#c22f3e"


class Mark(NamedTuple):
    """What can be pointed at: a box between two corners in the data's units, or a point."""

    axes: Axes
    key: Hashable
    tip: str
    corner: tuple[float, float]
    opposite: tuple[float, float] | None = None


class Spot(NamedTuple):
    """A mark's place in the picture, from its top left."""

    key: Hashable
    tip: str
    left: float
    top: float
    right: float
    bottom: float


class Picture(NamedTuple):
    pixels: Array
    spots: list[Spot]


Chart = Callable[[Figure, Ink], Sequence[Mark]]


def size_of(figure: Figure) -> tuple[float, float]:
    return figure.get_figwidth() * _DPI, figure.get_figheight() * _DPI


def render(chart: Chart, width: int, height: int, ink: Ink, scale: float = 1) -> Picture:
    return _artist.submit(_render, chart, width, height, ink, scale).result()


def _render(chart: Chart, width: int, height: int, ink: Ink, scale: float) -> Picture:
    with _figure(width, height, ink, scale) as figure:
        canvas, marks = FigureCanvasAgg(figure), chart(figure, ink)
        canvas.draw()  # type: ignore[no-untyped-call]
        spots = []
        for mark in marks:
            corners = mark.axes.transData.transform([mark.corner, mark.opposite or mark.corner]) / scale
            (left, low), (right, high) = np.sort(corners, axis=0).tolist()
            spots.append(Spot(mark.key, mark.tip, left, height - high, right, height - low))
        return Picture(np.array(canvas.buffer_rgba())[..., :3], spots)  # type: ignore[no-untyped-call]


def encoded(chart: Chart, width: int, height: int, ink: Ink, file_format: str) -> bytes:
    """As "svg", or as "png" with two pixels to the unit."""
    return _artist.submit(_encode, chart, width, height, ink, file_format).result()


def _encode(chart: Chart, width: int, height: int, ink: Ink, file_format: str) -> bytes:
    content = io.BytesIO()
    with _figure(width, height, ink, 2) as figure:
        chart(figure, ink)
        figure.savefig(content, format=file_format)
    return content.getvalue()


@contextmanager
def _figure(width: int, height: int, ink: Ink, scale: float) -> Iterator[Figure]:
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.style.use(["default", _style(ink)])
        # A name in a script that the font lacks, or a panel too small for its labels, is no fault.
        warnings.filterwarnings("ignore", "Glyph .* missing|constrained_layout not applied|Matplotlib currently")
        yield Figure((width / _DPI, height / _DPI), _DPI * scale, layout="constrained")


def _style(ink: Ink) -> dict[str, object]:
    return {
        "text.parse_math": False,  # text from a model stays text
        "font.size": _FONT_SIZE,
        "axes.titlesize": _FONT_SIZE + 1,
        "axes.titleweight": "bold",
        "axes.titlelocation": "left",
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.axisbelow": True,
        "legend.frameon": False,
        "grid.linewidth": 0.5,
        "figure.constrained_layout.w_pad": 0.1,
        "figure.constrained_layout.h_pad": 0.08,
        **dict.fromkeys(("figure.facecolor", "axes.facecolor"), ink.paper),
        **dict.fromkeys(("axes.edgecolor", "grid.color", "xtick.color", "ytick.color"), ink.line),
        **dict.fromkeys(("axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), ink.faint),
        "text.color": ink.text,
    }
