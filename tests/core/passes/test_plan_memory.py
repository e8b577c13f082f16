"""`plan-memory`, in the real TFLite Micro."""

from dataclasses import replace

import numpy as np
import pytest

from sparsescope.analysis.arena import arena_of
from sparsescope.analysis.diff import diff
from sparsescope.analysis.matching import with_ids_of
from sparsescope.formats import parse, read
from sparsescope.model.metadata import ARENA_PLAN, arena_plan
from sparsescope.passes.plan_memory.ordering import frugal_orders
from tests import micro, nets
from tests.support import SHARED, apply, needs_micro, needs_shared, reasons, to_bytes


def planned(model):
    return apply(model, "plan-memory", target="micro")


def chain():
    """Micro puts the two largest tensors at the bottom, and so the two between them on top of each other."""
    return nets.mlp(widths=(256, 192, 192, 256), zeros=0)


def branches():
    """Three wide results that are all made before any is narrowed."""
    net = nets.Net()
    x = net.data((1, 16))
    wide = [net.fc(x, nets.pruned((256, 16), 0, seed=n)) for n in range(3)]
    return net.model(net.concat([net.fc(y, nets.pruned((8, 256), 0, seed=n)) for n, y in enumerate(wide)]))


def tangle(seed):
    rng, net = np.random.default_rng(seed), nets.Net()
    made = [net.data((1, 32))]
    for n in range(12):
        a, b = (made[rng.integers(max(0, len(made) - 4), len(made))] for _ in range(2))
        width = int(rng.choice([8, 40, 64, 100]))
        is_joined = rng.random() < 0.3
        made.append(net.concat([a, b]) if is_joined else net.fc(a, nets.pruned((width, a.shape[1]), 0, seed=n)))
    return net.model(made[-1], made[rng.integers(1, 12)])


def assert_lowered(models):
    """Returns how many fell."""
    results = [apply(model, "plan-memory", "strip", target="micro") for model in models]
    used = micro.arenas([*models, *results])
    for model, result, before, after in zip(models, results, used, used[len(models) :], strict=False):
        assert after.head == arena_of(result).head <= before.head
        first, second = micro.outputs(model, result)
        assert first == second
    return sum(after.head < before.head for before, after in zip(used, used[len(models) :], strict=False))


def test_a_plan_reaches_the_floor_of_a_chain():
    assert (arena_of(chain()).head, arena_of(planned(chain())).head) == (4 * (256 + 192 + 192), 4 * (256 + 192))
    assert "a plan places the tensors" in reasons(chain(), "plan-memory")


def test_branches_run_one_after_the_other_and_still_pair_with_the_source():
    source = parse(to_bytes(branches()))
    result = apply(source, "plan-memory", "strip")
    assert arena_of(result).head < 0.4 * arena_of(source).head
    assert list(with_ids_of(source, parse(to_bytes(result))).ops) == list(result.ops) != list(source.ops)


def test_reordered_ops_without_constants_pair_with_the_source():
    for source in (parse(to_bytes(tangle(seed))) for seed in range(12)):
        stripped = parse(to_bytes(apply(source, "plan-memory", "strip")))
        assert diff(source, with_ids_of(source, stripped)) == ({}, {})


def test_a_second_run_and_a_model_at_its_floor_change_nothing():
    for model in (planned(chain()), planned(branches()), nets.one_fc()):
        assert planned(model) is model


def test_a_worse_plan_is_replaced_and_a_better_one_stays():
    model = chain()
    tensors = [block.tensor.id for block in arena_of(model).timeline.blocks]
    wasteful = replace(model, metadata=(arena_plan(model, {t: 4096 * n for n, t in enumerate(tensors)}),))
    assert arena_of(planned(wasteful)).head == arena_of(planned(model)).head
    assert [entry.name for entry in planned(wasteful).metadata] == [ARENA_PLAN]
    in_place = replace(model, metadata=(arena_plan(model, dict.fromkeys(tensors, 0)),))
    assert planned(in_place) is in_place


@pytest.mark.parametrize("is_variable", [True, False])
def test_ops_that_share_state_keep_their_order(is_variable):
    """The last ADD would free a large input, if it could run first."""
    net = nets.Net()
    x, large, state = (
        net.data((1, 1)),
        net.data((512, 1), "large"),
        net.tensor("state", (1, 1), is_variable=is_variable),
    )
    wide = net.fc(x, nets.pruned((512, 1), 0))
    first = net.add(net.fc(wide, nets.pruned((1, 512), 0)), state)
    second = net.op("ADD", [large, state], [net.activation((1, 1))])
    model = net.model(first, second)
    last_results = {order[-1].output for order in (model.subgraphs[0].ops, *frugal_orders(model))}
    assert last_results == ({second.id} if is_variable else {first.id, second.id})


@needs_micro
def test_outputs_stay_bit_equal_and_the_arena_never_rises():
    assert assert_lowered([chain(), branches(), *map(tangle, range(12))]) >= 8


@needs_micro
@needs_shared
def test_public_models():
    names = ["mlperf_vww_96_int8", "dtln_1_float", "cfu_hps_offline_plan_int8", "mww_okay_nabu"]
    assert assert_lowered([read(SHARED / f"corpus/{name}.tflite") for name in names]) == 2
