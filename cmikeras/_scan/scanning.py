"""`scan`: data in, and out comes what a model leans on."""

import dataclasses
import functools
from pathlib import Path

import keras
import numpy as np
import pandas as pd

from cmikeras._core.roles import Names, as_names
from cmikeras._core.types import ArrayLike, Config, FilePath
from cmikeras._data.diagnosis import use_notes
from cmikeras._data.loading import load_task
from cmikeras._data.sources import LabelSource, Sources, open_sources
from cmikeras._data.task import Task
from cmikeras._encoders.choice import Choice, image_shape, open_encoder
from cmikeras._encoders.preparation import prepare
from cmikeras._encoders.pretrained import Pretrained
from cmikeras._findings.candidate import Candidate, draw_lots, search_rows, target_codes
from cmikeras._findings.nuisances import without_group_notes
from cmikeras._findings.terms import term_candidates
from cmikeras._findings.vectors import embeddings
from cmikeras._scan import ordinary, report
from cmikeras._scan.candidates import given_candidates
from cmikeras._scan.command import compare_command
from cmikeras._scan.memorised import rows_to_judge
from cmikeras._scan.merging import merge
from cmikeras._scan.predictions import Predictions, prediction_columns, read_predictions
from cmikeras._scan.ranking import as_table, measure

_PRINTED = 10
_NO_SKILL = 0.02  # Of AUC, or of the target's spread.


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Scan:
    """What `scan` found. Printing it gives the first candidates and the summary.

    Attributes:
        table: A row for each candidate, indexed by its name, the most at stake first. `at_stake`
            is AUC from 0 to 1, or for numbers the rise of the error. `flagged` says that it is
            beyond chance, `also` names those merged into it, and `nuisance` is for `compare`.
        summary: The result in words.
        notes: What limits the result.
        report: The path of the HTML report.
    """

    table: pd.DataFrame
    summary: str
    notes: list[str]
    report: Path
    _candidates: dict[str, Candidate]
    _is_numeric: bool

    def column(self, name: str) -> pd.Categorical:
        """Give each row's level of a candidate, as `balancing_weights` takes it.

        Args:
            name: A candidate, as `table` names it.

        Returns:
            A value for each row of the data, in their order.

        Raises:
            ValueError: If there is no such candidate.

        >>> import tempfile, numpy as np, pandas as pd
        >>> from cmikeras import scan
        >>> ripe = np.arange(1000) % 2
        >>> red = np.where(np.random.default_rng(0).random(1000) < 0.8, ripe, 1 - ripe)
        >>> score = np.random.default_rng(1).normal(2 * red)  # A model that sees only the colour.
        >>> fruit = pd.DataFrame({"colour": np.where(red, "red", "green"), "ripe": ripe})
        >>> with tempfile.TemporaryDirectory() as out:
        ...     found = scan(fruit, target="ripe", predictions=score, out=out, progress=False)
        >>> list(found.column("colour").categories)
        ['green', 'red']
        """
        if name not in self._candidates:
            raise ValueError(
                f"`name` must be a candidate, such as {list(self.table.index[:_PRINTED])}. "
                f"Received: {name!r}."
            )
        each = self._candidates[name]
        places, levels = pd.factorize(np.array(each.levels, object))
        return pd.Categorical.from_codes(np.append(places, -1)[each.codes], levels)

    def __repr__(self) -> str:
        first = self.table.head(_PRINTED).rename_axis(None)
        amount = functools.partial(report.amount, numeric=self._is_numeric)
        low, high = first["at_stake_low"].map(amount), first["at_stake_high"].map(amount)
        shown = {
            "kind": first["kind"],
            "error at stake" if self._is_numeric else "points at stake": first["at_stake"].map(
                amount
            ),
            "95% interval": low + " to " + high,
            "flagged": first["flagged"].map({True: "yes", False: "no"}),
        }
        judge = " A true cause has something at stake too: judge which links may break."
        text = pd.DataFrame(shown).to_string()
        return f"{text}\n\n{self.summary}{judge * bool(first['flagged'].any())}"


