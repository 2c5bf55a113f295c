"""Every kind of `x` that Keras takes as arrays, as parts whose rows can be read by index."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import keras
import numpy as np

from cmikeras._core.groups import rows_of
from cmikeras._core.types import ArrayLike, Inputs, Shape

if TYPE_CHECKING:
    import pandas as pd

Columns = dict[str, list[str]]  # By a frame's place in `x`, such as "x" or "x['table']".


def map_parts(function: Callable[[ArrayLike], ArrayLike], x: Inputs) -> Inputs:
    """Apply `function` to each input in a nest of dicts and tuples. Optional ones stay `None`."""
    if isinstance(x, Mapping):
        return {key: map_parts(function, value) for key, value in x.items()}
    if isinstance(x, tuple):
        return tuple(map_parts(function, part) for part in x)
    return None if x is None else function(x)


def parts(x: Inputs) -> list[ArrayLike]:
    found: list[ArrayLike] = []
    map_parts(found.append, x)
    return found


def shape_of(x: Inputs) -> Shape:
    return map_parts(lambda part: (None, *part.shape[1:]), x)


def is_frame(x: object) -> bool:
    return hasattr(x, "columns") and hasattr(x, "to_numpy")


def is_ragged(part: object) -> bool:
    return hasattr(part, "row_splits")


def is_sparse(part: object) -> bool:
    return hasattr(part, "tocsr")


def is_dense_numeric(part: ArrayLike) -> bool:
    """Whether XLA can take this part of a batch."""
    return isinstance(part, np.ndarray) and part.dtype.kind not in "OSU"


def as_inputs(x: Inputs) -> Inputs:
    """Convert each part, and check that they are equally long."""
    x = map_parts(_indexable, x)
    shapes = [tuple(part.shape) for part in parts(x)]
    if not shapes or any(not s or s[0] == 0 or s[0] != shapes[0][0] for s in shapes):
        raise ValueError(
            "`x` must hold at least one row, and equally many in each input. "
            f"Received: shapes {shapes}."
        )
    return x


def as_nest(x: Inputs, shape: Shape, rows: int | None = None) -> Inputs:
    """Tell a list of inputs, which becomes a tuple, from a list of the rows of one.

    `shape` is the model's input shape if it is known, and `rows` the number of labelled rows.
    """
    if not isinstance(x, list | tuple):
        return x
    arrays = bool(x) and all(part is None or len(getattr(part, "shape", ())) for part in x[:2])
    if shape is None:
        several = arrays and len(x) != rows
    elif isinstance(shape, Mapping) or isinstance(shape[0], list | tuple | Mapping):
        several = True
    elif len(x) == 1 and len(getattr(x[0], "shape", ())) == len(shape):
        return x[0]
    else:
        several = False
    return tuple(x) if several else np.asarray(x)


def read_rows(part: ArrayLike, rows: np.ndarray, keep_sparse: bool) -> ArrayLike:
    if is_ragged(part):
        from cmikeras._core.tf_data import ragged_rows

        return ragged_rows(part, rows)
    batch = rows_of(part, rows)
    if not (is_sparse(batch) and keep_sparse):
        batch = batch.toarray() if is_sparse(batch) else np.asarray(batch)
    return batch.astype("float32") if batch.dtype == "float64" else batch


def check_finite(x: Inputs) -> None:
    for part in parts(x):
        values = part.data if is_sparse(part) else part
        if isinstance(values, np.ndarray) and values.dtype.kind == "f":
            for start in range(0, len(values), 4096):
                finite = np.isfinite(values[start : start + 4096])
                if not finite.all():
                    row = start + np.argwhere(~finite)[0, 0]
                    row = part.tocoo().row[row] if is_sparse(part) else row
                    raise ValueError(
                        f"`x` must be finite. Received: NaN or infinity in row {row}. "
                        "Fill in or drop such rows."
                    )


def _indexable(part: ArrayLike) -> ArrayLike:
    if is_ragged(part):
        return part
    if is_sparse(part):
        return part.tocsr()
    if hasattr(part, "indices") and (hasattr(part, "dense_shape") or hasattr(part, "nse")):
        return _as_scipy(part)
    if is_frame(part):
        return _frame_values(part)
    if keras.ops.is_tensor(part):
        part = keras.ops.convert_to_numpy(part)
    elif hasattr(part, "to_numpy"):
        part = part.to_numpy()
    elif not isinstance(getattr(part, "dtype", None), np.dtype) or not hasattr(part, "shape"):
        part = np.asarray(part)  # Otherwise it is an array, or reads its rows on demand.
    return _text_or_numbers(part) if part.dtype.kind in "OSU" else part


def _as_scipy(tensor: ArrayLike) -> ArrayLike:
    """From a sparse tensor of TensorFlow or JAX."""
    from scipy import sparse

    if len(tensor.shape) != 2:
        raise ValueError(
            f"A sparse `x` must be a matrix. Received: shape {tuple(tensor.shape)}. "
            "Make it dense, or yield its batches from a dataset."
        )
    values = np.asarray(tensor.values if hasattr(tensor, "dense_shape") else tensor.data)
    return sparse.csr_matrix((values, np.asarray(tensor.indices).T), tuple(tensor.shape))


def _text_or_numbers(array: np.ndarray) -> np.ndarray:
    array = np.asarray(array, object)
    is_text = np.fromiter((isinstance(item, str | bytes) for item in array.flat), bool)
    if is_text.all():
        return array
    if is_text.any():
        place = int(is_text.argmin())
        raise TypeError(
            f"`x` must hold only text or only numbers. Received: text, and {array.flat[place]!r} "
            f"in row {place // array[:1].size}. Fill in gaps, and give text an input of its own."
        )
    return array.astype("float32")


def _frame_values(frame: "pd.DataFrame") -> np.ndarray:
    other = [name for name, dtype in frame.dtypes.items() if dtype.kind not in "biuf"]
    if not other:
        whole = all(isinstance(dtype, np.dtype) and dtype.kind in "iu" for dtype in frame.dtypes)
        return frame.to_numpy() if whole else frame.to_numpy("float32", na_value=np.nan)
    try:
        return _text_or_numbers(frame.to_numpy())
    except TypeError as error:
        raise TypeError(
            f"The columns of `x` must all be numbers, or all text. Received: {other[:10]}, which "
            "are not numbers. Encode them, as `pandas.get_dummies` does."
        ) from error


# The column names of the DataFrames that a model was fitted on


def _names(x: object) -> list[str] | None:
    """The names of a frame's columns. Numbered columns have none."""
    names = list(getattr(x, "columns", ())) if is_frame(x) else []
    return names if names and all(isinstance(name, str) for name in names) else None


def match_columns(x: Inputs, known: Columns, place: str = "x") -> tuple[Inputs, Columns]:
    """`x` with each frame's columns in the known order, and the names that it holds."""
    if isinstance(x, Mapping | tuple):
        keys = list(x) if isinstance(x, Mapping) else range(len(x))
        matched = {key: match_columns(x[key], known, f"{place}[{key!r}]") for key in keys}
        nest = {key: part for key, (part, _) in matched.items()}
        found = {where: names for _, each in matched.values() for where, names in each.items()}
        return nest if isinstance(x, Mapping) else tuple(nest.values()), found
    if (names := _names(x)) is None:
        return x, {}
    expected = known.get(place, names)
    if names == expected:
        return x, {place: names}
    if sorted(names) != sorted(set(expected)):
        absent = [name for name in expected if name not in names]
        unknown = [name for name in names if name not in expected]
        raise ValueError(
            f"`{place}` must have the {len(expected)} columns that the model was fitted on. "
            f"Received: {len(names)}, without {absent[:10]} and with the unknown {unknown[:10]}. "
            "Select or rename the columns."
        )
    return x[expected], {place: expected}
