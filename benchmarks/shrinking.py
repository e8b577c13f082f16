"""The search and fitted `prune` on real models, given one set of labelled data and judged on another."""

import json
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.models import SHARED, Models
from benchmarks.timing import SPARSESCOPE, print_table, run_process

_DATA, _CORPUS = SHARED / "data", SHARED / "corpus"
_MODELS = {
    _DATA / "resnet8_float.tflite": "cifar10",
    _CORPUS / "mlperf_resnet8_int8.tflite": "cifar10",
    _CORPUS / "mlperf_kws_hybrid_conv.tflite": "kws",
    _DATA / "kws_int8.tflite": "kws",
}
_PRUNES = ("sparsity=0.5", "sparsity=0.7", "sparsity=0.5,block=1x4", "pattern=2:4")


def accuracy_on(data: Path, source: Path, result: Path) -> dict[str, Any]:
    words = ["compare", str(source), str(result), "--inputs", str(data), "--json"]
    found: dict[str, Any] = json.loads(subprocess.run([*SPARSESCOPE, *words], capture_output=True, check=False).stdout)
    return dict(found["accuracy"])


def _accuracy(source: Path, result: Path) -> dict[str, Any]:
    return accuracy_on(_DATA / f"{_MODELS[source]}_test.npz", source, result)


def _optimize(source: Path, out: Path, *words: str) -> list[object]:
    return [*SPARSESCOPE, "optimize", source, "-o", out, "--inputs", _DATA / f"{_MODELS[source]}_given.npz", *words]


def shrinking(models: Models) -> None:
    out = models.folder / "out.tflite"

    def searches() -> Iterator[list[object]]:
        for source in _MODELS:
            usage = run_process(_optimize(source, out, "--auto", "size", "--max-drop", "1", "--target", "micro"), out)
            found = _accuracy(source, out)
            sizes = f"{source.stat().st_size:,} → {out.stat().st_size:,}"
            cost = f"{usage.seconds:.0f} s, {usage.megabytes:,.0f} MB"
            yield [source.stem, sizes, f"{found['before']:.1%} → {found['after']:.1%}", cost]

    def prunes() -> Iterator[list[object]]:
        for source in list(_MODELS)[::2]:
            cells = []
            for options in _PRUNES:
                shares = []
                for fit in ("false", "true"):
                    run_process(_optimize(source, out, "--pass", f"prune:{options},fit={fit}", "--no-verify"), out)
                    shares.append(_accuracy(source, out)["after"])
                cells.append(", ".join(f"{share:.1%}" for share in shares))
            yield [source.stem, *cells]

    print_table("`--auto size --max-drop 1 --target micro`", ("Model", "Bytes", "Accuracy", "Process"), searches())
    print_table("`prune`: by magnitude, fitted", ("Model", *(f"`{options}`" for options in _PRUNES)), prunes())
