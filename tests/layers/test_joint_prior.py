import keras
import numpy as np
import pytest
from scipy.special import softmax

from cmikeras.layers import JointPrior

SIZES = {"b": 2, "a": 3}  # Not in sorted order, as Keras would put them.
TRAINING = np.array([[0.4, 0.05, 0.05], [0.05, 0.05, 0.4]])
SHIFTED = np.array([[0.05, 0.15, 0.3], [0.3, 0.15, 0.05]])


def draw(prior, rows, seed):
    """Exact log likelihoods, and the labels."""
    random = np.random.default_rng(seed)
    classes = np.unravel_index(random.choice(6, rows, p=prior.ravel()), prior.shape)
    labels = dict(zip(SIZES, classes, strict=True))
    seen = {n: 1.5 * np.eye(k)[labels[n]] + random.normal(size=(rows, k)) for n, k in SIZES.items()}
    return {name: 1.5 * x.astype("float32") for name, x in seen.items()}, labels


def distorted(logits):
    """Overconfident, biased, and with one attribute leaking into the other."""
    return {"b": 4 * logits["b"] + [2, 0] + 2 * logits["a"][:, ::2], "a": logits["a"] / 2 + 7}


def arrays(outputs):
    return keras.tree.map_structure(keras.ops.convert_to_numpy, outputs)


@pytest.fixture
def layer():
    made, (logits, labels) = JointPrior(SIZES), draw(TRAINING, 6000, 0)
    made.calibrate(distorted(logits), labels)
    return made


def test_the_output_is_bayes_rule_under_the_prior_that_was_set():
    layer, logits = JointPrior({**SIZES, "c": "continuous"}), draw(TRAINING, 5, 0)[0]
    logits["c"] = np.arange(5, dtype="float32")
    np.testing.assert_allclose(np.exp(arrays(layer(logits))["a"]), softmax(logits["a"], 1), 1e-5)
    layer.prior = counts = [[8, 0, 1], [1, 2, 8]]
    table = counts * np.exp(logits["b"][:, :, None] + logits["a"][:, None])
    table /= table.sum(axis=(1, 2), keepdims=True)
    found = arrays(layer(logits))
    np.testing.assert_allclose(np.exp(found["b"]), table.sum(axis=2), rtol=1e-5)
    np.testing.assert_allclose(np.exp(found["a"]), table.sum(axis=1), rtol=1e-5)
    assert found["c"].tolist() == [0, 1, 2, 3, 4]


def test_calibration_recovers_the_likelihood_and_leaves_the_prior_even(layer):
    logits = draw(SHIFTED, 500, 1)[0]
    for name, found in arrays(layer(distorted(logits))).items():
        assert np.abs(np.exp(found) - softmax(logits[name], axis=1)).mean() < 0.02
    np.testing.assert_allclose(layer.prior, 1 / 6)


def test_adapting_finds_a_new_mix_only_after_calibration(layer):
    logits, labels = draw(SHIFTED, 4000, 1)
    logits, raw = distorted(logits), JointPrior(SIZES)
    with pytest.warns(UserWarning, match="not calibrated"):
        raw.adapt(logits)
    assert np.abs(raw.prior - SHIFTED).max() > 0.1
    before = np.mean(arrays(layer(logits))["a"].argmax(axis=1) == labels["a"])
    layer.adapt(logits)
    assert np.abs(layer.prior - SHIFTED).max() < 0.03
    assert np.mean(arrays(layer(logits))["a"].argmax(axis=1) == labels["a"]) > before + 0.01


def test_a_group_without_rows_is_refused_unless_it_is_impossible():
    prior = SHIFTED * [[0, 1, 1], [1, 1, 1]] / 0.95
    layer, (logits, labels) = JointPrior(SIZES), draw(prior, 2000, 0)
    with pytest.raises(ValueError, match=r"none for 1 of the groups, such as \{'b': 0, 'a': 0\}"):
        layer.calibrate(logits, labels)
    layer.calibrate(logits, labels, allow_unseen=True)
    layer.adapt(logits)
    assert layer.prior[0, 0] == 0 and np.abs(layer.prior - prior).max() < 0.03


