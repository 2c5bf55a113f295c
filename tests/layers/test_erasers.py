"""What the three erasers promise alike."""

import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf
from sklearn.linear_model import LinearRegression, LogisticRegression

from cmikeras.layers import INLP, LEACE, RLACE

ERASERS = {"leace": LEACE, "rlace": lambda: RLACE(2), "inlp": lambda: INLP(2)}
every_eraser = pytest.mark.parametrize("make", ERASERS.values(), ids=ERASERS)
exact_erasers = pytest.mark.parametrize("make", [LEACE, lambda: RLACE(2)], ids=["leace", "rlace"])


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    concept = rng.integers(3, size=3000)
    x = rng.normal(size=(3000, 8)) @ rng.normal(size=(8, 8)) + 3 * rng.normal(size=(3, 8))[concept]
    return (x + 5).astype("float32"), concept


def adapted(make, *args, **kwargs):
    eraser = make()
    eraser.adapt(*args, **kwargs)
    return eraser


def accuracy(x, labels):
    x = np.asarray(x, "float64")
    return LogisticRegression(max_iter=500).fit(x - x.mean(0), labels).score(x - x.mean(0), labels)


def spread_of_means(x, concept):
    x = np.asarray(x, "float64")
    return np.ptp([x[concept == c].mean(axis=0) for c in np.unique(concept)], axis=0).max()


@every_eraser
def test_identity_until_adapted(make, data):
    np.testing.assert_array_equal(make()(data[0]), data[0])


@exact_erasers
def test_a_fresh_probe_falls_to_chance(make, data):
    x, concept = data
    assert accuracy(x, concept) > 0.9
    erased = adapted(make, x, concept)(x)
    assert accuracy(erased, concept) < np.bincount(concept).max() / len(x) + 0.02


@exact_erasers
def test_continuous_concepts_are_erased(make, data):
    x = data[0]
    concept = 1e3 + x[:, :2] + np.random.default_rng(1).normal(size=(len(x), 2))
    assert LinearRegression().fit(x, concept).score(x, concept) > 0.8
    erased = np.asarray(adapted(make, x, concept)(x), "float64")
    assert np.abs(np.cov(erased.T, concept.T)[:8, 8:]).max() < 1e-3


@exact_erasers
def test_several_concepts_are_erased_at_once(make, data):
    x, concept = data
    labels = {"a": concept == 0, "b": (x[:, 0] > 5).astype(int)}
    erased = adapted(make, x, labels)(x)
    assert max(spread_of_means(erased, column) for column in labels.values()) < 1e-3


@exact_erasers
def test_given_keeps_the_worst_group_of_a_correlated_task(make):
    rng = np.random.default_rng(0)
    mixing = np.linalg.qr(rng.normal(size=(6, 6)))[0]

    def draw(correlation, rows=8000):
        task = rng.integers(2, size=rows)
        concept = np.where(rng.random(rows) < (1 + correlation) / 2, task, 1 - task)
        sources = 0.5 * rng.normal(size=(rows, 6))
        sources[:, :2] += 2 * np.stack([task, concept], axis=1) - 1
        return sources @ mixing, task, concept

    (x, task, concept), (test_x, test_task, test_concept) = draw(0.8), draw(0.0)

    def worst_group(erase):
        right = LogisticRegression().fit(erase(x), task).predict(erase(test_x)) == test_task
        return min(right[2 * test_task + test_concept == g].mean() for g in range(4))

    ideal = worst_group(lambda x: x @ mixing.T[:, :1])
    assert worst_group(adapted(make, x, concept, given=task)) > ideal - 0.02
    assert worst_group(adapted(make, x, concept)) < ideal - 0.2


@exact_erasers
@pytest.mark.parametrize("kind", ["classes", "two labels", "values"])
def test_given_removes_the_partial_covariance(make, kind, data):
    x, concept = data
    a, b = (x[:, 0] > 5).astype(int), (x[:, 1] > 5).astype(int)
    given, columns = {
        "classes": (a, np.eye(2)[a]),
        "two labels": ({"a": a, "b": b}, np.eye(4)[2 * a + b]),
        "values": (x[:, 0] + np.sin(x[:, 1]), (x[:, 0] + np.sin(x[:, 1]))[:, None]),
    }[kind]
    eraser = make()
    eraser.adapt(x, concept == 0, given=given)
    left = (concept == 0) - LinearRegression().fit(columns, concept == 0).predict(columns)
    assert np.abs(left @ x).max() / len(x) > 0.1
    assert np.abs(left @ np.asarray(eraser(x))).max() / len(x) < 1e-3


