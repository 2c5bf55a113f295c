import keras
import numpy as np
import pytest

from cmikeras._core.methods import METHODS
from cmikeras._inputs.encoders import make_encoder
from cmikeras._inputs.loading import load_task
from cmikeras._methods import run
from cmikeras._methods.classifier import Classifier, guesses
from cmikeras._methods.contest import make_recipe
from cmikeras._methods.scoring import score


@pytest.fixture(scope="module")
def task(draw_table):
    table = draw_table(6000)
    labels = table[["ripe", "colour"]]
    return load_task(table[["hue", "grams"]].to_numpy(), labels, target="ripe", nuisance="colour")


def fit(task, method, steps):
    encoder = make_encoder("mlp", task)
    recipe = make_recipe(task, encoder, steps, learning_rate=0.01)
    return run.fit_classifier(task, encoder, METHODS[method], recipe, 0, keras.callbacks.Callback())


def test_no_checkpoint_predates_the_penalty_even_in_a_short_run(task, monkeypatch):
    seen = []

    def earlier_is_better(checkpoint, model):
        seen.append((checkpoint, model.warmed_up))
        return -len(seen)

    monkeypatch.setattr(run._Checkpoint, "_score", earlier_is_better)
    fit(task, "cmi", 20)
    warm = [warmed_up for _, warmed_up in seen]
    assert warm == [False] * 3 + [True] * 7
    assert seen[0][0].best_epoch == 3


def test_dfr_keeps_the_checkpoint_whose_refit_is_best(task, monkeypatch):
    scores, refit = [], Classifier.refitted
    x = task.rows(task.measured("validation"))[0]

    def worst(classifier):
        return score(task, "validation", [guesses(classifier.logits(x))]).worst().value

    def watched(*arguments):
        scores.append(worst(found := refit(*arguments)))
        return found

    monkeypatch.setattr(Classifier, "refitted", watched)
    classifier = fit(task, "dfr", 100)
    assert len(set(scores)) > 2
    assert worst(classifier) == max(scores) > 0.7
    assert np.linalg.matrix_rank(classifier.trunk(x[np.arange(500)])) > 10, "wider than the latent"
