"""`strip`, in each real runtime."""

from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from sparsescope.analysis.diff import diff
from sparsescope.analysis.matching import with_ids_of
from sparsescope.formats import parse, read
from sparsescope.model import Buffer, Metadata
from sparsescope.model.tensor import quantization
from sparsescope.model.weights import weights_of
from sparsescope.pipeline import run_pipeline
from tests import nets
from tests.support import (
    SHARED,
    apply,
    error,
    error_in,
    litert,
    needs_micro,
    needs_onert,
    needs_shared,
    reasons,
    saved,
    to_bytes,
)


def twins(kind="float", count=4):
    """A chain of FCs with equal weights."""
    net = nets.Net(kind)
    x = net.data((1, 32))
    for _ in range(count):
        x = net.fc(x, nets.pruned((32, 32), 0), bias=None)
    return net.model(x)


def filters(model):
    return [weight.tensor for weight in weights_of(model) if weight.is_filter]


def buffers(model):
    return len({tensor.buffer for tensor in filters(parse(to_bytes(model)))})


def with_tensor(model, tensor):
    graph = model.subgraphs[0]
    tensors = [old for old in graph.tensors if old.id != tensor.id]
    return replace(model, subgraphs=(replace(graph, tensors=(*tensors, tensor)),))


@pytest.mark.parametrize("kind", nets.KINDS)
def test_outputs_stay_bit_equal_and_ports_keep_their_names(kind):
    model = nets.convnet(kind)
    stripped = parse(to_bytes(apply(model, "strip")))
    ports = model.subgraphs[0].inputs + model.subgraphs[0].outputs
    assert {t.name for t in stripped.tensors.values()} == {"", *(model.tensors[t].name for t in ports)}
    assert len(to_bytes(stripped)) < len(to_bytes(model))
    for xnnpack in (True, False):
        assert error(litert(model, xnnpack), litert(stripped, xnnpack)) == 0
    assert apply(stripped, "strip") is stripped


@pytest.mark.parametrize("make", [nets.loop, nets.branching, lambda: apply(nets.two_rnns(), "split-state")])
def test_subgraphs_and_state_run_as_before(make):
    assert error(litert(make()), litert(apply(make(), "strip"))) == 0


@pytest.mark.parametrize(
    ("runtime", "suffix"),
    [
        pytest.param("micro", "tflite", marks=needs_micro),
        pytest.param("onert", "circle", marks=needs_onert),
        pytest.param("onert", "tflite", marks=needs_onert),
    ],
)
def test_the_small_runtimes_run_it(runtime, suffix, tmp_path):
    result = run_pipeline(twins(), ["strip"], runtime, suffix)
    assert error_in(runtime, saved(result.model, tmp_path / f"m.{suffix}"), twins()) < 1e-5


def test_what_no_runtime_reads_goes_and_metadata_stays():
    model = nets.mlp("int8")
    clean = to_bytes(apply(replace(model, metadata=(Metadata("TFLITE_METADATA", Buffer.of(b"real")),)), "strip"))
    first = filters(model)[0]
    ranged = replace(first.quantization, min=np.float32([-1]), max=np.float32([1]))
    model = with_tensor(model, replace(first, id=999, buffer=Buffer.of(bytes(first.dense_bytes))))
    model = nets.changed(model, first.name, quantization=ranged, shape_signature=first.shape)
    graph = replace(model.subgraphs[0], name="main", debug_index=0)
    model = replace(
        model,
        subgraphs=(replace(graph, ops=tuple(replace(op, debug_index=3, intermediates=()) for op in graph.ops)),),
        description="MLIR Converted.",
        loose_buffers=(Buffer.of(b"lost"),),
        metadata=(Metadata("debug_metadata", Buffer.of(b"lines")), Metadata("TFLITE_METADATA", Buffer.of(b"real"))),
    )
    stripped = to_bytes(apply(model, "strip"))
    assert len(stripped) == len(clean)
    assert [(entry.name, entry.data) for entry in parse(stripped).metadata] == [("TFLITE_METADATA", b"real")]
    assert "dropped 1 unused tensor" in reasons(model, "strip")


