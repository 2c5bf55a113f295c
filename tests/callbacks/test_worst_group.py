import keras
import numpy as np
import pytest

from cmikeras.callbacks import WorstGroupCheckpoint


@pytest.mark.parametrize(("units", "activation"), [(1, "sigmoid"), (1, None), (2, None)])
def test_a_stock_model_is_chosen_by_its_target_in_every_group(units, activation):
    x = np.random.default_rng(0).normal(size=(400, 2)).astype("float32")
    labels = {"y": x[:, 0] > 0, "z": x[:, 1] > 0, "unused": np.arange(400) % 50}
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(units, activation)])
    keep = WorstGroupCheckpoint(x, labels, target="y", nuisance="z")
    keep.set_model(model)
    keep.on_train_begin()
    logs = [{}, {}, {}]
    for epoch, weights in enumerate(([0, 1], [1, 0], [1, 1])):  # The second ignores the nuisance.
        model.set_weights([np.outer(weights, [0, 1][-units:]), np.zeros(units)])
        keep.on_epoch_end(epoch, logs[epoch])
    keep.on_train_end()
    scores = [each["val_worst_group_accuracy"] for each in logs]
    assert scores == pytest.approx([0, 1, 0.5], abs=0.1)
    assert (keep.best_epoch, model.get_weights()[0][:, -1].tolist()) == (1, [1, 0])