def test_one_logit_stands_for_two_classes():
    layer, logits = JointPrior(SIZES), draw(TRAINING, 4, 0)[0]
    layer.prior = TRAINING
    margin = np.diff(logits["b"])
    for single in (margin, margin[:, 0]):
        found = arrays(layer({**logits, "b": single}))["a"]
        np.testing.assert_allclose(found, arrays(layer(logits))["a"], atol=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: {name: each[:29] for name, each in x.items()}, "at least 30 rows"),
        (lambda x: {"b": x["b"]}, r"must have the keys \['a'\]"),
        (lambda x: {**x, "a": x["b"]}, r"shape \(rows, 3\)"),
        (lambda x: {**x, "a": x["a"][1:]}, "same number of rows"),
        (lambda x: {**x, "a": x["a"] * np.nan}, "finite"),
        (lambda x: {**x, "a": softmax(x["a"], axis=1)}, "Received: probabilities"),
    ],
)
def test_unusable_logits_leave_the_prior_alone(change, message):
    layer = JointPrior(SIZES)
    with pytest.raises(ValueError, match=message):
        layer.adapt(change(draw(SHIFTED, 100, 0)[0]))
    np.testing.assert_allclose(layer.prior, 1 / 6)


@pytest.mark.parametrize("prior", [TRAINING.T, -TRAINING, 0 * TRAINING, np.nan * TRAINING])
def test_an_unusable_prior_is_refused(prior):
    with pytest.raises(ValueError, match="`prior` must"):
        JointPrior(SIZES).prior = prior


def test_it_is_saved_and_exported_within_a_model(layer, tmp_path):
    layer.prior = SHIFTED
    logits = arrays(keras.tree.map_structure(np.float32, distorted(draw(SHIFTED, 40, 1)[0])))
    inputs = {name: keras.Input((size,), name=name) for name, size in SIZES.items()}
    model, expected = keras.Model(inputs, layer(inputs)), arrays(layer(logits))
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(loaded.predict(logits, verbose=0)["a"], expected["a"], atol=1e-5)
    np.testing.assert_allclose(loaded.layers[-1].prior, SHIFTED, rtol=1e-6)
    loaded.layers[-1].adapt(logits)  # It would warn, had it lost its calibration.
    changed = loaded.predict(logits, verbose=0)["a"]
    assert np.abs(changed - expected["a"]).max() > 0.01, "a compiled model follows the prior"

    tf = pytest.importorskip("tensorflow")
    model.export(tmp_path / "served", verbose=False)
    served = tf.saved_model.load(tmp_path / "served")
    np.testing.assert_allclose(served.serve(logits)["a"], expected["a"], atol=1e-5)


def test_the_first_files_of_the_joint_model_and_the_layer_still_load(fixtures):
    model, prior = (
        keras.saving.load_model(fixtures / f"joint_{name}.keras") for name in ("model", "prior")
    )
    expected = np.load(fixtures / "joint.npz")
    logits = model.predict(expected["x"])
    np.testing.assert_allclose(model.prior, expected["prior"], atol=1e-6)
    np.testing.assert_allclose(logits["a"], expected["logits"], atol=1e-5)
    np.testing.assert_allclose(prior(logits)["a"], expected["adapted"], atol=1e-4)


def test_one_row_alone_gets_what_it_gets_in_a_batch():
    random, sizes = np.random.default_rng(0), {"a": 2, "b": 2, "c": 4}
    logits = {name: random.normal(size=(3, size)) for name, size in sizes.items()}
    layer = JointPrior(sizes)
    layer.prior = random.random((2, 2, 4))
    alone = layer({name: each[:1] for name, each in logits.items()})
    np.testing.assert_allclose(alone["b"], layer(logits)["b"][:1], atol=1e-6)
