import tracemalloc

import keras
import numpy as np
import pytest
import scipy.linalg

from cmikeras._core.linalg import within_variance
from cmikeras.layers import LEACE, RLACE


def test_matches_the_reference_implementation(reference):
    case = np.load(reference / "leace_case.npz")
    eraser = LEACE(shrinkage=False)
    eraser.adapt(case["x"], case["concept"])
    np.testing.assert_allclose(eraser(case["x"]), case["erased"], atol=1e-3)


def test_moves_the_features_less_than_the_orthogonal_eraser():
    rng = np.random.default_rng(0)
    concept = rng.integers(2, size=2000)
    x = rng.normal(size=(2000, 4)) * [5, 1, 1, 0.2] + concept[:, None]
    x -= x.mean(axis=0)
    moved = []
    for eraser in LEACE(), RLACE():
        eraser.adapt(x, concept)
        moved.append(np.mean((np.asarray(eraser(x)) - x) ** 2))
    assert moved[0] < 0.5 * moved[1]


def test_memory_does_not_grow_with_the_rows():
    rng = np.random.default_rng(0)

    def peak(batches):
        stream = ((rng.normal(size=(1000, 16)), rng.integers(3, size=1000)) for _ in range(batches))
        eraser = LEACE()
        eraser.build((None, 16))
        tracemalloc.start()
        try:
            eraser.adapt(stream)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(200) < 1.2 * peak(10)


def test_many_classes_get_room_or_a_remedy(tmp_path):
    rng = np.random.default_rng(0)
    x, concept = rng.normal(size=(800, 50)), np.arange(800) % 40
    eraser = LEACE()
    eraser.adapt(x, concept)
    assert np.trace(eraser.matrix) == pytest.approx(50 - 39, abs=1e-3)
    keras.Sequential([keras.Input((50,)), eraser]).save(tmp_path / "wide.keras")
    loaded = keras.saving.load_model(tmp_path / "wide.keras")
    np.testing.assert_array_equal(loaded.layers[0].matrix, eraser.matrix)

    built = LEACE()
    built(x)
    with pytest.raises(ValueError, match="max_rank=39"):
        built.adapt(x, concept)


def test_a_nearly_dead_unit_blows_new_rows_up_only_without_shrinkage():
    rng = np.random.default_rng(1)
    concept = np.arange(300) % 2
    x = rng.normal(size=(300, 6)) + concept[:, None]
    x[:, 3] = np.where(np.isin(np.arange(300), [1, 3]), 0.005, 0)
    new = np.where(np.arange(6) == 3, 1.0, x)
    largest = {}
    for shrinkage in False, True:
        eraser = LEACE(shrinkage=shrinkage)
        eraser.adapt(x, concept)
        erased = np.asarray(eraser(x))
        np.testing.assert_allclose(erased[::2].mean(0), erased[1::2].mean(0), atol=1e-5)
        largest[shrinkage] = np.abs(np.asarray(eraser(new))).max() / np.abs(new).max()
    assert largest[True] < 1.5 < 5 < largest[False]


def test_the_guard_takes_back_added_variance_and_still_erases():
    rng = np.random.default_rng(0)
    covariance, write = np.cov(rng.normal(size=(5, 40))), rng.normal(size=(2, 5))
    read = np.linalg.pinv(write) + 9 * scipy.linalg.null_space(write)[:, :2]

    def variance(read):
        projection = np.eye(5) - read @ write
        return np.trace(projection.T @ covariance @ projection)

    guarded = within_variance(read, write, covariance)
    assert variance(read) > 2 * np.trace(covariance)
    assert variance(guarded) == pytest.approx(np.trace(covariance))
    np.testing.assert_allclose(write @ guarded, np.eye(2), atol=1e-9)


def test_a_config_from_before_shrinkage_keeps_the_plain_estimate():
    assert not LEACE.from_config({"max_rank": None}).shrinkage
    assert LEACE.from_config(LEACE().get_config()).shrinkage


def test_masked_positions_are_left_out_of_the_fit():
    random = np.random.default_rng(0)
    concept = random.integers(2, size=200)
    tokens = random.integers(1, 20, size=(200, 12)) + 10 * concept[:, None]
    tokens[np.arange(12) >= 3 + 6 * concept[:, None]] = 0
    states = keras.layers.Embedding(30, 8, "random_normal", mask_zero=True)(tokens)
    masked, packed = LEACE(), LEACE()
    masked.adapt(states, concept)
    rows, positions = np.nonzero(tokens)
    packed.adapt(keras.ops.convert_to_numpy(states)[rows, positions], concept[rows])
    np.testing.assert_allclose(masked.matrix, packed.matrix, atol=1e-5)
