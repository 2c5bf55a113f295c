import json

import numpy as np
import pytest

from cmikeras.evaluation import disentanglement_scores

CLASSIFIER_BASED = ("sap", "dci_disentanglement", "dci_completeness", "dci_informativeness")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def score(codes, factors, **options):
    half = len(codes) // 2
    return disentanglement_scores(
        codes[:half], factors[:half], codes[half:], factors[half:], **options
    )


def test_the_scores_match_disentanglement_lib(reference):
    expected = json.loads((reference / "expected.json").read_text())["scores_case"]
    scores = disentanglement_scores(**np.load(reference / "scores_case.npz"))
    assert set(scores) == {*expected, "beta_vae", "factor_vae"}
    for name, value in expected.items():
        assert scores[name] == pytest.approx(value, abs=0.01 if name in CLASSIFIER_BASED else 1e-5)


def test_the_identity_encoder_gives_the_cmi_column_of_table_5(rng):
    factors = rng.choice([-1, 1], (2000, 10))
    scores = score(factors + rng.normal(0, np.sqrt(0.1), factors.shape), factors)
    paper = {  # The value, and about three standard deviations between draws of 1,000 points.
        "irs": (0.605, 0.025),
        "sap": (0.477, 0.012),
        "mig": (0.975, 0.007),
        "dci_disentanglement": (0.998, 0.005),
        "beta_vae": (1, 0.001),
        "factor_vae": (1, 0.001),
        "gaussian_total_correlation": (0.025, 0.015),
        "gaussian_wasserstein_correlation": (0.027, 0.016),
        "gaussian_wasserstein_correlation_norm": (0.002, 0.002),
        "mutual_info_score": (0.149, 0.015),
    }
    for name, (value, tolerance) in paper.items():
        assert scores[name] == pytest.approx(value, abs=tolerance), name


@pytest.mark.parametrize("scale", [1, 1e-4])
def test_a_perfect_code_scores_one(rng, scale):
    factors = rng.integers(2, size=(600, 3))
    scores = score(scale * factors[:, ::-1], factors)
    for name in ("beta_vae", "factor_vae", "irs", "mig", "dci_disentanglement"):
        assert scores[name] > 0.98, name


def test_noise_scores_chance(rng):
    scores = score(rng.normal(size=(2000, 3)), rng.integers(2, size=(2000, 4)))
    assert scores["beta_vae"] == pytest.approx(1 / 4, abs=0.07)
    assert scores["factor_vae"] == pytest.approx(1 / 4, abs=0.07)
    assert max(scores["mig"], scores["sap"]) < 0.05


def test_mixing_the_codes_makes_the_scores_worse(rng):
    factors = rng.integers(2, size=(600, 2))
    codes = factors + rng.normal(0, 0.2, factors.shape)
    clean, mixed = score(codes, factors), score(codes @ [[1, 0.8], [0.8, 1]], factors)
    for name in ("mig", "sap", "irs", "dci_disentanglement", "dci_completeness"):
        assert clean[name] > mixed[name] + 0.1, name
    correlation = np.corrcoef((codes @ [[1, 0.8], [0.8, 1]])[:300].T)[0, 1]
    assert mixed["gaussian_total_correlation"] == pytest.approx(-np.log(1 - correlation**2) / 2)


@pytest.mark.parametrize(("codes", "factors"), [(1, 1), (1, 2), (3, 1)])
def test_a_single_code_or_factor_gives_finite_scores(rng, codes, factors):
    y = rng.integers(2, size=(200, factors))
    z = rng.normal(0, 0.1, (200, codes))
    z[:, 0] += y[:, 0]
    scores = score(z, y)
    assert np.isfinite(list(scores.values())).all()
    assert scores["mig"] > 0.8 / factors


def test_constant_codes_are_ignored_and_copied_ones_are_infinitely_correlated(rng):
    factors = rng.integers(2, size=(200, 2))
    codes = factors + rng.normal(0, 0.1, factors.shape)
    plain, padded = score(codes, factors), score(np.c_[codes, np.full(200, 0.1)], factors)
    for name in ("irs", "factor_vae", "gaussian_total_correlation"):
        assert padded[name] == pytest.approx(plain[name])
    assert score(np.c_[codes, codes], factors)["gaussian_total_correlation"] == np.inf
    collapsed = score(np.zeros((200, 2)), factors)
    assert (collapsed["mig"], collapsed["irs"], collapsed["beta_vae"]) == (0, 0, 0.5)


def test_a_continuous_factor_is_binned(rng):
    factors = np.c_[rng.random(400), rng.integers(2, size=400)]
    scores = score(factors, factors)
    assert scores["mig"] > 0.8
    assert scores["factor_vae"] > 0.98


def test_the_seed_fixes_the_scores(rng):
    codes, factors = rng.normal(size=(60, 2)), rng.integers(2, size=(60, 2))
    assert score(codes, factors) == score(codes, factors) != score(codes, factors, seed=1)


def test_minus_one_among_classes_is_counted_in_a_warning(rng):
    factors = np.tile([[-1], [0], [1]], (20, 1))
    with pytest.warns(UserWarning, match="holds -1 in 20 rows"):
        score(rng.normal(size=(60, 2)), factors)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"codes": np.ones(8)}, ValueError, "`codes` must be 2-D"),
        ({"codes": np.ones((2, 8))}, ValueError, "same number of rows"),
        ({"test_codes": np.ones((8, 3))}, ValueError, "same number of columns"),
        ({"codes": np.full((8, 2), np.nan)}, ValueError, "NaN or inf in 8 of 8 rows"),
        ({"factors": np.ones((8, 2))}, ValueError, "Column 0 of `factors` must take two"),
        ({"factors": {"a": np.ones(8)}}, TypeError, "column_stack"),
    ],
)
def test_bad_input(change, error, message):
    names = ("codes", "factors", "test_codes", "test_factors")
    with pytest.raises(error, match=message):
        disentanglement_scores(**dict.fromkeys(names, np.tile(np.eye(2), (4, 1))) | change)
