"""Finds the averages over a whole image, and gives those of an int8 source finer steps.

An int8 pool writes in the steps of its input, whose peaks are many times its averages. Rounding so few values so
coarsely can cost as much as all of int4 does, while clipping the peaks hardly moves an average.
"""

from typing import NamedTuple

from sparsescope.data.values import has_steps
from sparsescope.fitting.layer import Layer, finest_scales, integer_bias, layer_of
from sparsescope.model import DType, Model, Op, Tensor
from sparsescope.model.kinds import kind_of
from sparsescope.model.kinds.scaling import FREE
from sparsescope.passes.base import Job
from sparsescope.passes.quantize.steps import Range, as_int8, step_for

_RESHAPES = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
_FINER_ENOUGH = 0.9


class Pool(NamedTuple):
    """Nothing else reads `data`. `averages` are the op's result and its reshapes, and `readers` the ops after those."""

    op: Op
    data: Tensor
    averages: list[Tensor]
    readers: list[Op]


def pools_of(model: Model, subgraph: int) -> list[Pool]:
    pools = []
    for op in model.subgraphs[subgraph].ops:
        data, result = model.operand(op, 0), model.result(op)
        if op.kind != "AVERAGE_POOL_2D" or data is None or result is None or result.dynamic_shape[1:3] != (1, 1):
            continue
        pool = Pool(op, data, [result], [])
        for tensor in pool.averages:
            for reader, _ in model.readers.get(tensor.id, ()):
                reshaped = model.result(reader) if reader.kind in _RESHAPES else None
                if reshaped and all(reshaped.id != seen.id for seen in pool.averages):  # a damaged graph may loop
                    pool.averages.append(reshaped)
                elif reader.kind != "SHAPE":
                    pool.readers.append(reader)
        is_inner = data.id in model.producers and model.exposed.isdisjoint(t.id for t in (data, *pool.averages))
        is_real = data.dtype is DType.FLOAT32 or (data.dtype is DType.INT8 and has_steps(data))
        if is_inner and is_real and len(model.readers[data.id]) == 1:
            pools.append(pool)
    return pools


def refine(job: Job, pool: Pool, wanted: Range) -> None:
    """Narrows an int8 pool to its range, if the ops on both sides are selected and can take any step."""
    layers = [_rescalable(job, pool, reader) for reader in pool.readers]
    if not (all(layers) and kind_of(job.model.producers[pool.data.id]).int8 == FREE and job.selects(pool.data)):
        return
    step = step_for(*wanted)
    finer = as_int8(pool.data, step)
    if step[0] > _FINER_ENOUGH * pool.data.step[0] or any(_overflows(layer, finer) for layer in layers if layer):
        return
    for tensor in (pool.data, *pool.averages):
        job.edit.set_tensor(as_int8(tensor, step))
    for layer in layers:
        if layer and layer.bias:
            real = layer.real_bias().reshape(-1)
            job.edit.set_tensor(integer_bias(layer.bias.tensor, real, finer, layer.weight.tensor))
    gain = pool.data.step[0] / step[0]
    job.note(job.model.op_label(pool.op), f"its averages now have {gain:.1f}x finer steps", applied=True)


def _rescalable(job: Job, pool: Pool, reader: Op) -> Layer | None:
    """A layer whose bias, which counts steps of its input, is its own to change."""
    layer, slots = layer_of(job.model, reader), kind_of(reader).filter
    if layer is None or slots is None or (layer.bias is None and reader.input(slots.bias) is not None):
        return None
    keeps_step = all(has_steps(tensor) and tensor.step == pool.data.step for tensor in pool.averages)
    return layer if keeps_step and job.selects_weight(layer.weight) else None


def _overflows(layer: Layer, data: Tensor) -> bool:
    quantization = layer.weight.tensor.quantization
    return quantization is None or bool((finest_scales(layer.real_bias().reshape(-1), data) > quantization.scale).any())
