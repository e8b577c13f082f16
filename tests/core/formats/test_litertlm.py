import struct

import flatbuffers
import numpy as np
import pytest

from sparsescope.errors import ModelError, WriteError
from sparsescope.export import optimize
from sparsescope.formats import image_of, read
from sparsescope.formats.bundles import AmbiguousBundleError
from tests import nets
from tests.support import apply, to_bytes

BLOCK = 16 << 10
DENSE = to_bytes(nets.one_fc(shape=(128, 128)))
SPARSE = to_bytes(apply(nets.one_fc(shape=(128, 128)), "sparse-encode"))


def bundle(*sections):
    """Each section is its type, its model_type or None, and its bytes."""
    flat, body, tables = flatbuffers.Builder(), b"", []

    def table(*fields):
        flat.StartObject(len(fields))
        for slot, (kind, value) in enumerate(fields):
            getattr(flat, f"Prepend{kind or 'UOffsetTRelative'}Slot")(slot, value, 0)
        return flat.EndObject()

    def vector(items):
        flat.StartVector(4, len(items), 4)
        for item in reversed(items):
            flat.PrependUOffsetTRelative(item)
        return flat.EndVector()

    def item(key, text):
        return table(("", flat.CreateString(key)), ("Uint8", 9), ("", table(("", flat.CreateString(text)))))

    for kind, name, content in sections:
        body += bytes(-len(body) % BLOCK)
        begin, items = BLOCK + len(body), vector([item("backend", "cpu"), item("model_type", name)] if name else [])
        bounds = ("Uint64", begin), ("Uint64", begin + len(content))
        tables.append(table(("", items), *bounds, ("Uint8", kind), ("", flat.CreateString("from a later version"))))
        body += content
    flat.Finish(table(("", table(("", vector([item("uuid", "1")])))), ("", table(("", vector(tables))))))
    front = b"LITERTLM" + struct.pack("<4IQ", 1, 7, 0, 0, 32 + flat.Offset()) + flat.Output()
    return front.ljust(BLOCK, b"\0") + body


def holding(first, last):
    return bundle((5, None, b"notes"), (3, "embedder", first), (99, None, b"unknown"), (3, None, last))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.litertlm"


def test_a_lone_model_opens_without_a_copy(path):
    path.write_bytes(bundle((4, None, b"tokenizer"), (3, "prefill_decode", DENSE)))
    model = read(path)
    assert image_of(model).tobytes() == DENSE
    assert np.shares_memory(nets.named(model, "w0").buffer.data, model.origin.bundle.content)


@pytest.mark.parametrize(
    ("old", "new", "spec"), [(DENSE, SPARSE, "sparse-encode"), (SPARSE, DENSE, "densify")], ids="ab"
)
def test_it_is_written_back_as_if_built_with_the_new_model(path, old, new, spec):
    path.write_bytes(holding(old, old))
    with pytest.raises(AmbiguousBundleError, match="embedder, model"):
        read(path)
    first = optimize(read(path, "embedder"), path, [spec], verify=False).result.image().tobytes()
    assert abs(len(first) - len(new)) < 100 < BLOCK < abs(len(first) - len(old))
    assert path.read_bytes() == holding(first, old)
    done = optimize(read(path, "model"), path.with_stem("other"), [spec], verify=False)
    assert done.path.read_bytes() == holding(first, first)
    assert done.size == done.path.stat().st_size


def test_other_names_give_the_model_alone_or_an_error(path):
    path.write_bytes(bundle((3, None, DENSE)))
    assert optimize(path, path.with_suffix(".tflite"), verify=False).path.read_bytes() == DENSE
    for source, output in ((path, path.with_suffix(".task")), (path.with_suffix(".tflite"), path)):
        with pytest.raises(WriteError, match="only a model from a bundle of that kind"):
            optimize(source, output, verify=False)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"LITERTLM", "list of sections is cut short"),
        (bundle((3, None, DENSE))[:-1], "it is cut short: it has"),
        (bundle((4, None, b"tokenizer")), "no model in it"),
        (bundle((3, None, b"compiled")), "lacks the identifier"),
        (b"LITERTLM\2" + holding(DENSE, DENSE)[9:], "of version 2"),
        (b"LITERTLM" + struct.pack("<4IQ", 1, 0, 0, 0, 1 << 60), "the limit is 1,048,576"),
        (holding(DENSE, DENSE).replace(struct.pack("<Q", BLOCK + 5), struct.pack("<Q", 3 * BLOCK), 1), "overlap"),
    ],
    ids=range(7),
)
def test_a_bad_bundle_names_its_cause(path, content, cause):
    path.write_bytes(content)
    with pytest.raises(ModelError, match=cause):
        read(path)


def test_a_mutated_bundle_is_refused_or_written_back(path):
    rng, whole, refused = np.random.default_rng(0), holding(SPARSE, SPARSE), 0
    for _ in range(200):
        content = np.frombuffer(whole, np.uint8).copy()
        content[rng.integers(8, struct.unpack_from("<Q", whole, 24)[0], 2)] = rng.choice([0, 1, 8, 127, 255], 2)
        path.write_bytes(content)
        try:
            model = read(path, "embedder")
        except ModelError:
            refused += 1
            continue
        output = optimize(model, path.with_stem("out"), verify=False).path
        assert image_of(read(output, "embedder")).tobytes() == SPARSE
        output.unlink()
    assert 0 < refused < 200
