"""The range that each activation needs, as seen on data."""

from sparsescope.fitting.calibration import Calibration
from sparsescope.fitting.sensitivity import remembered
from sparsescope.model import DType
from sparsescope.model.weights import weights_of
from sparsescope.passes.quantize.pools import pools_of
from sparsescope.passes.quantize.spreads import Averages, Extremes, Histogram
from sparsescope.passes.quantize.steps import Range
from sparsescope.runner.collecting import collect

# Values beyond this stand for infinity, as in an attention mask, and would round all the others to zero.
_LARGEST = 1e6


def ranges_of(calibration: Calibration) -> dict[int, Range]:
    """By id, for float tensors and the inputs of pools. One whose values are as good as infinite is left out.

    Outputs are never clipped, since their extremes are often what the user looks for.
    """
    return remembered(calibration, "ranges", lambda: _survey(calibration))


def _survey(calibration: Calibration) -> dict[int, Range]:
    model, constants = calibration.model, weights_of(calibration.model).behind
    graph = model.subgraphs[calibration.subgraph]
    spreads = {
        tensor.id: Extremes() if tensor.id in graph.outputs else Histogram()
        for tensor in graph.tensors
        if tensor.dtype is DType.FLOAT32
        and (tensor.id in model.producers or tensor.id in graph.inputs)
        and tensor.id not in constants
    }
    pools = pools_of(model, calibration.subgraph)
    spreads |= {pool.data.id: Averages(pool.data) for pool in pools if pool.data.id not in constants}
    seen = collect(model, calibration.feed, spreads, calibration.numbers)
    return {tensor: s.best_range() for tensor, s in seen.items() if -_LARGEST < s.low <= s.high < _LARGEST}
