"""The check that stands between a pipeline and its export."""

from collections.abc import Iterator
from itertools import groupby

from sparsescope.analysis.diff import first_changed_weight
from sparsescope.data.samples import Samples
from sparsescope.findings import Finding, faults
from sparsescope.formats import Image
from sparsescope.isolation import warm_children
from sparsescope.model import Model
from sparsescope.model.weights import weights_of
from sparsescope.passes import Effect, spec_of
from sparsescope.pipeline import Result, Stage
from sparsescope.progress import checkpoint
from sparsescope.runner.engines import Engine
from sparsescope.runner.programs import engine_for
from sparsescope.runtime.bench import Bench, Run
from sparsescope.runtime.checks import Check, Question, Verdict, Verification
from sparsescope.runtime.comparison import INSPECTION, LITERT_ENGINES, Comparison, blank_check
from sparsescope.runtime.difference import difference
from sparsescope.runtime.subjects import Subject

# How far two runtimes may be apart on one file: in any value if it is all float, and otherwise in root mean square.
FLOAT_DISAGREEMENT, QUANTIZED_DISAGREEMENT = 1e-3, 0.25


@warm_children()
def verify(result: Result, samples: Samples | None = None, *, bench: Bench | None = None) -> Verification:
    """Check a result in LiteRT and in its target's runtime. A `bench` for its source saves running that again."""
    return _Verifier(bench or Bench.for_result(result, samples), result).verification()


def _strict_engines(stage: Stage) -> tuple[Engine, ...]:
    """A step that only moves an op out of XNNPACK changes nothing in the builtin kernels."""
    if stage.effect is Effect.LOSSLESS:
        return LITERT_ENGINES
    return (Engine.BUILTIN,) if stage.step.keeps_weights else ()


