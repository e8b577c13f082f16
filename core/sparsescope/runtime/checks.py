"""The outcome of a check, and how it is worded."""

import math
from enum import Enum
from typing import TYPE_CHECKING, NamedTuple

from sparsescope.text import percent

if TYPE_CHECKING:
    from sparsescope.runtime.accuracy import Accuracy


class Verdict(Enum):
    """The first four are in order, from best to worst."""

    IDENTICAL = "identical"
    ROUNDING = "same within rounding"
    TIPPED = "tipped by rounding"
    DIFFERENT = "different"
    # Only between two runtimes, whose kernels round in their own ways.
    CLOSE = "close"
    NO_EVIDENCE = "no evidence"
    FAILS = "does not run"
    FAULT = "fault"
    RAN = "ran, with nothing to compare"
    NOT_RUN = "not run"


class Question(Enum):
    """What a check asks. The figures of one kind are never mixed with those of another."""

    SOURCE = "result against source"
    STEPS = "lossless steps alone"
    RUNTIMES = "one runtime against another"
    INSPECTION = "without a runtime"


class Check(NamedTuple):
    """What one runtime, or one inspection without a runtime, showed."""

    question: Question
    checker: str
    subject: str
    verdict: Verdict
    detail: str = ""
    blocks_export: bool = False
    error: float | None = None
    top1_agreement: float | None = None
    # For the summary: the runtime's name, whatever its settings.
    runtime: str = ""
    # In a model with several: the one with the largest error, and the one that top-1 is for.
    signature: str = ""
    top1_signature: str = ""

    @property
    def is_match(self) -> bool:
        return self.verdict in (Verdict.IDENTICAL, Verdict.ROUNDING)

    @property
    def outcome(self) -> str:
        text = self.verdict.value
        if self.error and math.isfinite(self.error):
            text += f" (by up to {error_text(self.error)}{_within(self.signature)})"
        if self.top1_agreement is not None:
            text += f", top-1 agreement {percent(self.top1_agreement)}{_within(self.top1_signature)}"
        return f"{text}: {self.detail}" if self.detail else text

    def __str__(self) -> str:
        return f"{self.checker}, {self.subject}: {self.outcome}"


def _within(signature: str) -> str:
    return f" in {signature}" if signature else ""


def error_text(error: float) -> str:
    return f"{error:.0e}" if 0 < error < 1e-4 else f"{error * 100:.3g}%" if error < 9.995 else f"{error:,.0%}"


class Verification(NamedTuple):
    checks: tuple[Check, ...]
    inputs: str
    accuracy: "Accuracy | None" = None
    # A fit can match its own sample whatever it does to others.
    reuses_fitted: bool = False

    @property
    def failures(self) -> list[Check]:
        return [check for check in self.checks if check.blocks_export]

    @property
    def compared(self) -> list[Check]:
        """The checks that ran the result and the source, and compared their outputs."""
        return [check for check in self.checks if check.question is Question.SOURCE and check.error is not None]

    @property
    def status(self) -> str:
        """ "failed", "passed", "no evidence" if the inputs show nothing, or "not run"."""
        if self.failures:
            return "failed"
        if self.compared:
            return "passed"
        if self._first(Verdict.NO_EVIDENCE):
            return "no evidence"
        return "passed" if self._first(Verdict.RAN) else "not run"

    @property
    def worst(self) -> Check | None:
        order = list(Verdict)
        return max(self.compared, key=lambda check: (order.index(check.verdict), check.error), default=None)

    @property
    def is_clean(self) -> bool:
        """Whether the outputs are the same with no reservation. Nothing else is shown as good news."""
        is_match = bool(self.worst and self.worst.is_match)
        return is_match and not (self.failures or self.caveat or self.reuses_fitted)

    @property
    def caveat(self) -> Check | None:
        """What keeps a check that did not fail from being the whole truth."""
        unshown = self._first(Verdict.NOT_RUN) if self.status == "passed" else None
        return self._first(Verdict.FAULT) or unshown

    def _first(self, verdict: Verdict) -> Check | None:
        return next((check for check in self.checks if check.verdict is verdict), None)

    @property
    def summary(self) -> str:
        if self.failures:
            return f"check failed: {self.failures[0]}"
        if worst := self.worst:
            ran = (check.runtime for check in self.checks if check.runtime and check.error is not None)
            text = f"outputs {worst._replace(detail='').outcome}; checked in {' and '.join(dict.fromkeys(ran))}"
            text = f"{self.accuracy}; {text}" if self.accuracy else text
        elif silent := self._first(Verdict.NO_EVIDENCE):
            text = silent.outcome
        elif self.status == "passed":
            text = "the result runs, but the source does not, so outputs were not compared"
        else:
            unrun = self._first(Verdict.NOT_RUN)
            text = f"not run: {unrun.detail if unrun else 'nothing to run'}"
        if caveat := self.caveat:
            where = "as in the source," if caveat.verdict is Verdict.FAULT else f"not run in {caveat.checker}:"
            text += f"; but {where} {caveat.detail}"
        if self.reuses_fitted:
            text += "; but the only sample was also fitted on, so this says nothing of other inputs: give a few hundred"
        return text
