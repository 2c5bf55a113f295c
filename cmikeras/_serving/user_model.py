"""A model that the user brings, and the rows in the form that it was trained on."""

import dataclasses
import io
import os
import zipfile
from collections.abc import Iterable, Sequence
from typing import Any

import keras
import numpy as np
import pandas as pd

from cmikeras._core.types import ArrayLike
from cmikeras._data.columns import describe, read_column
from cmikeras._data.rows import Subset, chunks, whole
from cmikeras._data.sources import Sources
from cmikeras._data.tables import Table
from cmikeras._data.task import Inputs
from cmikeras._encoders.keras_models import load_keras
from cmikeras._serving.functions import load
from cmikeras._serving.model_file import model_path
from cmikeras.evaluation._any_model import call_model, is_ours

_BATCH, _IMAGES = 2048, 256  # Rows of a table, alone and beside images.


def open_model(model: Any) -> Any:
    """A path is read as a model from `compare`, or else as a .keras file."""
    if not isinstance(model, str | os.PathLike):
        return model
    path = model_path(model)
    if zipfile.is_zipfile(path) and not zipfile.Path(path, "cmikeras.json").exists():
        return load_keras(path, "`model`")
    return load(path)


def input_shape(model: Any) -> tuple[int, ...] | None:
    """The `(height, width, channels)` that image files must be read at, if the model says."""
    shape = model._served.card.input_shape if is_ours(model) else getattr(model, "input_shape", ())
    shape = shape[0] if isinstance(shape, list) and isinstance(shape[0], tuple) else shape
    is_known = all(isinstance(side, int) for side in shape[-3:])
    return tuple(shape[-3:]) if len(shape) >= 3 and is_known else None


@dataclasses.dataclass(frozen=True)
class UserModel:
    """`x` holds every row: the columns that the model takes, or an array-like."""

    model: Any
    target: str
    x: ArrayLike
    paths: Sequence[str] = ()  # For a model that reads image files in its own way.
    images: ArrayLike = None  # Beside the columns, for a model that takes both.

    @classmethod
    def on(
        cls, model: Any, sources: Sources, inputs: Inputs, target: str, roles: Sequence[str] = ()
    ) -> "UserModel":
        """`roles` name further columns that are no inputs, such as the subject or the nuisance."""
        names = model.columns if is_ours(model) else inputs.beside and inputs.beside.columns
        if names and not sources.is_table:
            return cls(model, target, _columns(model, sources, names, ()), images=inputs.x)
        if not sources.is_table or sources.own is None:
            return cls(model, target, inputs.x, inputs.paths if is_ours(model) else ())
        every = [name for name in sources.own.frame.columns if name != target]
        spare = [name for name in every if name not in (*sources.uses, *roles)]
        texts = [each.name for each in inputs.features if each.kind == "text"]
        names, width = _named_inputs(model), _width(model)
        if names:
            absent = [name for name in names if not any(t.find(name) for t in sources.tables)]
            if absent:
                raise ValueError(
                    f"`model` takes the columns {absent[:10]}, which {sources.name} lacks. If you "
                    "made them from its columns, give a Pipeline or a function that does so too."
                )
        elif _is_function(model):
            names = every
        else:
            names = texts if len(texts) == 1 and width in (None, 1) else spare
            if width not in (None, len(names)):
                raise ValueError(
                    f"`model` takes {width} columns, without names. Received: {len(names)}, "
                    f"{names[:20]}. Leave the others out with `ignore`, or give a function."
                )
        return cls(model, target, _columns(model, sources, names, texts))

    def outputs(self) -> np.ndarray | pd.DataFrame:
        """For all rows, as `read_predictions` takes them."""
        return self(list(self.paths) or self.x)

    def __call__(self, x: ArrayLike) -> np.ndarray | pd.DataFrame:
        """The outputs for rows like those of `self.x`, a batch at a time."""
        batches: Iterable[ArrayLike]
        if isinstance(x, pd.DataFrame | list):
            size = _BATCH if self.images is None else _IMAGES
            batches = (x[start : start + size] for start in range(0, len(x), size))
        else:
            batches = chunks(x)
        parts = [self._on_batch(batch) for batch in batches]
        if isinstance(parts[0], pd.DataFrame):
            return pd.concat(parts, ignore_index=True)
        return np.concatenate(parts)

    def _on_batch(self, batch: ArrayLike) -> np.ndarray | pd.DataFrame:
        given = self._in_form(batch) if isinstance(batch, pd.DataFrame) else batch
        try:
            outputs = call_model(self.model, given, self.target)
        except Exception as error:
            error.add_note(f"`model` was given a {type(given).__name__} of {np.shape(batch)}.")
            raise
        if outputs.ndim not in (1, 2) or len(outputs) != len(batch):
            raise ValueError(
                "`model` must give a class, a number or a score for each class, for each row. "
                f"Received: the shape {outputs.shape} for {len(batch):,} rows."
            )
        return outputs

    def _in_form(self, frame: pd.DataFrame) -> ArrayLike:
        if self.images is not None:
            images = whole(Subset(self.images, frame.index.to_numpy()))
            return images, frame.to_numpy("f") if isinstance(self.model, keras.Model) else frame
        if isinstance(self.model, keras.Model) and _named_inputs(self.model):
            arrays = {}
            for name, spec in _keras_inputs(self.model).items():
                cells = frame[name].to_numpy(object if spec.dtype == "string" else spec.dtype)
                arrays[name] = cells.reshape(-1, *spec.shape[1:])
            return arrays if isinstance(self.model.input, dict) else list(arrays.values())
        if _named_inputs(self.model) or _is_function(self.model):
            return frame.copy()
        array = frame.to_numpy()
        if isinstance(self.model, keras.Model):
            is_text = isinstance(array[0, 0], str)
            return array.reshape(-1, *self.model.input_shape[1:]) if is_text else array.astype("f")
        return array[:, 0] if _width(self.model) is None and array.shape[1] == 1 else array


