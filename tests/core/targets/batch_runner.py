"""Runs thousands of small models in TFLite Micro or LiteRT, any of which may abort its process."""

import ctypes
import os
import pickle
import resource
import signal
import tempfile
from importlib import import_module
from typing import NamedTuple

import numpy as np

from sparsescope.isolation import run_isolated

CRASH = "it crashed"
_SECONDS_PER_JOB = 60
_M_PERTURB = -6  # with this option, glibc fills new memory with the complement of a byte
_MICRO = "tflite_micro.python.tflite_micro.runtime"
_LITERT = "ai_edge_litert.interpreter"


class Job(NamedTuple):
    content: bytes
    feeds: list
    # The outputs to read.
    outputs: list[int]
    arena_bytes: int = 1 << 16
    # What each byte of the arena holds at first. A device's static arena holds zeros.
    arena_fill: int = 0


class Refusal(NamedTuple):
    message: str


def in_micro(jobs):
    """Each job's outputs, or a Refusal."""
    return run_isolated(_run_all, _MICRO, _micro, jobs, seconds=600)


def in_litert(jobs):
    """Each job's outputs from the builtin kernels, or a Refusal."""
    return run_isolated(_run_all, _LITERT, _litert, jobs, seconds=600)


def _micro(runtime, job):
    ctypes.pythonapi.mallopt(_M_PERTURB, job.arena_fill ^ 0xFF)
    interpreter = runtime.Interpreter.from_bytes(job.content, arena_size=job.arena_bytes)
    for number, feed in enumerate(job.feeds):
        interpreter.set_input(feed, number)
    interpreter.invoke()
    return [np.array(interpreter.get_output(number)) for number in job.outputs]


def _litert(runtime, job):
    resolver = runtime.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = runtime.Interpreter(model_content=job.content, experimental_op_resolver_type=resolver, num_threads=1)
    interpreter.allocate_tensors()
    for details, feed in zip(interpreter.get_input_details(), job.feeds, strict=True):
        interpreter.set_tensor(details["index"], feed)
    interpreter.invoke()
    outputs = interpreter.get_output_details()
    return [interpreter.get_tensor(outputs[number]["index"]) for number in job.outputs]


def _run_all(module, run, jobs):
    """Forks a worker, and another whenever one dies, so that a crash costs no new import."""
    runtime, answers = import_module(module), []
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    while len(answers) < len(jobs):
        # An earlier model may have damaged the heap, so only a worker's first job is blamed for a crash.
        answers += _work(runtime, run, jobs[len(answers) :]) or [Refusal(CRASH)]
    return answers


def _work(runtime, run, jobs):
    reading, writing = os.pipe()
    worker = os.fork()
    if not worker:
        try:
            _answer(runtime, run, jobs, os.fdopen(writing, "wb"))
        finally:
            os._exit(0)
    os.close(writing)
    answers = []
    with os.fdopen(reading, "rb") as pipe:
        while pipe.peek(1):
            answers.append(pickle.load(pipe))
    os.waitpid(worker, 0)
    return answers


def _answer(runtime, run, jobs, pipe):
    with tempfile.TemporaryFile(buffering=0) as log:
        os.dup2(log.fileno(), 2)  # TFLite Micro gives its reasons only there
        for job in jobs:
            signal.alarm(_SECONDS_PER_JOB)
            start = log.tell()
            try:
                answer = run(runtime, job)
            except (RuntimeError, ValueError) as error:
                log.seek(start)
                answer = Refusal(f"{log.read().decode(errors='replace')}{error}")
            pipe.write(pickle.dumps(answer))
            pipe.flush()