def test_metadata_of_an_unknown_kind_keeps_the_buffers_that_it_may_count():
    model = replace(twins(), loose_buffers=(Buffer.of(b"table"),), metadata=(Metadata("vendor", Buffer.of(b"1")),))
    before = parse(to_bytes(model))
    after = parse(to_bytes(apply(before, "strip")))
    assert [(b.slot, b.data.tobytes()) for b in after.loose_buffers] == [(before.loose_buffers[0].slot, b"table")]


def test_equal_constants_are_stored_once():
    assert (buffers(twins()), buffers(apply(twins(), "strip"))) == (4, 1)
    assert error(litert(twins()), litert(apply(twins(), "strip"))) == 0


def test_equal_bytes_that_a_cache_would_confuse_stay_apart():
    model = twins("hybrid", 2)
    second = filters(model)[1]
    assert buffers(apply(model, "strip")) == 1
    assert buffers(apply(nets.changed(model, second.name, quantization=quantization(0.5)), "strip")) == 2
    assert buffers(apply(nets.changed(model, second.name, is_variable=True), "strip")) == 2
    model = twins("int8", 2)
    result = model.tensors[model.subgraphs[0].outputs[0]]
    assert buffers(apply(nets.changed(model, result.name, quantization=quantization(0.123)), "strip")) == 2


def test_xnnpack_still_takes_every_op_which_it_would_not_without_bias_scales():
    def delegated_inputs(model):
        interpreter = Interpreter(model_content=to_bytes(model))
        interpreter.allocate_tensors()
        return [list(op["inputs"]) for op in interpreter._get_ops_details() if op["op_name"] == "DELEGATE"]

    model = nets.convnet("int8-pc")
    bias = model.operand(model.subgraphs[0].ops[0], 2)
    assert delegated_inputs(apply(model, "strip")) == delegated_inputs(model)
    assert delegated_inputs(nets.changed(model, bias.name, quantization=None)) != delegated_inputs(model)


def test_only_micro_loses_the_marks_of_a_free_batch_and_ports_keep_theirs():
    def free(model):
        return [tensor.dynamic_shape for tensor in model.tensors.values() if -1 in tensor.dynamic_shape]

    model = nets.mlp(zeros=0)
    for tensor in (tensor for tensor in list(model.tensors.values()) if tensor.buffer is None):
        model = nets.changed(model, tensor.name, shape_signature=(-1, tensor.shape[1]))
    assert free(apply(model, "strip")) == free(model)
    stripped = apply(model, "strip", target="micro")
    assert free(stripped) == [free(model)[0], free(model)[-1]]
    interpreter = Interpreter(model_content=to_bytes(stripped))
    interpreter.resize_tensor_input(interpreter.get_input_details()[0]["index"], (3, free(model)[0][1]), strict=True)
    interpreter.allocate_tensors()
    interpreter.invoke()
    assert interpreter.get_output_details()[0]["shape"][0] == 3


def test_state_pairs_with_its_source():
    source = parse(to_bytes(nets.two_rnns(shared=False)))
    assert diff(source, with_ids_of(source, parse(to_bytes(apply(source, "strip"))))) == ({}, {})


def test_skip_keeps_a_name():
    name = filters(twins())[1].name
    assert name in {tensor.name for tensor in apply(twins(), f"strip:skip={name}").tensors.values()}


@pytest.mark.parametrize("passes", [[], ["sparse-encode"], ["prune:sparsity=0.9", "trim-channels"]])
def test_a_stripped_file_pairs_with_its_source(passes):
    source = parse(to_bytes(nets.convnet()))
    named, paired = (with_ids_of(source, parse(to_bytes(apply(source, *passes, *end)))) for end in ([], ["strip"]))
    assert [op for op in paired.ops if op in source.ops] == [op for op in named.ops if op in source.ops]
    assert [t.id for t in filters(paired)] == [t.id for t in filters(source)]
    assert passes or diff(source, paired) == ({}, {})


@needs_shared
def test_public_files_shrink():
    dup = SHARED / "cases/faults/findings/dup.tflite"
    assert len(to_bytes(apply(read(dup), "strip"))) <= 0.11 * dup.stat().st_size
    vww = apply(read(SHARED / "corpus/mlperf_vww_96_int8.tflite"), "trim-channels", "strip", target="micro")
    assert len(to_bytes(vww)) <= 54_500
