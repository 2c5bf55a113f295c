import keras
import numpy as np
import pytest
from scipy.special import logsumexp

from cmikeras import datasets
from cmikeras.evaluation import shift_report
from cmikeras.models import SubspaceModel
from cmikeras.models._balance import JointBalance
from cmikeras.penalties import CMI


def test_the_loss_is_the_likelihood_of_the_labels_that_a_row_has():
    sizes, random = {"c": 2, "a": 3, "b": 2}, np.random.default_rng(0)
    logits = {name: random.normal(size=(40, k)).astype("float32") for name, k in sizes.items()}
    labels = {name: random.integers(-1, k, 40, "int32") for name, k in sizes.items()}
    joint = JointBalance(sizes)
    joint.counts.assign(random.uniform(0, 50, 12))
    shifts = joint.shifts(labels, logits)[0]
    for row in range(40):
        c, a, b = (each[row] for each in logits.values())
        table = np.log(joint.prior) + c[:, None, None] + a[:, None] + b
        known = tuple(slice(None) if y[row] < 0 else y[row] for y in labels.values())
        shifted = {name: logits[name][row] + np.asarray(shifts[name])[row] for name in sizes}
        found = sum(
            shifted[n][y[row]] - logsumexp(shifted[n]) for n, y in labels.items() if y[row] >= 0
        )
        assert found == pytest.approx(logsumexp(table[known]) - logsumexp(table), abs=1e-4)


def test_the_order_of_the_attributes_does_not_change_the_step(task):
    x, labels = task
    labels = datasets.hide_labels(labels, 0.6, seed=0)
    labels["a"][:30] = -1
    gradients = []
    for sizes in ({"b": 2, "a": 3}, {"a": 3, "b": 2}):
        encoder = keras.Sequential([keras.Input((3,)), keras.layers.Dense(6)])
        encoder.set_weights([np.tile(np.eye(3), 2), np.zeros(6)])
        model = SubspaceModel(encoder, sizes, penalty=None, balance="joint")
        heads = dict(zip(sizes, model.heads, strict=True))
        for name, head in heads.items():
            head.set_weights([np.eye(3, sizes[name]), np.zeros(sizes[name])])
        model.compile(
            keras.optimizers.SGD(0.0), head_optimizer=keras.optimizers.SGD(1.0), run_eagerly=True
        )
        for _ in range(3):
            model.train_on_batch(x, labels)
        gradients.append(heads["a"].get_weights()[0])
    np.testing.assert_allclose(*gradients, atol=1e-5)
    assert np.abs(gradients[0] - np.eye(3)).max() > 0.05


def test_a_twentieth_of_one_label_gives_the_prior_and_logits_without_it():
    x, labels = datasets.take(datasets.toy_task(0.8, batch_size=8000, seed=0), 16_000)
    labels["s1"][800:] = -1
    dense = keras.layers.Dense(4, kernel_initializer=keras.initializers.GlorotUniform(0))
    encoder = keras.Sequential([keras.Input((2,)), dense])
    model = SubspaceModel(encoder, {"s1": 2, "s2": 2}, penalty=None, balance="joint", seed=0)
    model.compile(learning_rate=0.01, decay_steps=1500)
    model.fit(x, labels, 400, steps_per_epoch=1500, verbose=0)
    np.testing.assert_allclose(model.prior, [[0.45, 0.05], [0.05, 0.45]], atol=0.025)
    x, labels = datasets.take(datasets.toy_task(0, batch_size=8000, seed=1), 8000)
    assert shift_report(labels, model.predict(x)).accuracy_at(-0.8) > 0.841 - 0.04


def test_a_saved_model_trains_on_as_if_it_had_never_stopped(task, classifier, tmp_path):
    x, labels = task
    labels = {**datasets.hide_labels(labels, 0.6, seed=0), "c": x[:, 2]}
    options = {"balance": "joint", "head_steps": 1, "subspace_dims": [1, 2, 1]}
    model = classifier(attributes={"b": 2, "c": "continuous", "a": 3}, model=options)
    model.fit(x, labels, 24, verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    for each in (model, loaded):
        each.fit(x, labels, 24, verbose=0)
    assert model.prior.shape == (2, 3) and np.ptp(model.prior) > 0.02
    for ours, theirs in zip(model.get_weights(), loaded.get_weights(), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_it_warns_when_nothing_identifies_the_prior(task, classifier):
    x, labels = task
    apart = datasets.hide_labels(labels, exclusive=True, seed=0)
    with pytest.warns(UserWarning, match="both 'b' and 'a', so the labels cannot identify"):
        classifier(model={"balance": "joint"}).fit(x, apart, epochs=0, verbose=0)
    helped = classifier(model={"balance": "joint", "penalty": CMI(warmup_steps=0)})
    helped.fit(x, apart, epochs=0, verbose=0)
