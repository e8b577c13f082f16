"""Compares two models in one runtime."""

from sparsescope.analysis.diff import diff
from sparsescope.analysis.matching import with_ids_of
from sparsescope.data.samples import Samples
from sparsescope.errors import InputError, SparsescopeError
from sparsescope.isolation import warm_children
from sparsescope.model import Model
from sparsescope.model.entries import entries_of
from sparsescope.runner.engines import Engine
from sparsescope.runtime.accuracy import accuracy
from sparsescope.runtime.bench import Bench, Run
from sparsescope.runtime.checks import Check, Question, Verdict, Verification
from sparsescope.runtime.difference import Difference, difference
from sparsescope.runtime.interfaces import counterpart, interface_changes, require_same_inputs
from sparsescope.runtime.subjects import Subject
from sparsescope.runtime.tipping import explain

LITERT_ENGINES = (Engine.XNNPACK, Engine.BUILTIN)
INSPECTION = "Inspection"


@warm_children()
def compare(first: Model, second: Model, samples: Samples | None = None) -> Verification:
    """Whether two models give the same outputs. Raises InputError if they take different inputs."""
    second = with_ids_of(first, second)
    bench = comparing_bench(first, second, samples)
    before, after = (
        Subject(model).without_sparse_faults() if model.format == "circle" else Subject(model)
        for model in (first, second)
    )
    comparison = Comparison(bench, before, after, "the second model against the first")
    checks = [
        check._replace(verdict=Verdict.FAILS, blocks_export=True) if check.verdict is Verdict.RAN else check
        for check in comparison.checks(LITERT_ENGINES, strict=LITERT_ENGINES)
    ]
    return comparison.verification([*checks, *interface_checks(first, second)])


def accuracy_alone(model: Model, samples: Samples) -> Verification:
    """No check, and the model's accuracy as both before and after. Raises SparsescopeError if it has none."""
    bench = Bench(model, samples)
    (run,) = bench.run_all([(Subject(model).without_sparse_faults(), Engine.XNNPACK)])
    found = accuracy(bench, run, run)
    if found is None:
        raise SparsescopeError(run.error or "the model's outputs are not scores for these labels")
    return Verification((), bench.describe_inputs(found.labels.size), found)


def comparing_bench(first: Model, second: Model, samples: Samples | None) -> Bench:
    """A bench for the entry points that both models have. Raises InputError if they take different inputs."""
    pairs = [(entry, other) for entry in entries_of(first) if (other := counterpart(first, entry, second))]
    if not pairs:
        raise InputError("the models have no signature in common")
    for entry, other in pairs:
        require_same_inputs(entry, other)
    if samples:
        samples = samples.meant_for(first, second)
        samples.require_fit(first)
    return Bench(first, samples, [entry for entry, _ in pairs])


def interface_checks(first: Model, second: Model) -> list[Check]:
    subject = "signatures, inputs and outputs"
    return [
        Check(Question.INSPECTION, INSPECTION, subject, Verdict.DIFFERENT, change, blocks_export=True)
        for change in interface_changes(first, second)
    ]


def blank_check(question: Question, engine: Engine, title: str, subject: Subject) -> Check:
    subject = subject.for_engine(engine)
    how, runtime = subject.how_run(engine), engine.runtime + " after unshuffling" * subject.is_unshuffled
    return Check(question, engine.title, f"{title} ({how})" if how else title, Verdict.NOT_RUN, runtime=runtime)


