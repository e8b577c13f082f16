"""Whether default `sparse-encode` and `--auto size` are right on x86, Arm and the GPU, wherever the source is.

Run it as `python -m benchmarks.devices --arm PYTHON`. It exits with 1 if any result is wrong.
"""

import argparse
import hashlib
import sys
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from benchmarks.backends import distance, outputs_of, run_all
from benchmarks.chains import random_chain
from benchmarks.models import SHARED
from benchmarks.tables import table_models
from benchmarks.timing import print_table
from sparsescope.auto import choose
from sparsescope.formats import read, serialize
from sparsescope.model import Model, ops
from sparsescope.model.weights import weights_of
from sparsescope.pipeline import run_pipeline
from sparsescope_resources import EXAMPLES

_BACKENDS = ("x86", "arm", "gpu")
# The GPU computes in float16. Faults of the kind that this looks for are 20% and more.
_FLOAT_ERROR = {"x86": 1e-3, "arm": 1e-3, "gpu": 0.02}
_QUANTIZED_ERROR = 0.03


class Case(NamedTuple):
    """A result that differs from its source, and the files of both."""

    group: str
    name: str
    source: Path
    result: Path
    is_quantized: bool


def _models(chains: int) -> Iterator[tuple[str, str, Model]]:
    folders = {
        name: sorted((SHARED / name).glob("*.tflite")) for name in ("cases/faults/devices", "cases/sparse", "corpus")
    }
    for group, paths in {**folders, "examples": [example.path for example in EXAMPLES.values()]}.items():
        for path in paths:
            if path.suffix == ".tflite" and "large_input" not in path.name and not (model := read(path)).unwritable:
                yield group, path.stem, model
    for name, model in table_models():
        yield "tables", name, model
    for seed in range(chains):
        yield "random chains", f"chain {seed}", random_chain(seed)


def stored(model: Model, cache: Path) -> Path:
    """A file named by its content, so that its earlier runs still count."""
    content = serialize(model).tobytes()
    path = cache / f"{hashlib.sha256(content).hexdigest()[:20]}.tflite"
    path.write_bytes(content)
    return path


def _cases(group: str, name: str, model: Model, cache: Path) -> Iterator[Case]:
    activations = (tensor for tensor in model.tensors.values() if tensor.id not in weights_of(model).behind)
    is_quantized = any(t.is_quantized for t in activations) or any(ops.is_hybrid(model, o) for o in model.ops.values())
    automatic = choose(run_pipeline(model), "size", check=False).passes
    for how, passes in (("sparse-encode", ["sparse-encode"]), ("--auto size", automatic)):
        result = run_pipeline(model, passes).model
        if result is not model:
            yield Case(group, f"{name}, {how}", stored(model, cache), stored(result, cache), is_quantized)


def _error(case: Case, backend: str) -> float | None:
    """How far the result is from the source on one back end, or None if the source is not right there."""
    own = outputs_of(case.source, backend)
    # The GPU rounds quantized models in its own way, so there it is enough that the source runs.
    limit = sys.float_info.max if case.is_quantized else _FLOAT_ERROR[backend]
    if distance(outputs_of(case.source, "x86"), own) > limit:
        return None
    error = distance(own, outputs_of(case.result, backend))
    # An op that leaves the GPU rounds as on the CPU.
    return min(error, distance(outputs_of(case.source, "x86"), outputs_of(case.result, backend)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arm", required=True, metavar="PYTHON", help="an aarch64 Python that has LiteRT")
    parser.add_argument("--only", default="", metavar="TEXT", help="only models with this in their group or name")
    parser.add_argument("--chains", type=int, default=300, help="how many random convolution chains")
    parser.add_argument("--cache", type=Path, default=Path("build/devices"), help="where files and runs are kept")
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    models: Counter[str] = Counter()
    cases: list[Case] = []
    for group, name, model in _models(arguments.chains):
        if arguments.only in f"{group}/{name}":
            models[group] += 1
            cases += _cases(group, name, model, arguments.cache)
    paths = list(dict.fromkeys(path for case in cases for path in (case.source, case.result)))
    with ThreadPoolExecutor() as pool:
        list(pool.map(run_all, [paths] * 3, _BACKENDS, (sys.executable, arguments.arm, sys.executable)))
    judged: Counter[tuple[str, str]] = Counter()
    wrong: Counter[tuple[str, str]] = Counter()
    for case in cases:
        for backend in _BACKENDS:
            if (error := _error(case, backend)) is None:
                continue
            judged[case.group, backend] += 1
            if error > (_QUANTIZED_ERROR if case.is_quantized else _FLOAT_ERROR[backend]):
                wrong[case.group, backend] += 1
                print(f"wrong on {backend} by {error:.2g}: {case.group}/{case.name} ({case.result})")
    changed = Counter(case.group for case in cases)
    rows = (
        [group, count, changed[group], *(f"{wrong[group, b]} of {judged[group, b]}" for b in _BACKENDS)]
        for group, count in models.items()
    )
    print_table("Wrong results", ("Set", "Models", "Changed results", "x86", "Arm", "GPU"), rows)
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main())
