import keras
import numpy as np
import pytest

from cmikeras import callbacks, datasets
from cmikeras.evaluation import shift_report
from cmikeras.models import SubspaceModel
from cmikeras.models._balance import Balance


def draw(correlation, seed):
    return datasets.take(datasets.toy_task(correlation, batch_size=8000, seed=seed), 8000)


def make(balance=None):
    dense = keras.layers.Dense(4, kernel_initializer=keras.initializers.GlorotUniform(0))
    model = SubspaceModel(
        keras.Sequential([keras.Input((2,)), dense]),
        {"s1": 2, "s2": 2},
        penalty=None,
        balance=balance,
        seed=0,
    )
    model.compile(learning_rate=0.003, decay_steps=500, jit_compile=False)
    return model


def opposed_accuracy(model):
    x, labels = draw(0, 2)
    return shift_report(labels, model.predict(x, batch_size=8000)).accuracy_at(-0.8)


@pytest.mark.parametrize("balance", ["weights", "logits", "dro"])
def test_balancing_reaches_the_ideal_under_the_opposite_correlation(balance):
    model = make(balance)
    model.fit(*draw(0.8, 0), 400, steps_per_epoch=500, verbose=0)
    assert opposed_accuracy(model) > 0.841 - 0.025


def test_refitting_repairs_the_heads_of_a_plain_model_and_leaves_its_encoder():
    model = make()
    model.fit(*draw(0.8, 0), 400, steps_per_epoch=500, verbose=0)
    encoder = model.encoder.get_weights()[0]
    assert opposed_accuracy(model) < 0.72
    model.refit_heads(*draw(0.8, 1))
    assert opposed_accuracy(model) > 0.841 - 0.025
    assert np.array_equal(encoder, model.encoder.get_weights()[0])
    with pytest.raises(ValueError, match="0 such rows"):
        x, labels = draw(0.8, 1)
        model.refit_heads(x, datasets.hide_labels(labels, exclusive=True))


def test_groups_weigh_alike_and_a_row_without_one_is_left_alone():
    labels = {"a": np.array([0, 0, 0, 1, -1], "int32"), "b": np.array([2, 2, 2, 0, 1], "int32")}
    weights = Balance("weights", {"a": 2, "b": 3}).row_weights(labels, np.ones(5, "float32"))
    np.testing.assert_allclose(weights, [2 / 3, 2 / 3, 2 / 3, 2, 1], rtol=1e-6)
    shifts = Balance("logits", {"a": 2, "b": 3}).shifts(labels)
    np.testing.assert_allclose(
        np.exp(shifts["b"])[[0, 3, 4]], [[1, 1, 4], [2, 1, 1], [1, 1, 1]], rtol=1e-6
    )


def test_the_checkpoint_keeps_the_epoch_with_the_best_worst_group(tmp_path):
    model, (x, labels) = make("weights"), draw(0, 1)
    keep = callbacks.WorstGroupCheckpoint(x, labels, filepath=tmp_path / "best.keras")

    def spoil(epoch, logs):
        if epoch == 2:
            model.heads[0].set_weights([-w for w in model.heads[0].get_weights()])

    spoiler = keras.callbacks.LambdaCallback(on_epoch_end=spoil)
    history = model.fit(*draw(0.8, 0), epochs=3, callbacks=[spoiler, keep], verbose=0).history
    scores = history["val_worst_group_accuracy"]
    assert keep.best == max(scores) == scores[keep.best_epoch] > scores[2] + 0.1
    for kept in (model, keras.saving.load_model(tmp_path / "best.keras")):
        assert shift_report(labels, kept.predict(x)).worst_group_accuracy == keep.best
