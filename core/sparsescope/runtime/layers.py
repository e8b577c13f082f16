"""Where two models part: the error at each layer's output, and the error that the layer itself adds."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple

from sparsescope.data.feed import Feed
from sparsescope.data.values import has_steps, number_form
from sparsescope.errors import InputError
from sparsescope.isolation import remote
from sparsescope.model import Model, Op, Tensor
from sparsescope.model.entries import EntryPoint, subgraph_entry
from sparsescope.model.kinds import Family, kind_of
from sparsescope.model.pieces import has_state, piece, shape_arithmetic, tapped
from sparsescope.model.weights import weights_of
from sparsescope.progress import checkpoint
from sparsescope.runner.distance import Distance
from sparsescope.runner.engines import Engine
from sparsescope.runner.layer_probe import LayerProbe, Rounding
from sparsescope.runner.programs import program_of, time_limit
from sparsescope.runner.work import batches_within
from sparsescope.text import size

_LARGEST_SAMPLE_BYTES = 2 << 30


class LayerError(NamedTuple):
    """For an op of the second model. `own` is with the first model's values as its inputs."""

    op: Op
    tensor: Tensor
    running: Distance
    own: Distance


def layer_errors(
    before: Model,
    after: Model,
    feeds: tuple[Feed, Feed],
    numbers: Sequence[int],
    engine: Engine,
    seconds: float = math.inf,
) -> list[LayerError]:
    """For each tensor that both models have, in the order of execution. Raises SparsescopeError.

    It takes the samples with these numbers, or the first of them that fit in `seconds`.
    """
    old_entry, new_entry = (feed.entry for feed in feeds)
    pairs = _shared_tensors(before, after, old_entry, new_entry)
    if (needed := sum(old.dense_bytes for old, _ in pairs)) > _LARGEST_SAMPLE_BYTES:
        raise InputError(f"its layers' outputs take {size(needed)}; the limit is {size(_LARGEST_SAMPLE_BYTES)}")
    old, new = [old for old, _ in pairs], [new for _, new in pairs]
    programs = [
        program_of(tapped(model, entry.subgraph, [t.id for t in tensors]), engine, [_giving(entry, tensors)])
        for model, entry, tensors in ((before, old_entry, old), (after, new_entry, new))
    ]
    programs.append(program_of(_forced(after, new_entry, new), engine))
    rounding = _rounding(before, after, old_entry, pairs, engine)
    with remote(LayerProbe, programs, pairs, has_state(after), rounding, seconds=time_limit(before)) as probe:
        done = 0
        for batch in batches_within(feeds[0].batches(numbers), seconds):
            checkpoint(f"Comparing layers: sample {done + 1:,} of {len(numbers):,}")
            probe.seconds = time_limit(before, 12 * len(batch))
            probe.call(LayerProbe.add, batch, feeds[1].read(numbers[done : done + len(batch)]))
            done += len(batch)
        totals = probe.call(LayerProbe.totals)
    return [LayerError(after.producers[t.id], t, *found) for t, found in zip(new, totals, strict=True) if found]


def _rounding(
    before: Model, after: Model, entry: EntryPoint, pairs: list[tuple[Tensor, Tensor]], engine: Engine
) -> Rounding | None:
    if all(number_form(old) == number_form(new) for old, new in pairs):
        return None
    rounders: dict[int, int] = {}
    places: dict[int | None, int] = {}
    converted = {}
    for place, (old, new) in enumerate(pairs):
        if old.id not in rounders or has_steps(new):
            rounders[old.id] = place
        source = places.get(after.producers[new.id].input(0))
        if source is not None and pairs[source][0] is old:
            converted[place] = source
        places[new.id] = place
    forced = _forced(before, entry, [before.tensors[tensor] for tensor in rounders])
    program = program_of(forced, engine, [_giving(subgraph_entry(forced), [old for old, _ in pairs])])
    return Rounding(program, list(rounders.values()), converted)


def _giving(entry: EntryPoint, tensors: list[Tensor]) -> EntryPoint:
    return entry._replace(outputs=[(tensor.name, tensor) for tensor in tensors])


def _shared_tensors(
    before: Model, after: Model, old_entry: EntryPoint, new_entry: EntryPoint
) -> list[tuple[Tensor, Tensor]]:
    outputs = {new.id: old.id for (_, old), (_, new) in zip(old_entry.outputs, new_entry.outputs, strict=False)}
    graph = before.subgraphs[old_entry.subgraph]
    computed = {t for op in graph.ops for t in op.outputs}

    def original(op: Op, place: int, tensor: int) -> int | None:
        """Outputs pair up by their place, whatever their ids. A change of number form stands for what it reads."""
        if tensor in outputs or tensor in computed:
            return outputs.get(tensor, tensor)
        twin = before.ops.get(op.id)
        result = twin.outputs[place] if twin and place < len(twin.outputs) else None
        if result is not None and result in computed:
            # An op that was split, as an FC and its bias are, gives only a part of that result.
            finisher = after.producers.get(result)
            is_split = finisher is not None and kind_of(finisher).family is not Family.QUANTIZATION
            return None if is_split else result
        is_conversion = kind_of(op).family is Family.QUANTIZATION
        return op.input(0) if is_conversion and (op.input(0) in computed or op.input(0) in graph.inputs) else None

    left_out = {*weights_of(after).behind, *shape_arithmetic(after)}
    pairs = []
    for op in after.subgraphs[new_entry.subgraph].ops:
        for place, tensor in enumerate(op.outputs):
            if tensor is not None and tensor not in left_out and (source := original(op, place, tensor)) is not None:
                old, new = before.tensors[source], after.tensors[tensor]
                if _are_comparable(old, new):
                    pairs.append((old, new))
    return pairs


def _are_comparable(old: Tensor, new: Tensor) -> bool:
    if min(old.dtype.bits, new.dtype.bits) < 8:
        return False
    return old.dtype is new.dtype or all(tensor.dtype.is_float or has_steps(tensor) for tensor in (old, new))


def _forced(model: Model, entry: EntryPoint, tensors: list[Tensor]) -> Model:
    """The entry's ops, of which each reads these tensors from new inputs, and not from the op that makes them."""
    ids = count(max([*model.tensors, *model.ops]) + 1)
    twins = {tensor.id: replace(tensor, id=next(ids), name=f"{tensor.name}/given") for tensor in tensors}
    ops = [
        replace(op, inputs=tuple(twins[t].id if t is not None and t in twins else t for t in op.inputs))
        for op in model.subgraphs[entry.subgraph].ops
    ]
    inputs = [*(tensor.id for _, tensor in entry.inputs), *(twin.id for twin in twins.values())]
    return piece(model, ops, inputs, list(twins), twins.values())
