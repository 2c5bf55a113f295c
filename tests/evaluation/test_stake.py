import numpy as np
import pytest
from scipy.stats.contingency import crosstab, expected_freq
from sklearn.metrics import roc_auc_score

from cmikeras._core.groups import quartiles
from cmikeras.evaluation._stake import at_stake


def draw(random, rows, classes=2, link=0.7):
    y = random.integers(classes, size=rows)
    c = np.where(random.random(rows) < link, y, random.integers(classes, size=rows))
    return (np.eye(classes)[y] + np.eye(classes)[c] + random.normal(size=(rows, classes))), y, c


@pytest.mark.parametrize("classes", [2, 3])
def test_it_is_the_auc_that_weights_to_independence_take_away(classes):
    scores, y, c = draw(np.random.default_rng(0), 2000, classes)
    counts = crosstab(y, c).count
    scores, weights = scores.round(1), (expected_freq(counts) / counts)[y, c]
    assert abs(np.cov(y, c, aweights=weights)[0, 1]) < 1e-12

    def auc(weights):
        each = range(classes == 2, classes)
        return np.mean([roc_auc_score(y == k, scores[:, k], sample_weight=weights) for k in each])

    found = at_stake(scores, y, c)
    assert (found.as_trained, found.value) == pytest.approx((auc(None), auc(None) - auc(weights)))


@pytest.mark.parametrize("link", [0, 0.7])
def test_the_standard_errors_are_the_spread_between_samples(link):
    random = np.random.default_rng(0)
    samples = [draw(random, 600, link=link) for _ in range(200)]
    found = np.array([at_stake(*each) for each in samples])
    assert found[:, 1].mean() == pytest.approx(found[:, 0].std(), rel=0.2)


def test_quartiles_part_a_column_that_is_mostly_its_highest_value():
    assert quartiles(np.array([0, 5, 5, 5, 5, 5, np.nan])).tolist() == [0, 1, 1, 1, 1, 1, -1]
    assert np.bincount(quartiles(np.arange(100.0))).tolist() == [25] * 4
