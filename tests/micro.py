"""Asks the real TFLite Micro about a model, in a child process, since it aborts on some files."""

import pickle
import re
import subprocess
import sys
from typing import NamedTuple

import numpy as np

from sparsescope.isolation import run_isolated
from tests.support import to_bytes

_REPORTING = """
import os, pickle, sys
from tflite_micro.python.tflite_micro.runtime import Interpreter
for content, size in pickle.load(sys.stdin.buffer):
    if not os.fork():
        try:
            Interpreter.from_bytes(content, arena_size=size).print_allocations()
        finally:
            os._exit(0)
    os.wait()
    print("done with one", file=sys.stderr, flush=True)
"""


class Used(NamedTuple):
    head: int
    tail: int


def arenas(models, sizes=None):
    """For each model what it uses of an arena of that size, or None if it does not load in it."""
    jobs = list(zip(map(to_bytes, models), sizes or [1 << 24] * len(models), strict=True))
    done = subprocess.run([sys.executable, "-c", _REPORTING], input=pickle.dumps(jobs), capture_output=True, check=True)
    found = (re.findall(rb"allocation (?:head|tail) (\d+)", text) for text in done.stderr.split(b"done with one")[:-1])
    return [Used(*map(int, figures)) if figures else None for figures in found]


def outputs(*models):
    """For each model, the bytes of every output of three runs in a row."""
    graph = models[0].subgraphs[0]
    return run_isolated(_run, list(map(to_bytes, models)), len(graph.inputs), len(graph.outputs), seconds=60)


def _run(contents, inputs, results):
    from tflite_micro.python.tflite_micro.runtime import Interpreter

    found = []
    for content in contents:
        interpreter, rng = Interpreter.from_bytes(content, arena_size=1 << 22), np.random.default_rng(0)
        found.append([])
        for _ in range(3):
            for number in range(inputs):
                details = interpreter.get_input_details(number)
                reach = 1 if details["dtype"] == np.float32 else 100
                interpreter.set_input(rng.uniform(-reach, reach, details["shape"]).astype(details["dtype"]), number)
            interpreter.invoke()
            found[-1] += [(interpreter.get_output(number) + 0).tobytes() for number in range(results)]
    return found
