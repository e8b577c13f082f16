"""The `sparsescope` command: the library's command line, with the window as its default."""

import gc
import os
import sys
from argparse import Namespace
from importlib import import_module
from typing import NoReturn

from sparsescope import cli
from sparsescope.errors import SparsescopeError

NO_DISPLAY = (
    "there is no display to open a window on. Use --screenshot OUT.png, a command such as "
    "`sparsescope inspect MODEL`, or `ssh -X`"
)


def main() -> NoReturn:
    # Nothing here multiplies large matrices, and starting those threads delays the first paint.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # A large model is a million objects without cycles, which the collector would walk again and again.
    gc.disable()
    status = cli.main(open_window=_open_window)
    # Every file is closed by now, and freeing those objects one by one would only keep the user waiting.
    sys.stderr.flush()
    os._exit(status)


def _open_window(arguments: Namespace) -> int:
    settings = ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")
    if sys.platform == "linux" and not any(map(os.environ.get, settings)):
        if not arguments.screenshot:
            raise SparsescopeError(NO_DISPLAY)
        os.environ["QT_QPA_PLATFORM"] = "offscreen"
    if arguments.model:  # the layout's process starts on another core while Qt loads
        from sparsescope.isolation import stand_by

        stand_by("fast_sugiyama", "sparsescope_viewer.graph.sugiyama")
    # PySide reads the source of each module that is imported after it, so the library comes first.
    for module in ("pipeline", "recipe", "analysis.diff", "analysis.extraction", "analysis.heatmap"):
        import_module(f"sparsescope.{module}")
    try:
        from sparsescope_viewer.shell.application import run
    except ImportError as error:
        raise SparsescopeError(why_qt_failed(str(error))) from error
    return run(arguments)


def why_qt_failed(complaint: str) -> str:
    from sparsescope_viewer.system import install_advice, missing_packages

    if packages := missing_packages():
        return f"Qt needs system libraries that are missing. {install_advice(packages)}"
    return f"Qt cannot start: {complaint}. Check DISPLAY and QT_QPA_PLATFORM, or use --screenshot with DISPLAY unset"
