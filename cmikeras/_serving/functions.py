"""`cmikeras.load`, `cmikeras.predict`, `cmikeras.monitor` and `cmikeras.export`."""

from pathlib import Path

import pandas as pd

from cmikeras._core.types import ArrayLike, FilePath
from cmikeras._serving.model import Model
from cmikeras._serving.served import Served


def load(path: FilePath) -> Model:
    """Read the model that `compare` saved, once, for a service that answers many calls.

    Args:
        path: The model.keras that `compare` wrote, or its folder.

    Returns:
        An object with the methods `predict`, `monitor` and `export`, which take the arguments of
        those functions, and with the `columns` and the `classes` that the model knows.

    Raises:
        ValueError: If the file is damaged, or `compare` did not write it.

    >>> import tempfile, numpy as np, cmikeras
    >>> grams = np.random.default_rng(0).normal([130, 170] * 200, 15)
    >>> fruit = pd.DataFrame({"grams": grams, "ripe": ["no", "yes"] * 200})
    >>> quick = dict(target="ripe", encoder="linear", methods="logits", progress=False)
    >>> with tempfile.TemporaryDirectory() as out:
    ...     result = cmikeras.compare(fruit, out=out, **quick)
    ...     model = load(result.model)
    >>> model.columns, model.classes
    (['grams'], {'ripe': ['no', 'yes']})
    """
    return Model(Served.read(path))