@every_eraser
def test_datasets_generators_and_arrays_agree(make, data):
    order = np.argsort(data[1], kind="stable")  # Later batches bring new classes.
    x, concept = data[0][order], data[1][order]
    task = np.arange(len(x)) % 2
    expected = adapted(make, x, concept, given=task).matrix
    triples = tf.data.Dataset.from_tensor_slices((x, concept, task)).batch(700)
    named = tf.data.Dataset.from_tensor_slices((x, {"c": concept, "t": task})).batch(500)
    for eraser in (
        adapted(make, triples),
        adapted(make, named.repeat(), "c", given="t", steps=6),
        adapted(make, triples.as_numpy_iterator()),
        adapted(make, tf.constant(x), tf.constant(concept), tf.constant(task)),
    ):
        np.testing.assert_allclose(eraser.matrix, expected, atol=2e-3)


@exact_erasers
def test_rows_without_a_label_are_left_out(make, data):
    x, concept = data
    hidden = np.where(np.arange(len(x)) < 1000, -1, concept)
    expected = adapted(make, x[1000:], concept[1000:])(x)
    np.testing.assert_allclose(adapted(make, x, hidden)(x), expected, atol=1e-3)


@exact_erasers
def test_sequences_are_erased_on_the_last_axis(make, data):
    x, concept = data
    order = np.argsort(concept)[np.r_[0:900, 1100:1900, 2100:3000]]
    x, concept = x[order], concept[order]
    expected = np.reshape(adapted(make, x, concept)(x), (-1, 4, 8))
    sequences, positions = x.reshape(-1, 4, 8), concept.reshape(-1, 4)
    for labels in positions, positions[:, 0]:
        np.testing.assert_allclose(adapted(make, sequences, labels)(sequences), expected, atol=1e-3)


@every_eraser
def test_adapting_inside_a_used_model_takes_effect_and_survives_saving(make, data, tmp_path):
    x, concept = data
    eraser = make()
    model = keras.Sequential([keras.Input((8,)), eraser, keras.layers.Dense(2)])
    before = model.predict_on_batch(x)
    eraser.adapt(x, concept)
    after = model.predict_on_batch(x)
    np.testing.assert_allclose(after, model.layers[1](eraser(x)), atol=1e-4)
    assert np.abs(after - before).max() > 0.1
    assert not eraser.trainable_weights

    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(loaded(x), after, atol=1e-4)
    assert getattr(loaded.layers[0], "report", None) == getattr(eraser, "report", None)
    model.export(tmp_path / "exported", verbose=False)
    served = tf.saved_model.load(tmp_path / "exported")
    np.testing.assert_allclose(served.serve(x), after, atol=1e-4)


def test_a_file_from_the_first_release_opens(fixtures):
    model = keras.saving.load_model(fixtures / "erasers.keras")
    expected = np.load(fixtures / "erasers.npz")
    np.testing.assert_allclose(model(expected["x"]), expected["erased"], atol=1e-5)
    assert model.layers[1].report.converged


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "mixed_float16"])
@exact_erasers
def test_mixed_precision_leaves_no_residue(make, policy, data):
    x, concept = data
    keras.config.set_dtype_policy(policy)
    try:
        model = keras.Sequential([keras.Input((8,)), keras.layers.ReLU(), make()])
        features = model.layers[0](x)
        model.layers[1].adapt(features, concept)
        erased = model(x)
    finally:
        keras.config.set_dtype_policy("float32")
    assert features.dtype != erased.dtype == "float32"
    assert spread_of_means(erased, concept) < 1e-4


@pytest.mark.parametrize("flaw", ["constant", "duplicate", "few rows", "units", "all constant"])
@every_eraser
def test_degenerate_features_work(make, flaw, data):
    x, concept = data
    x, concept = {
        "constant": (np.hstack([x, np.full((len(x), 2), 0.1)]), concept),
        "duplicate": (np.hstack([x, x[:, :3]]), concept),
        "few rows": (np.random.default_rng(0).normal(size=(12, 40)), np.arange(12) % 3),
        "units": (x * np.logspace(-4, 0, 8), concept),
        "all constant": (np.ones_like(x), concept),
    }[flaw]
    eraser = adapted(make, x, concept)
    np.testing.assert_allclose(eraser(eraser(x)), eraser(x), atol=1e-3)
    if not isinstance(eraser, INLP):
        assert spread_of_means(eraser(x), concept) < 1e-4


