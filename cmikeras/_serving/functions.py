"""`load`, `predict`, `monitor` and `export`, and the `Model` whose methods they call."""

from pathlib import Path

import pandas as pd

from cmikeras._core.checks import check_choice
from cmikeras._core.files import atomic_path, file_exists, refuse_inputs
from cmikeras._core.types import ArrayLike, FilePath
from cmikeras._data.labels import ClassValue
from cmikeras._data.tables import csv_text
from cmikeras._serving.monitoring import monitor_rows
from cmikeras._serving.new_rows import NewRows, read_new_rows
from cmikeras._serving.prediction import predict_rows
from cmikeras._serving.saved_model import check_export, write_saved_model
from cmikeras._serving.served import Served
from cmikeras.plots._charts import group_mix


class Model:
    """The model that `compare` saved, in memory, as `cmikeras.load` returns it.

    >>> import tempfile, numpy as np, cmikeras
    >>> grams = np.random.default_rng(0).normal([130, 170] * 200, 15)
    >>> fruit = pd.DataFrame({"grams": grams, "ripe": ["no", "yes"] * 200})
    >>> with tempfile.TemporaryDirectory() as out:
    ...     result = cmikeras.compare(fruit, target="ripe", cv=2, out=out, progress=False)
    ...     model = cmikeras.load(result.model)
    >>> model.predict(pd.DataFrame({"grams": [120, 180]})).ripe.tolist()
    ['no', 'yes']
    """

    def __init__(self, served: Served) -> None:
        self._served = served

    @property
    def columns(self) -> list[str]:
        """The feature columns that new rows must hold. Empty for images or arrays alone."""
        return list(self._served.card.columns or ())

    @property
    def classes(self) -> dict[str, list[ClassValue]]:
        """Each target's classes, in the order of their probabilities. Empty for a number."""
        return {name: list(each) for name, each in self._served.card.classes.items()}

    def __repr__(self) -> str:
        card = self._served.card
        takes = f"columns {self.columns}" if self.columns else f"rows {tuple(card.input_shape)}"
        return f"<cmikeras model ({card.method}): {takes} to {self.classes}>"

    def predict(
        self,
        data: ArrayLike | FilePath,
        table: ArrayLike | FilePath | None = None,
        *,
        probabilities: bool = False,
        mix: str = "default",
        encoding: str | None = None,
        out: FilePath | None = None,
        overwrite: bool = False,
    ) -> pd.DataFrame:
        """See `cmikeras.predict`."""
        path = _free_path(out, overwrite)
        rows = self._read(data, table, encoding, path)
        found = predict_rows(self._served, rows, probabilities, mix)
        if path:
            _write_csv(found, path, overwrite, rounded=not self._served.card.is_numeric)
        return found

    def monitor(
        self,
        data: ArrayLike | FilePath,
        table: ArrayLike | FilePath | None = None,
        *,
        encoding: str | None = None,
        out: FilePath | None = None,
        chart: FilePath | None = None,
        overwrite: bool = False,
    ) -> pd.DataFrame:
        """See `cmikeras.monitor`."""
        table_path, chart_path = _free_path(out, overwrite), _free_path(chart, overwrite)
        if chart_path:
            check_choice("chart.suffix", chart_path.suffix.lower(), [".png", ".svg", ".pdf"])
        if chart_path and self._served.card.is_numeric:
            raise ValueError("`chart` draws the mix of groups, which a model of numbers lacks.")
        found = monitor_rows(
            self._served, self._read(data, table, encoding, table_path, chart_path)
        )
        if table_path:
            _write_csv(found.reset_index(allow_duplicates=True), table_path, overwrite)
        if chart_path:
            _draw(found, chart_path, overwrite)
        return found

    def export(self, out: FilePath, *, mix: str = "default", overwrite: bool = False) -> Path:
        """See `cmikeras.export`."""
        folder = Path(out).expanduser()
        check_export(folder, mix, overwrite)
        write_saved_model(self._served, folder, mix)
        return folder

    def _read(
        self, data: ArrayLike, table: ArrayLike, encoding: str | None, *out: Path | None
    ) -> NewRows:
        rows = read_new_rows(data, self._served.card, encoding, table)
        images = list(rows.origin) if rows.origin.name == "file" else []
        refuse_inputs(filter(None, out), self._served.path, data, table, images)
        return rows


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
    table: ArrayLike | FilePath | None = None,
    *,
    probabilities: bool = False,
    mix: str = "default",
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
        table: For a model with `features` beside its images: a DataFrame or a file that names the
            images in the folder `data` and holds those columns. The result is in its order.
        probabilities: Whether to add `<target>_probability_<class>` for every class.
        mix: The mix of groups to expect. By default the link to the nuisance is removed, each
            class is as frequent as in training, and the model's own rule decides. Otherwise the
            likeliest class is taken: "even" has all groups alike, "training" is that of the
            training rows, and "estimate" is estimated from `data`, so that a row's prediction
            depends on the other rows. The last two use the link on purpose, which is wrong where
            a nuisance must not affect a decision.
        encoding: Of a text file, as in `compare`.
        out: A CSV file to write the result to.
        overwrite: Whether `out` may be replaced. An input never is.

    Returns:
        A row for each of `data`, with its index if it is a DataFrame. The first column says where
        a row came from: `file`, `line`, or `row` for its position. The probabilities are
        calibrated, and no decision alters them. So the class need not be the likeliest one.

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
    return _loaded(model).predict(data, table, mix=mix, encoding=encoding, out=out, **options)


