"""Pins a model's free dimensions, stores every true shape, and folds the arithmetic on shapes."""

import re
from dataclasses import dataclass, replace

from sparsescope.errors import PassError
from sparsescope.model import Model, Op, Tensor
from sparsescope.model.kinds import called_subgraphs, kind_of
from sparsescope.model.shapes import Shapes, infer
from sparsescope.passes.base import LEFT_OUT, Effect, Job, Pass, option
from sparsescope.passes.options import suggest
from sparsescope.sparse.layout import Shape
from sparsescope.text import counted, dims

_SHAPE = re.compile(r"[1-9]\d{0,8}([x×][1-9]\d{0,8})*")


def entry_subgraphs(model: Model) -> list[int]:
    return sorted({0, *(signature.subgraph for signature in model.signatures)})


def entry_inputs(model: Model) -> list[Tensor]:
    return [model.tensors[tensor] for number in entry_subgraphs(model) for tensor in model.subgraphs[number].inputs]


def is_free(tensor: Tensor) -> bool:
    return min(tensor.dynamic_shape, default=0) < 0


def foldable_ops(model: Model, shapes: Shapes) -> list[Op]:
    """Ops whose results are known before the model runs. Those that give an output stay, as do empty results."""

    def is_known(tensor: int | None) -> bool:
        return tensor is not None and tensor in shapes.values and shapes.values[tensor].size > 0

    return [
        op
        for number in _traced_subgraphs(model)
        for op in model.subgraphs[number].ops
        if op.outputs and all(map(is_known, op.outputs)) and model.exposed.isdisjoint(op.outputs)
    ]


def _traced_subgraphs(model: Model) -> list[int]:
    """Those whose inputs have known shapes, which leaves out any that an op with no shape rule runs."""
    untraced = {number for op in model.ops.values() if kind_of(op).shape is None for _, number in called_subgraphs(op)}
    return [number for number, graph in enumerate(model.subgraphs) if number not in untraced or not graph.inputs]


@dataclass(frozen=True, kw_only=True)
class FixShapes(Pass):
    name = "fix-shapes"
    summary = "Pin free dimensions, store every true shape, and fold the arithmetic on shapes"
    effect = Effect.LOSSLESS
    when_idle = "every shape that can be known is already stored, and no op computes a constant"

    input: tuple[str, ...] = option(
        (), "The shape to pin an input at, as 1x96x96x3 or name:1x96x96x3", label="Input shapes"
    )

    def apply(self, job: Job) -> None:
        model = job.model
        shapes = infer(model, dict(_given_shape(model, text) for text in self.input))
        if shapes.misfit:
            problem = f"{model.op_label(shapes.misfit.op)} cannot take these input shapes: {shapes.misfit.reason}"
            if self.input:
                raise PassError(f"{self.name}: {problem}")
            job.note("model", f"{problem}; give others with input=")
            return
        _store_shapes(job, shapes)
        _fold(job, shapes)


def _given_shape(model: Model, text: str) -> tuple[int, Shape]:
    name, _, extents = text.strip().rpartition(":")
    if not _SHAPE.fullmatch(extents):
        raise PassError(f"{FixShapes.name}: write input as 1x96x96x3 or name:1x96x96x3, not {text!r}")
    tensor, shape = _input_named(model, name), tuple(map(int, re.split("[x×]", extents)))
    declared = tensor.dynamic_shape
    if len(shape) != len(declared) or any(0 <= fixed != given for fixed, given in zip(declared, shape, strict=True)):
        raise PassError(f"{FixShapes.name}: {tensor.label} is {dims(declared)}, so it cannot be {dims(shape)}")
    return tensor.id, shape


def _input_named(model: Model, name: str) -> Tensor:
    inputs = entry_inputs(model)
    named = {alias: model.tensors[t] for signature in model.signatures for alias, t in signature.inputs if alias}
    named |= {tensor.name: tensor for tensor in inputs}
    if not name and len(inputs) == 1:
        return inputs[0]
    if name not in named:
        problem = f"there is no input {name!r}" if name else "the shape needs the name of an input"
        raise PassError(f"{FixShapes.name}: {problem}; {suggest(name, named)}")
    return named[name]


def _store_shapes(job: Job, shapes: Shapes) -> None:
    model, inputs = job.model, {tensor.id for tensor in entry_inputs(job.model)}
    pinned = unknown = 0
    for number in _traced_subgraphs(model):
        for tensor in model.subgraphs[number].tensors:
            shape = shapes.of(tensor)
            if tensor.id in shapes.unknown:
                unknown += is_free(tensor)
            elif shape != tensor.shape or is_free(tensor):
                job.edit.set_tensor(replace(tensor, shape=shape, shape_signature=None, has_shape=True))
                if tensor.id in inputs:
                    job.applied(tensor, f"pinned at {dims(shape)}")
                elif shape != tensor.shape:
                    job.applied(tensor, f"stored as {dims(shape)}, not {dims(tensor.shape)}")
                else:
                    pinned += 1
    if pinned:
        job.note(counted(pinned, "other tensor"), "pinned at the stored shape", applied=True)
    if unknown:
        job.note(counted(unknown, "tensor"), "left free, since only running the model gives the shape")


def _fold(job: Job, shapes: Shapes) -> None:
    model, edit = job.model, job.edit
    folded = {}
    for op in foldable_ops(model, shapes):
        results = [model.tensors[tensor] for tensor in op.outputs if tensor is not None]
        if job.selects(*results):
            folded[op] = results
        else:
            job.skipped(results[0], LEFT_OUT, op=op)
    for op, results in folded.items():
        edit.remove(op)
        for result in results:
            if all(reader in folded for reader, _ in model.readers.get(result.id, ())):
                edit.remove(result)
            else:
                edit.set_tensor(edit.tensor(result.id).with_values(shapes.values[result.id]))
        job.applied(results[0], "folded, since its result is always the same", op=op)
