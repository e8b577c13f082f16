import json
import os
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from sparsescope.cli import main
from sparsescope.errors import PassError
from sparsescope.export import lost_target_lines
from sparsescope.formats import parse, serialize, writer
from sparsescope.model import DType, Options
from sparsescope.model.releases import oldest_runtime
from sparsescope.passes import Backport, Effect, parse_pass
from sparsescope.pipeline import run_pipeline
from tests.nets import Net, changed, kinds, mlp, one_fc, pruned
from tests.support import Interpreter, apply, assert_close, error, inputs_for, litert, reasons, saved, to_bytes

OLD_PYTHON = os.environ.get("SPARSESCOPE_OLD_PYTHON")
CONVOLVED = ["RESHAPE", "CONV_2D", "RESHAPE"]


def marked(model, version):
    (graph,) = model.subgraphs
    return replace(model, subgraphs=(replace(graph, ops=tuple(replace(op, version=version) for op in graph.ops)),))


def with_offset_buffers(model):
    first_offset = writer._Writer(model, 16).image().size - sum(
        tensor.stored_bytes for tensor in model.tensors.values() if tensor.stored_bytes >= 1024
    )
    return parse(writer._Writer(model, first_offset).image().tobytes())


@pytest.mark.parametrize(
    ("model", "loads", "right"),
    [
        (one_fc(), (1, 5, 0), (1, 5, 0)),
        (one_fc("hybrid-pc"), (2, 17, 0), (2, 17, 0)),
        (marked(one_fc("hybrid-pc"), 1), (1, 5, 0), (2, 17, 0)),
        (marked(one_fc(), 12), (2, 17, 0), (2, 17, 0)),
        (one_fc("int8-pc"), (1, 14, 0), (2, 10, 0)),
        (marked(one_fc("hybrid4"), 1), (2, 11, 0), (2, 11, 0)),
        (with_offset_buffers(one_fc()), (2, 14, 0), (2, 14, 0)),
    ],
)
def test_the_oldest_runtime(model, loads, right):
    assert oldest_runtime(model)[:2] == (loads, right)


def test_inspect_names_the_release_and_its_cause(tmp_path, capsys):
    path = str(saved(mlp("hybrid-pc"), tmp_path / "m.tflite"))
    main(["inspect", path])
    assert "TensorFlow Lite 2.17, for FULLY_CONNECTED version 12 (3 ops)" in capsys.readouterr().out
    main(["inspect", path, "--json"])
    found = json.loads(capsys.readouterr().out)["oldest_runtime"]
    assert (found["loads_from"], len(found["needs"][0]["ops"])) == ("2.17.0", 3)


@pytest.mark.parametrize("kind", ["hybrid-pc", "int8-pc"])
@pytest.mark.parametrize("bias", [True, None])
@pytest.mark.parametrize(("shape", "keeps"), [((1, 64), False), ((3, 2, 32), False), ((2, 3, 64), True), ((64,), True)])
def test_a_per_channel_fc_becomes_a_convolution(kind, bias, shape, keeps):
    net = Net(kind)
    model = net.model(net.fc(net.data(shape), pruned((16, 64)), bias, "RELU", keep_num_dims=keeps))
    result = run_pipeline(model, ["backport:version=2.9"])
    assert (kinds(result.model), result.effect) == (CONVOLVED, Effect.LOSSLESS)
    assert oldest_runtime(result.model).right_from <= (2, 4, 0)
    assert_close(model, result.model)
    assert apply(result.model, "backport:version=2.9") is result.model


@pytest.mark.parametrize(("free", "shape"), [((-1, -1, 64), (2, 5, 64)), ((1, -1, 64), (1, 5, 64)), (None, (4, 1, 64))])
def test_inputs_can_still_be_resized(free, shape):
    def run(model):
        interpreter = Interpreter(model_content=to_bytes(model))
        interpreter.resize_tensor_input(0, shape)
        interpreter.allocate_tensors()
        interpreter.set_tensor(0, inputs_for(interpreter.get_input_details()[0], np.random.default_rng(0)))
        interpreter.invoke()
        return [interpreter.get_tensor(interpreter.get_output_details()[0]["index"])]

    net = Net("hybrid-pc")
    model = net.model(net.fc(net.data((1, 1, 64), shape_signature=free), pruned((16, 64)), keep_num_dims=True))
    assert error(run(model), run(apply(model, "backport"))) < 1e-5


