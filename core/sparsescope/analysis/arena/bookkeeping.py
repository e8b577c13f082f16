"""What TFLite Micro keeps in the arena besides activations: its records of tensors and ops, and the model's state."""

from typing import NamedTuple

from sparsescope.analysis.arena.blocks import Timeline
from sparsescope.model import Model, Op
from sparsescope.targets.micro_memory import aligned, lasting_buffers, options_bytes, tensor_bytes


class RecordSizes(NamedTuple):
    """The bytes of the runtime's structures."""

    pointer: int
    # The allocator and the planner, and the most that padding between the records has been seen to add.
    fixed: int
    tensor: int
    op: int
    # A full record of an input or output, and its quantization.
    port: int
    quantization: int
    # What the planner holds for each tensor while it works.
    lifetime: int


HOST = RecordSizes(pointer=8, fixed=496, tensor=24, op=64, port=64, quantization=32, lifetime=32)
DEVICE = RecordSizes(pointer=4, fixed=272, tensor=12, op=32, port=40, quantization=20, lifetime=24)
_PLANNER_BYTES_PER_BLOCK = 40
_SCRATCH_REQUEST_BYTES, _MOST_REQUESTS_PER_OP = 16, 12


def tail_bytes(model: Model, timeline: Timeline, sizes: RecordSizes) -> int:
    scratch = sum(block.tensor is None for block in timeline.blocks)
    records = sizes.fixed + 2 * sizes.pointer * len(model.subgraphs) + sizes.tensor * len(model.tensors)
    records += sum(sizes.op + options_bytes(op) for op in model.ops.values())
    kept = sum(aligned(size) for op in model.ops.values() for size in lasting_buffers(model, op))
    state = _state_bytes(model, timeline, sizes)
    return aligned(records) + kept + aligned(scratch * sizes.pointer) + state + _port_bytes(model, sizes)


def planning_bytes(model: Model, timeline: Timeline, sizes: RecordSizes, tail: int) -> int:
    """The arena that loading takes: the tail so far, and the working memory of the planner or of an op's checks."""
    scratch = sum(block.tensor is None for block in timeline.blocks)
    requests = _SCRATCH_REQUEST_BYTES * (scratch + _MOST_REQUESTS_PER_OP)
    lifetimes = sizes.lifetime * (len(model.tensors) + scratch) + sizes.pointer * len(model.subgraphs)
    planner = aligned(lifetimes) + _PLANNER_BYTES_PER_BLOCK * len(timeline.blocks)
    # Some kernels, such as the convolutions, open each operand twice.
    checks = 2 * max((_operand_records(model, op, sizes) for op in model.ops.values()), default=0)
    return aligned(tail - _port_bytes(model, sizes) + requests + max(planner, checks))


def _operand_records(model: Model, op: Op, sizes: RecordSizes) -> int:
    operands = (model.tensors[tensor] for tensor in op.inputs + op.outputs if tensor is not None)
    return sum(sizes.port + (t.scale_count and sizes.quantization + 4 * t.scale_count) for t in operands)


def _port_bytes(model: Model, sizes: RecordSizes) -> int:
    graph = model.subgraphs[0]
    return sum(
        aligned(sizes.pointer * len(ports))
        + aligned(sum(sizes.port + sizes.quantization * bool(model.tensors[port].scale_count) for port in ports))
        for ports in (graph.inputs, graph.outputs)
    )


def _state_bytes(model: Model, timeline: Timeline, sizes: RecordSizes) -> int:
    """Variable tensors that no plan has put in the head, and resource variables with their table."""
    in_head = {block.tensor for block in timeline.blocks}
    variables = [t for t in model.tensors.values() if t.is_variable and t not in in_head]
    resources = {}
    for op in model.ops.values():
        value = model.operand(op, 1) if op.kind == "ASSIGN_VARIABLE" else None
        if value and (source := op.input(0)) is not None and (handle := model.producers.get(source)):
            resources[handle.option("container"), handle.option("shared_name")] = value
    table = aligned(2 * sizes.pointer) + aligned(5 * sizes.pointer * len(resources)) if resources else 0
    return table + sum(aligned(tensor_bytes(model, tensor)) for tensor in (*variables, *resources.values()))
