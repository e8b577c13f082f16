"""Divides data into the samples that passes fit on, and those that judge the result."""

from sparsescope.data.feed import Feed
from sparsescope.model import Model
from sparsescope.model.pieces import has_state

MOST_FITTED = 512


def run_order(model: Model, feed: Feed) -> list[int]:
    """Shuffled, unless the model carries state from one sample to the next."""
    return list(range(feed.count)) if has_state(model) else feed.shuffled()


def fitted_count(feed: Feed) -> int:
    """How many of the first samples in `run_order` may be fitted on: half, and a lone one."""
    return min(MOST_FITTED, (feed.count + 1) // 2)