def monitor(
    model: Model | FilePath,
    data: ArrayLike | FilePath,
    table: ArrayLike | FilePath | None = None,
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
        table: As in `predict`.
        encoding: Of a text file, as in `compare`.
        out: A CSV file to write the table to.
        chart: A .png, .svg or .pdf file to draw it in, as `plots.group_mix` does.
        overwrite: Whether those files may be replaced. An input never is.

    Returns:
        A row for each group, indexed by its classes: its `training_share`, its estimated `share`,
        and a 95% interval from `low` to `high`. They are NaN for a group that calibration never
        saw. Its `attrs` hold more:

        - "accuracy" maps each `mix` of `predict` to the expected mean accuracy and
          its interval, `(value, low, high)`. It is empty if the rows are not "explained", if
          columns have "changed" in a way that the mix does not account for, if the model's own test
          rows have "refuted" the assumption, or if too few of them were of these groups.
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
        data, table, encoding=encoding, out=out, chart=chart, overwrite=overwrite
    )


def export(
    model: Model | FilePath, out: FilePath, *, mix: str = "default", overwrite: bool = False
) -> Path:
    """Write a TensorFlow SavedModel that takes raw inputs.

    Its function `serve`, which is also its default signature, takes a dict with a vector for each
    column of a table; or `images`, as uint8 pixels of any one size; or else `x`. With `features`,
    the dict holds `images` or `x` beside the columns. Numbers and booleans are float32, with NaN
    for a gap. Categories, texts and ISO dates are strings, empty for a gap. It returns `<target>`,
    the classes, and `<target>_probabilities`, with a column for each class; for a numeric target,
    the number alone. The signature spells a column's other characters than letters and digits as
    `_`, and adds one to a Python keyword.

    Args:
        model: The model.keras that `compare` wrote, its folder, or what `load` returned.
        out: The folder to make. TensorFlow Serving wants a numbered one, such as "serving/1".
        mix: "default", "even" or "training", as in `predict`.
        overwrite: Whether an earlier SavedModel there may be replaced. Other files stay.

    Returns:
        The folder, for `tf.saved_model.load`.

    Raises:
        FileExistsError: If `out` is taken.
        ValueError: If `out` names a file of another format, such as "model.onnx".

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


def _free_path(out: FilePath | None, overwrite: bool) -> Path | None:
    path = None if out is None else Path(out).expanduser()
    if path and path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Name a file to write.")
    if path and path.exists() and not overwrite:
        raise file_exists(path)
    return path


def _write_csv(table: pd.DataFrame, path: Path, overwrite: bool, *, rounded: bool = True) -> None:
    with atomic_path(path, overwrite=overwrite) as temporary:
        temporary.write_text(csv_text(table, rounded=rounded), encoding="utf-8-sig")


def _draw(table: pd.DataFrame, path: Path, overwrite: bool) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 1.9 + 0.3 * min(len(table), 30)), layout="constrained")
    group_mix(table, ax=figure.subplots())
    with atomic_path(path, overwrite=overwrite) as temporary:
        figure.savefig(temporary, dpi=150)
