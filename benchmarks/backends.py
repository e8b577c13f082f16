"""LiteRT's x86, Arm and GPU back ends, each running many files in one process."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.models import SHARED
from sparsescope.sparse.layout import Array

TOOL = SHARED / "tools" / "devices.py"
_CHILD = Path(__file__).with_name("device_child.py")
_SOFTWARE_GPU = {"VK_ICD_FILENAMES": "/usr/lib/chromium/vk_swiftshader_icd.json"}


def log_of(path: Path, backend: str) -> Path:
    return Path(f"{path}.{backend}.log")


def run_all(paths: Sequence[Path], backend: str, python: str = sys.executable) -> None:
    """Runs the files that have not run yet. After a crash, a new process goes on with the next file."""
    while waiting := [path for path in paths if not log_of(path, backend).exists()]:
        command = [python, "-B", str(_CHILD), str(TOOL), backend]
        listing = "\n".join(map(str, waiting))
        done = subprocess.run(command, input=listing, text=True, env=os.environ | _SOFTWARE_GPU, capture_output=True)
        if not log_of(waiting[0], backend).exists():
            sys.exit(f"the {backend} back end does not start: {done.stderr}")


def outputs_of(path: Path, backend: str) -> list[Array] | None:
    saved = Path(f"{path}.{backend}.npz")
    if not saved.exists():
        return None
    if backend == "gpu" and "GPU WebGPU" not in log_of(path, backend).read_text(errors="replace"):
        sys.exit("no GPU accelerator was loaded; install libvulkan1 and chromium")
    with np.load(saved) as arrays:
        return [array.astype(float).ravel() for array in arrays.values() if array.dtype.kind in "fiub"]


def distance(reference: list[Array] | None, outputs: list[Array] | None) -> float:
    """The largest error over the largest value, as the tool reports it. Infinite for NaN, or for no run."""
    if reference is None or outputs is None or [a.size for a in reference] != [b.size for b in outputs]:
        return np.inf
    pairs = [(a, b) for a, b in zip(reference, outputs, strict=True) if a.size]
    gaps = [np.abs(a - b).max() / max(np.abs(a).max(), 1e-9) for a, b in pairs]
    return float(max(gaps, default=0)) if np.isfinite(gaps).all() else np.inf