def scan(
    data: ArrayLike | FilePath,
    labels: LabelSource = None,
    *,
    target: str,
    predictions: ArrayLike | Names = None,
    numeric: bool | None = None,
    text: Names = None,
    subject: str | None = None,
    split: ArrayLike | str | None = None,
    ignore: Names = None,
    verbatim: Names = None,
    encoding: str | None = None,
    encoder: keras.Model | FilePath | None = None,
    image_size: int | None = None,
    out: FilePath = "cmikeras-scan",
    progress: bool = True,
) -> Scan:
    """Find what a model leans on, and write a report with examples and the cure.

    The candidates are every column, the terms and the length of texts, plain properties of images,
    and clusters of embeddings. Each is ranked by what the model would lose if its link to the
    target went away. A true cause has something at stake too, so the judgement is yours.

    Args:
        data: A table, an array or a folder of images, as `compare` takes them.
        labels: A dict of 1-D arrays or a table, unless `data` holds the target. Its other columns
            are candidates too.
        target: The column that the model predicts.
        predictions: Your model's, for rows that it was not trained on: a column, a column for each
            class, or an array. They may be scores, probabilities, classes or numbers. By default
            an ordinary model is trained, and judged on rows that it did not see.
        numeric: Whether the target holds numbers. By default only if they are too many for classes.
        text: Columns of free text.
        subject: A column. Rows that share its value are not independent.
        split: As in `compare`. The ordinary model leaves its test rows alone.
        ignore: Columns that are neither features nor candidates.
        verbatim: Columns to take as written.
        encoding: Of text files, as in `compare`.
        encoder: As in `compare`, with which it shares the cache of embeddings.
        image_size: The side that image files are resized to, as in `compare`.
        out: The folder for scan.html and scan.csv. An earlier scan there is replaced.
        progress: Whether to show notes and progress.

    Returns:
        A `Scan`, with `table`, `summary`, `notes`, `report` and `column(name)`.

    Raises:
        ValueError: If the data cannot be read, or the predictions have the wrong length, have
            gaps, or hold classes that the target lacks.
        OSError: If a file is missing, or `out` cannot be written.

    >>> import tempfile, numpy as np, pandas as pd
    >>> ripe = np.arange(1000) % 2
    >>> red = np.where(np.random.default_rng(0).random(1000) < 0.8, ripe, 1 - ripe)
    >>> score = np.random.default_rng(1).normal(2 * red)  # A model that sees only the colour.
    >>> fruit = pd.DataFrame({"colour": np.where(red, "red", "green"), "ripe": ripe})
    >>> with tempfile.TemporaryDirectory() as out:
    ...     found = scan(fruit, target="ripe", predictions=score, out=out, progress=False)
    >>> found.table.index[0], found.report.name
    ('colour', 'scan.html')
    """
    if len(as_names("target", target) or ()) != 1:
        raise ValueError(f"`target` (--target) must name one column. Received: {target!r}.")
    folder = Path(out).expanduser()
    report.check_folder(folder)
    choice = open_encoder(encoder)
    sources = open_sources(data, labels, split, ignore, encoding)
    own_columns = list(prediction_columns(predictions, sources))
    if set(own_columns) & sources.find("target", target).keys():
        raise ValueError(f"`predictions` and `target` must differ. Received: {target!r} as both.")
    uses = sources.uses | dict.fromkeys(own_columns, "predictions")
    sources = dataclasses.replace(sources, uses=uses)
    roles: Config = {"text": text, "subject": subject, "verbatim": verbatim, "numeric": numeric}
    shape = image_shape(choice if sources.paths else None, image_size)
    task = load_task(
        data, target=target, image_shape=shape, progress=progress, sources=sources, **roles
    )

    notes = [note for note in without_group_notes(task) if note not in use_notes(task.uses)]
    found, rows, embedded = _predict(task, sources, predictions, choice, notes, progress)
    candidates = given_candidates(task, sources, embedded, notes)
    searched = np.intersect1d(search_rows(task), rows)
    if not searched.size:  # The training rows were learned by heart.
        searched = rows[draw_lots(task, seed=1)[rows] < 0.4]
    others = np.setdiff1d(rows, searched)
    candidates += term_candidates(task, searched, found.merits(searched))
    findings = merge(measure(candidates, found, rows, others))
    if not findings:
        raise ValueError(
            f"{sources.name} must offer something to scan besides {target!r}: a column that "
            f"varies, text or images. Received: none. {' '.join(notes)}"
        )
    if found.skill(rows) < _NO_SKILL * (np.nanstd(found.truth.values) if task.is_numeric else 1):
        notes.append("The model is hardly better than guessing, so it has little to lose.")

    options = {"data": data, "labels": labels, "target": target} | roles
    options |= {"ignore": [*(as_names("ignore", ignore) or ()), *own_columns] or None}
    options |= {"split": split, "encoding": encoding, "encoder": encoder, "image_size": image_size}
    command = functools.partial(compare_command, options)
    table, summary = as_table(findings), report.summary(findings, found, found.score(rows))
    report.write_outputs(folder, task, found, findings, table, summary, notes, command)
    for note in notes if progress else ():
        print(f"Note: {note}")
    by_name = {each.name: each for each in candidates}
    return Scan(table, summary, notes, folder / report.PAGE, by_name, task.is_numeric)


def _predict(
    task: Task,
    sources: Sources,
    given: ArrayLike | Names,
    choice: Choice,
    notes: list[str],
    progress: bool,
) -> tuple[Predictions, np.ndarray, np.ndarray | None]:
    """The predictions, the rows to judge them on, and the rows' embeddings if there are any."""
    rows = np.flatnonzero(target_codes(task) >= 0)
    found = None if given is None else read_predictions(given, task, sources, notes)
    needs_network = found is None and (choice is not None or len(task.inputs.x.shape) > 2)
    embedded = None
    if needs_network or isinstance(choice, Pretrained | keras.Model):
        prepared, network, preparation = prepare(choice, task, progress=progress)
        embedded = embeddings(prepared, preparation)
    if found is not None:
        return found, rows_to_judge(task, found, rows, sources.parts, notes), embedded

    if sources.parts is not None and (sources.parts[rows] == "test").any():
        rows = rows[sources.parts[rows] != "test"]
        notes.append("The test rows of the split were left alone, so that they can judge the cure.")
    if progress:
        print(f"Training an ordinary model on {len(rows):,} rows of {task.source}.", flush=True)
    if needs_network and not isinstance(choice, Pretrained):
        return ordinary.by_network(prepared, network, rows), rows, embedded
    return ordinary.on_features(task, embedded, rows), rows, embedded
