"""`compare`: data in, a robust model and a report out."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from cmikeras._compare.data import load_data
from cmikeras._compare.digits import digit_data
from cmikeras._compare.encoders import image_shape, make_encoder, open_encoder
from cmikeras._compare.figures import summary_figure
from cmikeras._compare.methods import METHODS, choose_methods
from cmikeras._compare.report import check_folder, write_outputs
from cmikeras._compare.selection import Outcome, judge
from cmikeras._compare.training import make_budget, train_all
from cmikeras._core.checks import check_choice, check_integer, check_number

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SEEDS = 3
_DEMO_METHODS, _DEMO_SEEDS, _DEMO_STEPS = ("base", "mi", "cmi", "logits"), 1, 2000
_DEMO_THOUSANDS = (100, 4, 8)
_SHOWN = {
    "validation_worst_group": "worst (val)",
    "test_worst_group": "worst (test)",
    "accuracy_as_trained": "as trained",
    "accuracy_uncorrelated": "uncorrelated",
    "accuracy_reversed": "reversed",
}


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """What `compare` found. Printing it gives the table and the recommendation.

    Attributes:
        table: A row for each method, as in results.csv, indexed by method.
        curves: Test accuracy by method and correlation, as in curves.csv.
        groups: Test accuracy by method and group, as in groups.csv.
        recommended: The name of the chosen method.
        recommendation: The verdict in words, with its ties.
        notes: What limits the result.
        report: The path of the HTML report.
        model: The path of the chosen model.
    """

    table: pd.DataFrame
    curves: pd.DataFrame
    groups: pd.DataFrame
    recommended: str
    recommendation: str
    notes: list[str]
    report: Path
    model: Path
    _outcome: Outcome

    def figure(self) -> "Figure":
        """Draw the report's figure."""
        return summary_figure(self._outcome)

    def __repr__(self) -> str:
        shown = self.table[[name for name in _SHOWN if name in self.table]].rename(columns=_SHOWN)
        shown = shown.assign(verdict=self.table["verdict"]).rename_axis(None)
        shown.index = [METHODS[name].title for name in shown.index]
        return f"{shown.to_string(float_format='{:.3f}'.format)}\n\n{self.recommendation}"


def compare(
    data: Any = None,
    labels: Any = None,
    *,
    attributes: Sequence[str] | None = None,
    split: Any = None,
    ignore: Sequence[str] | None = None,
    encoder: Any = None,
    image_size: int | None = None,
    methods: Sequence[str] | None = None,
    seeds: int | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    out: str | os.PathLike[str] = "cmikeras-report",
    overwrite: bool = False,
    progress: bool = True,
) -> Comparison:
    """Train every method that fits the labels, pick one, and write a report and its model.

    The pick is the highest worst-group accuracy on the validation rows. A killed call resumes when
    it is repeated.

    Args:
        data: An array, a DataFrame, a .npy, .npz or CSV file, or a folder of images. `None` runs
            four methods with one seed on the built-in digit pairs.
        labels: A dict of 1-D arrays, a DataFrame or a CSV file, unless `data` holds the labels.
        attributes: The label columns. By default all but those of file names and the split.
        split: A column, or an array, of "train", "validation" and "test". By default the column
            "split" if there is one, or else a stratified 60/20/20 split.
        ignore: Columns that are neither features nor labels.
        encoder: "mlp", "convnet", "convnet-flip", a Keras model or a .keras file. By default
            "convnet" for images and "mlp" for the rest. Your model is copied, never changed.
        image_size: The side that image files are resized to; 64 by default.
        methods: Some of "base", "mi", "cmi", "weights", "logits", "dro", "dfr" and "cmi+logits".
        seeds: Runs of each method; 3 by default.
        steps: Training steps of a run. By default 20 passes over the data, and at least 2,000.
        batch_size: By default 100, or five rows a class if that is more.
        learning_rate: By default 0.001, and 0.002 for the convnets.
        out: The folder for the report, the tables, the model and the finished runs.
        overwrite: Whether an earlier report in `out` may be replaced.
        progress: Whether to show notes and a progress bar.

    >>> import tempfile, numpy as np
    >>> x = np.random.default_rng(0).normal(size=(400, 2))
    >>> labels = {"east": x[:, 0] > 0, "north": x[:, 1] > 0}
    >>> quick = dict(methods=["logits"], seeds=1, steps=100, progress=False)
    >>> with tempfile.TemporaryDirectory() as out:
    ...     result = compare(x, labels, out=out, **quick)
    >>> result.recommended, result.report.name
    ('logits', 'report.html')
    """
    attributes, ignore = _names("attributes", attributes), _names("ignore", ignore)
    for name in (methods := _names("methods", methods)) or ():
        check_choice("methods", name, METHODS)
    for name, value in {"seeds": seeds, "steps": steps, "batch_size": batch_size}.items():
        if value is not None:
            check_integer(name, value, minimum=2 if name == "batch_size" else 1)
    if learning_rate is not None:
        check_number("learning_rate", learning_rate, low=1e-12)
    folder = Path(out).expanduser()
    check_folder(folder, overwrite)
    encoder = open_encoder(encoder)

    if data is None:
        if any(each is not None for each in (labels, attributes, split, ignore, image_size)):
            raise ValueError("Options that describe your data were given, but no `data`.")
        loaded = digit_data(_DEMO_THOUSANDS)
        encoder, methods = encoder or "mlp", methods or _DEMO_METHODS
        seeds, steps = seeds or _DEMO_SEEDS, steps or _DEMO_STEPS
    else:
        is_folder = isinstance(data, str | os.PathLike) and Path(data).expanduser().is_dir()
        loaded = load_data(
            data,
            labels,
            attributes=attributes,
            split=split,
            ignore=ignore or (),
            image_shape=image_shape(encoder if is_folder else None, image_size),
            progress=progress,
        )
    chosen, skipped = choose_methods(loaded, methods)
    network = make_encoder(encoder, loaded)
    budget = make_budget(loaded, network, seeds or _SEEDS, steps, batch_size, learning_rate)
    notes = loaded.notes + skipped
    if progress:
        print(
            f"Data: {loaded.source}, {len(loaded.x):,} rows, classes {loaded.attributes}. "
            f"Runs: {len(chosen) * budget.seeds}, of {budget.steps:,} steps each.",
            *(f"Note: {note}" for note in notes),
            sep="\n",
            flush=True,
        )
    runs = train_all(loaded, network, chosen, budget, folder / "runs", progress=progress)
    outcome = judge(loaded, runs)
    if progress:
        for note in outcome.notes:
            print(f"Note: {note}")
    check_folder(folder, overwrite)  # Another job may have finished there since.
    write_outputs(folder, loaded, outcome, notes + outcome.notes, network.name, budget)
    return Comparison(
        outcome.table.set_index("method"),
        outcome.curves,
        outcome.groups,
        outcome.chosen.method,
        outcome.recommendation,
        notes + outcome.notes,
        folder / "report.html",
        folder / "model.keras",
        outcome,
    )


def _names(argument: str, value: Any) -> list[str] | None:
    if value is None:
        return None
    names = [value] if isinstance(value, str) else list(value)
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"`{argument}` must be a list of names. Received: {value!r}.")
    return names