def _columns(model: Any, sources: Sources, names: list[str], texts: Sequence[str]) -> pd.DataFrame:
    found = sources.find("model", names).items()
    # Our own models read a file's cells as they did in training.
    cells = [table[name] if is_ours(model) else typed_cells(table, name) for name, table in found]
    cells = [each.astype(object).fillna("") if each.name in texts else each for each in cells]
    columns = {name: each.array for name, each in zip(names, cells, strict=True)}
    return pd.DataFrame(columns, copy=False)


def _is_function(model: Any) -> bool:
    """Or a class of the user's that tells nothing of its inputs. Either gets a DataFrame."""
    return not isinstance(model, keras.Model) and not hasattr(model, "get_params")


def _named_inputs(model: Any) -> list[str]:
    if isinstance(model, keras.Model):
        return list(_keras_inputs(model))
    return list(model.columns if is_ours(model) else getattr(model, "feature_names_in_", ()))


def _keras_inputs(model: keras.Model) -> dict[str, keras.KerasTensor]:
    """By name, if it takes a dict or several."""
    inputs = getattr(model, "input", None)
    if isinstance(inputs, list | tuple) and len(inputs) > 1:
        return {each.name: each for each in inputs}
    return inputs if isinstance(inputs, dict) else {}


def _width(model: Any) -> int | None:
    if isinstance(model, keras.Model):
        return (None, *getattr(model, "input_shape", (None,)))[-1]
    return getattr(model, "n_features_in_", None)


def typed_cells(table: Table, name: str) -> pd.Series:
    """A file's cells as `pandas.read_csv` would have given them to the model."""
    if table.separator is None:
        return table[name]
    column = describe(table, name)
    written = io.StringIO(table[name].to_csv(index=False))
    cells = pd.read_csv(written, skip_blank_lines=False, low_memory=False).iloc[:, 0]
    is_missed = column.kind == "number" and not column.unit and cells.dtype.kind not in "iuf"
    return read_column(table, column)[0] if is_missed else cells
