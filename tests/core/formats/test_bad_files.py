import gzip
import io
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from sparsescope import limits
from sparsescope.analysis.zeros import summaries
from sparsescope.errors import ModelError, WriteError
from sparsescope.export import optimize
from sparsescope.formats import parse, read, serialize
from sparsescope.formats.bundles import AmbiguousBundleError
from sparsescope.model.graph import Attachment
from tests import bindings, nets
from tests.support import saved, to_bytes


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"hello, this is text", "TFL3"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"<!DOCTYPE html>", "web page"),
        (gzip.compress(b"model", mtime=0), "gzipped"),
        (b"PK\x03\x04 and no more", "zip archive"),
    ],
)
def test_what_is_not_a_model_is_named(tmp_path, content, cause):
    (tmp_path / "m.tflite").write_bytes(content)
    with pytest.raises(ModelError, match=cause):
        read(tmp_path / "m.tflite")


def test_missing_file_and_folder(tmp_path):
    with pytest.raises(ModelError, match="No such file"):
        read(tmp_path / "absent.tflite")
    with pytest.raises(ModelError, match="not a file"):
        read(tmp_path)


def test_format_is_the_identifier_and_not_the_suffix(tmp_path):
    assert read(saved(nets.one_fc(), tmp_path / "misnamed.circle")).format == "tflite"


def test_every_truncation_is_refused():
    content = to_bytes(nets.one_fc(shape=(4, 8)))
    for end in range(8, len(content) - 16):
        with pytest.raises(ModelError, match="cut short"):
            parse(content[:end])


def test_a_truncated_attachment_is_not_silently_dropped():
    content = to_bytes(replace(nets.one_fc(), attachments=(Attachment("labels.txt", b"x" * 200),)))
    with pytest.raises(WriteError, match="attached files"):
        serialize(parse(content[:-100]))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda graph: setattr(graph.operators[0], "inputs", [0, 99]), "op 0 refers to tensor 99"),
        (lambda graph: setattr(graph.operators[0], "outputs", [-2]), "op 0 refers to tensor -2"),
        (lambda graph: setattr(graph.operators[0], "opcodeIndex", 7), "op code 7"),
        (lambda graph: setattr(graph.tensors[1], "buffer", 50), "buffer 50"),
        (lambda graph: setattr(graph, "outputs", [12]), "output refers to tensor 12"),
        (lambda graph: setattr(graph.tensors[0], "shape", [1] * 99), "the limit is 32"),
    ],
)
def test_indices_out_of_range_are_named(damage, cause):
    packed = bindings.unpack(to_bytes(nets.one_fc()))
    damage(packed.subgraphs[0])
    with pytest.raises(ModelError, match=cause):
        parse(bindings.pack(packed))


@pytest.mark.parametrize("limit", ["OPS", "TENSORS"])
def test_counts_past_a_limit_are_refused(monkeypatch, limit):
    content = to_bytes(nets.convnet())
    monkeypatch.setattr(limits, limit, 4)
    with pytest.raises(ModelError, match="the limit is"):
        parse(content)


def test_one_unreadable_tensor_leaves_the_rest_viewable():
    model = parse(to_bytes(nets.changed(nets.mlp(), "w0", shape=(1 << 30, 1 << 30))))
    damaged = [summary for summary in summaries(model).values() if summary.zeros is None]
    assert [summary.weight.tensor.name for summary in damaged] == ["w0"]
    assert "but it has 16,384" in damaged[0].problem


def test_a_field_from_a_newer_schema_opens_but_is_not_written(monkeypatch):
    packed = bindings.unpack(to_bytes(nets.one_fc()))

    def start_with_one_more(builder):
        builder.StartObject(20)
        builder.PrependInt32Slot(19, 5, 0)

    monkeypatch.setattr(schema, "TensorStart", start_with_one_more)
    model = parse(bindings.pack(packed))
    assert nets.kinds(model) == ["FULLY_CONNECTED"]
    with pytest.raises(WriteError, match="Tensor from a newer schema"):
        serialize(model)


def test_an_op_from_a_newer_schema_opens_but_is_not_written():
    packed = bindings.unpack(to_bytes(nets.one_fc()))
    packed.operatorCodes[0].builtinCode = 999
    with pytest.raises(WriteError, match="op code 999"):
        serialize(parse(bindings.pack(packed)))


def bundle(files, compression=zipfile.ZIP_STORED):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", compression) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def test_task_bundles_open_by_member(tmp_path):
    path = tmp_path / "hands.task"
    inner = bundle({"b.tflite": to_bytes(nets.convnet())})
    path.write_bytes(b"\0\0" + bundle({"a.tflite": to_bytes(nets.one_fc()), "notes.txt": b"x", "in.task": inner}))
    with pytest.raises(AmbiguousBundleError, match=r"a\.tflite, in\.task/b\.tflite"):
        read(path)
    assert nets.kinds(read(path, "in.task/b.tflite")) == nets.kinds(nets.convnet())
    path.write_bytes(inner)
    assert nets.kinds(read(path)) == nets.kinds(nets.convnet())


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_mutated_task_bundle_is_refused_or_written_back(tmp_path, compression):
    model, path = to_bytes(nets.one_fc(shape=(2, 2))), tmp_path / "m.task"
    whole = bundle({"é.txt": b"cat", "in.task": bundle({"a.tflite": model})}, compression)
    rng, refused = np.random.default_rng(0), 0
    for _ in range(400):
        content = np.frombuffer(whole, np.uint8).copy()
        # The headers and the directory are at the ends.
        content[rng.integers(-140, 140, 2)] = rng.choice([0, 1, 8, 99, 128, 255], 2)
        path.write_bytes(content)
        try:
            optimize(path, path, verify=False)
        except ModelError:
            refused += 1
        else:
            assert read(path).origin.data.tobytes() == model
    assert 0 < refused < 400


@pytest.mark.parametrize("compression", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_compression_whose_size_cannot_be_bounded_is_refused(tmp_path, compression):
    (tmp_path / "m.task").write_bytes(bundle({"a.tflite": to_bytes(nets.one_fc())}, compression))
    with pytest.raises(ModelError, match="another method than deflate"):
        read(tmp_path / "m.task")


def test_a_zip_bomb_is_refused(tmp_path):
    (tmp_path / "b.task").write_bytes(bundle({"a.tflite": bytes(80 << 20)}, zipfile.ZIP_DEFLATED))
    with pytest.raises(ModelError, match="unpacked bytes"):
        read(tmp_path / "b.task")
