"""Each kind of input that Keras' data adapters take."""

import keras
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import tensorflow as tf


class Batches(keras.utils.PyDataset):
    def __init__(self, x, labels, size=48, **options):
        super().__init__(**options)
        self.x, self.labels, self.size, self.asked = x, labels, size, []

    def __len__(self):
        return len(self.x) // self.size

    def __getitem__(self, index):
        self.asked.append(index)
        rows = slice(self.size * index, self.size * (index + 1))
        return self.x[rows], {name: column[rows] for name, column in self.labels.items()}


def jax_sparse(x):
    return pytest.importorskip("jax.experimental.sparse").BCOO.fromdense(x)


ARRAYS = {
    "lists": np.ndarray.tolist,
    "a list of rows": list,
    "a list of one input": lambda x: [x],
    "float64": lambda x: x.astype("float64"),
    "objects": lambda x: x.astype(object),
    "tensor": tf.constant,
    "jax": lambda x: pytest.importorskip("jax.numpy").asarray(x),
    "frame": lambda x: pd.DataFrame(x, columns=list("pqr")).astype({"q": "Float64", "r": bool}),
    "coo": scipy.sparse.coo_matrix,
    "csc array": scipy.sparse.csc_array,
    "sparse tensor": tf.sparse.from_dense,
    "jax sparse": jax_sparse,
}


@pytest.mark.parametrize("kind", ARRAYS)
@pytest.mark.parametrize("model", ["classifier", "autoencoder"])
def test_every_form_of_an_array_trains_and_predicts_alike(request, task, assert_alike, model, kind):
    (x, labels), make = task, request.getfixturevalue(model)
    x[:, 2] = x[:, 2] > 0
    plain, other, given = make(), make(), ARRAYS[kind](x)
    for each, rows in (plain, x), (other, given):
        each.fit(rows, labels, validation_split=0.25, verbose=0)
        each.train_on_batch(rows, labels)
    assert_alike(plain, other)
    for method in other.predict, other.predict_on_batch:
        found, expected = keras.tree.flatten(method(given)), keras.tree.flatten(plain(x))
        np.testing.assert_allclose(found[0], expected[0], atol=1e-5)


def test_an_encoder_that_asks_for_sparse_rows_gets_them(classifier, task):
    class NeedsSparse(keras.layers.Layer):
        def call(self, x):
            return tf.sparse.to_dense(x)

        def compute_output_shape(self, shape):
            return shape

    inputs = keras.Input((3,), sparse=True)
    encoder = keras.Model(inputs, keras.layers.Dense(4)(NeedsSparse()(inputs)))
    model, x = classifier(encoder, run_eagerly=False), scipy.sparse.csr_matrix(task[0])
    model.fit(x, task[1], 16, verbose=0)
    model.fit(tf.data.Dataset.from_tensors((tf.sparse.from_dense(task[0]), task[1])), verbose=0)
    expected = encoder.layers[-1](task[0])[:, :2]
    np.testing.assert_allclose(model.encode(x)["b"], expected, atol=1e-5)


def test_ragged_rows_reach_the_encoder(classifier, task):
    class Total(keras.layers.Layer):
        def call(self, x):
            return tf.reduce_sum(x, axis=1)[:, None]

        def compute_output_shape(self, shape):
            return shape[0], 1

    inputs = keras.Input((None,), ragged=True)
    encoder = keras.Model(inputs, keras.layers.Dense(4)(Total()(inputs)))
    x = tf.ragged.constant([[1.0] * (1 + row % 4) for row in range(48)])
    model = classifier(encoder, run_eagerly=False)
    model.fit(x, task[1], 16, verbose=0)
    expected = encoder.layers[-1](1.0 + np.arange(48)[:, None] % 4)[:, :2]
    np.testing.assert_allclose(model.encode(x)["b"], expected, atol=1e-5)