def predict(
    model: Model | FilePath,
    data: ArrayLike | FilePath,
    *,
    probabilities: bool = False,
    mix: str = "even",
    encoding: str | None = None,
    out: FilePath | None = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Return each row's class of each target, in the labels' own type, and its probability.

    A numeric target comes as the number alone, in its own units.

    Args:
        model: The model.keras that `compare` wrote, its folder, or what `load` returned.
        data: Of the kind that the model was trained on: an array, a table or its file, or an
            image, a folder of images or a list of those. Columns are found by name.
        probabilities: Whether to add `<target>_probability_<class>` for every class.
        mix: The mix of groups to expect. "even" adds no prior to the model's own output.
            "training" adds that of the training rows, and "estimate" one that is estimated from
            `data`, so that a row's prediction depends on the other rows. Both use the correlation
            on purpose, which is wrong where a nuisance must not affect a decision.
        encoding: Of a text file, as in `compare`.
        out: A CSV file to write the result to.
        overwrite: Whether `out` may be replaced.

    Returns:
        A row for each of `data`, with its index if it is a DataFrame. The first column says where
        a row came from: `file`, `line`, or `row` for its position. The probabilities are
        calibrated on the validation rows. With "even", a balancing method's are for an even mix of
        the groups; Base, MI and CMI keep the training mix that they have learned.

    Raises:
        ValueError: If a column is absent, or a cell cannot be read as it was in training.

    >>> import tempfile, numpy as np, cmikeras
    >>> grams = np.random.default_rng(0).normal([130, 170] * 200, 15)
    >>> fruit = pd.DataFrame({"grams": grams, "ripe": ["no", "yes"] * 200})
    >>> quick = dict(target="ripe", encoder="linear", methods="logits", progress=False)
    >>> with tempfile.TemporaryDirectory() as out:
    ...     result = cmikeras.compare(fruit, out=out, **quick)
    ...     new = pd.DataFrame({"grams": [120, 180]}, index=["a", "b"])
    ...     predicted = predict(result.model, new)
    >>> predicted["ripe"].to_dict()
    {'a': 'no', 'b': 'yes'}
    """
    options = {"probabilities": probabilities, "overwrite": overwrite}
    return _loaded(model).predict(data, mix=mix, encoding=encoding, out=out, **options)


def monitor(
    model: Model | FilePath,
    data: ArrayLike | FilePath,
    *,
    encoding: str | None = None,
    out: FilePath | None = None,
    chart: FilePath | None = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Estimate how the groups are mixed in new rows, what has drifted, and the accuracy there.

    It assumes that each group looks as it did, and warns if no mix of them explains the rows.

    Args:
        model: The model.keras that `compare` wrote, its folder, or what `load` returned.
        data: New rows, as `predict` takes them. A few hundred give a useful estimate.
        encoding: Of a text file, as in `compare`.
        out: A CSV file to write the table to.
        chart: A .png, .svg or .pdf file to draw it in, as `plots.group_mix` does.
        overwrite: Whether those files may be replaced.

    Returns:
        A row for each group, indexed by its classes: its `training_share`, its estimated `share`,
        and a 95% interval from `low` to `high`. They are NaN for a group that calibration never
        saw. Its `attrs` hold more:

        - "accuracy" maps each `mix` of `predict` to the targets' expected mean accuracy and its
          interval, `(value, low, high)`. It is empty if the rows are not "explained", if the
          model's own test rows have "refuted" the assumption, or if they lack a group.
        - "true_accuracy" is the same, measured on the "labelled" rows, if `data` holds the targets.
        - "drift" maps each column to its `drift` from 0 to 1, whether it has `drifted` beyond
          chance, and its shares of `gaps` and `unknown` categories beside those of training.

        For numeric targets the table is that drift. `attrs["error"]` then gives each target's test
        error under each mix, and `attrs["true_error"]` its error on the labelled rows.

    Raises:
        ValueError: If the rows are too few, or the model holds no calibration.

    >>> import tempfile, numpy as np, cmikeras
    >>> grams = np.random.default_rng(0).normal([130, 170] * 200, 15)
    >>> fruit = pd.DataFrame({"grams": grams, "ripe": ["no", "yes"] * 200})
    >>> quick = dict(target="ripe", encoder="linear", methods="logits", progress=False)
    >>> with tempfile.TemporaryDirectory() as out:
    ...     result = cmikeras.compare(fruit, out=out, **quick)
    ...     table = monitor(result.model, fruit[fruit.ripe == "yes"])
    >>> bool(table.share["yes"].sum() > 0.9), table.attrs["drift"]["grams"]["drifted"]
    (True, True)
    """
    return _loaded(model).monitor(
        data, encoding=encoding, out=out, chart=chart, overwrite=overwrite
    )


def export(
    model: Model | FilePath, out: FilePath, *, mix: str = "even", overwrite: bool = False
) -> Path:
    """Write a TensorFlow SavedModel that takes raw inputs.

    Its function `serve`, which is also its default signature, takes a dict with a vector for each
    column of a table; or `images`, as uint8 pixels of any one size; or else `x`. Numbers and
    booleans are float32, with NaN for a gap. Categories, texts and ISO dates are strings, empty for
    a gap. It returns `<target>`, the classes, and `<target>_probabilities`, with a column for each
    class; for a numeric target, the number alone. The signature spells a column's other characters
    than letters and digits as `_`, and adds one to a Python keyword.

    Args:
        model: The model.keras that `compare` wrote, its folder, or what `load` returned.
        out: The folder to make. TensorFlow Serving wants a numbered one, such as "serving/1".
        mix: "even" or "training", as in `predict`.
        overwrite: Whether an earlier SavedModel there may be replaced. Other files stay.

    Returns:
        The folder, for `tf.saved_model.load`.

    Raises:
        FileExistsError: If `out` is taken.

    >>> import tempfile, numpy as np, cmikeras
    >>> grams = np.random.default_rng(0).normal([130, 170] * 200, 15)
    >>> fruit = pd.DataFrame({"grams": grams, "ripe": ["no", "yes"] * 200})
    >>> quick = dict(target="ripe", encoder="linear", methods="logits", progress=False)
    >>> with tempfile.TemporaryDirectory() as out:
    ...     result = cmikeras.compare(fruit, out=out, **quick)
    ...     folder = export(result.model, f"{out}/serving/1")
    ...     (folder / "saved_model.pb").exists()
    True
    """
    return _loaded(model).export(out, mix=mix, overwrite=overwrite)


def _loaded(model: Model | FilePath) -> Model:
    return model if isinstance(model, Model) else load(model)
