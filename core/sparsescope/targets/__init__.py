"""What each runtime accepts. Passes ask what is safe, and findings ask what is wrong."""

from sparsescope.targets.catalog import (
    LITERT,
    LITERT_CPU,
    MICRO,
    ONERT,
    PORTABLE,
    TARGETS,
    default_target,
    target_named,
)
from sparsescope.targets.rules import ARM, GPU, Fault, Harm, Target

__all__ = [
    "ARM",
    "GPU",
    "LITERT",
    "LITERT_CPU",
    "MICRO",
    "ONERT",
    "PORTABLE",
    "TARGETS",
    "Fault",
    "Harm",
    "Target",
    "default_target",
    "target_named",
]
