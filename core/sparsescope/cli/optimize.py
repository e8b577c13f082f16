"""`sparsescope optimize`"""

from argparse import Namespace
from typing import TYPE_CHECKING, NamedTuple

from sparsescope.budgets import Fit, Room
from sparsescope.cli import CHECK_FAILED, DONE, complain
from sparsescope.cli.loading import recipe_from, samples_from
from sparsescope.cli.outcome import Outcome, print_outcome, print_outcome_json
from sparsescope.errors import SparsescopeError
from sparsescope.export import CheckFailedError, Export, export, implied_target, lost_target_lines, require_exportable
from sparsescope.formats import format_for, read
from sparsescope.formats.files import require_writable
from sparsescope.isolation import warm_children
from sparsescope.pipeline import Result, run_pipeline
from sparsescope.recipe import Recipe, Step

if TYPE_CHECKING:
    from sparsescope.data.samples import Samples
    from sparsescope.runtime.bench import Bench
    from sparsescope.search import Found


class _Automatic(NamedTuple):
    """The result with any passes that `--auto` adds, its notes, any search, and the bench that has already run it."""

    result: Result
    notes: tuple[str, ...] = ()
    found: "Found | None" = None
    bench: "Bench | None" = None


@warm_children()
def run(arguments: Namespace) -> int:
    recipe, file_format = recipe_from(arguments), format_for(arguments.output)
    _require_usable(arguments)
    source = read(arguments.model, arguments.member)
    require_exportable(source, arguments.output)
    samples = samples_from(arguments, source)
    verify, room = not arguments.no_verify, Room(arguments.max_flash, arguments.max_ram)
    target = recipe.target or implied_target(arguments.output)
    result = run_pipeline(source, recipe.passes, target, file_format, samples=samples)
    result, notes, found, bench = _automatic(arguments, result, samples, room)
    arguments.result = result  # kept to the end, since freeing a large graph takes a tenth as long as making it
    result.require_sound()
    lost = lost_target_lines(result, of_all=arguments.json)
    fit = _fit(room, result, verify) if room else None
    done, refusal = Export(arguments.output, 0, result), ""
    if fit and not fit.fits:
        refusal = f"nothing was written. The result {fit}"
    elif found and not found.is_met:
        refusal = f"nothing was written, since {notes[0]}"
    else:
        try:
            done = export(result, arguments.output, verify=verify, samples=samples, measure=True, bench=bench)
        except CheckFailedError as error:
            done, refusal = done._replace(verification=error.verification), str(error)
    show = print_outcome_json if arguments.json else print_outcome
    show(Outcome(done, notes, lost, fit, found))
    if refusal:
        complain(refusal)
        return CHECK_FAILED
    _save_beside(arguments, result)
    if done.verification and done.verification.caveat:
        complain(f"written, but note: {done.verification.caveat}")
    elif done.verification and done.verification.status == "no evidence":
        complain("written, but the check had no evidence; give inputs that the model responds to with --inputs")
    return DONE


def _has_budget(arguments: Namespace) -> bool:
    return arguments.max_drop is not None or arguments.max_error is not None


def _require_usable(arguments: Namespace) -> None:
    """Before the work, which may take minutes."""
    if _has_budget(arguments) and not arguments.auto:
        raise SparsescopeError("--max-drop and --max-error are budgets for a search; add --auto size or --auto speed")
    for path, suffix in ((arguments.save_recipe, ".json"), (arguments.save_plan, ".npz")):
        if path and path.suffix.lower() != suffix:
            raise SparsescopeError(f"end the name of {path.name} in {suffix}")
    if arguments.save_plan and arguments.inputs and arguments.save_plan.resolve() == arguments.inputs.resolve():
        raise SparsescopeError("the plan would replace the data; give --save-plan another name")
    for path in filter(None, (arguments.save_recipe, arguments.save_plan)):
        require_writable(path)


def _automatic(arguments: Namespace, base: Result, samples: "Samples | None", room: Room) -> _Automatic:
    if not arguments.auto:
        return _Automatic(base)
    # These are slow to import, and often unneeded.
    from sparsescope.auto import choose
    from sparsescope.runtime.bench import Bench

    check, bench = not arguments.no_verify, Bench.for_result(base, samples, will_be_fitted=_has_budget(arguments))
    if not _has_budget(arguments):
        choice = choose(base, arguments.auto, check=check, bench=bench, room=room)
        return _Automatic(choice.result, choice.notes, bench=bench)
    from sparsescope.search import Budget, search

    budget = Budget(arguments.max_drop, arguments.max_error)
    found = search(base, arguments.auto, samples, budget, room=room, check=check, bench=bench)
    return _Automatic(found.result, found.notes, found, bench)


def _save_beside(arguments: Namespace, result: Result) -> None:
    if arguments.save_recipe:
        Recipe(tuple(Step(stage.step) for stage in result.stages), result.target).save(arguments.save_recipe)
    if arguments.save_plan:
        from sparsescope.retraining import save_plan

        save_plan(result, arguments.save_plan)


def _fit(room: Room, result: Result, may_run: bool) -> Fit:
    if not (may_run and result.target.has_arena):
        return room.verdict(result)
    from sparsescope.runtime.measurement import measured_arena
    from sparsescope.runtime.subjects import Subject

    return room.verdict(result, measured_arena(Subject.of_export(result)))
