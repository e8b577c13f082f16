"""Every feature of the library and of the command line, on small and large models of each kind."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.models import Models
from benchmarks.timing import SPARSESCOPE, print_table, run_process, seconds_of
from sparsescope.analysis.zeros import block_stats, for_each, summaries
from sparsescope.findings import inspect
from sparsescope.formats import read, serialize
from sparsescope.model import Model
from sparsescope.model.weights import weights_of
from sparsescope.pipeline import run_pipeline
from sparsescope.runtime.verification import verify

_BY_SIZE = ("4 MB", "40 MB", "400 MB", "100 MB unstructured conv", "100 MB float16", "100 MB int8", "100 MB int4")
_BY_OPS = ("1,000 ops", "10,000 ops")
# Each pass that undoes another runs on that one's result.
_PASSES = {
    "sparse-encode": (),
    "densify": ("sparse-encode",),
    "trim-channels": ("prune:pattern=channels",),
    "decompose-hybrid": (),
    "fold-dequantize": ("decompose-hybrid",),
    "split-state": (),
    "shuffle": (),
    "unshuffle": ("shuffle",),
    "prune:sparsity=0.9": (),
    "prune:sparsity=0.9,block=1x4": (),
    "prune:pattern=2:4": (),
}


def _all_block_statistics(model: Model) -> object:
    return for_each(block_stats, weights_of(model))


def _on_fresh_model(work: Callable[[Model], object], path: Path) -> float:
    """Read anew, so that nothing is remembered from another timing."""
    return seconds_of(partial(work, read(path)))


def _pass_seconds(spec: str, path: Path) -> float:
    return seconds_of(partial(run_pipeline, run_pipeline(read(path), _PASSES[spec]).model, [spec]))


def library(models: Models) -> None:
    features: dict[str, Callable[[Path], float]] = {
        "read": lambda path: seconds_of(partial(read, path)),
        "count zeros": partial(_on_fresh_model, summaries),
        "all block statistics": partial(_on_fresh_model, _all_block_statistics),
        "findings and advice": partial(_on_fresh_model, inspect),
        **{f"`{spec}`": partial(_pass_seconds, spec) for spec in _PASSES},
        "exact size": partial(_on_fresh_model, serialize),
        "runtime check": lambda path: seconds_of(partial(verify, run_pipeline(read(path), ["sparse-encode"]))),
    }
    paths = models.paths(*_BY_SIZE, *_BY_OPS, "100,000 ops")
    rows = ([name, *map(timer, paths.values())] for name, timer in features.items())
    print_table("Library, seconds", ("Feature", *paths), rows)
    paths = models.paths("500 MB", "500 MB int8")
    rows = ([name, _on_fresh_model(_all_block_statistics, path)] for name, path in paths.items())
    print_table("All block statistics of 500 MB, seconds", ("Model", "Seconds"), rows)


def command_line(models: Models) -> None:
    out = models.folder / "out"
    commands: dict[str, Callable[[Path], list[object]]] = {
        "inspect": lambda path: ["inspect", path],
        "inspect --json": lambda path: ["inspect", path, "--json"],
        "optimize, checked": lambda path: ["optimize", path, "-o", f"{out}.tflite", "--pass", "sparse-encode"],
        "optimize --auto size": lambda path: ["optimize", path, "-o", f"{out}.tflite", "--auto", "size"],
        "compare": lambda path: ["compare", path, path],
        "extract": lambda path: ["extract", path, "-o", f"{out}.npz"],
        "report": lambda path: ["report", path, "-o", f"{out}.html"],
    }
    paths = models.paths(*_BY_SIZE[:3], "100 MB int8", *_BY_OPS)

    def rows() -> Iterator[list[object]]:
        for name, words in commands.items():
            yield [f"`{name}`", *(run_process([*SPARSESCOPE, *words(path)], 1) for path in paths.values())]

    print_table("Command line", ("Command", *paths), rows())


def huge(models: Models) -> None:
    (path,), out = models.paths("3 GB").values(), models.folder / "out.tflite"
    commands: dict[str, list[object]] = {
        "open in the window": [path, "--first-paint", "--screenshot", models.folder / "window.png"],
        "export as it is, unchecked": ["optimize", path, "-o", out, "--no-verify"],
        "`sparse-encode`, unchecked": ["optimize", path, "-o", out, "--pass", "sparse-encode", "--no-verify"],
        "`sparse-encode`, checked": ["optimize", path, "-o", out, "--pass", "sparse-encode"],
    }
    rows = ([name, run_process([*SPARSESCOPE, *words], 1)] for name, words in commands.items())
    print_table(f"A model of {path.stat().st_size / 1e6:,.0f} MB with offset buffers", ("Task", "Process"), rows)
