import tracemalloc

import numpy as np
import pytest

from cmikeras.evaluation._errors import Mixes
from cmikeras.evaluation._leaning import measure_leaning


def one(outputs, target, candidate, **options):
    return measure_leaning(outputs, target, {"c": candidate}, **options)["c"]


def rmse(outputs, y):
    return np.sqrt(np.mean((outputs - y) ** 2))


def sites(random, rows, count=10):
    site = random.integers(count, size=rows)
    y = random.normal(10 * site / count, 2)
    cause = random.normal(y / 2)
    return y, site, cause, cause + 5 * site / count


@pytest.mark.parametrize("kind", [int, float])
def test_the_stake_of_a_number_is_the_loss_when_the_sites_are_dealt_anew(kind):
    random = np.random.default_rng(0)
    y, site, cause, outputs = sites(random, 20_000, 200)
    truth = rmse(cause + random.permutation(site) / 40, y) - rmse(outputs, y)
    assert one(outputs, y, site.astype(kind)).stake.value == pytest.approx(truth, rel=0.05)


def test_the_outputs_may_follow_the_truth_more_steeply_at_one_site():
    random = np.random.default_rng(0)
    site = random.integers(2, size=20_000)
    y, noise = random.normal(3 * site, 2), random.normal(size=20_000)
    outputs, dealt = (
        (0.2 + 0.6 * at) * y + 2 * at + noise for at in (site, random.permutation(site))
    )
    truth = rmse(dealt, y) - rmse(outputs, y)
    assert one(outputs, y, site).stake.value == pytest.approx(truth, rel=0.05)


def test_its_interval_is_as_wide_as_the_spread_between_samples():
    random = np.random.default_rng(0)
    samples = [sites(random, 600) for _ in range(150)]
    value, low, high = np.transpose([one(f, y, site).stake for y, site, _, f in samples])
    assert np.mean(high - low) / 3.92 == pytest.approx(value.std(), rel=0.2)


def test_a_link_that_the_model_does_not_use_shows_nothing():
    y, site, cause, _ = sites(np.random.default_rng(0), 3000)
    for outputs in (cause, np.tanh(cause - 2), y):
        found = one(outputs, y, site)
        assert not found.uses and not found.costs


@pytest.mark.parametrize("rows", [60, 2000])
@pytest.mark.parametrize("spoiled", ["target", "outputs"])
def test_one_far_number_hides_nothing(rows, spoiled):
    y, site, _, outputs = sites(np.random.default_rng(0), rows, 2)
    clean = one(outputs, y, site)
    {"target": y, "outputs": outputs}[spoiled][0] = 1e6
    found = one(outputs, y, site)
    assert found.uses
    if spoiled == "target":
        assert found.stake.value == pytest.approx(clean.stake.value, rel=0.15)


def test_memory_does_not_grow_with_the_levels():
    peaks = []
    for count in (10, 1000):
        y, site, _, outputs = sites(np.random.default_rng(0), 20_000, count)
        tracemalloc.start()
        assert one(outputs, y, site).costs
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


def test_the_errors_under_the_mixes_agree_with_the_stake_at_many_levels():
    y, site, _, outputs = sites(np.random.default_rng(0), 10_000, 1000)
    scores = Mixes(y, {"site": site}).score(y, {"site": site}, outputs - y, intervals=False)
    rise = scores.at("uncorrelated").value - scores.at("as_trained").value
    assert rise == pytest.approx(one(outputs, y, site).stake.value, rel=0.15)


def test_the_dependence_is_a_correlation_within_the_classes_and_needs_no_link():
    random = np.random.default_rng(0)
    y, site = random.integers(2, size=(2, 5000))
    score = random.normal(2 * y + site)
    found = one(np.column_stack([-score, score]), y, site)
    assert found.uses and not found.costs
    assert found.dependence.low < np.corrcoef(score - 2 * y, site)[0, 1] < found.dependence.high


def test_rows_of_one_subject_count_as_one():
    random = np.random.default_rng(0)
    subjects = np.repeat(np.arange(100), 30)
    y, score = random.integers(2, size=100)[subjects], random.normal(size=100)[subjects]
    coins = {str(each): random.integers(2, size=100)[subjects] for each in range(20)}
    scores = np.column_stack([-score, score])
    naive, wary = (measure_leaning(scores, y, coins, subjects=s) for s in (None, subjects))
    assert any(each.uses for each in naive.values())
    assert not any(each.uses for each in wary.values())
