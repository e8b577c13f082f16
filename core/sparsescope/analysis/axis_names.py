"""What each axis of a weight counts, in plain words."""

from sparsescope.model.kinds import Family, kind_of
from sparsescope.model.weights import Weight

OUTPUTS, INPUTS, CHANNELS = "output channels", "input channels", "channels"
_KERNEL = ("kernel depth", "kernel height", "kernel width")


def axis_names(weight: Weight) -> tuple[str, ...]:
    """As its first reader sees them. Those of a constant with no known role are called by their position."""
    rank = len(weight.tensor.shape)
    for use in weight.uses:
        kind = kind_of(use.op)
        if (slots := kind.filter) and use.slot == slots.weights and rank > max(slots.output_axis, slots.input_axis):
            return _filter_axes(rank, slots.output_axis, slots.input_axis)
        if rank == 1 and (kind.family is Family.RECURRENT or (slots and use.slot == slots.bias)):
            return (OUTPUTS,)
        if rank == 2 and kind.family is Family.RECURRENT:
            return OUTPUTS, INPUTS
        if rank == 2 and use.op.kind == "BATCH_MATMUL" and use.slot == 1:
            return (OUTPUTS, INPUTS) if use.op.option("adj_y") else (INPUTS, OUTPUTS)
        if (
            rank == 2
            and (use.op.kind, use.slot) in (("EMBEDDING_LOOKUP", 1), ("GATHER", 0))
            and not use.op.option("axis")
        ):
            return "table entries", OUTPUTS
    return {1: ("elements",), 2: ("rows", "columns")}.get(rank) or tuple(f"dimension {axis}" for axis in range(rank))


def _filter_axes(rank: int, output_axis: int, input_axis: int) -> tuple[str, ...]:
    known = {output_axis: CHANNELS} if output_axis == input_axis else {output_axis: OUTPUTS, input_axis: INPUTS}
    spatial = [axis for axis in range(rank) if axis not in known]
    known.update(zip(reversed(spatial), reversed(_KERNEL), strict=False))
    return tuple(known.get(axis, f"dimension {axis}") for axis in range(rank))
