"""`sparsescope optimize`"""

from argparse import Namespace
from typing import TYPE_CHECKING, Any

from sparsescope.budgets import Fit, Need, Room
from sparsescope.cli import CHECK_FAILED, DONE, common, complain, verdicts
from sparsescope.export import CheckFailedError, Export, export, implied_target, lost_target_lines
from sparsescope.formats import format_for, image_of, read
from sparsescope.isolation import warm_children
from sparsescope.passes import Effect, spec_of
from sparsescope.pipeline import Result, Stage, run_pipeline
from sparsescope.text import printable, shorten

if TYPE_CHECKING:
    from sparsescope.runtime.measurement import Cost

_SHOWN_RECORDS = 40


@warm_children()
def run(arguments: Namespace) -> int:
    recipe, file_format = common.recipe_from(arguments), format_for(arguments.output)
    source = read(arguments.model, arguments.member)
    samples = common.samples_from(arguments, source)
    verify = not arguments.no_verify
    result = run_pipeline(
        source, recipe.passes, recipe.target or implied_target(arguments.output), file_format, samples=samples
    )
    notes: tuple[str, ...] = ()
    bench, room = None, Room(arguments.max_flash, arguments.max_ram)
    if arguments.auto:
        from sparsescope.auto import choose
        from sparsescope.runtime.bench import Bench

        bench = Bench.for_result(result, samples)
        _, notes, result = choose(result, arguments.auto, check=verify, bench=bench, room=room)
    lost, failure = lost_target_lines(result), None
    fit = _fit(room, result, verify) if room else None
    report = _print_json if arguments.json else _print_text
    if fit and not fit.fits:
        result.require_sound()
        report(Export(arguments.output, 0, result), notes, lost, fit)
        complain(f"nothing was written. The result {fit}")
        return CHECK_FAILED
    try:
        done = export(result, arguments.output, verify=verify, samples=samples, measure=True, bench=bench)
    except CheckFailedError as error:
        done, failure = Export(arguments.output, 0, result, error.verification), error
    arguments.result = result  # kept to the end, since freeing a large graph takes a tenth as long as making it
    report(done, notes, lost, fit)
    if failure:
        complain(failure)
        return CHECK_FAILED
    if done.verification and done.verification.caveat:
        complain(f"written, but note: {done.verification.caveat}")
    elif done.verification and done.verification.status == "no evidence":
        complain("written, but the check had no evidence; give inputs that the model responds to with --inputs")
    return DONE


def _fit(room: Room, result: Result, may_run: bool) -> Fit:
    if not (may_run and result.target.has_arena):
        return room.verdict(result)
    from sparsescope.runtime.measurement import measured_arena
    from sparsescope.runtime.subjects import Subject

    return room.verdict(result, measured_arena(Subject.of_export(result)))


def _is_written(done: Export) -> bool:
    return done.size > 0


def _print_text(done: Export, notes: tuple[str, ...], lost: list[str], fit: Fit | None) -> None:
    result = done.result
    for note in notes:
        print(f"auto: {note}")
    for stage in result.stages:
        _print_stage(stage)
    if done.verification:
        verdicts.print_verification(done.verification)
    if done.cost:
        print("Cost")
        common.print_table([("", "before", "after", ""), *done.cost.rows()])
    if fit:
        print(f"The result {fit}")
    if _is_written(done):
        for line in lost:
            print(line)
        checked = done.verification.summary if done.verification else "not checked"
        sizes = f"{image_of(result.source).size:,} → {result.image().size:,} bytes"
        names = " and ".join(printable(str(path)) for path in (done.path, done.header) if path)
        print(f"Wrote {names}: {sizes}; {checked}")


def _print_stage(stage: Stage) -> None:
    applied = sum(record.applied for record in stage.records)
    print(f"{printable(spec_of(stage.step))}: {applied:,} applied, {len(stage.records) - applied:,} skipped")
    if stage.changed and stage.effect is not Effect.LOSSLESS:
        print(f"  This step is lossy. {stage.effect.value}")
    records = sorted(stage.records, key=lambda record: (not record.applied, -record.bytes_before))
    common.print_table([(shorten(r.layer(stage.before), 48), r.change, r.reason) for r in records[:_SHOWN_RECORDS]])
    if len(records) > _SHOWN_RECORDS:
        print(f"  and {len(records) - _SHOWN_RECORDS:,} more; --json lists all")


def _print_json(done: Export, notes: tuple[str, ...], lost: list[str], fit: Fit | None) -> None:
    result, fields = done.result, ("subject", "applied", "reason", "bytes_before", "bytes_after")
    passes = [
        {
            "pass": spec_of(stage.step),
            "lossless": not stage.changed or stage.effect is Effect.LOSSLESS,
            "records": [
                {"layer": r.layer(stage.before)} | {name: getattr(r, name) for name in fields} for r in stage.records
            ],
        }
        for stage in result.stages
    ]
    verification = done.verification and verdicts.verification_json(done.verification)
    common.print_json(
        {
            "output": str(done.path),
            "header": done.header and str(done.header),
            "written": _is_written(done),
            "target": result.target.name,
            "bytes_before": image_of(result.source).size,
            "bytes_after": result.image().size,
            "auto": list(notes),
            "passes": passes,
            "verification": verification,
            "accuracy": verification and verification["accuracy"],
            "fits": fit and fit.fits,
            "budget": fit and {"verdict": fit.verdict, "flash": _need_json(fit.flash), "ram": _need_json(fit.ram)},
            "lost_targets": lost,
            "cost": done.cost and _cost_json(done.cost),
        }
    )


def _need_json(need: Need) -> dict[str, Any]:
    return {"what": need.what, "bytes": need.bytes, "limit": need.limit}


def _cost_json(cost: "Cost") -> dict[str, Any]:
    latency = cost.latency
    return {
        "before": cost.before._asdict(),
        "after": cost.after._asdict(),
        "size_verdict": cost.size_verdict,
        "speed_verdict": cost.speed_verdict,
        "latency": latency
        and latency._asdict()
        | {"before": latency.before and latency.before._asdict(), "after": latency.after._asdict()},
    }
