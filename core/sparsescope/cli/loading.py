"""Loads the recipe and the data that the arguments name."""

import sys
from argparse import Namespace
from typing import TYPE_CHECKING

from sparsescope.errors import InputError
from sparsescope.model import Model
from sparsescope.passes import parse_pass
from sparsescope.recipe import Recipe, Step
from sparsescope.targets import target_named

if TYPE_CHECKING:
    from sparsescope.data.samples import Samples


def recipe_from(arguments: Namespace) -> Recipe:
    saved = Recipe.load(arguments.recipe) if arguments.recipe else Recipe()
    steps = (*saved.steps, *(Step(parse_pass(spec)) for spec in arguments.passes))
    return Recipe(steps, target_named(arguments.target) if arguments.target else saved.target)


def samples_from(arguments: Namespace, model: Model, *peers: Model) -> "Samples | None":
    """Loads the data, and says what it holds."""
    if arguments.inputs is None:
        if arguments.input_range or arguments.signature:
            raise InputError("--input-range and --signature describe data, so they need --inputs")
        return None
    from sparsescope.data.samples import Samples

    loaded = Samples.load(arguments.inputs, input_range=arguments.input_range, signature=arguments.signature)
    samples = loaded.meant_for(model, *peers)
    stream = sys.stderr if getattr(arguments, "json", False) else sys.stdout
    print(f"{samples.label}: {samples.summary(model)}", file=stream)
    return samples
