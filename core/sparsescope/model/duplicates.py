"""Finds the constants that may share one buffer.

Equal bytes are not enough. XNNPACK's weight cache and the GPU's shared constants keep what they make of a buffer
under the buffer's number, and what they make holds the shape, the scales and those of the layer's input and result.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import replace

from sparsescope.model import ops
from sparsescope.model.graph import Model
from sparsescope.model.tensor import Buffer, Tensor
from sparsescope.model.weights import Use, Weight, weights_of
from sparsescope.progress import checkpoint

_PACKING_OPS = frozenset({*ops.FILTER_OPS, "BATCH_MATMUL"})
_GLIMPSE = 64


def duplicate_buffers(model: Model, is_allowed: Callable[[Tensor], bool]) -> dict[Buffer, Buffer]:
    """Each buffer that can go, with the earlier one that can take its place."""
    written = {t.buffer for t in model.tensors.values() if t.id in model.producers}
    similar: dict[Hashable, list[Buffer]] = defaultdict(list)
    for buffer, weights in weights_of(model).sharers.items():
        checkpoint()
        if buffer is None or buffer in written:
            continue
        if all(_never_changes(model, weight) and is_allowed(weight.tensor) for weight in weights):
            meanings = frozenset(_meaning(model, weight) for weight in weights)
            similar[buffer.data.size, buffer.data[:_GLIMPSE].tobytes(), meanings].append(buffer)
    originals = {}
    for buffers in (group for group in similar.values() if len(group) > 1):
        first_by_digest: dict[bytes, Buffer] = {}
        for buffer in buffers:
            checkpoint()
            first = first_by_digest.setdefault(hashlib.sha256(buffer.data.data).digest(), buffer)
            if first is not buffer:
                originals[buffer] = first
    return originals


def _never_changes(model: Model, weight: Weight) -> bool:
    if weight.tensor.is_variable or weight.id in model.subgraphs[weight.subgraph].inputs:
        return False
    return bool(weight.uses) and not any(_may_write(use) for use in weight.uses)


def _may_write(use: Use) -> bool:
    flags = use.op.mutating_inputs
    return not use.via and (use.op.kind == "CUSTOM" or (flags is not None and bool(flags.any())))


def _meaning(model: Model, weight: Weight) -> Hashable:
    tensor = weight.tensor
    packings = frozenset(_packing(model, use) for use in weight.uses if use.op.kind in _PACKING_OPS)
    return replace(tensor, buffer=None).storage_key, _scales(tensor), packings


def _packing(model: Model, use: Use) -> Hashable:
    op = use.op
    operands = [model.tensors[tensor] for tensor in op.inputs + op.outputs if tensor is not None]
    return op.kind, use.slot, repr(op.options), tuple((t.dtype, t.shape[-1:], _scales(t)) for t in operands)


def _scales(tensor: Tensor) -> Hashable:
    quantization = tensor.quantization
    if quantization is None or not (tensor.scale_count or quantization.details):
        return None
    vectors = (quantization.scale, quantization.zero_point)
    return quantization.details, quantization.axis, *(None if v is None else v.tobytes() for v in vectors)
