"""`sparsescope report`"""

from argparse import Namespace

from sparsescope.cli import DONE
from sparsescope.cli.common import recipe_from, samples_from
from sparsescope.formats import read
from sparsescope.pipeline import run_pipeline
from sparsescope.report import write_report
from sparsescope.text import printable


def run(arguments: Namespace) -> int:
    recipe = recipe_from(arguments)
    model = read(arguments.model, arguments.member)
    samples = samples_from(arguments, model)
    result = run_pipeline(model, recipe.passes, recipe.target, samples=samples)
    write_report(result, arguments.member or arguments.model.name, arguments.output, samples)
    print(f"Wrote {printable(str(arguments.output))}")
    return DONE
