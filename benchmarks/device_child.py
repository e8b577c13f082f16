"""Runs many models on one back end, with the `run` of the shared device tool.

Usage: device_child.py TOOL BACKEND, with a model's path on each line of standard input. It saves the outputs of each
as PATH.BACKEND.npz and what the runtime said as PATH.BACKEND.log. An Arm Python runs it too, so it needs only NumPy.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

tool, backend = sys.argv[1:]
names: dict[str, Any] = {}
sys.argv = [tool]
with suppress(SystemExit):  # the tool is a script: it defines its functions, then stops at its usage message
    exec(Path(tool).read_text(), names)

for path in sys.stdin.read().splitlines():
    with Path(f"{path}.{backend}.log").open("w") as log:
        os.dup2(log.fileno(), 2)
        try:
            np.savez(f"{path}.{backend}.npz", *names["run"](path, backend))
        except Exception as error:
            print(error, file=sys.stderr, flush=True)
os._exit(0)
