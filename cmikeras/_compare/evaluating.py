"""`evaluate`: the verdict and the report for models that are already trained."""

import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import special

from cmikeras._compare.methods import COLOURS
from cmikeras._compare.report import Comparison, check_folder, summarise, write_outputs
from cmikeras._compare.verdict import Verdict
from cmikeras._core.checks import Names
from cmikeras._core.methods import BASELINE, METHODS, Method
from cmikeras._core.types import ArrayLike, FilePath
from cmikeras._data.loading import load_task
from cmikeras._data.rows import whole
from cmikeras._data.sources import LabelSource, Sources, open_sources
from cmikeras._data.task import Task
from cmikeras._findings.nuisances import split_nuisances, with_findings
from cmikeras._serving.outputs import prediction_columns, read_predictions
from cmikeras._serving.user_model import UserModel, input_shape, open_model
from cmikeras.estimators._labels import read_costs
from cmikeras.evaluation._any_model import is_ours
from cmikeras.evaluation._measures import Predictions


def evaluate(
    models: Mapping[str, Any],
    data: ArrayLike | FilePath,
    labels: LabelSource = None,
    *,
    target: str,
    nuisance: Names = None,
    numeric: bool | None = None,
    costs: Mapping | None = None,
    features: Names = None,
    text: Names = None,
    subject: str | Literal[False] | None = None,
    ignore: Names = None,
    verbatim: Names = None,
    encoding: str | None = None,
    out: FilePath = "cmikeras-report",
    overwrite: bool = False,
) -> Comparison:
    """Judge trained models side by side, with the verdict and the report of `compare`.

    All rows are test rows, so give none that a model has learned. Ties and leads come from the
    models' differences on the same rows.

    Args:
        models: From a name to predictions, to the name of their column, or to anything that
            `scan(model=)` takes. The first one is the baseline.
        data: As in `compare`.
        labels: As in `compare`.
        target: The column that the models predict.
        nuisance: The columns that they should not lean on.
        numeric: As in `compare`.
        costs: As in `compare`. The verdict then goes by the cost of the models' own decisions.
        features: As in `scan`.
        text: As in `compare`.
        subject: As in `compare`. Rows that share one count for less in the intervals.
        ignore: As in `compare`.
        verbatim: As in `compare`.
        encoding: As in `compare`.
        out: The folder for the report and the tables.
        overwrite: Whether an earlier report in `out` may be replaced.

    Returns:
        A `Comparison`, without a `model` or an `estimator`.

    Raises:
        ValueError: If the data cannot be read, or some predictions do not fit them.
        TypeError: If `models` is no mapping.
        OSError: If a file is missing, or `out` holds a report and `overwrite` is off.

    >>> import tempfile, pandas as pd
    >>> random = np.random.default_rng(0)
    >>> ill = random.integers(2, size=2000)
    >>> rows = pd.DataFrame({"ill": ill, "site": ill ^ (random.random(2000) < 0.2)})
    >>> models = {"old": rows.site, "new": ill ^ (random.random(2000) < 0.25)}
    >>> with tempfile.TemporaryDirectory() as out:
    ...     result = evaluate(models, rows, target="ill", nuisance="site", out=out)
    >>> result.leans, result.recommended
    (True, 'new')
    """
    if not isinstance(models, Mapping) or not models:
        raise TypeError(
            "`models` must map names to predictions or to models, as in {'old': a, 'new': b}. "
            f"Received: {models!r:.100}."
        )
    if not isinstance(target, str):
        raise TypeError(f"`target` must name one column. Received: {target!r}.")
    folder = Path(out).expanduser()
    check_folder(folder, overwrite, data, labels, *models.values())
    sources = open_sources(data, labels, None, ignore, encoding)
    given = {str(name): _opened(each, sources) for name, each in models.items()}
    for each in given.values():
        sources.uses.update(dict.fromkeys(prediction_columns(each, sources), "predictions"))
    shapes = filter(None, (input_shape(each) for each in given.values() if _is_model(each)))
    nuisance, findings = split_nuisances(nuisance, sources)
    roles = {"target": target, "nuisance": nuisance, "numeric": numeric, "subject": subject}
    options = {"text": text, "verbatim": verbatim, "image_shape": next(shapes, (64, 64, 3))}
    options["features"] = features
    task = load_task(sources, **roles, **options, needs_features=False)  # type: ignore[arg-type]
    task, notes = with_findings(task, findings, sources), list[str]()
    predictions = {name: _predict(name, each, task, sources, notes) for name, each in given.items()}
    colours = itertools.chain([METHODS[BASELINE].colour], itertools.cycle(COLOURS))
    rows = np.flatnonzero(task.labelling.has_target)
    verdict = Verdict(
        task.labelling,
        {name: Method(name, colour=next(colours)) for name in given},
        predictions,
        next(iter(given)),
        rows,
        rows,
        costs=None if costs is None else read_costs(costs, task.classes),
        is_pretrained=True,
    )
    result = summarise(verdict, folder, [*task.notes, *notes])
    write_outputs(result, task, overwrite, [f"All {len(rows):,} rows with a target were scored."])
    return result


def _opened(given: Any, sources: Sources) -> Any:
    """A text names a column if there is one, and else a model's file."""
    is_column = isinstance(given, str) and any(table.find(given) for table in sources.tables)
    return given if is_column else open_model(given)


def _is_model(given: Any) -> bool:
    return callable(given) or hasattr(given, "predict")


def _predict(name: str, given: Any, task: Task, sources: Sources, notes: list[str]) -> Predictions:
    ((target, truth),), said = task.targets.items(), list[str]()
    decided = None
    if _is_model(given):
        roles = [each for each, use in task.uses.items() if not use.startswith(("feature", "left"))]
        model = UserModel.on(given, sources, task.inputs, target, roles)
        given, decided = model.outputs(), _decisions(model)
    values, guesses = read_predictions(given, sources, truth, said)
    notes += [f"{name}: {each}" for each in said]
    if truth.classes is None:
        return Predictions({target: guesses[None]}, {})
    if decided is not None:  # A tuned model's need not be the likeliest classes.
        guesses = read_predictions(decided, sources, truth, []).guesses
    return Predictions({target: guesses[None]}, {target: _as_chances(values)})


def _decisions(given: UserModel) -> ArrayLike:
    """None if the model has only scores."""
    model, x = given.model, given.x
    if is_ours(model):
        rows = [list(given.paths) or x] if given.images is None else [given.images, x]
        return model.predict(*rows).iloc[:, 1:][given.target].to_numpy()
    if not hasattr(model, "classes_"):
        return None
    return model.predict(given._in_form(x) if isinstance(x, pd.DataFrame) else whole(x))


def _as_chances(values: np.ndarray) -> np.ndarray:
    """Scores that are no probabilities stay as they are, and serve only to rank."""
    if values.shape[1] == 2 and np.array_equal(values[:, 0], -values[:, 1]):
        chances = values + (values.sum(axis=0) < 0)  # One class's score, and its negative.
        return chances if 0 <= chances.min() <= chances.max() <= 1 else values
    return special.softmax(values, axis=1) if values.max() <= 0 else values
