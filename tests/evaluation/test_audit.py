import numpy as np
import pytest
from scipy.stats import kstest

from cmikeras.evaluation import audit


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def gaussian_case(rng, rows, correlation, *, dimensions=1, continuous=False):
    """Both subspaces follow the label, and their noises have the given correlation."""
    label = rng.normal(size=rows) if continuous else rng.choice(3, rows, p=[0.5, 0.3, 0.2])
    own, fresh = rng.normal(size=(2, rows, dimensions))
    other = correlation * own + np.sqrt(1 - correlation**2) * fresh
    return {"a": own + 2 * label[:, None], "b": other + label[:, None] ** 2}, {"a": label}


@pytest.mark.parametrize(
    ("correlation", "dimensions", "continuous"),
    [(0, 3, True), (0.5, 3, False), (0.5, 3, True), (0.9, 1, False)],
)
def test_the_estimate_is_within_a_twentieth_of_a_nat(rng, correlation, dimensions, continuous):
    case = gaussian_case(rng, 8000, correlation, dimensions=dimensions, continuous=continuous)
    result = audit(*case, permutations=39).loc["a"]
    assert result["nats"] == pytest.approx(-dimensions / 2 * np.log(1 - correlation**2), abs=0.05)
    if correlation:
        assert result["p_value"] == 1 / 40
        expected = correlation * np.sqrt(dimensions / 8000)
        assert result["standard_error"] == pytest.approx(expected, rel=0.15)


@pytest.mark.parametrize("continuous", [False, True])
def test_p_values_are_uniform_under_conditional_independence(rng, continuous):
    cases = (gaussian_case(rng, 100, 0, continuous=continuous) for _ in range(50))
    p = np.array(
        [audit(*case, permutations=39, seed=i).loc["a", "p_value"] for i, case in enumerate(cases)]
    )
    assert (p <= 0.05).sum() <= 8  # More happens once in 1,300 runs.
    assert kstest(p, "uniform").pvalue > 0.001


def test_dependence_without_correlation_is_found(rng):
    own = rng.normal(size=2000)
    subspaces = {"a": own, "b": own**2 + rng.normal(0, 0.5, 2000)}
    result = audit(subspaces, {"a": rng.integers(2, size=2000)}).loc["a"]
    assert result["nats"] > 0.4
    assert result["p_value"] == 0.005


def test_dependence_that_cancels_between_classes_is_found(rng):
    label, own = rng.integers(2, size=4000), rng.normal(size=4000)
    other = (2 * label - 1) * 0.8 * own + 0.6 * rng.normal(size=4000)
    result = audit({"a": own, "b": other}, {"a": label}, permutations=39)
    assert result.loc["a", "nats"] == pytest.approx(-np.log(0.6), abs=0.05)


def test_each_subspace_is_compared_with_all_the_others(rng):
    labels = {name: rng.integers(2, size=1000) for name in "zya"}
    z = {name: label + rng.normal(size=1000) for name, label in labels.items()}
    z["a"] = z["a"] + 2 * z["z"]
    nats = audit(z, labels, permutations=19)["nats"]
    assert list(nats.index) == ["z", "y", "a"]
    assert min(nats["z"], nats["a"]) > 0.5
    assert nats["y"] < 0.02


@pytest.mark.parametrize("continuous", [False, True])
def test_rows_without_a_label_are_counted_and_do_not_matter(rng, continuous):
    subspaces, labels = gaussian_case(rng, 300, 0.5, continuous=continuous)
    kept = audit({name: z[100:] for name, z in subspaces.items()}, {"a": labels["a"][100:]})
    labels["a"][:100] = np.nan if continuous else -1
    assert audit(subspaces, labels).equals(kept.assign(missing=100))


def test_a_class_too_rare_to_shuffle_is_counted(rng):
    subspaces, labels = gaussian_case(rng, 100, 0)
    labels["a"][:7] = [5, 5, 5, 9, 9, 9, 9]
    assert audit(subspaces, labels).loc["a", ["rows", "rare"]].tolist() == [97, 3]


def test_attributes_override_the_dtype(rng):
    subspaces, labels = gaussian_case(rng, 100, 0)
    floats = {"a": np.r_[-np.ones(10), labels["a"][10:]]}
    assert audit(subspaces, floats, attributes={"a": 3}).loc["a", "missing"] == 10
    assert audit(subspaces, {"a": np.arange(100)}, attributes={"a": "continuous"})["rows"].item()


@pytest.mark.parametrize("slope", [0, 1])
def test_a_subspace_that_its_label_determines_depends_on_nothing(rng, slope):
    subspaces, labels = gaussian_case(rng, 100, 0.9)
    result = audit(subspaces | {"a": slope * labels["a"]}, labels).loc["a"]
    assert result["nats"] == pytest.approx(0, abs=1e-9)
    assert result["p_value"] == 1


def test_more_dimensions_than_rows_raise_no_false_alarm(rng):
    result = audit(*gaussian_case(rng, 100, 0, dimensions=80)).loc["a"]
    assert result["nats"] < 0.3
    assert result["p_value"] > 0.005


@pytest.mark.parametrize(
    ("subspaces", "labels", "error", "message"),
    [
        (np.ones((50, 2)), None, TypeError, "model.encode"),
        ({"a": np.ones(50)}, None, ValueError, "two or more"),
        ({"a": np.ones(50), "b": np.ones(49)}, None, ValueError, "same rows"),
        ({"a": np.ones(50), "b": np.full(50, np.nan)}, None, ValueError, "must be finite"),
        (None, {"c": np.ones(50, int)}, ValueError, "named after the subspaces"),
        (None, {"a": np.ones(49, int)}, ValueError, "same length"),
        (None, {"a": np.tile([-1, 1], 25)}, ValueError, "Recode"),
        (None, {"a": np.arange(50)}, ValueError, "at least 40 rows"),
    ],
)
def test_bad_input(subspaces, labels, error, message):
    subspaces = dict.fromkeys("ab", np.ones(50)) if subspaces is None else subspaces
    with pytest.raises(error, match=message):
        audit(subspaces, labels or {"a": np.zeros(50, int)})