@pytest.mark.parametrize("form", [list, np.array, pd.Series, tf.constant])
def test_text_reaches_the_encoder(classifier, task, form):
    words = [("chaud", "gelé")[b] + " soup" for b in task[1]["b"]]
    vectorise = keras.layers.TextVectorization(
        output_mode="multi_hot", vocabulary=["chaud", "gelé"]
    )
    stack = [keras.Input((), dtype="string"), vectorise, keras.layers.Dense(4)]
    model = classifier(keras.Sequential(stack), learning_rate=0.1)
    model.fit(form(words), task[1], epochs=8, verbose=0)
    assert model.test_on_batch(form(words), task[1], return_dict=True)["b_accuracy"] == 1
    assert (model.predict(form(words))["b"].argmax(axis=1) == task[1]["b"]).all()


def test_several_inputs_reach_an_encoder_that_has_not_declared_them(classifier, task):
    class Two(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = keras.layers.Dense(4)

        def call(self, pair):
            return self.dense(pair[0] - pair[1])

    model, x = classifier(Two()), task[0]
    model.fit([x, 2 * x], task[1], verbose=0)
    expected = model.encoder.dense(-x)[:, :2]
    np.testing.assert_allclose(model.encode([x, 2 * x])["b"], expected, atol=1e-5)


def test_every_kind_of_dataset_trains_alike(classifier, task, assert_alike):
    expected = classifier()
    expected.fit(*task, shuffle=False, verbose=0)
    for data in (
        tf.data.Dataset.from_tensors(task),
        Batches(*task),
        Batches(*task, workers=2),
        (batch for batch in [task]),
    ):
        model = classifier()
        model.fit(data, verbose=0)
        assert_alike(model, expected)


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_pydataset_is_shuffled_when_asked(classifier, task, shuffle):
    data = Batches(*task, size=4)
    classifier().fit(data, shuffle=shuffle, verbose=0)
    assert sorted(data.asked[-12:]) == list(range(12))
    assert (data.asked[-12:] != list(range(12))) == shuffle


def test_column_names_are_remembered_saved_and_checked(either, task, tmp_path):
    frame, model = pd.DataFrame(task[0], columns=["größe", "q", "r"]), either()
    renamed = frame.rename(columns={"q": "s"})
    with pytest.raises(ValueError, match=r"without \['q'\] and with the unknown \['s'\]"):
        model.fit(frame, task[1], validation_data=(renamed, task[1]))
    model.fit(frame, task[1], verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    found = loaded.encode(frame[["r", "größe", "q"]])["a"]
    np.testing.assert_allclose(found, model.encode(task[0])["a"], atol=1e-6)
    for method in loaded.predict, loaded.predict_on_batch, lambda x: loaded.evaluate(x, task[1]):
        with pytest.raises(ValueError, match="columns that the model was fitted on"):
            method(renamed)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (
            lambda x: pd.DataFrame({"n": x[:, 0], "shop": "n"}),
            TypeError,
            r"\['shop'\], which are not",
        ),
        (lambda x: pd.Series(["soup"] * 47 + [None]), TypeError, "in row 47"),
        (lambda x: pd.DataFrame(x).astype("Float64").mask(x > 1), ValueError, "must be finite"),
        (lambda x: scipy.sparse.csr_matrix(np.where(x > 1, np.inf, 0)), ValueError, "finite"),
        (lambda x: tf.sparse.from_dense(x[:, None]), ValueError, "must be a matrix"),
    ],
)
def test_inputs_that_cannot_work_are_refused_by_name(classifier, task, change, error, message):
    with pytest.raises(error, match=message):
        classifier().fit(change(task[0]), task[1])


def test_a_distributed_dataset_and_weights_beside_a_dataset_are_refused(classifier, task):
    data = tf.data.Dataset.from_tensors(task)
    with pytest.raises(TypeError, match="before it is distributed"):
        classifier().fit(tf.distribute.MirroredStrategy().experimental_distribute_dataset(data))
    with pytest.raises(ValueError, match="`sample_weight` must be left out"):
        classifier().fit(data, sample_weight=np.ones(48))
