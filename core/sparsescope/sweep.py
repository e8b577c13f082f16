"""File size and output difference at each sparsity of a `prune` step."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from sparsescope.data.samples import Samples
from sparsescope.isolation import warm_children
from sparsescope.passes import Prune, SparseEncode, TrimChannels
from sparsescope.pipeline import Result
from sparsescope.progress import checkpoint
from sparsescope.runner.engines import Engine
from sparsescope.runtime.bench import Bench
from sparsescope.runtime.difference import difference
from sparsescope.runtime.subjects import Subject

SPARSITIES = (0.0, 0.2, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
_POINTS_AT_ONCE = 2


class Point(NamedTuple):
    """`error` and `top1_agreement` are None where the model does not run, or has no real inputs."""

    sparsity: float
    file_bytes: int
    error: float | None
    top1_agreement: float | None


@warm_children()
def sweep(
    base: Result, prune: Prune, samples: Samples | None = None, sparsities: Sequence[float] = SPARSITIES
) -> list[Point]:
    """Prunes the result of `base`. Zeros alone save nothing, so sizes are after trimming and encoding."""
    bench, points = Bench.for_result(base, samples, will_be_fitted=prune.uses_data), []
    for start in range(0, len(sparsities), _POINTS_AT_ONCE):  # a few at a time, so that large copies do not pile up
        part, sizes, models = sparsities[start : start + _POINTS_AT_ONCE], [], [base.source]
        for sparsity in part:
            checkpoint(f"Pruning to {sparsity:.0%}")
            result = base.followed_by([replace(prune, sparsity=sparsity), TrimChannels(), SparseEncode()], samples)
            sizes.append(result.image().size)
            models.append(result.stages[len(base.stages)].model)
        source, *runs = bench.run_all([(Subject(model).without_sparse_faults(), Engine.XNNPACK) for model in models])
        for sparsity, file_bytes, run in zip(part, sizes, runs, strict=True):
            if found := difference(bench, source, run):
                points.append(Point(sparsity, file_bytes, found.error, found.top1_agreement))
            else:
                points.append(Point(sparsity, file_bytes, None, None))
    return points
