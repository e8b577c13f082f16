import json
import re
import shutil
import subprocess

import pytest

from sparsescope import export
from sparsescope.cli import main
from sparsescope.errors import WriteError
from sparsescope.formats import c_arrays, image_of, read
from sparsescope.model import Op
from sparsescope.targets.micro_kernels import MICRO_KERNELS
from sparsescope.targets.micro_resolver import resolver_method
from tests import micro, nets
from tests.support import needs_micro, saved, to_bytes

needs_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="g++ is not installed")
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
# What follows "Add" in the methods of MicroMutableOpResolver.
METHODS = """
Abs Add AddN ArgMax ArgMin AssignVariable AveragePool2D BatchMatMul BatchToSpaceNd BroadcastArgs BroadcastTo CallOnce
Cast Ceil CircularBuffer Concatenation Conv2D Cos CumSum Decode Delay DepthToSpace DepthwiseConv2D Dequantize
DetectionPostprocess Div DynamicUpdateSlice Elu EmbeddingLookup Energy Equal EthosU Exp ExpandDims FftAutoScale Fill
FilterBank FilterBankLog FilterBankSpectralSubtraction FilterBankSquareRoot Floor FloorDiv FloorMod Framer
FullyConnected Gather GatherNd Greater GreaterEqual HardSwish If Irfft L2Normalization L2Pool2D LeakyRelu Less LessEqual
Log LogSoftmax LogicalAnd LogicalNot LogicalOr Logistic MaxPool2D Maximum Mean Minimum MirrorPad Mul Neg NotEqual
OverlapAdd PCAN Pack Pad PadV2 Prelu Quantize ReadVariable ReduceAll ReduceMax ReduceMin Relu Relu6 Reshape
ResizeBilinear ResizeNearestNeighbor ReverseV2 Rfft Round Rsqrt SelectV2 Shape Sin Slice Softmax SpaceToBatchNd
SpaceToDepth Split SplitV Sqrt Square SquaredDifference Squeeze Stacker StridedSlice Sub Sum Svdf Tanh Transpose
TransposeConv UnidirectionalSequenceLSTM Unpack VarHandle While Window ZerosLike
"""
PROGRAM = """
#include <cstdint>
#include <cstdio>
#include "copy.h"
#include "copy.h"
enum TfLiteStatus { kTfLiteOk = 0, kTfLiteError = 1 };
template <unsigned Room> struct Resolver {
  unsigned used = 0;
  TfLiteStatus add(const char* name) { return used++ < Room && puts(name) >= 0 ? kTfLiteOk : kTfLiteError; }
  @methods
};
int main() {
  Resolver<@MODEL_OP_COUNT> resolver;
  TfLiteStatus status = @model_register_ops(resolver);
  printf("%g %d %d\\n", @MODEL_INPUT0_SCALE, @MODEL_OUTPUT0_ZERO_POINT, int(uintptr_t(@model_data) % 16));
  fwrite(@model_data, 1, @model_data_len, stderr);
  Resolver<1> small;
  return status != kTfLiteOk || @model_register_ops(small) != kTfLiteError || @MODEL_DATA_SIZE != @model_data_len;
}
"""


def written(model, path, **options):
    return export.optimize(model, path, verify=False, **options)


def test_each_kernel_has_its_method():
    ops = [Op(0, kind, (), ()) for kind in MICRO_KERNELS.builtin]
    ops += [Op(0, "CUSTOM", (), (), custom_code=code) for code in (*MICRO_KERNELS.custom, "ethos-u")]
    assert sorted(map(resolver_method, ops)) == sorted(f"Add{name}" for name in METHODS.split())


