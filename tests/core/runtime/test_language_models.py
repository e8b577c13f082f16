import numpy as np

from sparsescope.data.made_up import made_up_feed
from sparsescope.data.samples import Samples
from sparsescope.model import DType, Options, Signature
from sparsescope.model.entries import entries_of
from sparsescope.pipeline import run_pipeline
from sparsescope.runtime.verification import verify
from tests import nets

CACHE, WIDTH, WORDS = 12, 8, 20


def step(net, key, subgraph, length):
    """Embeds tokens, writes them into a cache, and attends to that. Only a single token gets logits."""
    tokens, places = (net.input(f"{key}_{name}", (length,), DType.INT32) for name in ("tokens", "at"))
    cache, mask = net.data((CACHE, WIDTH), f"{key}_cache"), net.data((length, CACHE), f"{key}_mask")
    table = net.weights(nets.pruned((WORDS, WIDTH), 0), name=f"{key}_table")
    x = net.op("EMBEDDING_LOOKUP", [tokens, table], [net.activation((length, WIDTH))])
    first = net.op("SLICE", [places, net.ints([0]), net.ints([1])], [net.tensor("first", (1,), DType.INT32)])
    corner = net.tensor("corner", (2,), DType.INT32)
    net.op("CONCATENATION", [first, net.ints([0])], [corner], Options("ConcatenationOptions"))
    outputs = {"cache": net.op("DYNAMIC_UPDATE_SLICE", [cache, x, corner], [net.activation(cache.shape)])}
    scores = net.add(net.fc(x, outputs["cache"], bias=None), mask)
    attention = net.op("SOFTMAX", [scores], [net.activation(scores.shape)], Options("SoftmaxOptions", {"beta": 1.0}))
    if length == 1:
        outputs["logits"] = net.fc(attention, net.weights(nets.pruned((WORDS, CACHE), 0), name="head"))
    net.end_subgraph(*outputs.values())
    inputs = {"tokens": tokens, "at": places, "cache": cache, "mask": mask}
    return Signature(key, subgraph, *(tuple((n, t.id) for n, t in ports.items()) for ports in (inputs, outputs)))


def language_model():
    net = nets.Net()
    return net.model(signatures=(step(net, "prefill", 0, 4), step(net, "decode", 1, 1)))


def made_up(model, entry):
    feed = made_up_feed(model, entry)
    columns = zip(*feed.read(range(feed.count)), strict=True)
    return {name: np.array(values) for (name, _), values in zip(entry.inputs, columns, strict=True)}


def test_positions_count_up_within_the_cache_and_masks_are_added():
    model = language_model()
    for entry in entries_of(model):
        inputs = made_up(model, entry)
        assert (np.diff(inputs["at"]) == 1).all()
        assert (inputs["at"].min(), inputs["at"].max()) == (0, CACHE - 1)
        assert set(inputs["mask"].ravel()) == {0, -1e4}
        for places, rows in zip(inputs["at"], inputs["mask"], strict=True):
            first = places[0] if entry.label == "prefill" else 0
            assert [list(np.flatnonzero(row == 0)) for row in rows] == [list(range(first, at + 1)) for at in places]


def checked(tmp_path, signature):
    model = language_model()
    entry = next(entry for entry in entries_of(model) if entry.label == signature)
    np.savez(tmp_path / "x.npz", **made_up(model, entry))
    samples = Samples.load(tmp_path / "x.npz", signature=signature)
    return verify(run_pipeline(model, ["prune:sparsity=0.9,fit=false,only=raw:head"]), samples).checks[0]


def test_the_check_names_its_signature_and_takes_top1_from_the_logits(tmp_path):
    check = checked(tmp_path, "decode")
    assert 0 <= check.top1_agreement < 1
    assert "in decode), top-1 agreement" in check.outcome
    assert check.outcome.endswith("in decode")


def test_a_cache_is_never_taken_for_scores(tmp_path):
    assert checked(tmp_path, "prefill").top1_agreement is None


def test_made_up_inputs_name_their_signatures():
    assert verify(run_pipeline(language_model())).inputs.endswith("for each of prefill, decode")
