"""`--max-flash` and `--max-ram`: the verdict, and what `--auto` does to meet them."""

import json
from dataclasses import replace

import pytest

from sparsescope.analysis.arena import arena_of
from sparsescope.auto import choose, is_automatic
from sparsescope.budgets import Room, parse_size
from sparsescope.errors import SparsescopeError
from sparsescope.formats import parse, read
from sparsescope.model.weights import weights_of
from sparsescope.pipeline import run_pipeline
from tests import micro, nets
from tests.support import SHARED, apply, needs_micro, needs_shared, saved, to_bytes


def chosen(model, room=None, aim="size"):
    return choose(run_pipeline(model, (), "micro"), aim, check=False, room=room)


def names(choice):
    return [step.name for step in choice.passes]


@pytest.mark.parametrize(
    ("text", "count"),
    [("500", 500), ("56,000", 56_000), ("32K", 32768), ("32 kb", 32768), ("32KiB", 32768), ("1.5MB", 3 << 19)],
)
def test_sizes_as_people_type_them(text, count):
    assert parse_size(text) == count


@pytest.mark.parametrize("text", ["", "0", "-5", "KB", "1,5MB", "3 bananas", "nan", "1e9"])
def test_other_text_is_no_size(text):
    with pytest.raises(SparsescopeError, match="is not a size"):
        parse_size(text)


def test_a_limit_is_met_to_the_byte():
    result = run_pipeline(nets.convnet(), (), "micro")
    flash, ram = result.image().size, arena_of(result.model).needed
    rooms = [Room(flash, ram), Room(flash - 1, ram), Room(flash, ram - 1), Room()]
    assert [room.verdict(result).fits for room in rooms] == [True, False, False, True]
    assert not Room(flash, ram).verdict(result, measured_arena=ram + 1).fits


def test_without_an_arena_ram_is_weights_and_live_activations():
    fit = Room(ram=1).verdict(run_pipeline(nets.one_fc(shape=(32, 64), bias=None)))
    assert fit.ram.bytes == 4 * (32 * 64 + 32 + 64)


def test_a_result_that_does_not_fit_is_not_written(cli, tmp_path):
    out = tmp_path / "out.tflite"
    words = "optimize", saved(nets.mlp(), tmp_path / "m.tflite"), "-o", out, "--target", "micro", "--no-verify"
    status, text, complaint = cli(*words, "--max-ram", "1K")
    assert (status, "does not fit" in text, "nothing was written" in complaint, out.exists()) == (1, True, True, False)
    found = json.loads(cli(*words, "--max-flash", "1K", "--json")[1])
    assert (found["fits"], found["written"], found["budget"]["flash"]["limit"]) == (False, False, 1024)
    status, text, _ = cli(*words, "--max-flash", "1MB", "--max-ram", "32KB")
    assert (status, "The result fits" in text, out.exists()) == (0, True, True)
    assert cli(*words, "--max-ram", "lots")[0] == 2


@pytest.mark.parametrize("aim", ["size", "speed"])
def test_auto_packs_weights_only_to_meet_the_flash(aim):
    model = nets.mlp("int8", zeros=0.7)
    plain = chosen(model)
    assert "sparse-encode" not in names(plain) + names(chosen(model, Room(plain.result.image().size), aim))
    room = Room(plain.result.image().size - 1)
    tight = chosen(model, room, aim)
    assert "sparse-encode" in names(tight)
    assert room.verdict(tight.result).fits
    assert all(is_automatic(step, None) for step in tight.passes)


def test_auto_leaves_dense_the_layer_that_the_arena_has_no_room_for():
    model = nets.mlp("int8", widths=(256, 64, 64, 64), zeros=0.7)
    room = Room(chosen(model).result.image().size - 2000, ram=12_000)
    result = chosen(model, room).result
    assert room.verdict(result).fits
    assert [bool(w.packed) for w in sorted(weights_of(result.model), key=lambda w: w.id) if w.is_filter] == [0, 1, 1]


def test_auto_gives_the_nearest_when_nothing_fits():
    model = nets.mlp("int8", zeros=0.7)
    assert chosen(model, Room(100)).result.image().size < chosen(model).result.image().size


def test_a_plan_never_makes_the_file_larger_than_its_source_or_its_limit():
    model = nets.mlp(widths=(256, 192, 192, 256), zeros=0)
    stripped = parse(to_bytes(apply(model, "strip")))
    assert names(chosen(stripped)) == []
    named = parse(to_bytes(replace(model, description="to be stripped " * 20)))
    assert names(chosen(named)) == ["plan-memory", "strip"]
    assert names(chosen(named, Room(len(to_bytes(stripped))))) == ["strip"]


@needs_micro
@needs_shared
def test_vww_fits_56_000_of_flash_and_72_000_of_arena(cli, tmp_path):
    source, out = SHARED / "corpus/mlperf_vww_96_int8.tflite", tmp_path / "m.tflite"
    assert cli("optimize", source, "-o", out, "--auto", "size", "--target", "micro", "--no-verify")[0] == 0
    assert out.stat().st_size <= 56_000
    assert sum(micro.arenas([read(out)])[0]) <= 72_000
    before, after = micro.outputs(read(source), read(out))
    assert before == after
