"""The time that quantizing takes beside litert-quantizer, and the accuracy of its files in TFLite Micro."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.models import SHARED, Models
from benchmarks.peers import Peers
from benchmarks.timing import in_turns, print_table, ratio, sparsescope_run
from sparsescope.data.samples import Samples
from sparsescope.data.values import to_stored
from sparsescope.formats import read, serialize
from sparsescope.model import Model
from sparsescope.model.weights import weights_of
from sparsescope.passes import Quantize, Strip
from sparsescope.passes.base import selector
from sparsescope.pipeline import run_pipeline
from sparsescope.runner.engines import Engine, load
from sparsescope.runner.programs import program_of

# Where the shared make_transformers.py puts them.
_TRANSFORMERS = ("minilm.tflite", "smollm2/model.tflite")
_CLASSIFIERS = {
    "data/resnet8_float.tflite": "cifar10",
    "corpus/mlperf_resnet8_int8.tflite": "cifar10",
    "corpus/mlperf_kws_hybrid_conv.tflite": "kws",
    "data/kws_int8.tflite": "kws",
}


def quantizing(models: Models, peers: Peers) -> None:
    print_table("Quantizing weights", ("Model", "Sparsescope", "litert-quantizer", "Ratio"), _times(models, peers))
    if Engine.MICRO.is_installed:
        print_table("Quantized for TFLite Micro", ("Model", "Weights", "Bytes", "Top-1"), _accuracies())


def _times(models: Models, peers: Peers) -> Iterator[list[object]]:
    real = {name: models.folder / name for name in _TRANSFORMERS if (models.folder / name).exists()}
    for name, path in (real or models.paths("100 MB", "400 MB")).items():
        output = models.folder / "out.tflite"
        quantize = sparsescope_run("optimize", path, "-o", output, "--pass", "quantize", "--no-verify")
        ours, theirs = in_turns(quantize, partial(peers.quantizer, path, output))
        yield [name, ours, theirs, ratio(ours, theirs)]


def _accuracies() -> Iterator[list[object]]:
    for name, data in _CLASSIFIERS.items():
        if not (SHARED / name).exists():
            continue
        model = read(SHARED / name)
        samples = Samples.load_for(model, SHARED / "data" / f"{data}_given.npz")
        layers = [weights_of(model).of(op, 1) for op in model.ops.values() if op.kind in ("CONV_2D", "FULLY_CONNECTED")]
        ends = tuple(selector(model, weight.tensor) for weight in (layers[0], layers[-1]) if weight)
        for step in (Quantize(), Quantize(weights="int4", keep_int8=ends)):
            result = run_pipeline(model, [step, Strip()], "micro", samples=samples)
            if result.stages[0].changed:
                top_1 = _top_1(result.model, SHARED / "data" / f"{data}_test.npz")
                yield [Path(name).stem, step.weights, f"{result.image().size:,}", f"{top_1:.1%}"]


def _top_1(model: Model, data: Path) -> float:
    program = program_of(model, Engine.MICRO)._replace(content=serialize(model).tobytes())
    session, port = load(program), model.tensors[model.subgraphs[0].inputs[0]]
    with np.load(data) as arrays:
        answers = [session.call(0, [to_stored(x[None], port)])[0].argmax() for x in arrays["x"]]
        return float(np.mean(answers == arrays["y"]))
