import keras
import numpy as np
import pytest
import tensorflow as tf

from cmikeras.evaluation import probe_table
from cmikeras.layers import LEACE, RLACE
from cmikeras.models import ObstructedAutoencoder
from cmikeras.models._obstructed_leakage import alike, label_columns, leakage, similarity

ATTRIBUTES = {"shape": 2, "color": 2}  # Not in alphabetical order.


def draw(rows=1024, agreement=0.5, seed=0):
    rng = np.random.default_rng(seed)
    shape = rng.integers(2, size=rows)
    color = np.where(rng.random(rows) < agreement, shape, 1 - shape)
    sources = 0.2 * rng.normal(size=(rows, 6))
    sources[:, :2] += np.stack([shape, color], axis=1) - 0.5
    rotation = np.linalg.qr(np.random.default_rng(9).normal(size=(6, 6)))[0]
    return (sources @ rotation).astype("float32"), {"shape": shape, "color": color}


def networks(latent=4, outputs=6):
    keras.utils.set_random_seed(0)
    return (
        keras.Sequential([keras.Input((6,)), keras.layers.Dense(latent)]),
        keras.Sequential([keras.Input((latent,)), keras.layers.Dense(outputs)]),
    )


def autoencoder(attributes=ATTRIBUTES, *, latent=4, eager=False, **options):
    model = ObstructedAutoencoder(*networks(latent), attributes, seed=0, **options)
    model.compile(learning_rate=0.02, run_eagerly=eager)
    return model


def scores(model, agreement=0.5):
    """Probes are fitted at this agreement of the labels, and scored on independent ones."""
    (x, labels), (test_x, test_labels) = draw(agreement=agreement, seed=1), draw(seed=2)
    codes, test_codes = model.encode(x), model.encode(test_x)
    table = probe_table(codes, labels, test_codes, test_labels, probes=["linear"], within=False)
    return table.set_index(["subspace", "attribute"]).score


@pytest.fixture(scope="module")
def alternated():
    model = autoencoder()
    model.fit(*draw(), epochs=8, verbose=0)
    return model


def test_the_alternation_separates_two_binary_attributes(alternated):
    score = scores(alternated)
    assert min(score["shape", "shape"], score["color", "color"]) > 0.95
    assert max(score["shape", "color"], score["color", "shape"]) < 0.57
    assert all(eraser.report.converged for eraser in alternated.erasers)


def test_predict_is_decode_of_encode_and_is_exported(alternated, tmp_path):
    x = draw()[0]
    codes, output = alternated.encode(x), alternated.predict(x)
    assert list(codes) == list(ATTRIBUTES)
    np.testing.assert_allclose(alternated.decode(codes), output, atol=1e-5)
    assert np.mean((output - x) ** 2) < 0.4 * x.var()
    alternated.export(tmp_path / "exported", verbose=False)
    served = tf.saved_model.load(tmp_path / "exported")
    np.testing.assert_allclose(served.serve(x), output, atol=1e-5)
    with pytest.raises(ValueError, match="must have the shapes"):
        alternated.decode({"shape": codes["shape"], "color": codes["color"][:5]})
    with pytest.raises(ValueError, match="at least one row"):
        alternated.decode({name: part[:0] for name, part in codes.items()})


def test_the_strong_configuration_separates_correlated_attributes():
    model = autoencoder(eraser=None, head_weight=0.02, penalty_weight=1.0, balance="weights")
    model.compile(learning_rate=0.02, decay_steps=20 * 32)
    logs = model.fit(*draw(4096, agreement=0.9), epochs=20, verbose=0).history
    score = scores(model)
    assert min(score["shape", "shape"], score["color", "color"]) > 0.97
    assert max(score["shape", "color"], score["color", "shape"]) < 0.58
    assert logs["shape_accuracy"][-1] > 0.97


def test_conditional_erasure_keeps_a_correlated_attribute():
    kept = {}
    for conditional in False, True:
        model = autoencoder(eraser="leace", conditional=conditional, latent=12, eager=True)
        model.fit(*draw(agreement=0.9), batch_size=1024, verbose=0)
        kept[conditional] = scores(model, agreement=0.9)["shape", "shape"]
    assert kept[True] > 0.97 > 0.9 > kept[False]


def test_a_saved_model_trains_on_as_if_never_stopped(tmp_path):
    x, labels = draw(128)
    options = {"head_weight": 0.1, "penalty_weight": 1.0, "balance": "weights", "erase_every": 2}
    model = autoencoder(eraser=RLACE(tolerance=0.01), eager=True, **options)
    model.fit(x, labels, verbose=0)
    assert model.erasers[0].report is None
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    for each in model, loaded:
        history = each.fit(x, labels, validation_data=(x, labels), verbose=0).history
    np.testing.assert_equal(loaded.get_weights(), model.get_weights())
    assert loaded.erasers[1].report.converged
    assert loaded.erasers[1].tolerance == 0.01
    # Validation saw the new projection.
    error = np.mean((loaded.predict(x) - x) ** 2)
    assert history["val_reconstruction_loss"][0] == pytest.approx(error, rel=1e-4)


