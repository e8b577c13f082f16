"""What TFLite Micro really does with a model: refuses it, gets it wrong, or runs it rightly."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sparsescope.formats import serialize
from sparsescope.model import DType, Op, Tensor
from sparsescope.targets import Harm
from tests.core.targets.batch_runner import Job, Refusal, in_litert, in_micro
from tests.core.targets.one_op import WRAPPED_TYPES

# Kernels that take weights for a wider type read past them. With this after the file, that is never a crash.
_PADDING = bytes(range(256)) * 16
_FLOAT_ROUNDING, _QUANTIZED_ROUNDING = 1e-3, 0.03
NO_ANSWER = "it runs, and LiteRT has no answer"


class Verdict(NamedTuple):
    harm: Harm | None
    detail: str


def _readable(model):
    outputs = enumerate(model.tensors[tensor] for tensor in model.subgraphs[0].outputs)
    return {number: tensor for number, tensor in outputs if str(tensor.dtype) in WRAPPED_TYPES.split()}


def job_for(model, feeds, **fields):
    return Job(serialize(model).tobytes() + _PADDING, feeds, list(_readable(model)), **fields)


def measure(cases, **fields):
    """A verdict per case. The reference is LiteRT's builtin kernel, or its float one if it has none for the types."""
    jobs = dict(enumerate(job_for(case.model, case.feeds, **fields) for case in cases))
    answers = _run(in_micro, jobs)
    ran = {number: job for number, job in jobs.items() if not isinstance(answers[number], Refusal)}
    references = _run(in_litert, ran)
    unanswered = [n for n in ran if cases[n].is_judged_in_float or isinstance(references[n], Refusal)]
    in_float = _run(in_litert, {number: _float_job(cases[number]) for number in unanswered})
    in_used_arena = _run(in_micro, {number: job._replace(arena_fill=0x35) for number, job in ran.items()})

    def verdict(number):
        reference = in_float.get(number, references.get(number)), number in in_float
        first = _verdict(cases[number].model, answers[number], *reference)
        if first.harm is None and _verdict(cases[number].model, in_used_arena[number], *reference).harm:
            return Verdict(Harm.RISKY, "it is right only in an arena of zeros")
        return first

    return [verdict(number) for number in jobs]


def _run(runtime, jobs):
    return dict(zip(jobs, runtime(list(jobs.values())), strict=True))


def _verdict(model, answer, reference, is_float_reference):
    if isinstance(answer, Refusal):
        return Verdict(Harm.FAILS, answer.message)
    if isinstance(reference, Refusal):
        return Verdict(None, f"{NO_ANSWER}: {reference.message}")
    for tensor, actual, expected in zip(_readable(model).values(), answer, reference, strict=False):
        if actual.shape != expected.shape:
            return Verdict(Harm.WRONG, f"the shape is {actual.shape}, not {expected.shape}")
        if is_float_reference and tensor.scale_count:
            bounds = np.iinfo(actual.dtype)
            expected = np.clip(expected / tensor.step[0] + tensor.step[1], bounds.min, bounds.max)
        if not _agree(tensor, actual, expected):
            return Verdict(Harm.WRONG, f"it gives {actual.ravel()[:6]}, not {expected.ravel()[:6]}")
    return Verdict(None, "it is right")


def _agree(tensor, actual, expected):
    if tensor.dtype.is_float:
        allowed = _FLOAT_ROUNDING * np.abs(expected).max(initial=0)
    elif tensor.scale_count:
        allowed = 1 + _QUANTIZED_ROUNDING * np.abs(expected.astype(float) - tensor.step[1]).max(initial=0)
    else:
        return np.array_equal(actual, expected)
    with np.errstate(invalid="ignore"):
        return bool((np.abs(actual.astype(float) - expected.astype(float)) <= allowed).all())


def _float_job(case):
    """The same model in float32, with what LiteRT lacks spelled out in ops that it has."""
    model = case.model
    inputs = [model.tensors[tensor] for tensor in model.subgraphs[0].inputs]
    feeds = [_real(model, tensor, feed) for tensor, feed in zip(inputs, case.feeds, strict=True)]
    graphs = [replace(g, tensors=tuple(_float_tensor(model, tensor) for tensor in g.tensors)) for g in model.subgraphs]
    graphs[0] = _spelled_out(graphs[0], model.result(graphs[0].ops[0]))
    return job_for(replace(model, subgraphs=tuple(graphs)), feeds)


def _spelled_out(graph, result):
    op = graph.ops[0]
    extra = Tensor(1000, "extra", DType.FLOAT32, result.shape if result else ())
    if op.kind in ("QUANTIZE", "DEQUANTIZE"):
        ops = (replace(op, kind="CAST", options=None),)
    elif op.kind in ("CONV_2D", "DEPTHWISE_CONV_2D") and op.input(2) is None:
        extra = extra.with_values(np.zeros(result.shape[-1], np.float32))
        ops = (op.with_input(2, extra.id),)
    elif op.kind == "FULLY_CONNECTED" and op.option("fused_activation_function") == "TANH":
        ops = (replace(op, outputs=(extra.id,), options=None), Op(1001, "TANH", (extra.id,), op.outputs))
    else:
        return graph
    return replace(graph, tensors=(*graph.tensors, extra), ops=ops)


def _float_tensor(model, tensor):
    if not tensor.is_quantized and tensor.dtype is not DType.FLOAT16:
        return tensor
    twin = replace(tensor, dtype=DType.FLOAT32, quantization=None)
    return twin.with_values(_real(model, tensor, tensor.values())) if tensor.buffer else twin


def _real(model, tensor, stored):
    if details := tensor.quantization_details:
        scales = model.tensors[details.scales].values().repeat(details.fields["block_size"], -1)
        return (stored * scales).astype(np.float32)
    if not tensor.scale_count:
        return stored.astype(np.float32) if tensor.dtype is DType.FLOAT16 else stored
    shape = [-1 if axis == tensor.quantization.axis else 1 for axis in range(stored.ndim)]
    return np.asarray((stored.astype(float) - tensor.step[1]) * tensor.quantization.scale.reshape(shape), np.float32)
