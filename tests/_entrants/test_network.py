import numpy as np
import pytest

from cmikeras._data.loading import load_task
from cmikeras._data.scoring import score
from cmikeras._encoders.choice import make_encoder
from cmikeras._entrants.checkpoint import Checkpoint
from cmikeras._entrants.entry import choose_entrants
from cmikeras._entrants.setup import make_setup
from cmikeras._serving.classifier import Classifier


@pytest.fixture(scope="module")
def task(draw_table):
    table = draw_table(6000)
    labels = table[["ripe", "colour"]]
    return load_task(table[["hue", "grams"]].to_numpy(), labels, target="ripe", nuisance="colour")


def fit(task, method, steps, seed=0):
    setup = make_setup(task, make_encoder("mlp", task), steps, learning_rate=0.01)
    return choose_entrants(task, setup, [method])[0][method].fit(task, seed)


def test_a_fit_keeps_its_weights_through_the_next(task):
    x = task.inputs.x[:50]
    first = fit(task, "base", 20)
    before = first.outputs(x)["ripe"]
    assert not np.allclose(fit(task, "base", 20, seed=1).outputs(x)["ripe"], before)
    np.testing.assert_array_equal(first.outputs(x)["ripe"], before)


def test_no_checkpoint_predates_the_penalty_even_in_a_short_run(task, monkeypatch):
    seen = []

    def earlier_is_better(checkpoint, model):
        seen.append((checkpoint, model.warmed_up))
        return -len(seen)

    monkeypatch.setattr(Checkpoint, "_score", earlier_is_better)
    fit(task, "cmi", 20)
    warm = [warmed_up for _, warmed_up in seen]
    assert warm == [False] * 3 + [True] * 7
    assert seen[0][0].best_epoch == 3


def test_dfr_keeps_the_checkpoint_whose_refit_is_best(task, monkeypatch):
    scores, refit = [], Classifier.refitted
    x = task.rows(task.measured("validation"))[0]

    def worst(classifier):
        return score(task, "validation", [classifier.outputs(x)]).worst().value

    def watched(*arguments):
        scores.append(worst(found := refit(*arguments)))
        return found

    monkeypatch.setattr(Classifier, "refitted", watched)
    classifier = fit(task, "dfr", 100)
    assert len(set(scores)) > 2
    assert worst(classifier) == max(scores) > 0.7
    assert np.linalg.matrix_rank(classifier.trunk(x[np.arange(500)])) > 10, "wider than the latent"
