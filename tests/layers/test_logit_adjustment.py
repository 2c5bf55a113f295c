import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import special

from cmikeras.layers import LogitAdjustment

LOSS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def draw(rows, agreement=0.95, labelled=1.0, seed=0):
    """A noisy feature of the class, and a clear one of the nuisance."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=rows)
    a = np.where(rng.random(rows) < agreement, y, 1 - y)
    x = 2 * np.c_[y, a] - 1 + rng.normal(0, [1.0, 0.2], (rows, 2))
    return x.astype("float32"), {"y": y, "a": np.where(rng.random(rows) < labelled, a, -1)}


def priors(layer, labels, classes=2):
    zeros = np.zeros((len(labels["y"]), classes), "float32")
    return special.softmax(layer(zeros, labels, training=True), axis=1)


@pytest.mark.parametrize("labelled", [1.0, 0.1])
def test_with_its_defaults_a_stock_model_stops_leaning(labelled):
    keras.utils.set_random_seed(0)
    x, given = keras.Input((2,)), {name: keras.Input(()) for name in "ya"}
    logits = keras.layers.Dense(2)(keras.layers.Dense(16, "relu")(x))
    model = keras.Model((x, given), LogitAdjustment({"y": 2}, nuisances={"a": 2})(logits, given))
    model.compile("adam", LOSS, jit_compile=True, steps_per_execution=100)
    rows, labels = draw(150_000, labelled=labelled)
    history = model.fit((rows, labels), labels["y"], 100, shuffle=False, verbose=0)
    rows, labels = draw(5000, agreement=0.0, seed=1)
    guessed = np.argmax(keras.Model(x, logits)(rows), axis=1)
    # The best without the nuisance is 0.84. The best with it scores 0.32 here.
    assert np.mean(guessed == labels["y"]) > 0.75
    assert list(history.history) == ["loss"]


def test_it_counts_over_batches_and_sees_what_only_two_nuisances_together_show():
    rng = np.random.default_rng(0)
    layer = LogitAdjustment({"y": 2}, nuisances={"a": 2, "b": 2})
    for rows in 4000, 8:
        a, b = rng.integers(2, size=(2, rows))
        y = a ^ b ^ (rng.random(rows) < 0.2)
        found = priors(layer, {"y": y, "a": a, "b": b, "unused": a})
    np.testing.assert_allclose(found[np.arange(8), a ^ b], 0.8, atol=0.03)


def test_a_numeric_nuisance_may_have_any_unit_and_skew():
    rng = np.random.default_rng(0)
    rank = rng.random(8000)
    y = (rng.random(8000) < 0.1 + 0.8 * rank).astype(int)
    for values in rank, 1e9 + 1e8 * rank, 1e-6 * rank**6:
        layer = LogitAdjustment({"y": 2}, nuisances={"a": "continuous"})
        found = priors(layer, {"y": y, "a": values})[:, 1]
        assert np.abs(found - (0.1 + 0.8 * rank)).mean() < 0.025


def test_groups_and_classes_that_never_occur_get_a_low_but_bounded_prior():
    layer, a = LogitAdjustment({"y": 3}, nuisances={"a": 4}), np.arange(20_000) % 2
    found = priors(layer, {"y": a, "a": a}, 3)
    np.testing.assert_allclose(found[0], [1, 1e-3 / 3, 1e-3 / 3], rtol=0.01)
    unseen = priors(layer, {"y": np.array([-1]), "a": np.array([3])}, 3)
    np.testing.assert_allclose(unseen, 1 / 3, rtol=1e-5)


def test_one_logit_is_adjusted_as_two_and_each_target_has_its_own_prior():
    x, labels = draw(2000)
    labels["z"] = 1 - labels["y"]
    layer = LogitAdjustment({"z": 2, "y": 2}, nuisances={"a": 2})
    logits = {"y": x, "z": x[:, :1], "other": x[:, 0]}
    found = layer(logits, labels, training=True)
    shift = np.diff(found["y"] - x)
    np.testing.assert_allclose(shift[:, 0], np.log(19) * (2 * labels["a"] - 1), atol=0.4)
    np.testing.assert_allclose(found["z"] - x[:, :1], -shift, atol=1e-5)
    np.testing.assert_array_equal(found["other"], x[:, 0])


def test_rows_whose_nuisance_cannot_be_told_count_less_and_only_gaps_move_the_mean_logit():
    def gradients(labels):
        layer, logits = LogitAdjustment({"y": 2}, nuisances={"a": 2}), tf.zeros((2000, 2))
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(logits)
            output = layer(logits, labels, training=True)
        return tape.gradient(output, logits).numpy(), tape.gradient(layer.losses, logits).numpy()

    through, pull = gradients(draw(2000)[1])
    assert (through == 1).all() and not pull.any()
    labels = draw(2000, labelled=0.5)[1]
    through, pull = gradients(labels)
    missing = labels["a"] < 0
    assert (through[~missing] == 1).all() and not pull[missing].any()
    np.testing.assert_allclose(through[missing], 2 * np.sqrt(0.95 * 0.05), atol=0.06)
    np.testing.assert_array_equal(np.sign(pull[~missing, 0]), 1 - 2 * labels["a"][~missing])


def test_a_row_that_lacks_one_nuisance_keeps_the_other():
    labels = draw(4000)[1]
    labels["b"] = np.where(np.arange(4000) % 2, np.random.default_rng(1).random(4000), np.nan)
    found = priors(LogitAdjustment({"y": 2}, nuisances={"a": 2, "b": "continuous"}), labels)
    np.testing.assert_allclose(found[np.arange(4000), labels["a"]][::2], 0.95, atol=0.03)


@pytest.mark.parametrize(
    ("targets", "nuisances", "message"),
    [
        ({"y": "continuous"}, {"a": 2}, "numeric target, use `CMIPenalty"),
        ({"y": 2}, {"y": 2}, "in both"),
        ({"y": 2}, None, "`nuisances` must name at least one"),
        ({"y": 2}, {"a": 1}, r"`nuisances\['a'\]` must be a class count"),
        ({"y": 2}, {"a": 1000, "b": "continuous"}, "at most 4096 combinations"),
    ],
)
def test_bad_roles_are_explained(targets, nuisances, message):
    with pytest.raises(ValueError, match=message):
        LogitAdjustment(targets, nuisances=nuisances)


def test_bad_logits_are_explained():
    x, labels = draw(4)
    layer = LogitAdjustment({"y": 2}, nuisances={"a": 2})
    with pytest.raises(ValueError, match=r"shape \(rows, 2\)"):
        layer(np.ones((4, 3)), labels, training=True)
    with pytest.raises(ValueError, match=r"dict with the keys \['y'\]"):
        layer({"z": x}, labels, training=True)
    for source in keras.Input((2,)), x:
        with pytest.raises(ValueError, match="must not pass through a softmax"):
            layer(keras.layers.Dense(2, "softmax")(source), labels, training=True)


def test_each_label_of_a_multi_label_target_is_adjusted_as_a_target_of_its_own():
    x, labels = draw(2000, labelled=0.8)
    labels["z"] = np.where(np.arange(2000) % 5, x[:, 0] > 1, -1)
    both = {"findings": np.c_[labels["y"], labels["z"]], "a": labels["a"]}
    layer = LogitAdjustment({"findings": 2}, nuisances={"a": 2}, multi_label=True)
    layer = LogitAdjustment.from_config(layer.get_config())
    apart = LogitAdjustment({"y": 2, "z": 2}, nuisances={"a": 2})
    x = tf.constant(x)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        found = layer(x, both, training=True)
        expected = apart({"y": x[:, 0], "z": x[:, 1]}, labels, training=True)
        expected = tf.stack([expected["y"], expected["z"]], axis=1)
    gaps = labels["a"] < 0
    np.testing.assert_allclose(found[~gaps], expected[~gaps], atol=1e-4)
    overall = [np.mean(label[label >= 0]) for label in both["findings"][~gaps].T]
    assert np.abs(special.expit((found - x)[gaps]) - overall).max() < 0.01
    np.testing.assert_allclose(tape.gradient(found, x), tape.gradient(expected, x), atol=1e-3)
    assert np.abs(found - x).max() > 2


def test_multi_label_targets_must_be_declared_and_hold_labels():
    x, labels = draw(8)
    hot = {"y": np.eye(2)[labels["y"]], "a": labels["a"]}
    with pytest.raises(ValueError, match="multi_label=True"):
        LogitAdjustment({"y": 2}, nuisances={"a": 2})(x, hot, training=True)
    layer = LogitAdjustment({"y": 2}, nuisances={"a": 2}, multi_label=True)
    with pytest.raises(ValueError, match=r"shape \(rows, 2\)"):
        layer(x, labels, training=True)
    with pytest.raises(ValueError, match="must be classes of"):
        layer(x, {**hot, "y": 2 * hot["y"]}, training=True)
