from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert import format_converter_wrapper_pybind11 as converter
from hypothesis import given
from hypothesis import strategies as st

from sparsescope.errors import SparsescopeError, TensorError
from sparsescope.sparse import Block, Layout, Level, Sparsity, decode, encode
from sparsescope.sparse.masks import nonzero
from sparsescope.sparse.sizing import Occupancy, smallest_layout, table_bytes
from tests.nets import pruned


@st.composite
def tensors(draw, dtypes=("float32", "float16", "int8", "int32"), as_runtimes_read=False):
    rank = draw(st.integers(1, 4))
    block_map = draw(st.lists(st.integers(0, rank - 1), unique=True, max_size=2))
    block_map = sorted(block_map) if as_runtimes_read else block_map
    sides = [draw(st.integers(1, 4)) for _ in block_map]
    shape = [draw(st.integers(1, 4)) * dict(zip(block_map, sides, strict=True)).get(axis, 1) for axis in range(rank)]
    blocks = list(range(rank, rank + len(sides)))
    order = draw(st.permutations(range(rank))) + (blocks if as_runtimes_read else draw(st.permutations(blocks)))
    compressed = [draw(st.booleans()) and (level < rank or not as_runtimes_read) for level in range(len(order))]
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    dense = rng.integers(1, 99, shape) * (rng.random(shape) < draw(st.sampled_from([0, 0.1, 0.5, 1])))
    layout = Layout(tuple(order), tuple(compressed), tuple(block_map), tuple(sides))
    return dense.astype(draw(st.sampled_from(dtypes))), layout


@given(tensors())
def test_decode_undoes_encode(case):
    dense, layout = case
    values, sparsity = encode(dense, layout)
    restored = decode(values, sparsity, dense.shape)
    assert sparsity.layout == layout
    assert restored.dtype == dense.dtype
    np.testing.assert_array_equal(restored, dense)


@given(tensors(["float32"], as_runtimes_read=True))
def test_equals_litert_converter(case):
    dense, layout = case
    by_axis = sorted(zip(layout.traversal_order, layout.compressed, strict=True))
    formats = [converter.TF_LITE_DIM_SPARSE_CSR if csr else converter.TF_LITE_DIM_DENSE for _, csr in by_axis]
    theirs = converter.FormatConverterFp32(
        dense.shape, layout.traversal_order, formats[: dense.ndim], layout.block_size, layout.block_map
    )
    theirs.DenseToSparse(dense)
    values, sparsity = encode(dense, layout)
    assert values.tolist() == theirs.GetData()
    metadata = theirs.GetDimMetadata()
    for number, level in enumerate(sparsity.levels):
        ours = [level.segments.tolist(), level.indices.tolist()] if level.compressed else [[level.size], []]
        assert ours == metadata[2 * number : 2 * number + 2]


@given(tensors(as_runtimes_read=True))
def test_predicted_bytes_are_exact(case):
    dense, layout = case
    values, sparsity = encode(dense, layout)
    assert Occupancy(nonzero(dense)).encoded_bytes(layout, dense.itemsize) == values.nbytes + sparsity.nbytes


def test_large_tensor_is_encoded_in_chunks():
    dense = pruned((1500, 1024), block=(1, 4))
    for layout in (Layout.blocked(dense.shape, Block(1, 4)), Layout((1, 0), (False, True))):
        np.testing.assert_array_equal(decode(*encode(dense, layout), dense.shape), dense)


@pytest.mark.parametrize(("column", "dtype"), [(255, np.uint8), (256, np.uint16), (65536, np.int32)])
def test_indices_take_the_narrowest_type(column, dtype):
    dense = np.zeros((1, 70000), np.int8)
    dense[0, column] = 1
    level = encode(dense, Layout.blocked(dense.shape))[1].levels[1]
    assert (level.indices.dtype, level.segments.dtype) == (dtype, np.uint8)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_negative_zero_is_dropped_and_nan_is_kept(dtype):
    values, _ = encode(np.array([[-0.0, np.nan, 0.0]], dtype), Layout.blocked((1, 3)))
    assert values.size == 1
    assert np.isnan(values[0])


