"""Weights behind TFLM_DECODE: written, read, checked and undone."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

from sparsescope import limits
from sparsescope.analysis.arena import arena_of
from sparsescope.analysis.zeros import summaries
from sparsescope.errors import OpaqueTensorError, SparsescopeError, TensorError
from sparsescope.findings import inspect
from sparsescope.formats import parse, read
from sparsescope.model import Buffer
from sparsescope.model.tensor import quantization
from sparsescope.model.weights import weights_of
from sparsescope.pipeline import run_pipeline
from sparsescope.runtime.verification import verify
from tests import micro, nets
from tests.support import SHARED, apply, needs_micro, needs_shared, reasons, to_bytes

DECODE = "sparse-encode:decode=true"


def packed(model):
    return parse(to_bytes(apply(model, DECODE, target="micro")))


def the_filter(model):
    return next(weight for weight in weights_of(model) if weight.is_filter)


def with_table(model, data):
    return nets.changed(model, the_filter(model).packed.table.name, buffer=Buffer.of(data), shape=(len(data),))


def with_look_up(width, axis):
    """An FC whose weights are indices into one table, or one for each row."""
    rng = np.random.default_rng(width)
    model = packed(nets.one_fc("int8" if axis == 15 else "int8-pc"))
    rows, columns = the_filter(model).tensor.shape
    tables = rng.integers(-127, 128, (1 if axis == 15 else rows, 1 << width), np.int8)
    indices = rng.integers(0, 1 << width, (rows, columns), np.uint8)
    bits = np.packbits(np.unpackbits(indices.reshape(-1, 1), axis=1)[:, -width:])
    model = nets.changed(model, the_filter(model).packed.indices.name, buffer=Buffer.of(bits), shape=bits.shape)
    header = bytes([0, 1, 0, 0, 1, axis << 4 | width, 1 << width]).ljust(16, b"\0")
    return with_table(model, header + tables.tobytes())


@pytest.mark.parametrize("kind", ["float", "int8", "int8-pc"])
def test_an_fc_with_80_percent_zeros_takes_under_45_percent(kind):
    model = nets.one_fc(kind, (128, 256))
    assert len(to_bytes(packed(model))) <= 0.45 * len(to_bytes(model))
    assert np.array_equal(the_filter(packed(model)).values(), the_filter(model).values())
    assert the_filter(packed(model)).tensor.stored_bytes < 0.4 * the_filter(model).tensor.stored_bytes
    assert len(to_bytes(apply(packed(model), "densify"))) == len(to_bytes(model))


@needs_micro
@pytest.mark.parametrize("kind", ["float", "int8", "int8-pc", "int16"])
def test_outputs_are_bit_equal_in_micro(kind):
    net = nets.Net(kind)
    x = net.conv(net.data((1, 5, 5, 7)), nets.pruned((99, 3, 3, 7)))
    x = net.depthwise(x, nets.pruned((1, 3, 3, 99), seed=1) * 5)
    model = net.model(net.fc(net.flatten(x), nets.pruned((5, 2475), seed=2)))
    assert nets.kinds(packed(model)).count("CUSTOM") == 3
    first, *others = micro.outputs(model, packed(model), apply(packed(model), "plan-memory", "strip"))
    assert others == [first, first]


@needs_micro
@pytest.mark.parametrize(("width", "axis"), [(1, 15), (3, 15), (4, 0), (7, 0)])
def test_look_up_tables_are_read_as_micro_reads_them(width, axis):
    model = with_look_up(width, axis)
    dense = apply(model, "densify")
    first, second = micro.outputs(model, dense)
    assert (nets.kinds(dense), first) == (["FULLY_CONNECTED"], second)


@needs_shared
def test_a_file_from_micros_own_compressor_opens():
    model = read(SHARED / "cases/faults/findings/lut_decode.tflite")
    assert len(np.unique(the_filter(model).values())) == 15
    assert verify(run_pipeline(model, ["densify"], "micro")).status == "passed"


def test_the_check_runs_a_dense_stand_in_in_litert():
    verification = verify(run_pipeline(nets.mlp("int8"), [DECODE, "strip"], "micro"))
    assert verification.status == "passed"
    assert any("stored dense" in check.subject and check.verdict.name == "IDENTICAL" for check in verification.checks)


@pytest.mark.parametrize("target", ["litert", "litert-cpu", "portable"])
def test_the_stand_in_does_not_vouch_for_a_target_that_lacks_the_op(target):
    model = packed(nets.mlp("int8"))
    verification = verify(run_pipeline(model, ["strip"], target))
    assert not verification.is_clean
    assert "TFLM_DECODE is unknown" in verification.summary
    assert "add densify" in verification.summary
    assert verify(run_pipeline(model, ["densify"], target)).is_clean


def test_the_record_gives_the_trade_and_each_reason_for_leaving_a_layer():
    said = reasons(nets.mlp("int8"), DECODE, "micro")
    assert all(words in said for words in ("less flash", "of arena", "multiply-adds", "recent build"))
    assert "for the target micro" in reasons(nets.mlp(), DECODE)
    assert "would save nothing" in reasons(nets.mlp(zeros=0), DECODE, "micro")
    assert "cannot give int4" in reasons(nets.mlp("hybrid4"), DECODE, "micro")
    assert "already stored" in reasons(packed(nets.mlp()), DECODE, "micro")


@pytest.mark.parametrize("spec", ["prune:sparsity=0.9", "trim-channels", "sparse-encode"])
def test_passes_that_change_weights_ask_for_densify(spec):
    model = packed(nets.mlp())
    assert apply(model, spec) is model
    assert "put densify before" in reasons(model, spec)


def test_a_pruned_value_is_the_zero_point():
    model = nets.one_fc("int8")
    tensor = the_filter(model).tensor
    model = nets.changed(model, tensor.name, buffer=tensor.with_values(tensor.values() // 2 + 5).buffer)
    model = nets.changed(model, tensor.name, quantization=quantization(0.01, 5))
    assert the_filter(packed(model)).packed
    assert np.array_equal(the_filter(packed(model)).values(), the_filter(model).values())


def test_damage_and_unknown_methods_are_named(monkeypatch):
    model = packed(nets.one_fc("int8"))
    table = the_filter(model).packed.table.buffer.data.tobytes()
    with pytest.raises(TensorError, match="but it has 4"):
        the_filter(with_table(model, table[:20])).values()
    huffman = with_table(model, b"\1" + table[1:])
    with pytest.raises(OpaqueTensorError, match="method 1"):
        the_filter(huffman).values()
    assert apply(huffman, "densify") is huffman
    monkeypatch.setattr(limits, "DECODED_SPARSE_BYTES", 100)
    assert not weights_of(replace(model)).are_packed


def test_mutated_files_give_values_or_a_clear_error():
    rng = np.random.default_rng(0)
    files = [to_bytes(packed(nets.one_fc("int8-pc", (16, 32)))), to_bytes(with_look_up(3, 15))]
    outcomes = set()
    for number in range(400):
        data = np.frombuffer(files[number % 2], np.uint8).copy()
        header = data.tobytes().index(bytes([0 if number % 2 else 2, 1, 0, 0, 1]), 200)
        data[header + rng.integers(8) if number % 3 == 0 else rng.integers(data.size, size=3)] = rng.integers(256)
        with suppress(SparsescopeError):
            model = parse(data.tobytes())
            outcomes.update(s.zeros is None for s in summaries(model).values() if s.weight.packed)
            inspect(model, "micro")
            assert arena_of(model).needed > 0
            to_bytes(apply(model, "plan-memory", "strip", "densify", target="micro"))
    assert outcomes == {True, False}
