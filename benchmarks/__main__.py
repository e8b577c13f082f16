import argparse
import compileall
import gc
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import sparsescope
import sparsescope_viewer
from benchmarks import corpus, features, peers, quantizing, running, shrinking, transformers, window
from benchmarks.models import Models

SECTIONS: dict[str, Callable[[Models, peers.Peers], None]] = {
    "viewers": peers.viewers,
    "encoders": peers.encoders,
    "quantizing": quantizing.quantizing,
    "library": lambda models, _: features.library(models),
    "cli": lambda models, _: features.command_line(models),
    "running": lambda models, _: running.running(models),
    "shrinking": lambda models, _: shrinking.shrinking(models),
    "transformers": lambda models, _: transformers.transformers(models),
    "huge": lambda models, _: features.huge(models),
    "window": lambda models, _: window.window(models),
    "corpus": corpus.corpus,
}

parser = argparse.ArgumentParser("python -m benchmarks", description="Print timings as Markdown tables.")
parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(SECTIONS)}; default: all")
parser.add_argument("--peer-python", action="append", default=[sys.executable], help="a Python that has a peer")
parser.add_argument("--folder", type=Path, help="keep the models here (7 GB); default: a temporary folder")
arguments = parser.parse_args()
if unknown := set(arguments.sections) - SECTIONS.keys():
    parser.error(f"no section {', '.join(unknown)}")
for package in (sparsescope, sparsescope_viewer):  # as pip does, whatever PYTHONDONTWRITEBYTECODE says
    compileall.compile_dir(package.__path__[0], quiet=1)
gc.disable()  # as the `sparsescope` command does
with tempfile.TemporaryDirectory() as scratch:
    for name in arguments.sections or SECTIONS:
        SECTIONS[name](Models(arguments.folder or Path(scratch)), peers.Peers(arguments.peer_python))
        gc.collect()
