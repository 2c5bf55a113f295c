import numpy as np
import pytest

from cmikeras.evaluation import probe_table


def draw(seed, rows=600):
    """`b` agrees with `a` in four rows of five. `clean` holds `a`; `ring` hides `b` in a radius."""
    rng = np.random.default_rng(seed)
    a = rng.integers(2, size=rows)
    b = np.where(rng.random(rows) < 0.8, a, 1 - a)
    angle = rng.uniform(0, 2 * np.pi, rows)
    ring = (1 + 2 * b[:, None]) * np.stack([np.cos(angle), np.sin(angle)], axis=1)
    return {"clean": a[:, None] + 0.1 * rng.normal(size=(rows, 2)), "ring": ring}, {"a": a, "b": b}


@pytest.fixture(scope="module")
def table():
    table = probe_table(*draw(0), *draw(1))
    return table.set_index(["subspace", "attribute", "within", "probe"])


def test_only_the_nonlinear_probe_reads_a_radius(table):
    assert len(table) == 16
    assert table.score["ring", "b", "overall", "nonlinear"] > 0.97
    assert table.score["ring", "b", "overall", "linear"] < 0.7


def test_probing_within_a_label_tells_correlation_from_leakage(table):
    gain = table.score - table.chance
    assert gain["clean", "b", "overall", "linear"] > 0.2
    assert abs(gain["clean", "b", "a", "linear"]) < 0.02
    assert gain["ring", "b", "a", "nonlinear"] > 0.15


def test_scores_come_from_the_held_out_rows():
    codes, labels = draw(0)
    flipped = {name: 1 - column for name, column in labels.items()}
    assert probe_table(codes, labels, codes, flipped, probes="linear").score[0] < 0.01


def test_thin_directions_values_missing_labels_and_constant_codes():
    rng = np.random.default_rng(0)
    wide, value = rng.normal(size=(2, 400))
    codes = {"thin": np.stack([wide, wide + 1e-3 * value], axis=1), "dead": np.zeros((400, 2))}
    labels = {"value": np.where(np.arange(400) < 100, np.nan, 50 + value)}
    table = probe_table(codes, labels, codes, labels)
    assert table.rows.tolist() == [300] * 4
    np.testing.assert_allclose(table.score, [1, 1, 0, 0], atol=0.03)


@pytest.mark.parametrize(
    ("position", "value", "error", "message"),
    [
        (0, np.zeros((600, 2)), TypeError, "must be a dict"),
        (0, {"clean": np.full((600, 2), np.nan)}, ValueError, "finite"),
        (2, {"clean": np.zeros((600, 2))}, ValueError, "subspaces and widths"),
        (1, {"a": np.zeros(5, int)}, ValueError, "same length"),
        (3, {"a": np.zeros(600, int)}, ValueError, "absent"),
        (3, dict.fromkeys("ab", np.full(600, -1)), ValueError, "labelled rows"),
    ],
)
def test_bad_input(position, value, error, message):
    arguments = [*draw(0), *draw(1)]
    arguments[position] = value
    with pytest.raises(error, match=message):
        probe_table(*arguments)
