"""Every feature of the library and of the command line, on small and large models of each kind."""

import gc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.models import Models
from benchmarks.timing import Meter, Runs, Usage, in_turns, print_table, seconds_of, sparsescope_run
from sparsescope.analysis.diff import diff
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
    "quantize": (),
    "strip": (),
    "fix-shapes": (),
    "plan-memory": (),
    "backport:version=2.8": (),
}
# Fitting takes minutes on larger models, and C source takes five times a model's bytes.
_SMALL = ("4 MB", "40 MB", "1,000 ops")
_SAMPLES = 256


def _all_block_statistics(model: Model) -> object:
    return for_each(block_stats, weights_of(model))


def _on_fresh_model(work: Callable[[Model], object], path: Path) -> float:
    """Read anew, so that nothing is remembered from another timing."""
    return seconds_of(partial(work, read(path)))


def _pass_seconds(spec: str, path: Path) -> float:
    return seconds_of(partial(run_pipeline, run_pipeline(read(path), _PASSES[spec]).model, [spec]))


def _preview_seconds(path: Path) -> float:
    """The library's part of what the window does when an option changes."""
    earlier = run_pipeline(read(path), ["sparse-encode"])

    def preview() -> object:
        result = run_pipeline(earlier.source, ["sparse-encode:strategy=converter"], earlier=earlier)
        return result.image(), summaries(result.model), diff(result.source, result.model)

    return seconds_of(preview)


def _repeated(timer: Callable[[Path], float], path: Path) -> Runs | str:
    def meter() -> Usage:
        gc.collect()
        return Usage(timer(path))

    return in_turns(meter, megabytes=3 * path.stat().st_size / 1e6)[0]


def library(models: Models) -> None:
    features: dict[str, Callable[[Path], float]] = {
        "read": lambda path: seconds_of(partial(read, path)),
        "count zeros": partial(_on_fresh_model, summaries),
        "all block statistics": partial(_on_fresh_model, _all_block_statistics),
        "findings and advice": partial(_on_fresh_model, inspect),
        **{f"`{spec}`": partial(_pass_seconds, spec) for spec in _PASSES},
        "exact size": partial(_on_fresh_model, serialize),
        "preview after an option changes": _preview_seconds,
        "runtime check": lambda path: seconds_of(partial(verify, run_pipeline(read(path), ["sparse-encode"]))),
    }
    paths = models.paths(*_BY_SIZE, *_BY_OPS)
    rows = ([name, *(_repeated(timer, path) for path in paths.values())] for name, timer in features.items())
    print_table("Library", ("Feature", *paths), rows)
    (path,) = models.paths("100,000 ops").values()
    print_table(
        "100,000 ops, one run", ("Feature", "Seconds"), ([name, timer(path)] for name, timer in features.items())
    )
    paths = models.paths("500 MB", "500 MB int8")
    rows = ([name, _repeated(features["all block statistics"], path)] for name, path in paths.items())
    print_table("All block statistics of 500 MB", ("Model", "Time"), rows)


def _print_commands(title: str, commands: dict[str, Callable[[Path], Meter]], paths: dict[str, Path]) -> None:
    rows = ([f"`{name}`", *in_turns(*(command(path) for path in paths.values()))] for name, command in commands.items())
    print_table(title, ("Command", *paths), rows)


def _data_for(path: Path) -> Path:
    model, rng, data = read(path), np.random.default_rng(0), path.with_suffix(".npz")
    inputs = [model.tensors[tensor] for tensor in model.subgraphs[0].inputs]
    arrays: dict[str, Any] = {t.name: rng.standard_normal((_SAMPLES, *t.shape), np.float32) for t in inputs}
    np.savez(data, **arrays)
    return data


def command_line(models: Models) -> None:
    out = models.folder / "out"

    def optimize(path: Path, *words: object) -> Meter:
        return sparsescope_run("optimize", path, "-o", f"{out}.tflite", *words)

    commands: dict[str, Callable[[Path], Meter]] = {
        "inspect": lambda path: sparsescope_run("inspect", path),
        "inspect --json": lambda path: sparsescope_run("inspect", path, "--json"),
        "optimize, checked": lambda path: optimize(path, "--pass", "sparse-encode"),
        "optimize --auto size": lambda path: optimize(path, "--auto", "size"),
        "compare": lambda path: sparsescope_run("compare", path, path),
        "profile": lambda path: sparsescope_run("profile", path),
        "extract": lambda path: sparsescope_run("extract", path, "-o", f"{out}.npz"),
        "report": lambda path: sparsescope_run("report", path, "-o", f"{out}.html"),
    }
    _print_commands("Command line", commands, models.paths(*_BY_SIZE[:3], "100 MB int8", *_BY_OPS))
    commands = {
        "prune, fitted": lambda path: optimize(
            path, "--pass", "prune:sparsity=0.9", "--inputs", _data_for(path), "--no-verify"
        ),
        "optimize to a C array": lambda path: sparsescope_run(
            "optimize", path, "-o", path.with_suffix(".cc"), "--no-verify"
        ),
        "optimize from a C array": lambda path: optimize(path.with_suffix(".cc"), "--no-verify"),
    }
    _print_commands("Fitting and C arrays, unchecked", commands, models.paths(*_SMALL))


def huge(models: Models) -> None:
    (path,), out = models.paths("3 GB").values(), models.folder / "out.tflite"
    commands: dict[str, list[object]] = {
        "open in the window": [path, "--first-paint", "--screenshot", models.folder / "window.png"],
        "export as it is, unchecked": ["optimize", path, "-o", out, "--no-verify"],
        "`sparse-encode`, unchecked": ["optimize", path, "-o", out, "--pass", "sparse-encode", "--no-verify"],
        "`sparse-encode`, checked": ["optimize", path, "-o", out, "--pass", "sparse-encode"],
    }
    rows = ([name, *in_turns(sparsescope_run(*words))] for name, words in commands.items())
    print_table(f"A model of {path.stat().st_size / 1e6:,.0f} MB with offset buffers", ("Task", "Process"), rows)
