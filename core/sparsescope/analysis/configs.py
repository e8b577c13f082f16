"""What each block config would mean for one weight on one target."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from sparsescope.analysis.encodable import encoding_obstacle
from sparsescope.analysis.zeros import STANDARD_BLOCKS, BlockStats, block_stats
from sparsescope.model import Model
from sparsescope.model.weights import Weight
from sparsescope.sparse.layout import Block, Layout
from sparsescope.sparse.sizing import table_bytes
from sparsescope.targets import Target
from sparsescope.targets.sparse_reading import needs_detour, unpacking_fault
from sparsescope.targets.xnnpack import has_hybrid_use


class Config(NamedTuple):
    """`why_no_kernel` is empty if a sparse kernel can run the config, and `obstacle` if it can be stored."""

    stats: BlockStats
    why_no_kernel: str
    obstacle: str
    is_best: bool = False
    # Another target, on which a sparse kernel can run it and it can be stored.
    kernel_target: Target | None = None
    # Whether it would move a hybrid op out of XNNPACK.
    is_lossy: bool = False


def block_configs(
    model: Model, weight: Weight, target: Target, blocks: Sequence[Block] = STANDARD_BLOCKS
) -> list[Config]:
    """The best is the smallest of those that can be stored. Raises TensorError for an unreadable tensor."""
    configs, obstacle = [], encoding_obstacle(model, weight)
    for stats in block_stats(weight, blocks):
        config = _config(model, weight, target, stats, obstacle)
        if target.relaxed:
            there = _config(model, weight, target.relaxed, stats, obstacle)
            config = config._replace(kernel_target=None if there.why_no_kernel or there.obstacle else target.relaxed)
        configs.append(config)
    best = min((c for c in configs if not c.obstacle), key=lambda c: c.stats.encoded_bytes or 0, default=None)
    return [config._replace(is_best=config is best) for config in configs]


def _config(model: Model, weight: Weight, target: Target, stats: BlockStats, obstacle: str | None) -> Config:
    why_no_kernel = _why_no_kernel(model, weight, target, stats.block)
    obstacle = obstacle or _obstacle(model, weight, target, stats, why_no_kernel)
    is_dense_hybrid = has_hybrid_use(model, weight) and not weight.tensor.is_sparse
    is_lossy = is_dense_hybrid and needs_detour(model, target, weight.tensor, weight.uses)
    return Config(stats, why_no_kernel, obstacle, is_lossy=is_lossy)


def _why_no_kernel(model: Model, weight: Weight, target: Target, block: Block) -> str:
    shape = weight.tensor.shape
    if not weight.uses or not all(use.is_filter for use in weight.uses):
        return "only the weights of FULLY_CONNECTED can have a sparse kernel"
    if not block.divides(shape):
        return f"the shape does not divide into {block} blocks"
    for use in weight.uses:
        if use.goes_through("DEQUANTIZE"):
            return "weights behind DEQUANTIZE never reach a sparse kernel"
        kernel = target.loosest.kernel_for(model, use.op, block)
        layout = kernel.layout(shape) if kernel else Layout.blocked(shape, block)
        if kernel and not kernel.is_preferred:
            return "the unblocked kernel is slower than dense weights"
        if fault := target.direct_fault(model, use.op, layout, partial(weight.sparsity_in, layout)):
            return target.explain(fault)
    return ""


def _obstacle(model: Model, weight: Weight, target: Target, stats: BlockStats, why_no_kernel: str) -> str:
    tensor = weight.tensor
    if stats.encoded_bytes is None:
        return f"the shape does not divide into {stats.block} blocks"
    if why_no_kernel and not target.has_densify:
        return why_no_kernel
    if why_no_kernel and (fault := unpacking_fault(model, target, tensor, weight.uses)):
        return target.explain(fault)
    if stats.encoded_bytes + table_bytes(Layout.blocked(tensor.shape, stats.block)) >= tensor.dense_bytes:
        return "it would be no smaller than dense"
    return ""
