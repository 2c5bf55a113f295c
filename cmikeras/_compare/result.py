"""What `compare` returns."""

import dataclasses
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from cmikeras._compare.number_wording import amount
from cmikeras._compare.report import AnyVerdict, draw
from cmikeras._core.methods import METHODS

_SHOWN = {
    "validation_worst_group": "worst (val)",
    "test_worst_group": "worst (test)",
    "accuracy_as_trained": "as trained",
    "accuracy_uncorrelated": "uncorrelated",
    "accuracy_reversed": "reversed",
    "auc": "AUC",
    "validation_worst_error": "worst error (val)",
    "error_as_trained": "as trained",
    "error_uncorrelated": "uncorrelated",
    "error_reversed": "reversed",
}


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """What `compare` found. Printing it gives the table and the recommendation.

    Attributes:
        table: A row for each method, as in results.csv, indexed by method.
        curves: Test accuracy, or error, by method and correlation, as in curves.csv.
        groups: The same by method and group, as in groups.csv.
        recommended: The name of the saved model's method.
        recommendation: The verdict in words: whether an ordinary model leans, which method does
            best, and what to do.
        notes: What limits the result.
        report: The path of the HTML report.
        model: The path of the chosen model.
        leans: Whether an ordinary model leans on the nuisance beyond chance. A rare class alone is
            no leaning. None without a nuisance, or if Base was not among the methods.
    """

    table: pd.DataFrame
    curves: pd.DataFrame
    groups: pd.DataFrame
    recommended: str
    recommendation: str
    notes: list[str]
    report: Path
    model: Path
    _verdict: AnyVerdict
    leans: bool | None = None

    def figure(self) -> Figure:
        """Draw the report's figure."""
        return draw(self._verdict)

    def __repr__(self) -> str:
        shown = self.table.filter(_SHOWN).dropna(axis=1, how="all").rename(columns=_SHOWN)
        shown = shown.assign(verdict=self.table["verdict"]).rename_axis(None)
        shown.index = [METHODS[name].title for name in shown.index]
        spell = amount if self._verdict.task.is_numeric else "{:.3f}".format
        text = shown.to_string(float_format=spell, na_rep="unknown")
        return f"{text}\n\n{self.recommendation}"
