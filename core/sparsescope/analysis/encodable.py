"""Whether a tensor may be stored sparse at all, whatever its zeros and the target."""

from sparsescope.model import Model, ops
from sparsescope.model.dtypes import SPARSE_TYPES
from sparsescope.model.weights import Use, Weight, weights_of

_CANDIDATE_OPS = (ops.FULLY_CONNECTED, "CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV")
# Other ops that are known to run right when a filter that they share comes from DENSIFY.
_SHARING_OPS = ("ADD", "SUB", "MUL", "GATHER")


def _is_candidate_use(use: Use) -> bool:
    return use.is_filter and use.op.kind in _CANDIDATE_OPS


def is_candidate(sharers: list[Weight]) -> bool:
    """For the tensors that share one buffer."""
    return any(
        weight.tensor.is_sparse or weight.is_table or any(map(_is_candidate_use, weight.uses)) for weight in sharers
    )


def encoding_obstacle(model: Model, subject: Weight) -> str | None:
    tensor = subject.tensor
    sharers = weights_of(model).sharers[tensor.buffer]
    if not is_candidate(sharers):
        return "only the weights of FULLY_CONNECTED, 2-D convolutions, BATCH_MATMUL and embeddings are encoded"
    if len(tensor.shape) not in (2, 3, 4):
        return f"only weights of rank 2 to 4 are encoded, and this has rank {len(tensor.shape)}"
    for weight in sharers:
        if obstacle := _format_obstacle(weight):
            return obstacle
        if weight.is_exposed or weight.tensor.is_variable:
            return "it is also an input, an output or state of the model, which must stay dense"
        if weight is not subject and weight.tensor.storage_key != tensor.storage_key:
            return f"it shares its bytes with {weight.tensor.label}, which has another shape or type"
        if not weight.uses:
            return "no op reads it" if len(sharers) == 1 else "it shares its bytes with an unread tensor"
        for use in weight.uses:
            is_known = _is_candidate_use(use) or use.is_table or use.op.kind in _SHARING_OPS
            if not is_known and not use.goes_through("DENSIFY"):
                return f"{model.op_label(use.op)} reads it, and needs it dense"
    return None


def _format_obstacle(weight: Weight) -> str | None:
    tensor = weight.tensor
    if tensor.has_zero_point:
        return "its zero point is not 0, and the sparse format drops only raw zeros"
    if tensor.dtype not in SPARSE_TYPES:
        return f"runtimes read sparse float32, float16 and int8, but not {tensor.dtype}"
    if tensor.quantization_details is not None:
        return "no runtime reads sparse weights with blockwise quantization"
    return "it is shuffled; unshuffle it first" if weight.shuffle else None
