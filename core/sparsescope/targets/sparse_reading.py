"""Whether a sparse tensor reaches a reader safely: as it is wired, or as it would be behind DENSIFY."""

from collections.abc import Iterator, Sequence

from sparsescope.model import DType, Model, Tensor
from sparsescope.model.biases import is_addable
from sparsescope.model.dtypes import SPARSE_TYPES
from sparsescope.model.weights import Use
from sparsescope.targets import gpu, xnnpack
from sparsescope.targets.rules import Fault, Harm, Target


def sparse_faults(model: Model, target: Target, tensor: Tensor, use: Use) -> list[Fault]:
    """For a tensor that is sparse. A target's lack of DENSIFY is a fault of that op, and is not repeated here."""
    return [fault for fault in _faults(model, target, tensor, use) if fault]


def _faults(model: Model, target: Target, tensor: Tensor, use: Use) -> Iterator[Fault | None]:
    sparsity, reader = tensor.sparsity, use.reader
    assert sparsity is not None
    if reader.kind == "CUSTOM" or (reader.kind == "DENSIFY" and not target.has_densify):
        return
    if reader.kind != "DENSIFY":
        if use.via or not use.is_filter:
            yield Fault(Harm.WRONG, f"{reader.label} reads sparse weights as if they were dense")
        else:
            yield target.direct_fault(model, reader, sparsity.layout, lambda: sparsity)
    elif tensor.dtype not in SPARSE_TYPES:
        yield Fault(Harm.FAILS, f"DENSIFY cannot unpack {tensor.dtype}")
    elif any(sparsity.layout.compressed[len(tensor.shape) :]):
        yield Fault(Harm.FAILS, "DENSIFY cannot unpack blocks that are themselves compressed")
    else:
        detour = use.goes_through("RESHAPE")
        yield _factor_fault(model, tensor, use)
        yield xnnpack.detour_fault(model, tensor, use) if detour else xnnpack.densify_fault(model, use)
        if target.has_gpu:
            yield gpu.weights_fault(model, tensor, use, detour=detour)
            yield gpu.NO_DETOUR if use.goes_through("DEQUANTIZE") and not detour else None
            yield gpu.LOST_BIAS if gpu.loses_bias(model, use) else None


def _factor_fault(model: Model, tensor: Tensor, use: Use) -> Fault | None:
    """On CPUs, and a RESHAPE does not mend it."""
    if not use.is_factor or not tensor.is_quantized or use.goes_through("DEQUANTIZE"):
        return None
    result = model.result(use.op)
    if tensor.scale_count > 1 or (result and result.dtype.is_float):
        return Fault(Harm.WRONG, f"{use.op.label} misreads hybrid or per-channel weights that come from DENSIFY")
    return None


def needs_detour(model: Model, target: Target, tensor: Tensor, uses: Sequence[Use]) -> bool:
    """Whether a DENSIFY of this tensor must have a RESHAPE after it."""
    for use in uses:
        is_untried = tensor.dtype is DType.INT8 and not (use.is_filter or use.is_table)
        if is_untried or xnnpack.densify_fault(model, use) or (target.has_gpu and use.goes_through("DEQUANTIZE")):
            return True
    return False


def unpacking_fault(model: Model, target: Target, tensor: Tensor, uses: Sequence[Use]) -> Fault | None:
    """What would go wrong behind DENSIFY, even with the detour where it is needed and float biases split off."""
    detour = needs_detour(model, target, tensor, uses)
    for use in uses:
        if fault := _factor_fault(model, tensor, use):
            return fault
        if detour and (fault := xnnpack.detour_fault(model, tensor, use)):
            return fault
        if not target.has_gpu:
            continue
        if fault := gpu.weights_fault(model, tensor, use, detour=detour):
            return fault
        if gpu.loses_bias(model, use) and not is_addable(model, use.op, model.operand(use.op, 2)):
            return gpu.LOST_BIAS
    return None