class _Verifier:
    def __init__(self, bench: Bench, result: Result) -> None:
        result.image()
        self._bench, self._result = bench, result
        self._source, self._export = Subject(result.source), Subject.of_export(result)
        # onert's sparse form means nothing to LiteRT, so there its dense twin stands in.
        is_for_onert = result.target.format == "circle"
        self._for_litert = self._export.without_sparse_faults() if is_for_onert else self._export
        self._changed = [stage for stage in result.stages if stage.changed]
        self._strict = min(map(_strict_engines, self._changed), key=len, default=LITERT_ENGINES)
        self._old_errors, self._errors = (
            [finding for finding in faults(model, result.target) if finding.severity == "error"]
            for model in (result.source, result.model)
        )

    def verification(self) -> Verification:
        whole = Comparison(self._bench, self._source.without_sparse_faults(), self._for_litert, Question.SOURCE.value)
        checks = [
            *whole.checks(LITERT_ENGINES, self._strict),
            *self._steps_alone(),
            *self._with_and_without_xnnpack(),
            *self._in_target_runtime(),
            *self._without_runtime(),
        ]
        return whole.verification(checks)

    def _steps_alone(self) -> Iterator[Check]:
        """A step that changes outputs on purpose must not hide a lossless one that changes them too."""
        for strict, group in groupby(self._changed, _strict_engines):
            stages = list(group)
            if len(strict) > len(self._strict):
                before, after = (Subject(m).without_sparse_faults() for m in (stages[0].before, stages[-1].model))
                after = self._for_litert if stages[-1] is self._changed[-1] else after
                title = f"{' and '.join(stage.step.name for stage in stages)} alone"
                yield from Comparison(self._bench, before, after, title, Question.STEPS).checks(strict, strict)

    def _with_and_without_xnnpack(self) -> Iterator[Check]:
        """With no source to match, a result must at least match itself. Only sparse weights are known to part them."""
        model = self._result.model
        has_sparse = any(tensor.is_sparse for tensor in model.tensors.values())
        if self._strict != LITERT_ENGINES and (has_sparse or not _rounds_activations(model)):
            delegated, builtin = self._bench.run_all([(self._for_litert, engine) for engine in LITERT_ENGINES])
            title = "result against itself without it"
            check = blank_check(Question.RUNTIMES, Engine.XNNPACK, title, self._for_litert)
            check = self._between_runtimes(check, self._bench, builtin, delegated)
            if check.blocks_export and not self._source_disagrees(self._bench, Engine.XNNPACK):
                yield check

    def _in_target_runtime(self) -> Iterator[Check]:
        engine = engine_for(self._result.target)
        if engine.is_litert:
            return
        check = blank_check(Question.RUNTIMES, engine, "result against LiteRT", self._export)
        if not engine.is_installed:
            extra = self._result.target.runtime
            yield check._replace(detail=f"it is not installed; install Sparsescope with the extra [{extra}]")
            return
        bench = self._bench.for_engine(engine)
        wanted = [(self._export, engine), (self._source, engine), (self._for_litert, Engine.BUILTIN)]
        run, source_run, expected = bench.run_all(wanted)
        if run.outputs is None:
            mendable = next(iter(self._errors), None) if all(finding.fix for finding in self._errors) else None
            if mendable or source_run.outputs is not None:
                yield check._replace(verdict=Verdict.FAILS, detail=_with_fix(mendable) or run.error, blocks_export=True)
            else:
                yield check._replace(detail=f"neither the source nor the result runs: {run.error}")
            return
        if not self._old_errors and source_run.outputs is not None:
            comparison = Comparison(bench, self._source, self._export, Question.SOURCE.value)
            yield from comparison.checks((engine,), (engine,) if self._strict else ())
        elif expected.outputs is None:
            yield check._replace(verdict=Verdict.RAN)
        if expected.outputs is not None:
            check = self._between_runtimes(check, bench, expected, run)
            silent = next((finding for finding in self._errors if finding.is_silent), None)
            yield check._replace(detail=_with_fix(silent)) if check.blocks_export else check

    def _between_runtimes(self, check: Check, bench: Bench, reference: Run, run: Run) -> Check:
        found = difference(bench, reference, run)
        if found is None:
            return check
        check = found.noted_in(check)
        if found.is_rounding:
            return check._replace(verdict=Verdict.ROUNDING if found.error else Verdict.IDENTICAL)
        is_quantized = _rounds_activations(self._result.model)
        is_close = all(
            gap.distance.overall <= QUANTIZED_DISAGREEMENT
            if is_quantized or gap.distance.is_discrete
            else gap.is_rounding or gap.distance.worst <= FLOAT_DISAGREEMENT
            for gap in found.gaps
        )
        if is_close:
            return check._replace(verdict=Verdict.CLOSE, detail="their kernels round in their own ways")
        return check._replace(verdict=Verdict.DIFFERENT, blocks_export=True)

    def _source_disagrees(self, bench: Bench, engine: Engine) -> bool:
        source = self._source.without_sparse_faults()
        runs = bench.run_all([(source, Engine.BUILTIN), (source, engine)])
        return self._between_runtimes(blank_check(Question.RUNTIMES, engine, "", source), bench, *runs).blocks_export

    def _without_runtime(self) -> Iterator[Check]:
        result = self._result
        for stage in self._changed:
            if stage.step.keeps_weights:
                checkpoint("Comparing the decoded weights")
                check = _inspection(f"decoded weights after {stage.step.name}", Verdict.IDENTICAL)
                if weight := first_changed_weight(stage.before, stage.model):
                    check = check._replace(verdict=Verdict.DIFFERENT, detail=weight.tensor.label, blocks_export=True)
                yield check
        for finding in self._errors:
            if finding.ops or finding.tensor is not None:  # others are habits of a file, which writing mends
                check = _inspection(f"rules of {result.target.title}", Verdict.FAULT)
                yield check._replace(detail=_with_fix(finding), blocks_export=self._blocks(finding))
        if result.target.is_read_by_tflite_package and result.format == "tflite":
            yield _read_by_tflite_package(result.model, result.image())

    def _blocks(self, finding: Finding) -> bool:
        """A fault blocks on a back end where the source had none, or if a runtime that may be absent hides it."""
        is_new = not any(old.backend in ("", finding.backend) for old in self._old_errors)
        return is_new or (finding.is_silent and self._result.target.runtime is not None)


def _inspection(subject: str, verdict: Verdict) -> Check:
    return Check(Question.INSPECTION, INSPECTION, subject, verdict)


def _rounds_activations(model: Model) -> bool:
    """Whether any op but a DEQUANTIZE of weights reads quantized values."""
    constants = weights_of(model).behind
    return any(
        model.tensors[tensor].is_quantized
        for op in model.ops.values()
        if op.output not in constants
        for tensor in (*op.inputs, *op.outputs)
        if tensor is not None
    )


def _with_fix(finding: Finding | None) -> str:
    if finding is None:
        return ""
    return f"{finding.message}; add {spec_of(finding.fix)}" if finding.fix else finding.message


def _read_by_tflite_package(model: Model, image: Image) -> Check:
    """The reader that other converters are built on must find the same ops."""
    import tflite

    check = Check(Question.INSPECTION, "The tflite package", "ops of the result as it reads them", Verdict.IDENTICAL)
    root = tflite.Model.GetRootAs(image.tobytes())
    kinds = [
        tflite.BUILTIN_OPCODE2NAME.get(root.OperatorCodes(n).BuiltinCode()) for n in range(root.OperatorCodesLength())
    ]
    for number, graph in enumerate(model.subgraphs):
        theirs = root.Subgraphs(number)
        for position, op in enumerate(graph.ops):
            if kinds[theirs.Operators(position).OpcodeIndex()] != op.kind:
                return check._replace(verdict=Verdict.FAILS, detail=f"it does not know {op.kind}", blocks_export=True)
    return check
