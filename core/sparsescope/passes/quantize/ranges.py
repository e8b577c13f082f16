"""The range that each float activation needs, as seen on data."""

from collections.abc import Iterable

import numpy as np

from sparsescope.fitting.calibration import Calibration
from sparsescope.fitting.sensitivity import remembered
from sparsescope.model import DType
from sparsescope.model.weights import weights_of
from sparsescope.passes.quantize.steps import STEPS, Range
from sparsescope.runner.histograms import Histogram, histograms

_SHARES = np.linspace(1, 0.3, 36)
# Values beyond this stand for infinity, as in an attention mask, and would round all the others to zero.
_LARGEST = 1e6


def ranges_of(calibration: Calibration) -> dict[int, Range]:
    """By tensor id. A tensor whose values are not finite, or as good as infinite, is left out.

    Outputs are never clipped, since their extremes are often what the user looks for.
    """
    return remembered(calibration, "ranges", lambda: dict(_survey(calibration)))


def _survey(calibration: Calibration) -> Iterable[tuple[int, Range]]:
    model, constants = calibration.model, weights_of(calibration.model).behind
    graph = model.subgraphs[calibration.subgraph]
    tensors = [
        tensor
        for tensor in graph.tensors
        if tensor.dtype is DType.FLOAT32
        and (tensor.id in model.producers or tensor.id in graph.inputs)
        and tensor.id not in constants
    ]
    for tensor, found in histograms(model, calibration.feed, tensors, calibration.numbers).items():
        if -_LARGEST < found.low <= found.high < _LARGEST:
            yield tensor, (found.low, found.high) if tensor in graph.outputs else clipped(found)


def clipped(found: Histogram) -> Range:
    """The range with the least squared error: cutting off rare large values buys finer steps for all the others."""
    lows, highs = found.low * _SHARES, found.high * _SHARES
    centres = np.clip(found.centres, found.low, found.high)
    below = np.square(np.maximum(lows[:, None] - centres, 0)) @ found.counts
    above = np.square(np.maximum(centres - highs[:, None], 0)) @ found.counts
    rounded = found.counts[np.abs(centres) > np.finfo(np.float32).tiny].sum()  # zero is always exact
    errors = below[:, None] + above + rounded * np.square((highs - lows[:, None]) / STEPS) / 12
    low, high = np.unravel_index(errors.argmin(), errors.shape)
    return float(lows[low]), float(highs[high])
