import warnings

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from cmikeras._core.linalg import fantope
from cmikeras.layers import INLP, RLACE

X, DIGIT = load_digits(return_X_y=True)
X = X / 16


def accuracy(matrix, concept):
    x = (X - X.mean(axis=0)) @ matrix
    return LogisticRegression(C=100, max_iter=2000, tol=1e-3).fit(x, concept).score(x, concept)


@pytest.mark.parametrize("make", [RLACE, INLP])
@pytest.mark.parametrize("rank", [1, 2, 5])
@pytest.mark.filterwarnings("ignore:R-LACE")
def test_the_matrix_is_an_orthogonal_projection_of_the_stated_rank(make, rank):
    eraser = make(rank)
    eraser.adapt(X, DIGIT % 3)
    matrix = np.asarray(eraser(np.eye(64)))
    np.testing.assert_allclose(matrix, eraser.matrix, atol=1e-6)
    np.testing.assert_allclose(matrix, matrix.T, atol=1e-5)
    np.testing.assert_allclose(matrix @ matrix, matrix, atol=1e-5)
    assert np.linalg.matrix_rank(matrix, tol=1e-3) == 64 - rank


@pytest.mark.parametrize(("concept", "rank"), [(DIGIT % 2, 1), (DIGIT % 3, 2), (DIGIT / 1, 1)])
def test_the_game_alone_finds_the_closed_form_equilibrium(concept, rank):
    played, closed = RLACE(rank, start="random", tolerance=1e-4), RLACE(rank)
    with warnings.catch_warnings(action="error"):
        played.adapt(X, concept)
        closed.adapt(X, concept)
    assert played.report.converged
    assert played.report.steps > closed.report.steps == 0
    np.testing.assert_allclose(played.matrix, closed.matrix, atol=0.02)


def test_with_too_low_a_rank_the_game_improves_on_its_start_and_says_so():
    start, played = RLACE(6, max_steps=0), RLACE(6, max_steps=150)
    for eraser in start, played:
        with pytest.warns(UserWarning, match="`rank` is too low: 6, .* takes 9"):
            eraser.adapt(X, DIGIT)
    basis = np.linalg.qr(np.random.default_rng(0).normal(size=(64, 6)))[0]
    scores = [
        accuracy(m, DIGIT) for m in (played.matrix, start.matrix, np.eye(64) - basis @ basis.T)
    ]
    assert scores[0] + 0.05 < scores[1] < scores[2] - 0.2
    assert played.report.score == pytest.approx(scores[0], abs=0.03)
    assert not played.report.converged


def test_too_few_steps_warn_and_a_raised_warning_changes_nothing():
    eraser = RLACE(start="random", max_steps=1)
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning, match="max_steps"):
        eraser.adapt(X, DIGIT % 2)
    assert eraser.report is None


def test_a_rare_class_is_not_mistaken_for_chance():
    rng = np.random.default_rng(0)
    concept = (rng.random(4000) < 0.03).astype(int)
    x = rng.normal(size=(4000, 6)) + 0.3 * concept[:, None]
    eraser = RLACE(start="random", max_steps=0)
    with pytest.warns(UserWarning, match="not converged"):
        eraser.adapt(x, concept)
    assert eraser.report.score == pytest.approx(eraser.report.chance, abs=1e-3)


def test_validation_data_is_what_the_report_scores():
    concept = DIGIT % 2
    eraser = INLP(1)
    eraser.adapt(X[:1200], concept[:1200], validation_data=(X[1200:], 1 - concept[1200:]))
    assert eraser.report.score < 0.25
    with pytest.raises(ValueError, match="no class that the adapted rows lack"):
        eraser.adapt(X, concept, validation_data=(X, DIGIT))


def test_the_seed_fixes_the_random_start():
    def matrix(seed):
        eraser = RLACE(start="random", max_steps=0, tolerance=1.0, seed=seed)
        eraser.adapt(X, DIGIT % 2)
        return eraser.matrix

    np.testing.assert_array_equal(matrix(1), matrix(1))
    assert np.abs(matrix(1) - matrix(2)).max() > 0.01


def test_spare_rank_is_spent_where_the_features_do_not_vary():
    erasers = RLACE(1), RLACE(3)  # Three pixels are always blank.
    for eraser in erasers:
        eraser.adapt(X, DIGIT % 2)
    np.testing.assert_allclose(erasers[0](X), erasers[1](X), atol=1e-4)


@pytest.mark.parametrize("rank", [9, 11])
def test_blank_pixels_get_no_faint_copy_of_the_concept(rank):
    eraser = RLACE(rank)
    eraser.adapt(X, DIGIT)
    probe = make_pipeline(StandardScaler(), LogisticRegression())
    erased = np.asarray(eraser(X))
    assert probe.fit(erased, DIGIT).score(erased, DIGIT) < 0.12


def test_inlp_removes_the_probes_weights_and_needs_more_directions():
    rng = np.random.default_rng(0)
    concept = rng.integers(2, size=4000)
    x = rng.normal(size=(4000, 6)) * np.arange(1, 7) + 2 * concept[:, None]
    one, five = INLP(1), INLP(5)
    one.adapt(x, concept)
    five.adapt(x, concept)
    weights = LogisticRegression(C=100).fit(x, concept).coef_[0]
    assert np.linalg.norm(one.matrix @ weights) < 0.02 * np.linalg.norm(weights)
    assert one.report.score > five.report.score + 0.05


@pytest.mark.parametrize("make", [RLACE, INLP])
def test_a_rank_of_the_full_width_is_refused(make):
    with pytest.raises(ValueError, match="below the width of the features, 64"):
        make(64).adapt(X, DIGIT)
    with pytest.raises(ValueError, match="at least 1"):
        make(0)


@pytest.mark.parametrize(
    ("values", "rank", "expected"),
    [
        ([3, 0.2, 0], 1, [1, 0, 0]),
        ([0.9, 0.5, -1], 1, [0.7, 0.3, 0]),
        ([5, 0, 0], 2, [1, 0.5, 0.5]),
    ],
)
def test_fantope_projection(values, rank, expected):
    np.testing.assert_allclose(fantope(np.array(values, float), rank), expected, atol=1e-12)
