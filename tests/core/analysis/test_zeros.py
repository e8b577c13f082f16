import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparsescope import sparse
from sparsescope.analysis import cost, heatmap
from sparsescope.analysis.describe import describe_model, describe_op, describe_tensor
from sparsescope.analysis.diff import diff, first_changed_weight
from sparsescope.analysis.matching import with_ids_of
from sparsescope.analysis.patterns import detect_pattern
from sparsescope.analysis.zeros import block_stats, count_zeros
from sparsescope.formats import parse, read, serialize
from sparsescope.model import Quantization
from sparsescope.model.weights import weights_of
from sparsescope.sparse import Block, Layout
from sparsescope.sparse.layout import matrix_shape
from tests import nets
from tests.support import apply, each_shared, to_bytes

blocks = st.builds(Block, st.integers(1, 6), st.sampled_from([1, 2, 3, 4, 16]))


def weight_of(values, **fields):
    net = nets.Net()
    tensor = net.constant("w", values, **fields)
    return weights_of(net.model(tensor)).stored[tensor.id]


@given(st.sampled_from([(12, 48), (7, 70), (8, 3, 3, 16), (1, 3, 3, 8), (4, 1200), (48,)]), blocks, st.integers(0, 9))
def test_block_statistics_equal_a_plain_count_and_a_real_encoding(shape, block, seed):
    values = (np.random.default_rng(seed).random(shape) > 0.8).astype(np.float32)
    matrix = values.reshape(matrix_shape(shape))
    starts = np.ndindex(-(-len(matrix) // block.rows), -(-matrix.shape[1] // block.columns))
    tiles = [matrix[r * block.rows :][: block.rows, c * block.columns :][:, : block.columns] for r, c in starts]
    (stats,) = block_stats(weight_of(values), [block])
    assert (stats.blocks, stats.empty_blocks) == (len(tiles), sum(not tile.any() for tile in tiles))
    assert stats.zeros_in_empty_blocks == sum(tile.size for tile in tiles if not tile.any())
    if block.divides(shape):
        stored, sparsity = sparse.encode(values, Layout.blocked(shape, block))
        assert stats.encoded_bytes == stored.nbytes + sparsity.nbytes
    else:
        assert stats.encoded_bytes is None


def test_a_zero_is_the_zero_point_of_its_channel():
    per_channel = Quantization(np.ones(2, np.float32), np.array([3, 0]))
    assert count_zeros(weight_of(np.array([[3, 3, 0], [3, 0, 1]], np.int8), quantization=per_channel)) == 3


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("repeats", [1, 100])
def test_negative_zero_is_a_zero(dtype, repeats):
    assert count_zeros(weight_of(np.array([-0.0, 0, np.nan, 1e-7] * repeats, dtype))) == 2 * repeats


@pytest.mark.parametrize(
    ("zeros", "block", "label"),
    [
        (0.02, (1, 1), "not pruned"),
        (0.98, (1, 1), "unstructured"),
        (0.7, (16, 1), "16x1 blocks"),
        (1, (1, 1), "all zeros"),
    ],
)
def test_patterns(zeros, block, label):
    assert detect_pattern(weight_of(nets.pruned((256, 256), zeros, block))).label == label


@given(st.sampled_from(list(heatmap.Mode)), blocks, st.integers(1, 40), st.integers(0, 30), st.integers(1, 20))
def test_any_window_of_a_heatmap_renders_and_its_margins_are_true(mode, block, pixels, start, extent):
    values = nets.pruned((50, 61))
    sheet = heatmap.sheet_of(weight_of(values))
    tile = heatmap.render(sheet, mode, (pixels, pixels), (start, start, extent, extent), block, sheet)
    assert tile.top <= start < start + extent <= tile.top + tile.rows
    assert tile.pixels.shape == (-(-tile.rows // tile.step.rows), -(-tile.columns // tile.step.columns), 3)
    first = values[tile.top : tile.top + min(tile.step.rows, tile.rows), tile.left : tile.left + tile.columns]
    assert tile.row_density[0] == pytest.approx(np.mean(first != 0))


def test_pooling_never_loses_a_lone_weight():
    values = np.zeros((1024, 1024), np.float32)
    values[701, 333] = 1
    pixels = heatmap.render(heatmap.sheet_of(weight_of(values)), heatmap.Mode.ZEROS, (16, 16)).pixels
    assert np.argwhere((pixels != heatmap.BLANK).any(-1)).tolist() == [[10, 5]]


def test_counted_costs():
    model = nets.one_fc(shape=(32, 64), rows=3)
    assert cost.total_multiply_adds(model) == 3 * 32 * 64
    assert cost.total_multiply_adds(nets.convnet()) == 64 * (32 * 27 + 9 * 32 + 32 * 32) + 320
    encoded = apply(model, "sparse-encode")
    assert cost.weight_ram_bytes(encoded) == cost.stored_weight_bytes(encoded) + 32 * 64 * 4
    assert cost.gzipped_bytes(serialize(model)) < serialize(model).size / 2


def test_two_files_are_diffed_by_name():
    model = parse(to_bytes(nets.mlp()))
    other = with_ids_of(model, parse(to_bytes(apply(model, "sparse-encode:only=w1", target="litert-cpu"))))
    assert sorted(diff(model, other).ops.values()) == ["added", "changed"]
    assert first_changed_weight(model, other) is None
    assert first_changed_weight(model, apply(model, "prune:sparsity=0.9,only=w2")).tensor.name == "w2"


def test_custom_options_are_decoded_and_garbage_is_harmless():
    from flatbuffers import flexbuffers

    net = nets.Net()
    for data in (flexbuffers.Dumps({"classes": 90, "scales": [1.5, 2.0]}), b"\xff" * 40):
        options = np.frombuffer(data, np.uint8)
        y = net.op("CUSTOM", [], [net.activation((1,))], custom_code="Mine", custom_options=options)
    model = net.model(y)
    decoded, garbage = (dict(describe_op(model, op))["Custom options"] for op in model.ops.values())
    assert decoded == [("classes", "90"), ("scales", "[1.5, 2]")]
    assert garbage == [("data", "40 B")]


@each_shared("corpus/*.*e", leave_out=["visqol"])
def test_everything_in_the_corpus_can_be_described(path):
    model = read(path)
    sections = describe_model(model)
    sections += [section for op in model.ops.values() for section in describe_op(model, op)]
    sections += [section for tensor in model.tensors.values() for section in describe_tensor(model, tensor)]
    assert all(text.isprintable() for _, rows in sections for row in rows for text in row)
    assert "unreadable" not in [name for _, rows in sections for name, text in rows if "string" not in text]
