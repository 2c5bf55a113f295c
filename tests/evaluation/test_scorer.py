"""Intervals and ties, on hits drawn with a known accuracy. The benchmark runs more cases."""

import numpy as np
import pytest
from scipy.stats.contingency import margins

from cmikeras.evaluation._mixes import Shift
from cmikeras.evaluation._paired import is_ahead
from cmikeras.evaluation._scorer import GroupScores
from tests.benchmarks.verdict_accuracy import PROFILES, called_different, coverage, draw, found


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize(("groups", "profile"), [(4, "one low"), (16, "graded"), (256, "alike")])
def test_every_interval_covers_the_truth(random, groups, profile):
    assert min(coverage(random, 300, PROFILES[profile](0.7, groups), 30).values()) >= 0.92


def test_the_worst_groups_interval_narrows_with_the_rows(random):
    _, low, high = draw(random, [np.full(64, 0.7)], 2000)[0].worst()
    assert 0.64 < low < 0.7 < high < 0.73


def test_equal_methods_tie_and_a_gap_of_five_points_is_found(random):
    truth = PROFILES["one low"](0.8, 4)
    assert called_different(random, 400, truth, truth, 500, shared=0.5) <= 0.07
    assert called_different(random, 200, truth, truth, 2000, seeds=3, luck=0.03) <= 0.07
    assert found(random, 200, truth, truth - 0.05) >= 0.9


def test_pairing_finds_a_gap_that_the_two_intervals_hide(random):
    truth = PROFILES["one low"](0.7, 4)
    better, worse = draw(random, [truth, truth - 0.04], 500, shared=1)
    assert better.worst().low < worse.worst().value
    assert is_ahead(better, worse)
    assert not is_ahead(worse, better)
    assert not is_ahead(better, better)


def test_copies_of_a_subjects_row_add_no_certainty(random):
    single = draw(random, [np.full(4, 0.7)], 100)[0]
    rows = np.repeat(np.arange(400), 5)
    copies = GroupScores(single.group[rows], single.right[..., rows], 4, subjects=rows)
    widening = np.subtract(copies.worst(), single.worst()) * [1, -1, 1]  # By Student's t.
    assert (widening >= 0).all() and (widening < 0.003).all()
    even = np.full(4, 0.25)
    assert copies.in_mix(even) == pytest.approx(single.in_mix(even), abs=0.002)


def test_an_empty_or_tiny_group_is_unknown_and_is_not_weighted_away():
    group = np.repeat([0, 1, 2], [500, 500, 2])
    scores = GroupScores(group, np.ones((1, 1, 1002), bool), 4, min_rows=5)
    assert np.isnan(scores.by_group()[0]).tolist() == [False, False, True, True]
    assert scores.worst() == (1, 0, 1)
    value, low, _ = scores.in_mix(np.full(4, 0.25))
    assert np.isnan(value)
    assert low < 0.7
    assert scores.in_mix(np.array([0.5, 0.5, 0, 0])).value == 1


@pytest.mark.parametrize("shape", [(2, 2), (2, 4), (3, 2, 2)])
def test_the_curve_passes_through_the_training_mix_and_keeps_its_marginals(random, shape):
    mix = random.dirichlet(np.full(np.prod(shape), 2)).reshape(shape)
    shift = Shift(mix)
    np.testing.assert_allclose(shift.shares(shift.trained), mix.ravel())
    for at in shift.positions:
        table = shift.shares(at).reshape(shape)
        assert table.min() >= 0
        assert table.sum() == pytest.approx(1)
        kept = all(map(np.allclose, margins(table), margins(mix)))
        assert kept == shift.keeps_marginals(at)
        if shape == (2, 2):
            assert Shift(table).trained == pytest.approx(at)
    assert shift.keeps_marginals(-0.9) == (shape != (2, 2))
