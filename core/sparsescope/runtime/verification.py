"""The check that stands between a pipeline and its export."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from sparsescope.analysis.diff import first_changed_weight
from sparsescope.findings import Finding, faults
from sparsescope.model import Model, ops
from sparsescope.model.weights import weights_of
from sparsescope.passes import Effect, spec_of
from sparsescope.pipeline import Result
from sparsescope.progress import checkpoint
from sparsescope.runtime.bench import LITERT_ENGINES, Bench, Subject, is_installed, without_sparse_faults
from sparsescope.runtime.checks import Check, Verdict, Verification
from sparsescope.runtime.comparison import Comparison, blank_check, kernel_noise, measured
from sparsescope.runtime.engines import BUILTIN, TITLES, XNNPACK
from sparsescope.runtime.samples import Samples
from sparsescope.targets import PORTABLE

# Another runtime's kernels round in their own way, most of all where activations are quantized.
_FLOAT_ALLOWANCE, _QUANTIZED_ALLOWANCE = 1e-3, 0.03
# No difference past this is put down to rounding, however deep the network.
_LARGEST_ROUNDING = 0.25
_WITHOUT_RUNTIME = "Inspection"


def verify(result: Result, samples: Samples | None = None, written: Path | None = None) -> Verification:
    """Check a result in LiteRT and in its target's runtime. `written` is where its bytes already are."""
    # The inputs are made for the result, which may have pinned extents that are free in the source.
    with Bench(result.model, samples) as bench:
        verifier = _Verifier(bench, result, Subject(result.model, result.image(), written))
        checks = (*verifier.in_litert(), *verifier.in_target_runtime(), *verifier.without_runtime())
        return Verification(checks, bench.describe_inputs())


