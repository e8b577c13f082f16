"""Sets weights to zero: the smallest, or with data those that the others can best make up for."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from sparsescope.errors import PassError
from sparsescope.model.weights import Weight
from sparsescope.passes.base import LEFT_OUT, Effect, Job, Pass, option
from sparsescope.passes.prune import magnitude
from sparsescope.solvers.masks import Pattern
from sparsescope.sparse.layout import UNBLOCKED, Block, matrix_shape
from sparsescope.targets import Target

if TYPE_CHECKING:
    from sparsescope.fitting.calibration import Calibration
    from sparsescope.fitting.sensitivity import Outlook

CHANNELS = "channels"
_LARGEST_GROUP = 64


@dataclass(frozen=True, kw_only=True)
class Prune(Pass):
    name = "prune"
    summary = "Set weights to zero. With data the rest are refitted to make up for it; either way it costs accuracy"
    effect = Effect.CHANGES
    when_idle = "no layer has constant weights"

    sparsity: float = option(
        0.5,
        "The share to zero: of the whole model's weights with data, and of each layer's without",
        label="Share to zero",
        least=0,
        most=1,
    )
    block: Block = option(UNBLOCKED, "Zero whole blocks of this config", label="In blocks of")
    pattern: str = option(
        "",
        "N:M, such as 2:4, keeps N of every M weights; channels zeroes whole channels and heads",
        examples=("2:4", "4:8", "channels"),
    )
    share_of: Literal["weights", "multiply-adds"] = option(
        "weights", "What sparsity is a share of, with data", label="Counted by", is_rare=True
    )
    fit: bool = option(
        True, "Use the data, if there is any; otherwise the smallest weights go", label="Fit on the data", is_rare=True
    )
    tables: bool = option(
        True,
        "Also prune embedding tables and constant BATCH_MATMUL operands, which go by magnitude",
        label="Embeddings too",
        is_rare=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.pattern and self.block != UNBLOCKED:
            raise PassError("prune: give block or pattern, not both")
        if self.pattern not in ("", CHANNELS) and self._n_of_m is None:
            raise PassError(
                f"prune: pattern must be channels, or N:M with 0 < N < M <= {_LARGEST_GROUP}, not {self.pattern!r}"
            )

    @property
    def uses_data(self) -> bool:
        return self.fit

    @property
    def _n_of_m(self) -> tuple[int, int] | None:
        match = re.fullmatch(r"(\d{1,3})\s*:\s*(\d{1,3})", self.pattern)
        return (int(match[1]), int(match[2])) if match and 0 < int(match[1]) < int(match[2]) <= _LARGEST_GROUP else None

    def apply(self, job: Job) -> None:
        weights = []
        for weight in job.weights:
            if weight.is_learned and (obstacle := self._obstacle(job, weight)):
                job.skipped(weight.tensor, obstacle)
            elif weight.is_learned:
                weights.append(weight)
        group = self._n_of_m
        share = 1 - group[0] / group[1] if group else self.sparsity
        pattern = None if self.pattern == CHANNELS else Pattern(self.block, group)
        if job.samples is None or not weights or not share:
            magnitude.prune(job, weights, pattern, share)
            return
        from sparsescope.passes.prune import channels, fitted  # slow to import, and often unneeded

        by_work = self.share_of == "multiply-adds"
        if pattern:
            fitted.prune(job, weights, pattern, share, by_work=by_work)
        else:
            channels.prune(job, weights, share, by_work=by_work)

    def outlook(self, calibration: "Calibration", target: Target) -> "Outlook":
        """What this step would harm at each sparsity, for the calibration's model."""
        from sparsescope.passes.prune import channels, fitted

        job, by_work = self.start(calibration.model, target), self.share_of == "multiply-adds"
        weights = [weight for weight in job.weights if weight.is_filter and not self._obstacle(job, weight)]
        if self.pattern == CHANNELS:
            return channels.outlook(job, calibration, weights, by_work=by_work)
        return fitted.outlook(calibration, weights, Pattern(self.block), by_work=by_work)

    def _obstacle(self, job: Job, weight: Weight) -> str | None:
        tensor, group = weight.tensor, self._n_of_m
        if not job.selects_weight(weight):
            return LEFT_OUT
        if not weight.is_filter and (obstacle := self._table_obstacle(weight)):
            return obstacle
        if weight.shuffle:
            return "it is shuffled; unshuffle it first"
        if len(tensor.shape) < 2 or not tensor.dtype.bits:
            return "it is not a matrix or a filter of numbers"
        if tensor.quantization_details and weight.scales is None:
            return "its kind of quantization has no scales to rank weights by"
        if group and tensor.shape[-1] % group[1]:
            return f"its last dimension, {tensor.shape[-1]}, does not divide into groups of {group[1]}"
        rows, columns = matrix_shape(tensor.shape)
        if self.block.rows > rows or self.block.columns > columns:
            return f"it is smaller than one {self.block} block"
        return None

    def _table_obstacle(self, weight: Weight) -> str | None:
        if not self.tables:
            return "it is no filter, and tables is off"
        if self.pattern == CHANNELS:
            return "only FULLY_CONNECTED and convolutions are pruned by channel"
        return "it holds one value besides zero, so it is a mask and was not learned" if _is_mask(weight) else None


def _is_mask(weight: Weight) -> bool:
    """Masks, one-hot rows and averaging matrices are looked up and multiplied too, and bear no pruning."""
    numbers = weight.numbers(scaled=False)
    filled = numbers.stored[numbers.nonzero()]
    return bool(filled.size and filled.min() == filled.max())
