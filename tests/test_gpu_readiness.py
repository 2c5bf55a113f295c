"""What can be checked about GPUs without one: TensorFlow's kernel registry, and TF32 rounding."""

import os
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale
from tensorflow.python.framework import kernels

from cmikeras import layers, models, penalties

X = np.random.default_rng(0).normal(size=(16, 6)).astype("float32")
ATTRIBUTES = {"a": 2, "b": 3, "c": "continuous"}
LABELS = {"a": np.arange(16) % 2, "b": np.arange(16) % 3, "c": X[:, 0]}


def accepts(kernel, attributes):
    for constraint in kernel.constraint:
        value = attributes.get(constraint.name)
        wanted = [value.type] if value is not None and value.type else []
        if not set(wanted) <= set(constraint.allowed_values.list.type):
            return False
    return True


def has_kernel(op, attributes, devices):
    found = kernels.get_registered_kernels_for_op(op).kernel
    return any(each.device_type in devices and accepts(each, attributes) for each in found)


def on_gpu(dtype):
    attributes = {"dtype": tf.compat.v1.AttrValue(type=dtype.as_datatype_enum)}
    return has_kernel("VarHandleOp", attributes, {"GPU", "DEFAULT"})


needs_gpu_build = pytest.mark.skipif(
    not tf.test.is_built_with_cuda(), reason="this TensorFlow registers no GPU kernels"
)


def dense(inputs, outputs):
    return keras.Sequential([keras.Input((inputs,)), keras.layers.Dense(outputs)])


def model_step(model):
    model.compile(jit_compile=False)
    return model, lambda x, labels: model.train_step((x, labels, x[:, 0] ** 2))


def layers_step():
    erasers = [layers.LEACE(), layers.RLACE(), layers.INLP()]
    inputs = keras.Input((6,)), {name: keras.Input(()) for name in LABELS}
    latent = keras.Sequential([dense(6, 6), *erasers])(inputs[0])
    latent = layers.CMIPenalty(ATTRIBUTES)(latent, inputs[1])
    model = keras.Model(inputs, layers.ConditionalShuffle()(latent, inputs[1]["a"]))
    model.compile("adam", "mse", jit_compile=False)
    model.optimizer.build(model.trainable_variables)
    return model, lambda x, labels: model.train_step(((x, labels), x))


def nuisance_layers_step():
    inputs = keras.Input((6,)), {name: keras.Input(()) for name in LABELS}
    latent = dense(6, 6)(inputs[0])
    for target in "a", "c":  # Classes and numbers are regressed in different ways.
        others = {name: kind for name, kind in ATTRIBUTES.items() if name != target}
        penalty = layers.CMIPenalty({target: ATTRIBUTES[target]}, nuisances=others, warmup_steps=1)
        latent = penalty(latent, inputs[1])
    adjustment = layers.LogitAdjustment({"a": 2}, nuisances={"b": 3, "c": "continuous"})
    model = keras.Model(inputs, adjustment(dense(6, 1)(latent), inputs[1]))
    model.compile("adam", "mse", jit_compile=False)
    model.optimizer.build(model.trainable_variables)
    return model, lambda x, labels: model.train_step(((x, labels), x[:, :1]))


STEPS = {
    "cmi, dro": lambda: model_step(models.SubspaceModel(dense(6, 6), ATTRIBUTES, balance="dro")),
    "mi, logits": lambda: model_step(
        models.SubspaceModel(
            dense(6, 6), ATTRIBUTES, penalty=penalties.MI(pack=2), balance="logits"
        )
    ),
    "autoencoder": lambda: model_step(
        models.ObstructedAutoencoder(
            dense(6, 6), dense(6, 6), ATTRIBUTES, head_weight=1, penalty_weight=1, balance="weights"
        )
    ),
    "layers": layers_step,
    "layers with nuisances": nuisance_layers_step,
}


@needs_gpu_build
def test_the_registry_shows_the_int32_trap():
    assert on_gpu(tf.float32) and on_gpu(tf.int64) and not on_gpu(tf.int32)


@needs_gpu_build
@pytest.mark.parametrize("case", STEPS)
def test_every_variable_and_operation_of_a_step_can_run_on_a_gpu(case):
    model, step = STEPS[case]()
    variables = [*model.variables, *model.metrics_variables, *model.optimizer.variables]
    assert [v.path for v in variables if not on_gpu(v.value.dtype)] == []

    specs = tf.nest.map_structure(
        lambda a: tf.TensorSpec((None, *a.shape[1:]), a.dtype), (X, LABELS)
    )
    graph = tf.function(step, autograph=False).get_concrete_function(*specs).graph.as_graph_def()
    nodes = [*graph.node, *(node for f in graph.library.function for node in f.node_def)]
    assert len(nodes) > 500
    tf.function(tf.sin, jit_compile=True)(0.0)  # XLA registers its kernels on first use.
    unique = {
        (n.op, str({k: v.type for k, v in sorted(n.attr.items()) if v.type})): n for n in nodes
    }
    for devices in {"GPU", "DEFAULT"}, {"XLA_GPU_JIT"}:
        lacking = [
            key for key, node in unique.items() if not has_kernel(node.op, node.attr, devices)
        ]
        assert [key for key in lacking if key[0] != "Placeholder"] == [], devices


def tf32(tensor):
    """Round float32 to a 10-bit mantissa, as recent GPUs do before they multiply matrices."""
    tensor = tf.convert_to_tensor(tensor)
    if tensor.dtype != tf.float32:
        return tensor
    return tf.bitcast((tf.bitcast(tensor, tf.int32) + 0x1000) & ~0x1FFF, tf.float32)


@pytest.mark.parametrize("make", [layers.LEACE, lambda: layers.RLACE(3), lambda: layers.INLP(3)])
def test_tf32_rounding_does_not_help_a_probe(make, monkeypatch):
    rng = np.random.default_rng(0)
    concept = rng.integers(4, size=4000)
    x = rng.normal(size=(4000, 32)) + 300 * rng.normal(size=(4, 32))[concept] + 100
    x, eraser = x.astype("float32"), make()
    eraser.adapt(x, concept)

    def probe(features):
        features = scale(np.asarray(features, "float64"))
        return LogisticRegression(max_iter=300).fit(features, concept).score(features, concept)

    exact, product = probe(eraser(x)), keras.ops.tensordot
    monkeypatch.setattr(keras.ops, "tensordot", lambda a, b, axes: product(tf32(a), tf32(b), axes))
    assert probe(eraser(x)) == pytest.approx(exact, abs=0.01)
    if not isinstance(eraser, layers.INLP):  # The simulation does harm a plain product.
        assert probe(keras.ops.tensordot(x, eraser.matrix, axes=1)) > exact + 0.05


def test_the_command_lets_gpu_memory_grow_and_the_import_leaves_that_alone():
    code = (
        "import os, cmikeras.cli as c; name = 'TF_FORCE_GPU_ALLOW_GROWTH'; print(os.getenv(name)); "
        "c.main(['predict', c.__file__, c.__file__]); print(os.getenv(name))"
    )
    environment = {key: value for key, value in os.environ.items() if "GPU_ALLOW" not in key}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)
    assert done.stdout.split() == [b"None", b"true"], done.stderr
