"""Holds the table of TFLite Micro's kernels against the real runtime."""

from collections import defaultdict

import pytest

from sparsescope.formats.schema import SCHEMAS
from sparsescope.targets import Harm
from sparsescope.targets.kernels import kernel_fault
from sparsescope.targets.micro_kernels import MICRO_KERNELS
from tests.core.targets.batch_runner import CRASH, Refusal, in_micro
from tests.core.targets.micro_limits import limit_cases
from tests.core.targets.micro_types import SHAPE, TYPICAL, UNSCALED_FORMS, filtering, joining, type_cases
from tests.core.targets.one_op import Spec, case
from tests.core.targets.verdicts import NO_ANSWER, job_for, measure
from tests.support import needs_micro

ERRORS = (Harm.FAILS, Harm.WRONG)


def fault_of(probe):
    faults = (kernel_fault(MICRO_KERNELS, "Micro", probe.model, op) for op in probe.model.ops.values())
    return next(filter(None, faults), None)


def disagreements(cases, agree):
    """The cases on which the table and the runtime differ, by op kind."""
    found = defaultdict(list)
    for probe, verdict in zip(cases, measure(cases), strict=True):
        fault = fault_of(probe)
        if not verdict.detail.startswith(NO_ANSWER) and not agree(probe, fault and fault.harm, verdict):
            found[probe.kind].append(f"{probe.name}: the table says {fault}, but {verdict.detail}")
    return dict(found)


def is_exact(probe, predicted, verdict):
    if verdict.detail == CRASH:  # a kernel that reads past a buffer may as well go on
        return predicted in ERRORS
    if predicted is Harm.RISKY:
        # Wrong padding at the end of an axis does no harm to a model that crops it again.
        return verdict.harm in (None, Harm.RISKY) or (probe.kind == "SPACE_TO_BATCH_ND" and verdict.harm is Harm.WRONG)
    return predicted is verdict.harm


@needs_micro
def test_the_table_is_right_about_every_type_and_limit():
    assert set(TYPICAL) == set(MICRO_KERNELS.builtin)
    assert disagreements(type_cases() + limit_cases(), is_exact) == {}


@needs_micro
def test_integers_without_scales_raise_no_false_alarm():
    """Many of these give nonsense in LiteRT too, so the table need not name them all."""

    def is_fair(probe, predicted, verdict):
        return predicted is Harm.FAILS if verdict.harm is Harm.FAILS else verdict.harm or predicted not in ERRORS

    assert disagreements(type_cases(UNSCALED_FORMS), is_fair) == {}


@needs_micro
def test_the_table_lists_the_ops_that_the_runtime_has():
    builtin = set(SCHEMAS["tflite"].enum("BuiltinOperator").values) - {"CUSTOM"}
    # The first test runs every builtin op that the table has.
    kinds = [*sorted(builtin - set(MICRO_KERNELS.builtin)), *MICRO_KERNELS.custom, "FlexErf", "Mfcc"]
    probes = [case(kind, [Spec("float32", SHAPE)], Spec("float32", SHAPE)) for kind in kinds]
    answers = in_micro([job_for(probe.model, probe.feeds) for probe in probes])
    known = {
        kind
        for kind, answer in zip(kinds, answers, strict=True)
        if not (isinstance(answer, Refusal) and "Failed to get registration" in answer.message)
    }
    assert known == set(MICRO_KERNELS.custom)


@pytest.mark.parametrize(
    ("probe", "words"),
    [
        (
            filtering("FULLY_CONNECTED", "int16", "int4"),
            "FULLY_CONNECTED (int16, int4, int64 → int16) is not supported",
        ),
        (filtering("CONV_2D", "float32", "int8"), "hybrid CONV_2D (float32, int8 → float32)"),
        (joining("CONCATENATION", "int8", 11), "CONCATENATION (int8 → int8) with more than 10 inputs"),
        (case("FlexErf", [Spec("float32", SHAPE)], Spec("float32", SHAPE)), "FlexErf needs TensorFlow"),
    ],
    ids=["types", "hybrid", "limit", "flex"],
)
def test_a_fault_names_the_op_and_its_types(probe, words):
    assert words in fault_of(probe).why