class _Verifier:
    def __init__(self, bench: Bench, result: Result, export: Subject) -> None:
        self._bench, self._result, self._export = bench, result, export
        self._source = Subject(result.source)
        self._old_errors, self._errors = (
            [finding for finding in faults(model, result.target) if finding.severity == "error"]
            for model in (result.source, result.model)
        )
        # onert's sparse form means nothing to LiteRT, so there its dense twin stands in.
        is_for_onert = result.target.format == "circle"
        self._for_litert = without_sparse_faults(export) if is_for_onert else export
        self._references: dict[Model, Subject] = {result.source: without_sparse_faults(self._source)}

    def _reference(self, model: Model) -> Subject:
        if model not in self._references:
            self._references[model] = without_sparse_faults(Subject(model))
        return self._references[model]

    def in_litert(self) -> Iterator[Check]:
        result, bench = self._result, self._bench
        is_lossless = result.effect is Effect.LOSSLESS
        source, title = self._reference(result.source), "result against source"
        yield from Comparison(bench, source, self._for_litert, title, must_match=is_lossless).checks()
        if is_lossless:
            return
        yield from self._with_and_without_xnnpack()
        # A pass that changes outputs on purpose must not hide a lossless one that changes them too.
        changed = [stage for stage in result.stages if stage.changed]
        for must_match, group in groupby(changed, lambda stage: stage.step.effect is Effect.LOSSLESS):
            stages = list(group)
            if must_match:
                after = self._for_litert if stages[-1] is changed[-1] else self._reference(stages[-1].model)
                title = f"{' and '.join(stage.step.name for stage in stages)} alone"
                yield from Comparison(bench, self._reference(stages[0].before), after, title).checks()

    def _with_and_without_xnnpack(self) -> Iterator[Check]:
        """With no source to match, a result must at least match itself."""
        bench, model = self._bench, self._result.model
        if _rounds_activations(model) and not any(tensor.is_sparse for tensor in model.tensors.values()):
            return
        delegated, builtin = bench.run_all([(self._for_litert, engine) for engine in LITERT_ENGINES])
        if found := bench.difference(builtin, delegated):
            usual = 4 * kernel_noise(bench, self._reference(self._result.source))
            allowance = max(usual, _LARGEST_ROUNDING if _rounds_activations(model) else _FLOAT_ALLOWANCE)
            check = measured(
                blank_check(XNNPACK, "result against itself without it", delegated), found, bench, allowance
            )
            if check.verdict is Verdict.DIFFERENT:
                yield check._replace(blocks_export=True)

    def in_target_runtime(self) -> Iterator[Check]:
        engine, bench = self._result.target.runtime, self._bench
        if engine is None:
            return
        if not is_installed(engine):
            detail = f"it is not installed; install Sparsescope with the extra [{engine}]"
            yield Check(TITLES[engine], "result", Verdict.NOT_RUN, detail)
            return
        run, expected = bench.run_all([(self._export, engine), (self._for_litert, BUILTIN)], main_only=True)
        check = blank_check(engine, "result against LiteRT", run)
        mendable = next((finding for finding in self._errors if finding.fix), None)
        if run.outputs is None:
            if mendable or bench.run(self._source, engine, main_only=True).outputs is not None:
                yield check._replace(verdict=Verdict.FAILS, detail=_with_fix(mendable) or run.error, blocks_export=True)
            else:
                yield check._replace(detail=f"neither the source nor the result runs: {run.error}")
        elif found := bench.difference(expected, run, main_only=True):
            allowance = _QUANTIZED_ALLOWANCE if _rounds_activations(self._result.model) else _FLOAT_ALLOWANCE
            check = measured(check, found, bench, allowance)
            yield check if check.verdict is not Verdict.DIFFERENT else self._judge(engine, check)
        else:
            check = blank_check(engine, "result against source", run)
            found = bench.difference(bench.run(self._source, engine, main_only=True), run, main_only=True)
            check = measured(check, found, bench) if found else check._replace(verdict=Verdict.RAN)
            must_match = self._result.effect is Effect.LOSSLESS and not self._old_errors
            yield check._replace(blocks_export=must_match and check.verdict is Verdict.DIFFERENT)

    def _judge(self, engine: str, check: Check) -> Check:
        """For a result on which the target's runtime and LiteRT disagree: whether the export is to blame."""
        bench = self._bench
        if silent := next((finding for finding in self._errors if finding.is_silent), None):
            return check._replace(detail=_with_fix(silent), blocks_export=True)
        if (check.error or 0) <= 2 * kernel_noise(bench, self._for_litert, main_only=True):
            return check._replace(verdict=Verdict.ROUNDING)
        if not _rounds_activations(self._result.model) or not (check.error or 0) <= _LARGEST_ROUNDING:
            return check._replace(blocks_export=True)
        wanted = [(self._reference(self._result.source), BUILTIN), (self._source, engine)]
        expected, run = bench.run_all(wanted, main_only=True)
        already = bench.difference(expected, run, main_only=True)
        if already and not self._old_errors and (check.error or 0) <= 2 * already.error:
            return check._replace(detail="the two runtimes disagree as much on the source")
        return check._replace(blocks_export=True)

    def without_runtime(self) -> Iterator[Check]:
        result = self._result
        for stage in result.stages:
            if stage.changed and stage.step.keeps_weights:
                checkpoint("Comparing the decoded weights")
                check = Check(_WITHOUT_RUNTIME, f"decoded weights after {stage.step.name}", Verdict.IDENTICAL)
                if weight := first_changed_weight(stage.before, stage.model):
                    check = check._replace(verdict=Verdict.DIFFERENT, detail=weight.tensor.label, blocks_export=True)
                yield check
        for finding in self._errors:
            if finding.ops or finding.tensor is not None:  # others are habits of a file, which writing mends
                # An old fault blocks only if it is silent, on a runtime that may not be here to show it.
                blocks = not self._old_errors or (finding.is_silent and result.target.runtime is not None)
                yield Check(
                    _WITHOUT_RUNTIME, f"rules of {result.target.title}", Verdict.FAULT, _with_fix(finding), blocks
                )
        if result.target is PORTABLE and result.format == "tflite":
            yield _read_by_tflite_package(self._export)


def _rounds_activations(model: Model) -> bool:
    is_quantized = any(
        tensor.is_quantized and tensor.id not in weights_of(model).behind for tensor in model.tensors.values()
    )
    return is_quantized or any(ops.is_hybrid(model, op) for op in model.ops.values())


def _with_fix(finding: Finding | None) -> str:
    if finding is None:
        return ""
    return f"{finding.message}; add {spec_of(finding.fix)}" if finding.fix else finding.message


def _read_by_tflite_package(export: Subject) -> Check:
    """The reader that other converters are built on must find the same ops."""
    import tflite

    check = Check("The tflite package", "ops of the result as it reads them", Verdict.IDENTICAL)
    model = tflite.Model.GetRootAs(export.image.tobytes())
    kinds = [
        tflite.BUILTIN_OPCODE2NAME.get(model.OperatorCodes(n).BuiltinCode()) for n in range(model.OperatorCodesLength())
    ]
    for number, graph in enumerate(export.model.subgraphs):
        theirs = model.Subgraphs(number)
        for position, op in enumerate(graph.ops):
            if kinds[theirs.Operators(position).OpcodeIndex()] != op.kind:
                return check._replace(verdict=Verdict.FAILS, detail=f"it does not know {op.kind}", blocks_export=True)
    return check
