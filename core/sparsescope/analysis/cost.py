"""What a model costs that can be counted: multiply-adds, RAM for weights and gzipped size."""

import zlib
from collections.abc import Iterator

from sparsescope.formats import Image
from sparsescope.model import Model, Op
from sparsescope.model.kinds import kind_of
from sparsescope.model.kinds.shaped import DAMAGE, SizedOp, Unfit, Unknown
from sparsescope.model.shapes import Shapes, infer
from sparsescope.model.weights import weights_of
from sparsescope.progress import checkpoint
from sparsescope.targets import LITERT, Target

# A larger file's gzipped size is estimated from this much of it, in evenly spaced pieces.
EXACT_GZIP_BYTES = 16 << 20
_GZIP_PIECE = 1 << 16


def multiply_adds(model: Model, op: Op, shapes: Shapes | None = None) -> int:
    """Per run of the op, at the shapes that follow from the stored inputs unless others are given."""
    rule = kind_of(op).multiply_adds
    if rule is None:
        return 0
    try:
        return max(0, rule(SizedOp(op, model.tensors, (shapes or infer(model)).by_id)))
    except (Unknown, Unfit, *DAMAGE):
        return 0


def total_multiply_adds(model: Model, shapes: Shapes | None = None) -> int:
    """Each op counts once, even in a loop."""
    return sum(multiply_adds(model, op, shapes) for op in model.ops.values())


def stored_weight_bytes(model: Model) -> int:
    return sum({weight.tensor.buffer: weight.tensor.stored_bytes for weight in weights_of(model)}.values())


def weight_ram_bytes(model: Model, target: Target = LITERT) -> int:
    """Each copy that DENSIFY, DEQUANTIZE or a RESHAPE detour makes, and the stored weights unless they are in flash."""
    copies = (model.result(op) for weight in weights_of(model) for op in weight.chain)
    stored = 0 if target.keeps_weights_in_flash else stored_weight_bytes(model)
    return stored + sum(copy.dense_bytes for copy in copies if copy)


def gzipped_bytes(image: Image) -> int:
    stride = -(-image.size // EXACT_GZIP_BYTES)
    compressor = zlib.compressobj(wbits=31)
    taken = packed = 0
    for number, piece in enumerate(_pieces(image)):
        if number % stride == 0:
            checkpoint()
            taken += len(piece)
            packed += len(compressor.compress(piece))
    return round((packed + len(compressor.flush())) * image.size / taken)


def _pieces(image: Image) -> Iterator[bytes | memoryview]:
    for chunk in image.chunks:
        for start in range(0, len(chunk), _GZIP_PIECE):
            yield chunk[start : start + _GZIP_PIECE]
