from dataclasses import replace

import numpy as np
import pytest

import sparsescope
from sparsescope.analysis.cost import stored_weight_bytes, weight_ram_bytes
from sparsescope.analysis.file_parts import file_parts
from sparsescope.data.samples import Samples
from sparsescope.formats import image_of, parse, read
from sparsescope.model import Buffer, Metadata
from sparsescope.model.graph import Attachment
from sparsescope.pipeline import run_pipeline
from sparsescope.profiling.counting import count
from sparsescope.targets import MICRO
from tests import nets
from tests.support import apply, each_shared, to_bytes


def parts_of(model):
    return file_parts(image_of(model))


def test_each_kind_of_content_is_its_own_part():
    model = nets.convnet("int8-pc")
    plain = parts_of(model)
    assert sum(plain.values()) == len(to_bytes(model))
    assert plain["weights"] == stored_weight_bytes(model)
    assert plain["quantization"] > 12 * 32 * 3 and plain["unreferenced"] == 0 and plain["padding"] < 16 * 20
    renamed = parts_of(nets.changed(model, "x", name="x" * 1001))
    assert renamed["names"] - plain["names"] == 1000
    described = parts_of(replace(model, metadata=(Metadata("notes", Buffer.of(b"n" * 5000)),)))
    assert 5000 <= described["metadata"] < 5020 and described["weights"] == plain["weights"]
    assert 3000 < parts_of(replace(model, attachments=(Attachment("labels", b"l" * 3000),)))["attachments"] < 3200
    assert parts_of(parse(to_bytes(model) + b"junk"))["unreferenced"] >= 4


def test_a_result_is_measured_as_it_would_be_written():
    result = sparsescope.run_pipeline(nets.one_fc(zeros=0.9, block=(1, 4)), ["sparse-encode"])
    parts = count(result).file
    assert sum(parts.values()) == result.image().size
    assert parts["sparse_indices"] > 0 and parts["weights"] < 32 * 64


@each_shared("corpus/*.*[e]", leave_out=["6092"])
def test_the_parts_of_public_files_add_up(path):
    parts = parts_of(read(path))
    assert sum(parts.values()) == path.stat().st_size and min(parts.values()) >= 0


def test_shared_weights_count_once_and_live_bytes_follow_the_graph():
    net = nets.Net()
    x, w = net.data((1, 16)), net.weights(nets.pruned((16, 16)))
    found = count(net.model(net.add(net.fc(net.fc(x, w, None), w, None), x)))
    ops = list(found.ops.values())
    assert [op.weight_bytes for op in ops] == [1024, 0, 0]
    assert [op.macs for op in ops] == [256, 256, 0]
    assert [op.live_bytes for op in ops] == [128, 192, 192]
    assert found.seconds is None and found.signatures[0].peak_live_bytes == 192


def test_shapes_are_those_of_the_data_and_never_placeholders():
    net = nets.Net()
    x = net.data((1, 1, 1, 3), shape_signature=(1, -1, -1, 3))
    model = net.model(net.conv(x, nets.pruned((4, 1, 1, 3))))
    made_up, given = count(model), count(model, Samples({"x": np.ones((2, 5, 7, 3), np.float32)}, "mine"))
    assert made_up.macs == 64 * 64 * 12 and "made-up sizes" in made_up.signatures[0].inputs
    assert given.macs == 5 * 7 * 12 and "mine" in given.signatures[0].inputs


@pytest.mark.parametrize(("passes", "copies"), [((), 32 * 64 * 4), (("fold-dequantize",), 0)])
def test_on_micro_only_copies_of_weights_take_ram(passes, copies):
    model = apply(nets.one_fc("weight-only"), *passes)
    assert weight_ram_bytes(model, MICRO) == copies
    assert weight_ram_bytes(model) == copies + stored_weight_bytes(model)
    assert sparsescope.measure(sparsescope.run_pipeline(model, target="micro")).after.weight_ram_bytes == copies


def test_a_result_that_is_counted_again_does_not_read_its_file_again():
    result = run_pipeline(nets.mlp())
    assert count(result).file is count(result).file
