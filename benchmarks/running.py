"""Work that runs a model many times: a profile, a prune sweep, and statistics over data."""

import os
import statistics
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

import sparsescope
from benchmarks.models import SHARED, Models
from benchmarks.timing import RUNS, print_table, run_process, seconds_of
from sparsescope.passes import Prune
from sparsescope.sweep import sweep
from sparsescope_resources import EXAMPLES

_PROFILED = ("mlperf_vww_96_int8", "mediapipe_pose_detection_sparse", "visqol_lattice_6092_ops", "40 MB")
_STATISTICS = """
import sys, sparsescope
from sparsescope.model.entries import subgraph_entry
from sparsescope.runner.statistics import channel_statistics
model = sparsescope.read(sys.argv[1])
feed = sparsescope.Samples.load(sys.argv[2]).feed(model, subgraph_entry(model))
found = channel_statistics(model, feed, dict.fromkeys(model.producers, -1))
assert {statistics.samples for statistics in found.values()} == {feed.count}
"""


def running(models: Models) -> None:
    profiles(models)
    sweeps(models)
    statistics_memory(models)


def _seconds(work: Callable[[], object]) -> tuple[float, float]:
    """Processor time, with that of child processes, and wall time."""
    start = sum(os.times()[:4])
    wall = seconds_of(work)
    return sum(os.times()[:4]) - start, wall


def profiles(models: Models) -> None:
    paths = models.paths(*_PROFILED).items()
    rows = ([name, *_seconds(partial(sparsescope.profile, sparsescope.read(path)))] for name, path in paths)
    print_table("A profile, seconds", ("Model", "Processor", "Wall"), rows)


def sweeps(models: Models) -> None:
    digits, resnet = EXAMPLES["digits"], SHARED / "data/resnet8_float.tflite"
    cases = {"digits": (digits.path, None), "digits, with data": (digits.path, digits.inputs_path)}
    cases["4 MB"] = models.paths("4 MB")["4 MB"], None
    if resnet.exists():
        images = models.folder / "cifar_200.npy"
        np.save(images, np.load(SHARED / "data/cifar10_given.npz")["x"][:200].astype(np.float32))
        cases |= {"resnet8_float": (resnet, None), "resnet8_float, 200 images": (resnet, images)}

    def run(path: Path, data: Path | None) -> None:
        samples = sparsescope.Samples.load(data) if data else None
        sweep(sparsescope.run_pipeline(sparsescope.read(path)), Prune(fit=False), samples)

    def rows() -> Iterator[list[object]]:
        for name, case in cases.items():
            runs = [_seconds(partial(run, *case)) for _ in range(RUNS)]
            yield [name, *map(statistics.median, zip(*runs, strict=True))]

    print_table("A prune sweep with fit=false, seconds", ("Model", "Processor", "Wall"), rows())


def statistics_memory(models: Models) -> None:
    model, data = SHARED / "corpus/mlperf_resnet8_int8.tflite", models.folder / "images.npy"

    def rows() -> Iterator[list[object]]:
        for count in (2_000, 20_000) if model.exists() else ():
            np.save(data, np.random.default_rng(0).integers(-128, 128, (count, 32, 32, 3), np.int8))
            yield [f"{count:,}", f"{run_process([sys.executable, '-c', _STATISTICS, model, data]).megabytes:.0f} MB"]

    print_table("Statistics of every tensor of mlperf_resnet8_int8", ("Samples", "Peak memory"), rows())
