"""Whole processes beside Netron, Model Explorer, TensorFlow and litert-quantizer, where those are installed."""

import json
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from benchmarks.models import SHARED, Models
from benchmarks.timing import RUNS, SPARSESCOPE, Usage, print_table, run_process, seconds_of
from sparsescope.formats import parse
from sparsescope.pipeline import run_pipeline

_PEER_TIMER = SHARED / "tools" / "peer_time.py"
_CONVERT = """
import sys, time
from tensorflow.lite.python.convert import mlir_sparsify
content = open(sys.argv[1], "rb").read()
start = time.perf_counter()
content = mlir_sparsify(content)
print(time.perf_counter() - start)
open(sys.argv[2], "wb").write(content)
"""
_QUANTIZE = """
import sys
from ai_edge_quantizer import quantizer, recipe
quantizer.Quantizer(sys.argv[1], recipe.dynamic_wi8_afp32()).quantize().export_model(sys.argv[2], overwrite=True)
"""
ABSENT = "not installed"


class Peers:
    """The peers may each be installed in a Python of their own."""

    def __init__(self, pythons: list[str]) -> None:
        self._pythons = pythons
        self._having = cache(self._find)

    def _find(self, module: str) -> str | None:
        probe = f"import importlib.util, sys; sys.exit(not importlib.util.find_spec({module!r}))"
        return next((python for python in self._pythons if subprocess.call([python, "-c", probe]) == 0), None)

    def quantizer(self, model: Path, result: Path) -> Usage | str:
        python = self._having("ai_edge_quantizer")
        return ABSENT if python is None else run_process([python, "-c", _QUANTIZE, model, result])

    def viewer(self, peer: str, model: Path) -> Usage | str:
        python = self._having("netron" if peer == "netron" else "model_explorer")
        if python is None or not _PEER_TIMER.exists():
            return ABSENT
        command = [python, str(_PEER_TIMER), str(model), "--peer", peer, "--runs", "0", "--json"]
        found = [
            json.loads(subprocess.run(command, capture_output=True, check=False).stdout or "{}") for _ in range(RUNS)
        ]
        if not all("cold" in run for run in found):
            return "never drew"
        return Usage(*(statistics.median(run[key] for run in found) for key in ("cold", "peak_pss_mb")))

    def converter(self, model: Path, output: Path) -> list[str] | None:
        """The command that runs TensorFlow's pass, and prints the seconds of the call alone."""
        python = self._having("tensorflow")
        return [python, "-c", _CONVERT, str(model), str(output)] if python else None


def ratio(ours: Usage, theirs: Usage | str) -> str:
    if isinstance(theirs, str):
        return ""
    return f"{theirs.seconds / ours.seconds:.1f}x faster, {ours.megabytes / theirs.megabytes:.0%} of the memory"


def viewers(models: Models, peers: Peers) -> None:
    def rows() -> Iterator[list[object]]:
        names = ("mediapipe_pose_detection_sparse", "visqol_lattice_6092_ops", "2,000 ops", "500 MB", "10,000 ops")
        for name, path in models.paths(*names).items():
            peer = "explorer" if name == "10,000 ops" else "netron"
            ours = run_process([*SPARSESCOPE, path, "--first-paint", "--screenshot", models.folder / "window.png"], 5)
            theirs = peers.viewer(peer, path)
            yield [
                name,
                ours,
                f"{'Model Explorer' if peer == 'explorer' else 'Netron'}: {theirs}",
                ratio(ours, theirs),
            ]

    print_table("Cold start to a drawn graph and heatmap", ("Model", "Sparsescope", "Peer", "Ratio"), rows())


def encoders(models: Models, peers: Peers) -> None:
    def rows(folder: Path) -> Iterator[list[object]]:
        for name, path in models.paths("100 MB", "400 MB", "10,000 FCs").items():
            output = folder / "out.tflite"
            runs = []
            for _ in range(RUNS):
                output.unlink(missing_ok=True)
                runs.append(
                    run_process(
                        [*SPARSESCOPE, "optimize", path, "-o", output, "--pass", "sparse-encode", "--no-verify"], 1
                    )
                )
            ours, content, command = sorted(runs)[RUNS // 2], path.read_bytes(), peers.converter(path, output)
            call = statistics.median(_encode_seconds(content) for _ in range(RUNS))
            theirs = run_process(command) if command else ABSENT
            yield [f"{name}, process", ours, theirs, ratio(ours, theirs)]
            if command:
                their_call = float(subprocess.check_output(command, stderr=subprocess.DEVNULL).split()[-1])
                yield [f"{name}, call", f"{call:.2f} s", f"{their_call:.2f} s", f"{their_call / call:.1f}x faster"]

    with tempfile.TemporaryDirectory(dir=models.folder) as folder:
        print_table("Sparse encoding", ("Model", "Sparsescope", "TensorFlow", "Ratio"), rows(Path(folder)))


def _encode_seconds(content: bytes) -> float:
    """Bytes to bytes, as TensorFlow's call is."""
    return seconds_of(lambda: run_pipeline(parse(content), ["sparse-encode"]).image().tobytes())
