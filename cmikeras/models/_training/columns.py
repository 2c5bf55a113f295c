"""The column names of the DataFrames that a model was fitted on."""

from collections.abc import Mapping

from cmikeras._core.types import Inputs
from cmikeras.models._training.inputs import is_frame

Columns = dict[str, list[str]]  # By a frame's place in `x`, such as "x" or "x['table']".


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