def test_shared_weights_stay_shared():
    net = Net("hybrid-pc")
    weights = net.weights(pruned((64, 64)))
    model = net.model(net.fc(net.fc(net.fc(net.data((2, 64)), weights), weights), weights))
    result = apply(model, "backport:skip=y3")
    assert kinds(result) == [*CONVOLVED, *CONVOLVED, "FULLY_CONNECTED"]
    assert serialize(result).size < serialize(model).size + 64 * 64
    assert_close(model, result)


@pytest.mark.parametrize(
    "model", [one_fc("hybrid-pc", asymmetric_quantize_inputs=False), one_fc("hybrid4-pc"), one_fc("int16-pc", rows=5)]
)
def test_another_rounding_is_declared(model):
    result = run_pipeline(model, ["backport:to=2.9"])
    assert (kinds(result.model), result.effect) == (CONVOLVED, Effect.CLOSE)
    assert 0 < error(litert(model, False), litert(result.model, False)) < 0.01


@pytest.mark.parametrize(
    ("model", "version"), [(marked(one_fc(), 12), 1), (marked(one_fc("int16", quantized_bias_type="INT64"), 11), 7)]
)
def test_a_version_that_is_higher_than_needed_is_lowered(model, version):
    result = apply(model, "backport")
    assert [op.code for op in result.ops.values()] == [("FULLY_CONNECTED", None, version)]
    assert_close(model, result, 0)
    assert apply(model, "backport:version=2.17") is model


def test_offset_buffers_move_inline():
    model = with_offset_buffers(one_fc())
    result = run_pipeline(model, ["backport"]).never_larger()
    assert result.stages[0].changed
    assert result.image().tobytes() == to_bytes(one_fc())
    assert apply(model, "backport:version=2.14") is model


def test_what_cannot_be_rewritten_is_named():
    net = Net()
    model = net.model(net.op("GELU", [net.data((1, 4))], [net.activation((1, 4))], Options("GeluOptions")))
    assert "GELU version 1 takes release 2.9" in reasons(model, "backport:version=2.8")
    assert lost_target_lines(run_pipeline(model, ["backport:version=2.8"])) == [
        "TensorFlow Lite 2.8 will not run the result rightly, because of GELU version 1 (1 op)"
    ]
    assert not lost_target_lines(run_pipeline(model, ["backport:version=2.9"]))
    sparse = apply(one_fc("int8-pc", block=(1, 16)), "sparse-encode", target="litert-cpu")
    assert "put densify before" in reasons(sparse, "backport", "litert-cpu")
    assert "no older op" in reasons(changed(one_fc("int8-pc"), "y1", dtype=DType.INT16), "backport:version=2.9")


def test_the_version_is_a_release():
    assert parse_pass("backport:to=2.10") == Backport(version="2.10")
    for text in ("latest", "213", "2.x", ""):
        with pytest.raises(PassError, match=r"a TensorFlow Lite release such as 2\.13"):
            parse_pass(f"backport:version={text}")


@pytest.mark.skipif(not OLD_PYTHON, reason="SPARSESCOPE_OLD_PYTHON names no Python with tflite-runtime 2.13")
def test_in_the_old_runtime(tmp_path):
    script = (
        "import numpy, tflite_runtime.interpreter as lite\n"
        "i = lite.Interpreter('m.tflite'); i.allocate_tensors(); i.set_tensor(0, numpy.load('x.npy')); i.invoke()\n"
        "numpy.save('y.npy', i.get_tensor(i.get_output_details()[0]['index']))"
    )

    def run(model):
        saved(model, tmp_path / "m.tflite")
        return subprocess.run([OLD_PYTHON, "-c", script], cwd=tmp_path, capture_output=True, text=True).stderr

    model = mlp("hybrid-pc")
    np.save(tmp_path / "x.npy", inputs_for({"dtype": np.float32, "shape": (1, 64)}, np.random.default_rng(7)))
    assert "'FULLY_CONNECTED' version '12'" in run(model)
    run(apply(model, "backport:version=2.13"))
    assert error(litert(model, calls=1), [np.load(tmp_path / "y.npy")]) < 1e-5
