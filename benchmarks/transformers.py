"""Cutting heads, shrinking embeddings and the search for speed, on the models of the shared make_transformers.py."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.models import SHARED, Models
from benchmarks.shrinking import accuracy_on
from benchmarks.timing import SPARSESCOPE, print_table, run_process
from sparsescope import Samples, read
from sparsescope.runtime.bench import Bench
from sparsescope.runtime.measurement import time_pair
from sparsescope.runtime.subjects import Subject
from sparsescope.targets import LITERT

_GIVEN, _TEST = (SHARED / "data" / f"sst2_{part}.npz" for part in ("given", "test"))
_LOSSLESS = {
    "minilm_half_masked": "--pass trim-channels",
    "minilm_half_masked_int8": "--pass trim-channels",
    "minilm_scattered80": "--auto size",
}


def _against(rival: Path, result: Path) -> list[object]:
    before, after = read(rival), read(result)
    latency = time_pair(Bench(before, Samples.load_for(before, _TEST)), Subject(before), Subject(after), LITERT)
    sizes = f"{rival.stat().st_size / 1e6:.1f} → {result.stat().st_size / 1e6:.1f} MB"
    return [sizes, f"{latency.before} → {latency.after}: {latency.verdict}"]


def transformers(models: Models) -> None:
    out = models.folder / "out.tflite"

    def optimize(source: Path, *words: object) -> str:
        usage = run_process([*SPARSESCOPE, "optimize", source, "-o", out, *words], out)
        return f"{usage.seconds:.0f} s, {usage.megabytes:,.0f} MB"

    def lossless() -> Iterator[list[object]]:
        for name, words in _LOSSLESS.items():
            if (source := models.folder / f"{name}.tflite").exists():
                cost = optimize(source, *words.split())
                yield [name, f"`{words}`", *_against(source, out), cost]

    def search() -> Iterator[list[object]]:
        if (source := models.folder / "distilbert_sst2.tflite").exists():
            cost = optimize(source, "--inputs", _GIVEN, "--auto", "speed", "--max-drop", "1")
            found, peer = accuracy_on(_TEST, source, out), source.with_stem("distilbert_sst2_int8")
            yield [*_against(peer, out), f"{found['before']:.1%} → {found['after']:.1%}", cost]

    print_table("Transformers, lossless", ("Model", "Options", "File", "Latency", "Process"), lossless())
    header = ("File", "Latency", "Accuracy, from the float source", "Process")
    print_table("DistilBERT, `--auto speed --max-drop 1`, against litert-quantizer's int8", header, search())
