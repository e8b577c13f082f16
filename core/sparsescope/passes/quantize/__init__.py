"""Stores weights in fewer bits, and makes activations int8 where that is asked for or needed."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from sparsescope.errors import PassError
from sparsescope.model import Model
from sparsescope.passes.base import Effect, Job, Pass, option
from sparsescope.targets import Target

if TYPE_CHECKING:
    from sparsescope.solvers.grids import Grid


@dataclass(frozen=True, kw_only=True)
class Quantize(Pass):
    name = "quantize"
    summary = "Store weights in fewer bits, and compute in int8 if wanted. With data the rounding is fitted"
    effect = Effect.CHANGES
    when_idle = "no op has constant weights"
    selecting_options = ("only", "skip", "keep_int8")

    weights: Literal["int8", "int4", "float16"] = option("int8", "The type to store weights in")
    activations: Literal["auto", "float", "int8"] = option(
        "auto", "int8 needs data; auto is float unless the model has int8 layers or the target needs them"
    )
    io: Literal["keep", "int8"] = option(
        "keep", "Whether float inputs and outputs keep their type", label="Inputs and outputs"
    )
    fit: bool = option(
        True,
        "Fit the weights on the data, if there is any; otherwise each goes to its nearest step",
        label="Fit on the data",
        is_rare=True,
    )
    keep_int8: tuple[str, ...] = option(
        (), "Layers that get int8 weights when the others get int4", label="Keep these in int8", is_rare=True
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.io == "int8" and self.activations == "float":
            raise PassError("quantize: io=int8 needs activations=int8")
        if self.weights == "float16" and "int8" in (self.activations, self.io):
            raise PassError("quantize: int8 activations need int8 or int4 weights, not float16")

    @property
    def uses_data(self) -> bool:
        return self.weights != "float16" and (self.fit or self.activations != "float")

    def apply(self, job: Job) -> None:
        from sparsescope.passes.quantize.run import quantize  # slow to import, and often unneeded

        quantize(job, self)


def int4_grids(model: Model, target: Target, step: Quantize | None = None) -> "dict[int, Grid | None]":
    """By the id of each op with a filter, the grid that `step` gives it at int4, or None if it cannot be int4."""
    from sparsescope.passes.quantize import run

    return run.int4_grids(model, target, replace(step or Quantize(), weights="int4"))
