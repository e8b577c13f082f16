"""What the passes that fit on data share: finding their layers, and refitting them inside a job."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from sparsescope.errors import PassError
from sparsescope.fitting.calibration import Calibration
from sparsescope.fitting.goals import Goal
from sparsescope.fitting.layer import Layer, layer_of, why_not_fitted
from sparsescope.fitting.walk import refit
from sparsescope.isolation import ChildError, warm_children
from sparsescope.model.weights import Weight
from sparsescope.passes.base import Job

NOT_FINITE = "its values are not finite on this data"


@contextmanager
def calibrated(job: Job) -> Iterator[Calibration]:
    """For a job that has data. A runtime's failure inside the block becomes the pass's error."""
    assert job.samples is not None
    try:
        with warm_children():
            calibration = Calibration.of(job.model, job.samples)
            if _is_placeholder(calibration):
                raise PassError(
                    f"the values in {job.samples.label} do not vary, so a model fitted on them would ignore its input; "
                    "give real inputs, or none"
                )
            yield calibration
    except ChildError as error:
        raise PassError(f"the model must run in LiteRT to be fitted on {job.samples.label}, but: {error}") from None


def _is_placeholder(calibration: Calibration) -> bool:
    """One sample over and over, or a lone one that is all one value. The check would see no harm on such data."""
    if calibration.feed.count > 1:
        return calibration.repeats_one_sample
    return all(np.unique(array).size <= 1 for array in calibration.feed.read([0])[0])


def fitted_layer(calibration: Calibration, weight: Weight) -> Layer | str:
    """The layer of a weight, or why it cannot be fitted."""
    if not weight.is_filter:
        return "embedding tables and BATCH_MATMUL operands are not fitted"
    layer = layer_of(calibration.model, next(use.op for use in weight.uses if use.is_filter))
    if layer is None:
        return "its weights do not suit its input"
    return why_not_fitted(layer, calibration.subgraph) or layer


def refit_in(job: Job, calibration: Calibration, goals: Mapping[int, Goal]) -> set[int]:
    """Refits these ops of the model as the job has changed it so far. Gives those that could be."""
    found = refit(calibration, job.edit.finish(), goals)
    for tensors in found.values():
        for tensor in tensors:
            job.edit.set_tensor(tensor)
    return set(found)