def test_the_projection_stays_after_erase_until_also_in_a_loaded_model(tmp_path):
    x, labels = draw(128)
    model = autoencoder(erase_until=2, eager=True)
    model.fit(x, labels, verbose=0)
    matrices = [model.erasers[0].matrix]
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    for _ in range(2):
        loaded.fit(x, labels, verbose=0)
        matrices.append(loaded.erasers[0].matrix)
    assert not np.array_equal(matrices[0], matrices[1])
    np.testing.assert_array_equal(matrices[1], matrices[2])


def test_a_file_from_the_first_release_opens(fixtures):
    model = keras.saving.load_model(fixtures / "obstructed.keras")
    expected = np.load(fixtures / "obstructed.npz")
    np.testing.assert_allclose(model(expected["x"]), expected["output"], atol=1e-5)
    assert model.compiled
    assert list(model.attributes) == list(ATTRIBUTES)


def test_three_attributes_with_values_gaps_a_dataset_and_mixed_precision():
    x, labels = draw(300)
    labels = {**labels, "size": np.where(np.arange(300) % 5, 100 * x[:, 0], np.nan)}
    labels["color"][::7] = -1
    keras.config.set_dtype_policy("mixed_bfloat16")
    try:
        options = {"subspace_dims": [3, 4, 5], "head_weight": 0.1, "penalty_weight": 1.0}
        attributes = {**ATTRIBUTES, "size": "continuous"}
        model = autoencoder(attributes, latent=12, eraser="leace", eager=True, **options)
    finally:
        keras.config.set_dtype_policy("float32")
    data = tf.data.Dataset.from_tensor_slices((x, labels)).batch(299)  # The last batch has one row.
    logs = model.fit(data, verbose=0).history
    assert np.isfinite([logs["penalty"], logs["size_loss"]]).all()
    rows = (labels["color"] >= 0) & ~np.isnan(labels["size"])
    code = model.encode(x)["shape"][rows]
    for other in "color", "size":
        assert np.abs(np.corrcoef(code.T, labels[other][rows])[-1, :-1]).max() < 0.01


def test_a_rank_that_is_too_low_warns_once():
    x, labels = draw(256)
    labels = {"shape": 2 * labels["shape"] + labels["color"], "color": labels["color"]}
    model = autoencoder({"shape": 4, "color": 2}, latent=8, eager=True)
    with pytest.warns(UserWarning, match=r"subspaces \['color'\]") as caught:
        model.fit(x, labels, epochs=2, verbose=0)
    assert sum("linear probe" in str(warning.message) for warning in caught) == 1


def measure(code, own, other):
    pairs = alike(*label_columns(own, 2), 2)
    return float(leakage(similarity(code.astype("float32")), pairs, *label_columns(other, 2)))


def test_the_penalty_sees_thin_and_nonlinear_leaks_but_not_correlation():
    rng = np.random.default_rng(0)
    own, other = (column.astype("int32") for column in draw(512, agreement=0.8)[1].values())
    noise = rng.normal(size=(512, 2))
    assert abs(measure(noise + 5 * own[:, None], own, other)) < 0.005
    assert measure(noise * [1, 0.01] + np.outer(other, [0, 0.05]), own, other) > 0.05
    assert measure(noise * (0.2 + other[:, None]), own, other) > 0.05


def test_the_penalty_averages_zero_over_conditional_shuffles():
    code, own = np.random.default_rng(0).normal(size=(6, 2)), np.array([0, 0, 0, 1, 1, -1], "int32")
    orders = [[*a, *b, 1] for a in np.eye(3, dtype=int) for b in np.eye(2, dtype=int)]
    values = [measure(code, own, np.array(order, "int32")) for order in orders]
    assert np.ptp(values) > 1e-3
    assert np.mean(values) == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"eraser": "pca"}, "`eraser` must be one of"),
        ({"eraser": RLACE(2)}, "`rank` must be below the width"),
        ({"eraser": LEACE(), "attributes": {"a": 3, "b": 2}}, "must be wider"),
        ({"erase_every": 3, "erase_until": 2}, "`erase_until` must be"),
        ({"attributes": {"a": 2}}, "two or more"),
        ({"balance": "weights"}, "needs a `head_weight`"),
        ({"decoder": networks(outputs=5)[1]}, "shaped like"),
    ],
)
def test_bad_arguments(options, message):
    encoder, decoder = networks()
    arguments = {"encoder": encoder, "decoder": decoder, "attributes": ATTRIBUTES}
    with pytest.raises(ValueError, match=message):
        ObstructedAutoencoder(**arguments | options)


def test_unusable_labels_fail_before_training():
    x, labels = draw(64)
    model, penalised = autoencoder(), autoencoder(eraser=None, penalty_weight=1.0)
    weights = model.get_weights()
    with pytest.raises(ValueError, match="two classes"):
        model.fit(x, {**labels, "color": np.zeros(64, int)})
    with pytest.raises(TypeError, match="generator"):
        model.fit(batch for batch in [(x, labels)])
    np.testing.assert_equal(model.get_weights(), weights)
    first = np.arange(64) < 32
    apart = {"shape": np.where(first, labels["shape"], -1), "color": np.where(first, -1, 0)}
    with pytest.raises(ValueError, match="two labels"):
        penalised.fit(x, apart)