class Comparison:
    def __init__(
        self, bench: Bench, before: Subject, after: Subject, title: str, question: Question = Question.SOURCE
    ) -> None:
        self._bench, self._before, self._after = bench, before, after
        self._title, self._question = title, question

    def checks(self, engines: tuple[Engine, ...], strict: tuple[Engine, ...]) -> list[Check]:
        """In the `strict` engines the outputs must be the same. In the others they are only measured."""
        runs = self._bench.run_all([(subject, engine) for engine in engines for subject in (self._before, self._after)])
        return [self._check(engine, runs[2 * n], runs[2 * n + 1], engine in strict) for n, engine in enumerate(engines)]

    def verification(self, checks: list[Check]) -> Verification:
        """The checks, with the inputs and the accuracy that this comparison had in the first engine that ran both."""
        bench = self._bench
        for engine in LITERT_ENGINES:
            runs = bench.run_all([(self._before, engine), (self._after, engine)])
            if count := bench.samples_in(*runs):
                inputs = bench.describe_inputs(count)
                return Verification(tuple(checks), inputs, accuracy(bench, *runs), bench.reuses_fitted)
        return Verification(tuple(checks), bench.describe_inputs())

    def _check(self, engine: Engine, reference: Run, result: Run, is_strict: bool) -> Check:
        check = blank_check(self._question, engine, self._title, self._after)
        found = difference(self._bench, reference, result)
        if found is None:
            if result.outputs is not None:
                return check._replace(verdict=Verdict.RAN, detail=f"the first model does not run: {reference.error}")
            if reference.outputs is None:
                return check._replace(detail=result.error)
            return check._replace(verdict=Verdict.FAILS, detail=result.error, blocks_export=True)
        measured = found.noted_in(check)
        if found.is_rounding:
            if not self._has_evidence(found):
                return check._replace(verdict=Verdict.NO_EVIDENCE, detail=self._why_no_evidence(found))
            if found.top1_agreement not in (None, 1):
                return measured._replace(verdict=Verdict.TIPPED, detail="the top scores were as good as tied")
            return measured._replace(verdict=Verdict.ROUNDING if found.error else Verdict.IDENTICAL)
        if not is_strict:
            return measured._replace(verdict=Verdict.DIFFERENT)
        if self._varies(engine, reference):
            return check._replace(detail="the outputs vary from run to run, so they cannot be compared")
        models = (subject.for_engine(engine).model for subject in (self._before, self._after))
        is_tipped, where = explain(self._bench, next(models), next(models), found, engine, is_proven=self._is_proven())
        if is_tipped:
            return measured._replace(verdict=Verdict.TIPPED, detail=where)
        stored_dense = "the source was stored dense first, since LiteRT misreads it" * self._before.is_stored_dense
        detail = "; ".join(filter(None, (stored_dense, where)))
        return measured._replace(verdict=Verdict.DIFFERENT, detail=detail, blocks_export=True)

    def _is_proven(self) -> bool:
        runs = (self._bench.run(subject, Engine.BUILTIN) for subject in (self._before, self._after))
        found = difference(self._bench, *runs)
        return found is not None and found.error == 0

    def _has_evidence(self, found: Difference) -> bool:
        """Whether some output responds to the inputs, and one does for each op that changed."""
        if all(gap.responds for gap in found.gaps) or not any(gap.responds for gap in found.gaps):
            return any(gap.responds for gap in found.gaps)
        model = self._after.model
        heard, unheard = (
            _ops_behind(model, [g.tensor.id for g in found.gaps if g.responds is r]) for r in (True, False)
        )
        return diff(self._before.model, model).ops.keys().isdisjoint(unheard - heard)

    def _why_no_evidence(self, found: Difference) -> str:
        has_values = any(gap.distance.compared for gap in found.gaps)
        why = "the outputs do not respond to them" if has_values else "every output is NaN, infinite or empty"
        return f"these inputs show nothing, since {why}; give {'more varied' if self._bench.samples else 'real'} inputs"

    def _varies(self, engine: Engine, reference: Run) -> bool:
        if not any("RANDOM" in op.kind or op.kind == "MULTINOMIAL" for op in self._before.model.ops.values()):
            return False
        again = difference(self._bench, reference, self._bench.run_afresh(self._before, engine))
        return again is not None and not again.is_rounding


def _ops_behind(model: Model, tensors: list[int]) -> set[int]:
    found: set[int] = set()
    pending: list[int | None] = list(tensors)
    for tensor in pending:
        if tensor is not None and (op := model.producers.get(tensor)) and op.id not in found:
            found.add(op.id)
            pending += op.inputs
    return found