def bad_inputs(x, concept):
    holed = x.copy()
    holed[-1, 0] = np.nan
    pairs = tf.data.Dataset.from_tensor_slices((x, concept))
    return [
        ((holed, concept), ValueError, "NaN"),
        ((x, concept[:-1]), ValueError, "same length"),
        ((x, concept, concept[:-1]), ValueError, "`given` must have the same length"),
        ((x, 0 * concept), ValueError, "two classes"),
        ((x, np.full(len(x), 0.3)), ValueError, "two classes"),
        ((x, 0 * concept - 1), ValueError, "no such row"),
        ((x[:0], concept[:0]), ValueError, "no such row"),
        ((x, 2 * (concept % 2) - 1), ValueError, "Recode"),
        ((x, concept - 2), ValueError, "classes from 0"),
        ((x, np.eye(3, dtype=int)[concept]), ValueError, "one class a row"),
        ((x, concept.astype(str)), TypeError, "factorize"),
        ((x, concept, concept), ValueError, "`given` determines"),
        ((x[:, :5], concept), ValueError, "built for"),
        ((x[:, 0], concept), ValueError, "shape"),
        ((x,), TypeError, "`concept` must hold"),
        ((pairs,), ValueError, "batched"),
        ((pairs.batch(9).repeat(),), ValueError, "`steps`"),
        ((pairs.batch(9), concept), TypeError, "left out"),
        ((pairs.batch(9), "color"), ValueError, "must name labels"),
        (([(x, concept), (x, concept / 2)],), ValueError, "kinds of labels"),
    ]


@every_eraser
def test_bad_input_is_explained_and_leaves_the_layer_as_it_was(make, data):
    eraser = adapted(make, *data)
    weights = eraser.get_weights()
    for arguments, error, message in bad_inputs(*data):
        with pytest.raises(error, match=message):
            eraser.adapt(*arguments)
    np.testing.assert_equal(eraser.get_weights(), weights)


@every_eraser
def test_a_failed_first_adapt_does_not_fix_the_width(make, data):
    x, concept = data
    eraser = make()
    with pytest.raises(ValueError, match="two classes"):
        eraser.adapt(x[:, :5], 0 * concept)
    with warnings.catch_warnings(action="error"):
        eraser.adapt(x, concept)
    assert eraser.matrix.shape == (8, 8)


@pytest.mark.parametrize("make", [RLACE, INLP])
@pytest.mark.parametrize("built", [False, True])
def test_the_default_rank_hides_the_whole_concept(make, built, data, tmp_path):
    (x, concept), eraser = data, make()
    if built:
        eraser(x)
    eraser.adapt(x, concept)
    assert accuracy(eraser(x), concept) < np.bincount(concept).max() / len(x) + 0.02
    assert eraser.report.converged
    left = round(np.trace(eraser.matrix))
    assert left == 6 if make is RLACE else 0 < left <= 6
    keras.Sequential([keras.Input((8,)), eraser]).save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras").layers[0]
    np.testing.assert_array_equal(loaded.matrix, eraser.matrix)


@pytest.mark.parametrize("make", [RLACE, INLP])
def test_the_default_rank_finds_room_or_names_the_remedy(make):
    x, concept = np.random.default_rng(0).normal(size=(400, 50)), np.arange(400) % 40
    assert spread_of_means(adapted(make, x, concept)(x), concept) < 1e-4
    with pytest.raises(ValueError, match="max_rank=39"):
        make(max_rank=32).adapt(x, concept)
    with pytest.raises(ValueError, match=r"takes all 9 directions.*`rank`"):
        make().adapt(x[:, :9], concept)


@every_eraser
def test_classes_that_a_gap_made_floats_are_classes(make, data):
    x, concept = data
    task = np.arange(len(x)) % 3
    expected = adapted(make, x[2:], concept[2:], task[2:]).matrix
    found = adapted(make, x, np.r_[np.nan, concept[1:]], np.r_[0, np.nan, task[2:]]).matrix
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_amounts_with_a_gap_stay_amounts_and_a_stream_must_say_which(data):
    x, concept = data
    with_gap = np.r_[concept[:-1], np.nan]
    years = np.r_[np.nan, 20 + np.arange(len(x) - 1) % 50]
    for amounts in years, with_gap / 2, with_gap[:, None]:
        assert round(np.trace(adapted(LEACE, x, amounts).matrix)) == 7
    with pytest.raises(ValueError, match="`concept` looks like classes"):
        LEACE().adapt([(x[:9], with_gap[:9]), (x[9:], with_gap[9:])])


def test_validation_rows_are_read_like_the_adapted_ones(data):
    x, concept = data
    whole, with_gap = concept / 1, np.r_[concept[:-1], np.nan]
    for labels, held_out, chance in (with_gap, whole, 1 / 3), (whole, with_gap, 0):
        report = adapted(RLACE, x, labels, validation_data=(x, held_out)).report
        assert report.score == pytest.approx(chance, abs=0.02)
