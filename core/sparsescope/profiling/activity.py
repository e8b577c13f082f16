"""Channels that never fire on the user's data."""

import numpy as np

from sparsescope.data.values import has_steps
from sparsescope.errors import SparsescopeError
from sparsescope.model import Model, Op
from sparsescope.model.kinds import Family, kind_of
from sparsescope.profiling.figures import Activity, IdleChannels
from sparsescope.runner.engines import Engine
from sparsescope.runner.statistics import ChannelStatistics, channel_statistics
from sparsescope.runtime.bench import Bench
from sparsescope.runtime.subjects import Subject

_SECONDS = 20.0


def activity(model: Model, bench: Bench, seconds: float = _SECONDS) -> Activity:
    """For the entry points that the bench's data is for, on as much of it as fits in the time."""
    runnable = Subject(model).without_sparse_faults().for_engine(Engine.XNNPACK).model
    layers, seen = {}, 0
    try:
        for feed, given, order in zip(bench.feeds_for(runnable), bench.given, bench.orders, strict=True):
            if given:
                ops = model.subgraphs[feed.entry.subgraph].ops
                watched = {op.output: op for op in ops if op.output is not None and _is_layer(model, op)}
                found = channel_statistics(runnable, feed, dict.fromkeys(watched, -1), order, seconds=seconds)
                layers.update({watched[tensor].id: _idle(statistics) for tensor, statistics in found.items()})
                seen = max([seen, *(statistics.samples for statistics in found.values())])
    except SparsescopeError as error:
        return Activity({}, bench.describe_inputs(), str(error))
    if seen == 1:
        return Activity({}, bench.describe_inputs(seen), "one sample cannot show what stays the same")
    return Activity(layers, bench.describe_inputs(seen))


def _is_layer(model: Model, op: Op) -> bool:
    result = model.result(op)
    if result is None or not (result.dtype.is_float or has_steps(result)):
        return False
    is_activated = op.option("fused_activation_function", "NONE") != "NONE"
    return is_activated or kind_of(op).family in (Family.LAYER, Family.RECURRENT, Family.ACTIVATION)


def _idle(statistics: ChannelStatistics) -> IdleChannels:
    is_zero = statistics.nonzero == 0
    is_constant = (statistics.min == statistics.max) & ~is_zero
    return IdleChannels(is_zero.size, *(tuple(np.flatnonzero(mask).tolist()) for mask in (is_zero, is_constant)))
