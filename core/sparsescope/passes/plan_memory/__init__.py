"""Lowers TFLite Micro's arena: by the order of the ops, and by a plan of where each tensor lies."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from sparsescope.analysis.arena import arena_of
from sparsescope.analysis.arena.placing import place_tightly
from sparsescope.model import Metadata, Model
from sparsescope.model.metadata import ARENA_PLAN, arena_plan, without_arena_plan
from sparsescope.model.shapes import infer
from sparsescope.passes.base import Effect, Job, Pass
from sparsescope.passes.plan_memory.ordering import frugal_orders
from sparsescope.targets.micro_memory import is_resized


@dataclass(frozen=True, kw_only=True)
class PlanMemory(Pass):
    name = "plan-memory"
    summary = "Order the ops and place the tensors so that TFLite Micro needs a smaller arena"
    effect = Effect.LOSSLESS
    when_idle = "no order or plan that was tried makes the arena smaller"
    keeps_weights = True
    sees_through_decode = True

    def apply(self, job: Job) -> None:
        model, before = job.model, arena_of(job.model)
        if before.uncounted and model.find_metadata(ARENA_PLAN):
            job.note("model", f"its own plan stays, since {before.uncounted[0]} may depend on it")
            return
        # Of equals the first wins: it has the fewest changes, and no plan that it does not need.
        tried = ((arena_of(_with(*found)), *found) for found in _candidates(job))
        after, ordered, plan = min(tried, key=lambda found: found[0].total)
        if after.total >= before.total:
            return
        job.replace_model(ordered, new_metadata=plan)
        steps = {
            "the ops have a new order": list(ordered.ops) != list(model.ops),
            "a plan places the tensors": bool(plan),
            "the old plan is gone": bool(model.find_metadata(ARENA_PLAN)) and not plan,
        }
        how = " and ".join(step for step, is_taken in steps.items() if is_taken)
        job.note("arena", f"{before.total:,} → {after.total:,} bytes in TFLite Micro: {how}", applied=True)


def _with(model: Model, plan: tuple[Metadata, ...]) -> Model:
    return replace(model, metadata=model.metadata + plan) if plan else model


def _candidates(job: Job) -> Iterator[tuple[Model, tuple[Metadata, ...]]]:
    bare = without_arena_plan(job.model)
    main, *others = bare.subgraphs
    models = [bare, *(replace(bare, subgraphs=(replace(main, ops=ops), *others)) for ops in frugal_orders(bare))]
    yield from ((model, ()) for model in models)
    if others:  # some builds apply the first subgraph's offsets to every subgraph
        return
    for model in models:
        arena = arena_of(model)
        if arena.peak and arena.peak.live_bytes < arena.head:
            yield model, (_plan(job, model, arena.peak.live_bytes),)


def _plan(job: Job, model: Model, floor: int) -> Metadata:
    """Scratch, and tensors whose size only the runtime knows, are left for the runtime to place in the gaps."""
    arena = arena_of(model)
    blocks = arena.timeline.blocks
    offsets = {
        tensor.id: offset
        for (tensor, *_), offset in zip(blocks, place_tightly(blocks, arena.offsets, floor), strict=True)
        if tensor and job.selects(tensor) and not (is_resized(model, tensor) and tensor.id in infer(model).unknown)
    }
    return arena_plan(model, offsets)
