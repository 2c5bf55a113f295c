import tracemalloc

import keras
import numpy as np
import pytest

from cmikeras.layers import LEACE, RLACE


def test_matches_the_reference_implementation(shared):
    case = np.load(shared / "reference" / "leace_case.npz")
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
