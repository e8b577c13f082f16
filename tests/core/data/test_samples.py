import numpy as np
import pytest

from sparsescope.data.samples import Samples
from sparsescope.errors import InputError
from sparsescope.runtime.comparison import compare
from tests import nets


@pytest.mark.parametrize(
    ("arrays", "count"),
    [
        ({"x": np.ones((1, 64), np.float32)}, 1),
        ({"x": np.ones(64)}, 1),
        ({"arr_0": np.ones((7, 64))}, 7),
        ({"x": np.ones((7, 1, 64), ">f4"), "labels": np.ones(7)}, 7),
        ({"x": np.asfortranarray(np.ones((7, 64)))}, 7),
    ],
)
def test_inputs_as_people_save_them(arrays, count):
    assert compare(nets.mlp(), nets.mlp(), Samples(arrays)).inputs.startswith(f"{count} sample")


@pytest.mark.parametrize(
    ("kind", "arrays", "words"),
    [
        ("float", {"image": np.ones((1, 64))}, r"holds image, but the model expects x \(float32, 1×64\)"),
        ("float", {"x": np.ones((2, 63))}, "shape 2×63, but x expects 1×64"),
        ("float", {"x": np.ones((0, 64))}, "shape 0×64"),
        ("float", {"x": np.ones((2, 64), np.uint8)}, "uint8, but x expects float32"),
        ("int8", {"x": np.ones((2, 64))}, "scale 0.015625 and zero point -3"),
        ("int8", {"x": np.full((2, 64), 200)}, "int64, but x expects int8"),
    ],
)
def test_inputs_that_do_not_fit_say_what_is_expected(kind, arrays, words):
    with pytest.raises(InputError, match=words):
        Samples(arrays).require_fit(nets.mlp(kind))


def test_pickled_inputs_are_refused(tmp_path):
    np.save(tmp_path / "x.npy", np.array([{}], object))
    with pytest.raises(InputError, match="plain arrays"):
        Samples.load(tmp_path / "x.npy")


def test_a_lone_free_axis_is_one_signal_and_no_batch():
    net = nets.Net()
    model = net.model(net.input("wave", (1,), shape_signature=(-1,)))
    assert [Samples({"wave": np.ones(shape)}).require_fit(model) for shape in ((400,), (3, 400))] == [1, 3]
