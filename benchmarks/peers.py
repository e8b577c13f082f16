"""Whole processes beside Netron, Model Explorer, TensorFlow and litert-quantizer, where those are installed."""

import json
import subprocess
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

from benchmarks.models import SHARED, Models
from benchmarks.timing import Usage, in_turns, print_table, ratio, run_process, seconds_of, sparsescope_run
from sparsescope.formats import parse
from sparsescope.pipeline import run_pipeline

_PEER_TIMER = SHARED / "tools" / "peer_time.py"
# Where the shared make_transformers.py puts it.
_LANGUAGE_MODEL = "smollm2/model_quantized.tflite"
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
        return ABSENT if python is None else run_process([python, "-c", _QUANTIZE, model, result], result)

    def viewer(self, peer: str, model: Path) -> Usage | str:
        python = self._having("netron" if peer == "netron" else "model_explorer")
        if python is None or not _PEER_TIMER.exists():
            return ABSENT
        command = [python, str(_PEER_TIMER), str(model), "--peer", peer, "--runs", "0", "--json"]
        found = json.loads(subprocess.run(command, capture_output=True, check=False).stdout or "{}")
        return Usage(found["cold"], found["peak_pss_mb"]) if "cold" in found else "never drew"

    def converter(self, model: Path, output: Path) -> list[str] | None:
        """The command that runs TensorFlow's pass, and prints the seconds of the call alone."""
        python = self._having("tensorflow")
        return [python, "-c", _CONVERT, str(model), str(output)] if python else None

    def converter_process(self, model: Path, output: Path) -> Usage | str:
        command = self.converter(model, output)
        return run_process(command, output) if command else ABSENT

    def converter_call(self, model: Path, output: Path) -> Usage | str:
        if command := self.converter(model, output):
            return Usage(float(subprocess.check_output(command, stderr=subprocess.DEVNULL).split()[-1]))
        return ABSENT


def viewers(models: Models, peers: Peers) -> None:
    def rows() -> Iterator[list[object]]:
        names = ("mediapipe_pose_detection_sparse", "visqol_lattice_6092_ops", "2,000 ops", "500 MB", "10,000 ops")
        paths = models.paths(*names)
        if (models.folder / _LANGUAGE_MODEL).exists():
            paths["SmolLM2, 142 MB"] = models.folder / _LANGUAGE_MODEL
        for name, path in paths.items():
            peer, title = ("explorer", "Model Explorer") if name == "10,000 ops" else ("netron", "Netron")
            window = sparsescope_run(path, "--first-paint", "--screenshot", models.folder / "window.png")
            ours, theirs = in_turns(window, partial(peers.viewer, peer, path))
            yield [name, ours, f"{title}: {theirs}", ratio(ours, theirs)]

    print_table("Cold start to a drawn graph and heatmap", ("Model", "Sparsescope", "Peer", "Ratio"), rows())


def encoders(models: Models, peers: Peers) -> None:
    def rows() -> Iterator[list[object]]:
        output = models.folder / "out.tflite"
        for name, path in models.paths("100 MB", "400 MB", "10,000 FCs").items():
            encode = sparsescope_run("optimize", path, "-o", output, "--pass", "sparse-encode", "--no-verify")
            ours, theirs = in_turns(encode, partial(peers.converter_process, path, output))
            yield [f"{name}, process", ours, theirs, ratio(ours, theirs)]
            peak = max(side.megabytes for side in (ours, theirs) if not isinstance(side, str))
            calls = partial(_encode_call, path), partial(peers.converter_call, path, output)
            ours, theirs = in_turns(*calls, megabytes=peak)
            yield [f"{name}, call", ours, theirs, ratio(ours, theirs)]

    print_table("Sparse encoding", ("Model", "Sparsescope", "TensorFlow", "Ratio"), rows())


def _encode_call(model: Path) -> Usage:
    """Bytes to bytes, as TensorFlow's call is."""
    content = model.read_bytes()
    return Usage(seconds_of(lambda: run_pipeline(parse(content), ["sparse-encode"]).image().tobytes()))
