"""Shares a saving among layers: always the step that harms least for what it saves."""

from collections.abc import Sequence

import numpy as np

from sparsescope.sparse.layout import Array


def cheapest_steps(harms: Sequence[Array], savings: Sequence[Array]) -> Array:
    """Each curve has the total at level 0, 1, 2 and so on. Gives the curve that takes each step, in turn."""
    if not harms:
        return np.zeros(0, np.intp)
    prices = [_prices(harm, saving) for harm, saving in zip(harms, savings, strict=True)]
    curves = np.concatenate([np.full(price.size, number) for number, price in enumerate(prices)])
    return np.asarray(curves[np.argsort(np.concatenate(prices), kind="stable")], np.intp)


def _prices(harm: Array, saving: Array) -> Array:
    """The slopes of the lower convex hull, so that a dear step is taken together with cheap ones behind it."""
    prices, level = np.empty(harm.size - 1), 0
    while level < prices.size:
        slopes = (harm[level + 1 :] - harm[level]) / np.maximum(saving[level + 1 :] - saving[level], 1e-12)
        reach = int(slopes.argmin()) + 1
        prices[level : level + reach] = slopes[reach - 1]
        level += reach
    return np.maximum.accumulate(prices)
