"""Prints what `optimize` did, as text or as JSON."""

from typing import TYPE_CHECKING, Any, NamedTuple

from sparsescope.budgets import Fit, Need
from sparsescope.cli import verdicts
from sparsescope.cli.printing import finite, print_json, print_table
from sparsescope.export import Export
from sparsescope.formats import image_of
from sparsescope.passes import Effect, spec_of
from sparsescope.pipeline import Stage
from sparsescope.text import printable, shorten

if TYPE_CHECKING:
    from sparsescope.runtime.measurement import Cost, Latency
    from sparsescope.search import Found

_SHOWN_RECORDS = 40


class Outcome(NamedTuple):
    export: Export
    notes: tuple[str, ...]
    lost_targets: list[str]
    fit: Fit | None
    found: "Found | None"

    @property
    def is_written(self) -> bool:
        return self.export.size > 0


def print_outcome(outcome: Outcome) -> None:
    done, notes, lost, fit, _ = outcome
    result = done.result
    for note in notes:
        print(f"auto: {note}")
    for stage in result.stages:
        _print_stage(stage)
    if done.verification:
        verdicts.print_verification(done.verification)
    if done.cost:
        print("Cost")
        print_table([("", "before", "after", ""), *done.cost.rows()])
    if fit:
        print(f"The result {fit}")
    if outcome.is_written:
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
    print_table([(shorten(r.layer(stage.before), 48), r.change, r.reason) for r in records[:_SHOWN_RECORDS]])
    if len(records) > _SHOWN_RECORDS:
        print(f"  and {len(records) - _SHOWN_RECORDS:,} more; --json lists all")


def print_outcome_json(outcome: Outcome) -> None:
    done, notes, lost, fit, found = outcome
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
    print_json(
        {
            "output": str(done.path),
            "header": done.header and str(done.header),
            "written": outcome.is_written,
            "target": result.target.name,
            "bytes_before": image_of(result.source).size,
            "bytes_after": result.image().size,
            "auto": list(notes),
            "search": found and _search_json(found),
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
    return {
        "before": cost.before._asdict(),
        "after": cost.after._asdict(),
        "size_verdict": cost.size_verdict,
        "speed_verdict": cost.speed_verdict,
        "latency": cost.latency and _latency_json(cost.latency),
    }


def _latency_json(latency: "Latency") -> dict[str, Any]:
    return {
        **latency._asdict(),
        "before": latency.before and latency.before._asdict(),
        "after": latency.after._asdict(),
    }


def _search_json(found: "Found") -> dict[str, Any]:
    points = [
        {
            "passes": list(map(spec_of, point.passes)),
            "bytes": point.file_bytes,
            "seconds": point.seconds,
            "loss": finite(point.loss.measured.value),
            "expected_loss": finite(point.loss.expected),
            "within": point.is_within,
        }
        for point in found.points
    ]
    loss, *interval = map(finite, found.loss.measured)
    return {"met": found.is_met, "loss": loss, "interval": interval, "points": points}
