"""Keras' private names. A failure here says which one a new Keras has moved."""

import ast
import inspect
from pathlib import Path

import keras
import numpy as np
import pytest

import cmikeras
from cmikeras.models._training import compat

X = np.ones((4, 2), "float32")


def stock(kind=keras.Sequential):
    model = kind([keras.Input((2,)), keras.layers.Dense(1)])
    model.compile("adam", "mse", run_eagerly=True)
    return model


def test_no_other_module_uses_a_private_name_of_keras():
    model = stock()
    model.optimizer.build(model.trainable_variables)
    objects = (
        model,
        model.optimizer,
        model.weights[0],
        keras.metrics.AUC(),
        keras.callbacks.History(),
    )
    private = {n for each in objects for n in dir(each) if n[0] == "_" and not n.endswith("__")}
    private -= {"_path", "_initializer"}  # A common name, and the end of public ones.
    root, found = Path(cmikeras.__file__).parent, {}
    for path in root.rglob("*.py"):
        source = path.read_text("utf-8")
        nodes = list(ast.walk(ast.parse(source)))
        names = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
        names |= {node.value for node in nodes if isinstance(node, ast.Constant)}
        names |= {
            node.name for node in nodes if isinstance(node, ast.FunctionDef) and node.col_offset
        }
        if "import keras" in source and (used := names & private or "keras.src" in source):
            found[path.relative_to(root).as_posix()] = used
    assert list(found) == ["models/_training/compat.py"], found


def test_keras_still_builds_through_the_method_that_we_replace():
    assert "self._maybe_symbolic_build(" in inspect.getsource(inspect.unwrap(keras.Model.fit))


def test_layers_and_variables_are_found():
    inner = stock()
    assert inner.layers[0] in compat.all_layers(keras.Sequential([inner]))
    assert compat.own_variables(inner) == []
    assert len(compat.own_variables(inner.layers[0])) == 2


def test_a_built_layer_can_be_opened_again():
    layer = stock().layers[0]
    with pytest.raises(ValueError, match="already built"):
        layer.more = keras.layers.Dense(1)
    compat.allow_new_state(layer)
    layer.more = keras.layers.Dense(1)
    assert layer.more in compat.all_layers(layer)


def test_the_loss_tracker_can_be_dropped():
    model = stock()
    assert model.metrics_names == ["loss"]
    compat.drop_loss_tracker(model)
    assert model.metrics_names == []


def test_compute_loss_is_called_with_or_without_training():
    class Without(keras.Sequential):
        def compute_loss(self, x, y, y_pred, sample_weight):
            return 7

    assert compat.compute_loss(stock(Without), X, X, X, None, True) == 7
    assert compat.compute_loss(stock(), X, X, 3 * X, None, True) == 4


def test_fit_goes_on_at_the_resumed_epoch_and_marks_its_validation():
    marks = []

    class Watched(keras.Sequential):
        def evaluate(self, *args, **kwargs):
            marks.append(compat.is_validation(kwargs))
            return super().evaluate(*args, **kwargs)

    model = stock(Watched)
    assert compat.resumed_epoch(model) is None
    compat.resume_at(model, 2)
    assert model.fit(X, X[:, 0], epochs=3, validation_data=(X, X[:, 0]), verbose=0).epoch == [2]
    model.evaluate(X, X[:, 0], verbose=0)
    assert marks == [True, False]


def test_schedules_velocities_and_directions_are_read():
    scheduled = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.1, 10))
    assert compat.schedule(scheduled)
    assert compat.schedule(keras.optimizers.LossScaleOptimizer(scheduled))
    adam, variable = keras.optimizers.Adam(beta_2=0.75), keras.Variable([0.0])
    assert not compat.schedule(adam)
    adam.apply([keras.ops.array([2.0])], [variable])
    assert compat.velocity(adam, variable).numpy() == [1]
    assert compat.best_direction(keras.metrics.AUC()) == "max"
    assert compat.best_direction(keras.metrics.MeanAbsoluteError()) == "min"
