"""Every reader, on much data and on damaged data."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from sparsescope import limits
from sparsescope.data.samples import Samples
from sparsescope.errors import InputError
from sparsescope.model.entries import entries_of
from sparsescope.model.tensor import Buffer
from tests.core.data.data_nets import fed, normalizing, picture_net

FILES = ["d.npy", "d.npz", "packed.npz", "d.csv"]
MODEL = picture_net((1, 16, 16, 1))


def written(root, name, count):
    root.mkdir(exist_ok=True)
    pixels, path = np.random.default_rng(0).integers(0, 256, (count, 16, 16), np.uint8), root / name
    if name == "d.npy":
        np.save(path, pixels.astype(np.float32))
    elif name.endswith(".npz"):
        (np.savez if name == "d.npz" else np.savez_compressed)(path, x=pixels * 1.0, y=np.arange(count) % 3)
    elif name == "d.csv":
        np.savetxt(path, pixels.reshape(count, -1), "%d", ",")
    elif path.suffix:
        Image.fromarray(pixels[0]).save(path)
    else:
        path.mkdir()
        for number, sample in enumerate(pixels):
            Image.fromarray(sample).save(path / f"{number}.bmp")
    return path, pixels


@pytest.mark.parametrize("name", [*FILES, "folder"])
def test_memory_does_not_grow_with_the_data(tmp_path, monkeypatch, name):
    for module in ("storage", "numpy_files", "csv_files"):
        monkeypatch.setattr(f"sparsescope.data.{module}.PIECE_BYTES", 4096)
    # Parsing a path may regrow Python's table of interned strings, which is no part of the data.
    monkeypatch.setattr("sys.intern", str)
    model = picture_net((1, 32, 32, 1)) if name == "folder" else MODEL

    def peak(count):
        path, _ = written(tmp_path / str(count), name, count)
        tracemalloc.start()
        try:
            feed = Samples.load(path, input_range="0:255").feed(model, entries_of(model)[0])
            assert sum(len(feed.read([number])) for number in range(count)) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    fed(Samples.load(written(tmp_path, name, 1)[0], input_range="0:1"), model)  # imports and caches
    # Holding the samples would take at least 1,024 bytes each. A label and a file name are allowed.
    assert peak(300) - peak(100) < 200 * 200


@pytest.mark.parametrize("name", [*FILES, "folder"])
def test_threads_read_samples_in_any_order(tmp_path, name):
    path, pixels = written(tmp_path, name, 200)
    feed = Samples.load(path, input_range="0:255").feed(MODEL, entries_of(MODEL)[0])
    orders = [np.random.default_rng(seed).permutation(200) for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        for order, batch in zip(orders, pool.map(feed.read, orders), strict=True):
            assert np.array_equal(np.squeeze(batch), pixels[order])


def test_a_file_that_is_cut_short_in_use_gives_an_error(tmp_path):
    path, _ = written(tmp_path, "d.npy", 50)
    _, feed = fed(Samples.load(path), MODEL)
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(InputError, match=r"d\.npy was cut short"):
        feed.read([49])


@pytest.mark.parametrize(
    ("limit", "name"),
    [
        *(("SAMPLE_BYTES", name) for name in ("packed.npz", "d.csv", "folder")),
        *[("IMAGES", "folder"), ("IMAGE_PIXELS", "a.png"), ("CSV_LINE_BYTES", "d.csv")],
    ],
)
def test_limits_are_named(tmp_path, monkeypatch, limit, name):
    path, _ = written(tmp_path, name, 5)
    monkeypatch.setattr(limits, limit, 4)
    with pytest.raises(InputError, match="the limit"):
        Samples.load_for(MODEL, path, input_range="0:1")


def damaged(data, rounds=120):
    rng = np.random.default_rng(0)
    for _ in range(rounds):
        changed = bytearray(data)
        for _ in range(rng.integers(1, 4)):
            # Headers and directories are at the ends.
            place = rng.choice([rng.integers(len(data)), rng.integers(200), -rng.integers(1, 200)]) % len(data)
            changed[place] = rng.choice([rng.integers(256), *b'09,;"\n-('])
        yield bytes(changed[: rng.integers(len(data))] if rng.random() < 0.15 else changed)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [*FILES, "a.png", "a.jpg", "a.bmp", "a.gif", "a.tif", "a.webp"])
def test_damaged_files_load_or_are_refused_by_name(tmp_path, name):
    path, _ = written(tmp_path, name, 3)
    refusals = []
    for data in damaged(path.read_bytes()):
        path.write_bytes(data)
        try:
            samples = Samples.load(path, input_range="0:1")
            assert np.isfinite(fed(samples, MODEL)[0]).all()
            assert samples.summary(MODEL).count <= 3
        except InputError as error:
            refusals.append(str(error))
    assert refusals
    assert all(name in refusal for refusal in refusals)


def test_damaged_metadata_does_not_stop_data():
    (sound,) = normalizing([1], [2])["metadata"]
    for data in damaged(sound.data):
        model = picture_net(extras={"metadata": (replace(sound, buffer=Buffer.of(data)),)})
        assert Samples({"x": np.ones((2, 6, 8, 3), np.uint8)}).require_fit(model) == 2
