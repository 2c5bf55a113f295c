import dataclasses

import keras
import numpy as np
import pytest

from cmikeras._core.methods import METHODS
from cmikeras._encoders.networks import mlp
from cmikeras.estimators import _programs as programs
from cmikeras.estimators import _training as training
from cmikeras.estimators._programs import Recipe
from cmikeras.models import SubspaceModel
from cmikeras.models._training.feeds import FullBatches
from cmikeras.penalties import CMI

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(230, 3)).astype("float32")
LABELS = {"a": (X[:, 0] > 0).astype("int32"), "b": (X[:, 0] + X[:, 1] > 0).astype("int32")}
SIZES = {"a": 2, "b": 2}
RECIPE = Recipe(40, 50, 2, 0.01, warmup_steps=5, ramp_steps=10, full_batches=True)
OTHER = Recipe(30, 50, 3, 0.003, penalty_weight=2, warmup_steps=9, ramp_steps=3, full_batches=True)


def encoder(seed):
    dropout = keras.layers.Dropout(0.2, seed=seed)
    return keras.Sequential([keras.Input((3,)), dropout, mlp((3,), 4, hidden=(), seed=seed)])


def train(recipe, seed, x=X, method="cmi+logits"):
    options = {"architecture": "test", "recipe": recipe, "seed": seed}
    return training.train(METHODS[method], lambda: encoder(seed), SIZES, x, LABELS, **options)


def learned(model):
    return np.concatenate([weight.numpy().ravel() for weight in model.trainable_weights])


def test_a_run_does_not_depend_on_those_before_it():
    programs._programs.clear()
    first = learned(model := train(RECIPE, 1))
    assert not np.allclose(learned(train(OTHER, 2)), first, atol=0.01)
    np.testing.assert_array_equal(learned(model), first)
    with pytest.raises(FloatingPointError):
        train(RECIPE, 3, np.full_like(X, 3e38))
    np.testing.assert_array_equal(learned(train(RECIPE, 1)), first)
    (program,) = programs._programs.values()
    assert len(program.model._memory.traced) == 1, "traced once"


def test_a_reused_model_learns_what_a_new_one_does_in_fit():
    train(RECIPE, 1)
    reused = learned(train(OTHER, 2))
    penalty = CMI(warmup_steps=9, ramp_steps=3)
    model = SubspaceModel(
        encoder(2), SIZES, penalty=penalty, penalty_weight=2, balance="logits", seed=2
    )
    model.compile(learning_rate=0.003, decay_steps=30)
    model.fit(FullBatches(X, LABELS, 50, seed=2, steps=10), epochs=3, verbose=0)
    np.testing.assert_allclose(reused, learned(model), atol=1e-5)


def test_constant_rates_are_state_too():
    slow, fast = (dataclasses.replace(RECIPE, constant_rates=[r] * 3) for r in (1e-6, 0.1))
    start = learned(SubspaceModel(encoder(0), SIZES, penalty=None, seed=0))
    assert np.abs(learned(train(fast, 0, method="base")) - start).max() > 0.5
    compiled = len(programs._programs)
    assert np.abs(learned(train(slow, 0, method="base")) - start).max() < 1e-3
    assert len(programs._programs) == compiled


@pytest.mark.parametrize("size", [7, 50, 300])
def test_full_batches_show_every_row_once_a_pass(size):
    feed = FullBatches(X, LABELS, size, seed=0, steps=100)
    rows = np.concatenate([feed.rows_at(step) for step in range(100)])
    np.testing.assert_array_equal(rows[3 * size : 90 * size], feed.rows_at(3, 87))
    passes = rows[: 3 * len(X)].reshape(3, -1)
    assert (np.sort(passes) == np.arange(len(X))).all()
    assert (passes[0] != passes[1]).any()
