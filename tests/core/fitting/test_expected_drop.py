"""The search's forecasts, against made-up populations whose truth is known."""

import numpy as np
import pytest

from sparsescope.search.expected_drop import Truth
from sparsescope.search.judge import _foreseen_worst, _share_changed


def population(own_noise, kept_noise, added_noise, count, seed=0):
    """The source's logits are the truth and noise of its own. The candidate keeps a share of that, and adds more."""
    rng = np.random.default_rng(seed)
    truth, own, added = rng.normal(size=(3, count, 3))
    labels = (4 * truth + rng.gumbel(size=truth.shape)).argmax(1)
    return 4 * truth + own_noise * own, 4 * truth + kept_noise * own_noise * own + added_noise * added, labels


def real_drop(*noises):
    old, new, labels = population(*noises, 200_000, seed=99)
    return np.mean(old.argmax(1) == labels) - np.mean(new.argmax(1) == labels)


def forecasts(*noises):
    draws = (population(*noises, 500, seed) for seed in range(20))
    return np.array([Truth(old, labels).expected_drop(new) for old, new, labels in draws])


@pytest.mark.parametrize("noises", [(0, 1, 0.5), (0, 1, 1.5), (1.5, 1, 1), (1.5, 0.6, 1.5)])
def test_the_expected_drop_is_seldom_under_the_real_one(noises):
    assert np.mean(forecasts(*noises) >= real_drop(*noises)) >= 0.8


def test_only_changes_that_the_labels_favour_get_credit():
    def usual_credit(*noises):
        draws = (population(*noises, 500, seed) for seed in range(20))
        return np.median([Truth(old, labels)._credit(new) for old, new, labels in draws])

    assert usual_credit(2, 0.6, 1.6) > 0.2
    assert usual_credit(2, 1, 1.6) == 0


def test_credit_lowers_the_cost_of_changed_answers_but_not_that_of_the_divergence(monkeypatch):
    with_credit = forecasts(1, 0.4, 0.3)
    monkeypatch.setattr("sparsescope.search.expected_drop._MOST_CREDIT", 0)
    shares = with_credit / forecasts(1, 0.4, 0.3)
    assert shares.min() < 0.95
    assert shares.max() == 1


def test_a_source_that_is_never_wrong_loses_every_changed_answer():
    old, new, _ = population(0, 1, 1, 500)
    assert Truth(old, old.argmax(1)).expected_drop(new) >= np.mean(old.argmax(1) != new.argmax(1))


def test_no_change_costs_nothing():
    old, _, labels = population(1, 1, 0, 100)
    assert Truth(old, labels).expected_drop(old) == 0


def test_a_long_tail_of_errors_gets_a_wider_margin_than_a_short_one():
    rng = np.random.default_rng(0)
    short, long = rng.uniform(0.9, 1, 200), 1 + rng.pareto(3, 200)
    assert 1 <= _foreseen_worst(list(short)) / short.max() < 1.1
    one_in_2000 = 2000 ** (1 / 3)
    assert _foreseen_worst(list(long)) == pytest.approx(one_in_2000, rel=0.25)
    assert (_foreseen_worst([0.0, 0.0]), _foreseen_worst([0.1]), _foreseen_worst([np.inf, 1])) == (0, 0.1, np.inf)


def test_tokens_that_change_together_count_as_few():
    together = np.arange(2000) < 200
    apart = np.random.default_rng(0).permutation(together)
    assert _share_changed(together, 20).high > 0.2 > 0.13 > _share_changed(apart, 20).high
