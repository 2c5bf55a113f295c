import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression

from cmikeras import balancing_weights


def totals(weights, *columns):
    return pd.Series(weights).groupby([np.asarray(each) for each in columns]).sum()


def test_weights_repair_a_model_of_another_library(draw_table):
    train, test = draw_table(4000), draw_table(20_000, seed=1)

    def worst_group(weights):
        model = LogisticRegression().fit(scaled(train), train.ripe, sample_weight=weights)
        return (model.predict(scaled(test)) == test.ripe).groupby([test.ripe, test.colour]).mean()

    def scaled(table):
        return np.column_stack([table.hue, (table.grams - 5000) / 300])

    weights = balancing_weights(train.ripe, train.colour)
    assert weights.mean() == pytest.approx(1)
    assert totals(weights, train.ripe, train.colour).to_numpy() == pytest.approx(1000)
    assert worst_group(weights).min() > worst_group(None).min() + 0.1


def test_frequencies_can_be_kept():
    random = np.random.default_rng(0)
    y = random.random(2000) < 0.1
    site = random.random(2000) < np.where(y, 0.8, 0.2)
    shares = totals(balancing_weights(y, site, keep_frequencies=True), y, site) / 2000
    independent = np.outer([1 - y.mean(), y.mean()], [1 - site.mean(), site.mean()])
    assert shares.to_numpy() == pytest.approx(independent.ravel())


@pytest.mark.parametrize("nuisance_is_number", [False, True])
def test_a_model_of_numbers_leans_less(nuisance_is_number):
    random = np.random.default_rng(0)
    y = random.normal(size=5000)
    nuisance = y + random.normal(0, 1.2, 5000)
    nuisance = nuisance if nuisance_is_number else np.sign(nuisance)
    x = np.column_stack([y + random.normal(size=5000), nuisance])
    weights = balancing_weights(y, nuisance)
    leaning = [LinearRegression().fit(x, y, sample_weight=w).coef_[1] for w in (None, weights)]
    assert weights.mean() == pytest.approx(1)
    assert abs(leaning[1]) < 0.4 * leaning[0]


def test_several_columns_are_balanced_together_in_any_container():
    random = np.random.default_rng(0)
    y, a, b = (random.random((3, 600)) < [[0.3], [0.4], [0.8]]).astype(int)
    weights = balancing_weights(y, {"a": a, "b": b})
    assert totals(weights, y, a, b).to_numpy() == pytest.approx(75)
    for same in (np.column_stack([a, b]), [a, b], pd.DataFrame({"target": a, 1: b})):
        assert balancing_weights(y, same) == pytest.approx(weights)


@pytest.mark.parametrize("gap", [None, np.nan, -1])
def test_a_row_with_a_gap_gets_its_classs_weight(gap):
    y, site = [0] * 6 + [1] * 2, [0, 0, 0, 1, gap, gap, 0, 1]
    assert balancing_weights(y, site) == pytest.approx([4 / 9] * 3 + [4 / 3, 2 / 3, 2 / 3, 2, 2])


def test_series_are_matched_by_their_index_and_minus_one_can_be_a_class():
    y = pd.Series([-1, -1, -1, 1, 1, 1], index=list("abcdef"))
    site = pd.Series([-1, -1, 1, 1, 1, -1], index=list("abcdef"))
    assert balancing_weights(y, site[::-1]) == pytest.approx([0.75, 0.75, 1.5] * 2)


@pytest.mark.parametrize(
    ("target", "nuisance", "message"),
    [
        ([0, 1, 1], [0, 1], "one length"),
        ([0, 1, None], [0, 1, 1], "no gaps"),
        (["a", "a"], [0, 1], "must vary"),
        ([0, 1], "site", "a value for each row"),
        ([], [], "a value for each row"),
        (np.eye(2), [0, 1], "1-D"),
        ([0, 1] * 20, [f"id{row}" for row in range(40)], "many rows share"),
        ([*np.linspace(0, 1, 99), np.inf], [0, 1] * 50, "finite"),
    ],
)
def test_bad_input_is_refused(target, nuisance, message):
    with pytest.raises(ValueError, match=message):
        balancing_weights(target, nuisance)


def test_numbered_hospitals_are_balanced_one_by_one_and_ages_in_ranges():
    random = np.random.default_rng(0)
    number = random.integers(1, 41, 8000)
    ill = random.random(8000) < np.where(number % 2, 0.85, 0.15)
    assert totals(balancing_weights(ill, number), ill, number).to_numpy() == pytest.approx(100)
    ill = random.random(8000) < number / 45
    assert len(np.unique(balancing_weights(ill, number + 17))) == 2 * 4


@pytest.mark.parametrize("scarcity", [1, 5])
def test_crossed_terms_leave_usable_weights_and_lose_their_links(scarcity):
    random = np.random.default_rng(0)
    y = random.integers(2, size=10_000)
    rates = np.array([[0.02, 0.2, 0.03, 0.25, 0.04], [0.2, 0.03, 0.15, 0.04, 0.2]])
    terms = random.random((10_000, 5)) < rates[y] / scarcity
    weights = balancing_weights(y, terms)
    assert weights.sum() ** 2 / np.sum(weights**2) > 1000
    for term in terms.T:
        assert abs(y[term].mean() - 0.5) > 0.25
        assert np.average(y[term], weights=weights[term]) == pytest.approx(0.5, abs=0.1)


def findings(rows=6000):
    random = np.random.default_rng(0)
    site = random.integers(3, size=rows)
    rates = np.array([[0.4, 0.05, 0.2], [0.1, 0.3, 0.2], [0.05, 0.1, 0.6]])
    return (random.random((rows, 3)) < rates[site]).astype(float), site


def test_one_weight_a_row_unlinks_every_label_of_a_multi_label_target():
    labels, site = findings()
    labels[:500, 1] = np.nan
    weights = balancing_weights(labels, site)
    assert weights.shape == site.shape and weights.mean() == pytest.approx(1)
    for label in labels.T:
        shares = totals(weights, label, site).unstack()
        assert (shares / shares.sum()).iloc[1].to_numpy() == pytest.approx(np.nanmean(label), 0.15)
        assert np.ptp((shares / shares.sum()).iloc[1]) < 1e-3
    named = pd.Series(site).map(dict(enumerate("abc")))[::-1]
    for same in pd.DataFrame(labels).astype("boolean"), pd.DataFrame(labels).fillna(-1):
        assert balancing_weights(same, named) == pytest.approx(weights)


def test_a_2d_target_that_holds_no_labels_is_refused():
    labels, site = findings(200)
    for wrong, message in (2 * labels, "labels of 0 and 1"), (2 * labels - 1, "vary between"):
        with pytest.raises(ValueError, match=message):
            balancing_weights(wrong, site)