@needs_compiler
@pytest.mark.parametrize("name", ["int.cc", '9 "a" ??-\\\né.cpp', "_.c", "only.h"])
def test_any_name_compiles_and_opens_again(tmp_path, name):
    net = nets.Net("int8")
    x = net.conv(net.data((1, 4, 4, 8), '*/ "\n#error \udcff??/\\'), nets.pruned((8, 1, 1, 8)))
    model = net.model(net.fc(net.fc(x, nets.pruned((8, 128))), nets.pruned((4, 8))))
    done = written(model, tmp_path / name)
    assert image_of(read(done.path)).tobytes() == to_bytes(model)
    header = (done.header or done.path).read_text("ascii")
    (tmp_path / "copy.h").write_text(header)
    prefix = re.search(r"(\w+)_register_ops", header)[1]
    methods = "\n".join(f'TfLiteStatus Add{name}() {{ return add("{name}"); }}' for name in METHODS.split())
    program = PROGRAM.replace("@methods", methods).replace("@model", prefix).replace("@MODEL", prefix.upper())
    (tmp_path / "main.cc").write_text(program)
    sources = ["main.cc", done.path] if done.header else ["main.cc"]
    if name.endswith(".c"):
        subprocess.run(["gcc", "-std=c11", *STRICT, "-include", "copy.h", "-c", name], cwd=tmp_path, check=True)
        sources[1] = "_.o"
    subprocess.run(["g++", "-std=c++11", *STRICT, *sources], cwd=tmp_path, check=True)
    ran = subprocess.run([tmp_path / "a.out"], capture_output=True, check=True)
    assert ran.stdout.decode().splitlines() == ["Conv2D", "FullyConnected", "0.015625 -3 0", "Conv2D"]
    assert ran.stderr == to_bytes(model)


@needs_micro
def test_the_model_loads_in_the_headers_arena(tmp_path):
    models = [nets.convnet("int8"), nets.one_fc("int8", (2, 2))]
    headers = [written(model, tmp_path / "m.cc").header.read_text() for model in models]
    assert all(micro.arenas(models, [int(re.search(r"M_ARENA_SIZE (\d+)", text)[1]) for text in headers]))


def test_an_op_that_micro_lacks_is_counted_and_named(tmp_path):
    net = nets.Net()
    model = net.model(net.op("CUSTOM", [net.data((1, 4))], [net.activation((1, 4))], custom_code="Mine"))
    header = written(model, tmp_path / "m.cc").header.read_text()
    assert "M_OP_COUNT 1" in header
    assert 'no kernel for "Mine"' in header


def test_c_output_implies_micro(tmp_path, capsys):
    source = saved(nets.one_fc(), tmp_path / "m.tflite")
    assert main(["optimize", str(source), "-o", str(tmp_path / "m.cc"), "--no-verify", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["target"], report["header"]) == ("micro", str(tmp_path / "m.h"))
    assert written(source, tmp_path / "m.cc").result.target.name == "micro"
    assert written(source, tmp_path / "m.cc", target="litert").result.target.name == "litert"


def test_only_our_own_header_is_replaced(tmp_path):
    (tmp_path / "m.h").write_text("int mine;")
    written(nets.mlp(), tmp_path / "whole.h")
    for name in ("m.cc", "whole.cc"):
        with pytest.raises(WriteError, match="not the header of an earlier export"):
            written(nets.one_fc(), tmp_path / name)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.h", "whole.h"]
    assert (tmp_path / "m.h").read_text() == "int mine;"


def test_a_failure_leaves_both_earlier_files(tmp_path, monkeypatch):
    written(nets.one_fc(), tmp_path / "m.cc")
    before, write = {path: path.read_bytes() for path in tmp_path.iterdir()}, export.write_image

    def fill_disk(image, path):
        if path.suffix == ".cc":
            raise OSError(28, "No space left on device")
        write(image, path)

    monkeypatch.setattr(export, "write_image", fill_disk)
    with pytest.raises(WriteError, match=r"m\.cc: No space"):
        written(nets.mlp(), tmp_path / "m.cc")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_writing_over_an_array_keeps_its_name_and_loses_no_other_model(tmp_path):
    path, text = tmp_path / "m.cc", b"char g_model[] = {%b};" % c_arrays.elements(to_bytes(nets.one_fc()))
    path.write_bytes(text * 2)
    with pytest.raises(WriteError, match="other models"):
        written(read(path, "g_model"), path)
    path.write_bytes(text)
    written(path, path)
    assert "g_model_len =" in path.read_text()
