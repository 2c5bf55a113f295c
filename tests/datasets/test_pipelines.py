import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cmikeras import datasets

correlations = st.floats(-1, 1).map(lambda value: round(value, 2))
few = settings(max_examples=6)
IMAGES = np.repeat(np.array([0, 255], "uint8"), 5 * 28 * 28).reshape(10, 28, 28)
DIGITS = np.repeat([3, 8], 5)
UNEVEN = {
    "a": np.repeat([0, 0, 1, 1], [400, 500, 300, 900]),
    "b": np.repeat([0, 1, 0, 1], [400, 500, 300, 900]),
}


def assert_correlated(labels, correlation, tolerance=0.04):
    table = np.stack(list(labels.values()))
    pairs = np.corrcoef(table)[np.triu_indices(len(table), 1)]
    np.testing.assert_allclose(pairs, correlation, atol=tolerance)


@few
@given(correlations, st.sampled_from([2, 4, 10]), st.booleans())
def test_toy_tasks_reach_their_correlation_and_noise(correlation, count, continuous):
    correlation = correlation if count == 2 else abs(correlation)
    mixing = np.eye(count) + np.triu(np.ones(count), 1)
    task = datasets.toy_task(
        correlation,
        attributes=count,
        noise_variance=0.5,
        mixing=mixing,
        continuous=continuous,
        batch_size=10_000,
        seed=0,
    )
    x, labels = datasets.take(task, 20_000)
    assert_correlated(labels, correlation)
    sources = np.stack(list(labels.values()), axis=1)
    noise = x @ np.linalg.inv(mixing).T - (sources if continuous else 2 * sources - 1)
    np.testing.assert_allclose(np.cov(noise.T), 0.5 * np.eye(count), atol=0.03)


@few
@given(correlations)
def test_digit_pairs_reach_their_correlation_and_show_their_labels(correlation):
    pairs = datasets.digit_pairs(IMAGES, DIGITS, correlation, noise=0, batch_size=1000, seed=0)
    x, labels = datasets.take(pairs, 8000)
    assert_correlated(labels, correlation)
    np.testing.assert_allclose(x[:, :, :32].mean(axis=(1, 2, 3)), labels["left"], atol=1e-5)
    np.testing.assert_allclose(x[:, :, 32:].mean(axis=(1, 2, 3)), labels["right"], atol=1e-5)


def test_occlusion_covers_what_the_papers_generator_does(reference):
    expected = json.loads((reference / "expected.json").read_text())
    for noise, fraction in expected["occluded_fraction_by_noise"].items():
        pairs = datasets.digit_pairs(IMAGES, DIGITS, 0, noise=float(noise), batch_size=1000, seed=0)
        grey = datasets.take(pairs, 5000)[0] == 0.5
        assert grey.mean() == pytest.approx(fraction, abs=0.006)
    halves = grey[:, :, :32].mean(axis=(1, 2, 3)), grey[:, :, 32:].mean(axis=(1, 2, 3))
    assert abs(np.corrcoef(*halves)[0, 1]) < 0.05


@few
@given(correlations, st.sampled_from([2, 3]))
def test_resample_reaches_its_correlation_with_even_classes(correlation, classes):
    random = np.random.default_rng(0)
    labels = {name: random.integers(0, 5, 500).clip(max=classes - 1) for name in "ab"}
    batches = datasets.resample(np.arange(500), labels, correlation, batch_size=5000, seed=0)
    rows, drawn = datasets.take(batches, 20_000)
    assert_correlated(drawn, correlation)
    np.testing.assert_allclose(np.bincount(drawn["a"]) / 20_000, 1 / classes, atol=0.015)
    assert (labels["b"][rows] == drawn["b"]).all()


def test_a_seed_fixes_the_batches_and_each_batch_is_new():
    first, again, other = (datasets.take(datasets.toy_task(0.5, seed=s), 512)[0] for s in (0, 0, 1))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert not np.array_equal(first[:256], first[256:])


@given(correlations)
def test_subsample_is_exact_and_uses_up_one_group(correlation):
    rows = datasets.subsample(UNEVEN, correlation, seed=0)
    chosen = {name: column[rows] for name, column in UNEVEN.items()}
    assert len(set(rows)) == len(rows)
    assert_correlated(chosen, correlation, tolerance=4 / len(rows))
    assert chosen["a"].mean() == chosen["b"].mean() == 0.5
    assert (np.bincount(2 * chosen["a"] + chosen["b"], minlength=4) == [400, 500, 300, 900]).any()


def test_rows_without_a_label_are_reported():
    labels = {**UNEVEN, "a": np.where(np.arange(2100) < 7, -1, UNEVEN["a"])}
    with pytest.warns(UserWarning, match="7 rows lack a label"):
        assert datasets.subsample(labels, 0, seed=0).min() >= 7


def test_hiding_keeps_the_asked_share_and_leaves_the_input():
    labels = {"a": UNEVEN["a"].astype("int32"), "b": UNEVEN["b"].astype("float32")}
    hidden = datasets.hide_labels(labels, 0.5, seed=0)
    a, b = hidden["a"] >= 0, ~np.isnan(hidden["b"])
    assert a.mean() == b.mean() == 0.5
    assert (a & b).mean() == pytest.approx(0.25, abs=0.03)
    assert (hidden["a"][a] == labels["a"][a]).all()
    assert labels["a"].min() == labels["b"].min() == 0
    apart = datasets.hide_labels(UNEVEN, exclusive=True, seed=0)
    assert ((apart["a"] >= 0) ^ (apart["b"] >= 0)).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: datasets.toy_task(1.5), "between -1 and 1"),
        (lambda: datasets.toy_task(-0.5, attributes=4), "cannot all oppose"),
        (lambda: datasets.toy_task(0, mixing=np.eye(3)), "2 columns"),
        (lambda: datasets.digit_pairs(IMAGES, DIGITS, 0, classes=(3, 5)), "distinct digits"),
        (lambda: datasets.digit_pairs(IMAGES, DIGITS[1:], 0), "same length"),
        (
            lambda: datasets.resample(np.eye(3), {"a": [0, 1, 1], "b": [0, 1, 0]}, 0),
            "'a': 0, 'b': 1",
        ),
        (lambda: datasets.resample(np.eye(2), {"a": [-1, 1], "b": [0, 1]}, 0), "Recode"),
        (lambda: datasets.subsample({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1]}, 0.9), "out of reach"),
        (lambda: datasets.hide_labels(UNEVEN, 0.6, exclusive=True), "between 0 and 0.5"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