@pytest.mark.parametrize(
    ("segments", "indices", "cause"),
    [
        ([0, 1], [0, 1], "2 segments, but needs 3"),
        ([0, 3, 2], [0, 1], "do not rise"),
        ([0, 1, 2], [0, 2], "index outside"),
        ([0, 1, 2], [0, -1], "index outside"),
        ([0, 2, 2], [1, 1], "twice"),
        ([0, 1, 3], [0, 0, 1], "3 values, but 2 are stored"),
    ],
)
def test_inconsistent_metadata_is_named(segments, indices, cause):
    level = Level(0, True, np.array(segments, np.int32), np.array(indices, np.int32))
    with pytest.raises(TensorError, match=cause):
        decode(np.ones(2), Sparsity((0, 1), (), (Level(2), level)), (2, 2))


def test_layout_must_fit_the_shape():
    with pytest.raises(TensorError, match="do not divide"):
        encode(np.ones((2, 7)), Layout.blocked((2, 7), Block(1, 4)))
    values, sparsity = encode(np.ones((2, 2)), Layout.blocked((2, 2)))
    with pytest.raises(TensorError, match="traversal order"):
        decode(values, replace(sparsity, traversal_order=(0, 0)), (2, 2))


def test_tiny_data_cannot_declare_a_huge_tensor():
    level = Level(0, True, np.zeros(2, np.uint8), np.zeros(0, np.uint8))
    with pytest.raises(TensorError, match="the limit is"):
        decode(np.zeros(0, np.float32), Sparsity((0, 1), (), (Level(1), level)), (1, 1 << 28))


@pytest.mark.parametrize("block", [(1, 1), (1, 4), (4, 1), (4, 4), (1, 16), (3, 1)])
def test_search_finds_the_block_that_was_pruned(block):
    dense = pruned((192, 192), block=block)
    layout, size = smallest_layout(Occupancy(nonzero(dense)), 4)
    assert layout.block_sides(2) == block
    values, sparsity = encode(dense, layout)
    assert size == values.nbytes + sparsity.nbytes
    assert table_bytes(layout) < 200


def test_search_compresses_the_axis_whose_indices_fit_a_byte():
    layout, _ = smallest_layout(Occupancy(nonzero(pruned((200, 1000)))), 4)
    assert layout.traversal_order == (1, 0)


@pytest.mark.parametrize(
    ("shape", "layout", "words"),
    [
        ((8, 16), Layout((0, 1), (False, True)), "unblocked"),
        ((8, 16), Layout((1, 0, 2), (False, True, False), (1,), (4,)), "1x4 blocks"),
        ((8, 16), Layout((0, 1), (True, False)), "whole channels"),
        ((8, 16), Layout((1, 0), (True, False)), "whole channels"),
        ((8, 3, 3, 16), Layout((0, 3, 1, 2), (False, True, False, False)), "groups of 9 weights"),
    ],
)
def test_a_layout_is_named_by_what_it_leaves_out(shape, layout, words):
    assert layout.describe(shape) == words


def test_block_configs_are_read_as_people_type_them():
    assert {Block.parse(text) for text in ("1x4", " 1 X 4", "1×4", "1*4")} == {Block(1, 4)}
    with pytest.raises(SparsescopeError, match="such as 1x4"):
        Block.parse("0x4")


@pytest.mark.parametrize("block", [Block(1, 1), Block(1, 4), Block(4, 1), Block(2, 4)], ids=str)
def test_a_large_tensor_stored_by_columns_comes_back(block):
    rng = np.random.default_rng(0)
    dense = rng.random((1204, 600), np.float32) * (rng.random((1204, 600)) < 0.1)
    plain = Layout.blocked(dense.shape, block)
    layout = plain._replace(traversal_order=(1, 0, *plain.traversal_order[2:]))
    assert np.array_equal(decode(*encode(dense, layout), dense.shape), dense)
