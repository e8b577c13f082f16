"""`sparsescope report`"""

from argparse import Namespace

from sparsescope.cli import DONE
from sparsescope.cli.loading import recipe_from, samples_from
from sparsescope.errors import SparsescopeError
from sparsescope.formats import read
from sparsescope.pipeline import run_pipeline
from sparsescope.report import write_report
from sparsescope.text import printable


def run(arguments: Namespace) -> int:
    recipe = recipe_from(arguments)
    if arguments.compare and recipe.passes:
        raise SparsescopeError("a report covers either passes or --compare, not both")
    model = read(arguments.model, arguments.member)
    other = read(arguments.compare, arguments.member) if arguments.compare else None
    samples = samples_from(arguments, model, *filter(None, [other]))
    result = run_pipeline(model, recipe.passes, recipe.target, samples=samples)
    title = f"{arguments.model.name} → {arguments.compare.name}" if other else arguments.member or arguments.model.name
    write_report(result, title, arguments.output, samples, other)
    print(f"Wrote {printable(str(arguments.output))}")
    return DONE
