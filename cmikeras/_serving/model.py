"""`load`, and the model that it returns. `predict`, `monitor` and `export` call its methods."""

from pathlib import Path

import pandas as pd

from cmikeras._core.checks import check_choice
from cmikeras._core.files import atomic_path
from cmikeras._core.types import ArrayLike, FilePath
from cmikeras._data.labels import ClassValue
from cmikeras._serving.monitoring import monitor_rows
from cmikeras._serving.prediction import free_path, predict_rows, write_csv
from cmikeras._serving.saved_model import check_export, write_saved_model
from cmikeras._serving.served import Served
from cmikeras.plots._mix import group_mix


class Model:
    """The model that `compare` saved, in memory. `cmikeras.load` makes one."""

    def __init__(self, served: Served) -> None:
        self._served = served

    @property
    def columns(self) -> list[str]:
        """The feature columns that new rows must hold. Empty for images and arrays."""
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
        *,
        probabilities: bool = False,
        mix: str = "even",
        encoding: str | None = None,
        out: FilePath | None = None,
        overwrite: bool = False,
    ) -> pd.DataFrame:
        """See `cmikeras.predict`."""
        path = free_path(out, overwrite)
        table = predict_rows(self._served, data, probabilities, mix, encoding)
        if path:
            write_csv(table, path, rounded=not self._served.card.is_numeric)
        return table

    def monitor(
        self,
        data: ArrayLike | FilePath,
        *,
        encoding: str | None = None,
        out: FilePath | None = None,
        chart: FilePath | None = None,
        overwrite: bool = False,
    ) -> pd.DataFrame:
        """See `cmikeras.monitor`."""
        table_path, chart_path = free_path(out, overwrite), free_path(chart, overwrite)
        if chart_path:
            check_choice("chart.suffix", chart_path.suffix.lower(), [".png", ".svg", ".pdf"])
        if chart_path and self._served.card.is_numeric:
            raise ValueError("`chart` draws the mix of groups, which a model of numbers lacks.")
        table = monitor_rows(self._served, data, encoding)
        if table_path:
            write_csv(table.reset_index(allow_duplicates=True), table_path)
        if chart_path:
            _draw(table, chart_path)
        return table

    def export(self, out: FilePath, *, mix: str = "even", overwrite: bool = False) -> Path:
        """See `cmikeras.export`."""
        folder = Path(out).expanduser()
        check_export(folder, mix, overwrite)
        write_saved_model(self._served, folder, mix)
        return folder


def _draw(table: pd.DataFrame, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 1.9 + 0.3 * min(len(table), 30)), layout="constrained")
    group_mix(table, ax=figure.subplots())
    with atomic_path(path) as temporary:
        figure.savefig(temporary, dpi=150)
