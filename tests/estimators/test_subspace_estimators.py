"""The Keras methods as estimators."""

import numpy as np
import pytest
from sklearn.base import clone

from cmikeras.estimators import SubspaceClassifier
from cmikeras.estimators._network import Network
from cmikeras.estimators._steps import Checkpoint


@pytest.fixture(scope="module")
def fruit(draw_table):
    table = draw_table(6000)
    return table[["hue", "grams"]].to_numpy(), table.ripe, table.colour


def fit(fruit, steps, **options):
    options = {"penalty": None, "seeds": 1, "learning_rate": 0.01} | options
    return clone(SubspaceClassifier(steps=steps, **options)).fit(*fruit[:2], nuisance=fruit[2])


def worst_group(model, fruit):
    return (model.predict(fruit[0]) == fruit[1]).groupby([fruit[1], fruit[2]]).mean().min()


def test_a_fit_keeps_its_weights_through_the_next(fruit):
    x = fruit[0][:50]
    first = fit(fruit, 20)
    before = first.predict_proba(x)
    assert not np.allclose(fit(fruit, 20, random_state=1).predict_proba(x), before)
    np.testing.assert_array_equal(first.predict_proba(x), before)


@pytest.mark.parametrize(
    "method",
    [
        {"penalty": "cmi"},
        *({"balance": each} for each in ("weights", "logits", "dro", "dfr", "joint")),
    ],
    ids=str,
)
def test_every_method_is_solved_on_a_linear_encoder(fruit, method):
    assert worst_group(fit(fruit, None, encoder="linear"), fruit) < 0.68
    assert worst_group(fit(fruit, None, encoder="linear", **method), fruit) > 0.78


def test_no_checkpoint_predates_the_penalty_even_in_a_short_run(fruit, monkeypatch):
    seen = []

    def earlier_is_better(checkpoint, model):
        seen.append((checkpoint, model.warmed_up))
        return -len(seen)

    monkeypatch.setattr(Checkpoint, "_score", earlier_is_better)
    fit(fruit, 20, penalty="cmi")
    assert [warmed_up for _, warmed_up in seen] == [False] * 3 + [True] * 7
    assert seen[0][0].best_epoch == 3


def test_dfr_refits_every_checkpoint_on_the_few_rows_that_have_a_nuisance(fruit, monkeypatch):
    refitted, refit = [], Network.refitted
    monkeypatch.setattr(Network, "refitted", lambda *a: refitted.append(len(a[1])) or refit(*a))
    few = fruit[2].where(fruit[2].index < 750)
    model = fit((*fruit[:2], few), 100, balance="dfr")
    assert refitted == [pytest.approx(600, abs=2)] * 11
    assert worst_group(model, fruit) > 0.7
    assert np.linalg.matrix_rank(model.network_.trunk(fruit[0][:500])) > 10, "wider than the latent"
