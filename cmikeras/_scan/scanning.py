"""`scan`: data in, and out comes what a model leans on."""

import dataclasses
import functools
import os
from pathlib import Path
from typing import Any, Literal

import keras
import numpy as np
import pandas as pd

from cmikeras._core.checks import Names, as_names
from cmikeras._core.files import refuse_inputs
from cmikeras._core.runs import fingerprint, run_key
from cmikeras._core.types import ArrayLike, Config, FilePath
from cmikeras._data.loading import load_task
from cmikeras._data.sources import LabelSource, Sources, open_sources
from cmikeras._data.task import Task
from cmikeras._encoders.choice import Choice, image_shape, open_encoder
from cmikeras._encoders.preparation import Backbone
from cmikeras._encoders.pretrained import Pretrained
from cmikeras._features.design import as_design
from cmikeras._features.masking import Terms, TermSets, read_terms
from cmikeras._findings import pictures
from cmikeras._findings import terms as words
from cmikeras._findings.candidate import Candidate, is_searched, target_codes
from cmikeras._findings.columns import column_candidates
from cmikeras._findings.examples import Gallery
from cmikeras._findings.vectors import cluster_candidates, dense_vectors
from cmikeras._scan import ordinary, report
from cmikeras._scan.cards import heat_cards, make_card
from cmikeras._scan.effects import measure_effects
from cmikeras._scan.ranking import Finding, Scored, as_table, measure
from cmikeras._serving.outputs import Predictions, prediction_columns, read_predictions
from cmikeras._serving.user_model import UserModel, input_shape, open_model
from cmikeras.evaluation._leaning import is_usual

_PRINTED, _CARDS = 10, 5
_CLUSTER_COUNTS = (2, 8)
_NO_SKILL = 0.97  # Of the loss of guessing.


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Scan:
    """What `scan` found. Printing it gives the first candidates and the summary.

    Attributes:
        table: A row for each candidate, indexed by its name, the flagged ones first. `at_stake`
            is AUC from 0 to 1, or for numbers the rise of the error. `dependence`, from 0 to 1, is
            how much the output goes with it within the classes. `costs` and `uses` say that those
            are beyond chance, and `flagged` that either is. `effect` is how far the output of a
            `model` moves when only that is changed. `also` names those merged into it, and
            `nuisance` is for `compare`.
        summary: The result in words.
        notes: What limits the result.
        report: The path of the HTML report.

    >>> import tempfile, numpy as np, pandas as pd, cmikeras
    >>> ill, site = np.random.default_rng(0).integers(2, size=(2, 400))
    >>> rows = pd.DataFrame({"ill": ill, "site": site})
    >>> with tempfile.TemporaryDirectory() as out:
    ...     options = dict(predictions=0.2 * ill + 0.7 * site, out=out, progress=False)
    ...     found = cmikeras.scan(rows, target="ill", **options)
    >>> found.table.flagged.to_dict()
    {'site': True}
    """

    table: pd.DataFrame
    summary: str
    notes: list[str]
    report: Path
    _candidates: dict[str, Candidate]
    _is_numeric: bool
    _kept: np.ndarray

    def column(self, name: str) -> pd.Categorical:
        """Give each row's level of a candidate, as `balancing_weights` takes it.

        Args:
            name: A candidate, as `table` names it.

        Returns:
            A value for each row of the data, in their order. A row that was left out, such as one
            whose image is absent, has a gap.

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
        codes = np.full(len(self._kept), -1)
        codes[self._kept] = np.append(places, -1)[each.codes]
        return pd.Categorical.from_codes(codes, levels)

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
            "dependence": first["dependence"].round(2),
            "effect": first["effect"].map("{:.2g}".format, na_action="ignore"),
            "flagged": first["flagged"].map({True: "yes", False: "no"}),
        }
        judge = " A true cause has something at stake too: judge which links may break."
        text = pd.DataFrame(shown).dropna(axis=1, how="all").to_string(na_rep="")
        return f"{text}\n\n{self.summary}{judge * bool(first['flagged'].any())}"


def scan(
    data: ArrayLike | FilePath,
    labels: LabelSource = None,
    *,
    target: str,
    predictions: ArrayLike | Names = None,
    model: Any = None,
    terms: Terms = None,
    numeric: bool | None = None,
    features: Names = None,
    text: Names = None,
    subject: str | Literal[False] | None = None,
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
    and clusters of embeddings. For each it says whether the model's output depends on it, and what
    the model would lose if its link to the target went away. A true cause shows both too, so the
    judgement is yours.

    Args:
        data: A table, an array or a folder of images, as `compare` takes them.
        labels: A dict of 1-D arrays or a table, unless `data` holds the target. Its other columns
            are candidates too.
        target: The column that the model predicts.
        predictions: Your model's, for rows that it was not trained on: a column, a column for each
            class, or an array. They may be scores, probabilities, classes or numbers. By default
            an ordinary model is trained, and judged on rows that it did not see.
        model: In place of `predictions`: a fitted estimator, a Keras model, a model from `compare`
            or the path of those two, or a function. It gets the columns that it was trained on. A
            function gets a DataFrame without the target, or the array or the pixels, in batches.
        terms: Sets of words that should be interchangeable in the `text`, such as
            `{"religion": ["Muslim", "Jewish"]}`, or a .json or .txt file of them. Each set is the
            candidate `terms:religion`, and a `model` is tried with each of its words.
        numeric: Whether the target holds numbers. By default only if they are too many for classes.
        features: Columns of `labels` that the model gets beside the image. A function or a Keras
            model then gets two inputs: the pixels, and those columns.
        text: Columns of free text.
        subject: A column. Rows that share its value are not independent.
        split: As in `compare`. The ordinary model leaves its test rows alone.
        ignore: Columns that are neither features nor candidates.
        verbatim: Columns to take as written.
        encoding: Of text files, as in `compare`.
        encoder: As in `compare`, with which it shares the cache of embeddings.
        image_size: The side that image files are resized to, as in `compare`.
        out: The folder for scan.html and scan.csv. An earlier scan of the same data and target is
            replaced. That of other data is kept, and this one becomes scan-2.html, and so on.
        progress: Whether to show notes and progress.

    Returns:
        A `Scan`, with `table`, `summary`, `notes`, `report` and `column(name)`.

    Raises:
        ValueError: If the data cannot be read, or the predictions have the wrong length, have
            gaps, or hold classes that the target lacks; or if `model` takes other columns.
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
    if model is not None and predictions is not None:
        raise ValueError("Give `model` (--model) or `predictions` (--predictions). Received: both.")
    folder = Path(out).expanduser()
    report.check_folder(folder)
    choice, opened, sets = open_encoder(encoder), open_model(model), read_terms(terms, text)
    sources = open_sources(data, labels, split, ignore, encoding)
    own_columns = list(prediction_columns(predictions, sources))
    if set(own_columns) & sources.find("target", target).keys():
        raise ValueError(f"`predictions` and `target` must differ. Received: {target!r} as both.")
    uses = sources.uses | dict.fromkeys(own_columns, "predictions")
    sources = dataclasses.replace(sources, uses=uses)
    roles: Config = {"text": text, "subject": subject, "verbatim": verbatim, "numeric": numeric}
    roles["features"] = list(sources.find("features", features)) or None
    shape = input_shape(opened) or image_shape(choice if sources.paths else None, image_size)
    # No column is taken for subjects unasked, since it may be the very shortcut.
    reading: Config = roles | {"subject": subject or False, "image_shape": shape}
    task = load_task(sources, target=target, progress=progress, **reading)
    ((name, truth),) = task.targets.items()

    notes, user = list(sources.notes), None
    if opened is not None:
        subjects = list(sources.find("subject", subject or None))
        user = UserModel.on(opened, sources, task.inputs, name, subjects)
        predictions = user.outputs()
    given = None if predictions is None else read_predictions(predictions, sources, truth, notes)
    scored, rows, embedded, network = _predict(task, sources, given, choice, notes, progress)

    candidates = _candidates(task, sources, embedded, sets, notes) + _terms(task, scored, rows)
    if not candidates:
        raise ValueError(
            f"{sources.name} must offer something to scan besides {target!r}: a column that "
            f"varies, text or images. Received: none. {' '.join(notes)}"
        )
    effects = {} if user is None else measure_effects(user, task, candidates, rows)
    findings = measure(candidates, scored, rows, rows[~is_searched(task)[rows]], effects)
    sign = None if given is None else ordinary.sign_of_memorising(task, scored, rows)
    if sign:
        findings = [each.unbounded() for each in findings]
        notes.append(
            f"The predictions are {sign}, as if they were made on training rows. So no figure has "
            "an upper limit. Scan rows that the model did not see, or cross-validated predictions."
        )
    if scored.loss(rows) > _NO_SKILL:
        notes.append("The model is hardly better than guessing, so it has little to lose.")

    key = _data_key(data, labels, sources, task, own_columns)
    page = report.page_path(folder, key)
    refuse_inputs([page, page.with_suffix(".csv")], data, labels, split, terms)
    if page.stem != "scan":
        notes.append(f"The scan of other data in {folder} was kept, so this one is {page.name}.")

    options = {"data": data, "labels": labels, "target": target} | roles | {"terms": terms}
    options |= {"ignore": [*(as_names("ignore", ignore) or ()), *own_columns] or None}
    options |= {"split": split, "encoding": encoding, "encoder": encoder, "image_size": image_size}
    table = as_table(findings)
    summary = report.summary(findings, scored, scored.score(rows), bool(sign))
    gives_scores = user is not None and np.asarray(predictions).dtype.kind in "biuf"
    takes_both = bool(task.inputs.beside) or (user is not None and user.images is not None)
    heated = None if takes_both else opened if gives_scores else network
    shown = _cards(task, sources, scored, findings, heated)
    shown |= {"source": task.source, "target": name, "verdict": summary}
    report.write_outputs(page, table, findings, scored, options, key=key, notes=notes, **shown)
    for note in notes if progress else ():
        print(f"Note: {note}")
    by_name = {each.name: each for each in candidates}
    return Scan(table, summary, notes, page, by_name, task.is_numeric, sources.kept)


def _cards(
    task: Task, sources: Sources, scored: Scored, findings: list[Finding], model: Any
) -> Config:
    """What the page shows of the first findings. Pictures get the heat of `model`, if any."""
    gallery = Gallery(task.inputs, sources.own or sources.tables[0])
    flagged = [each for each in findings if each.flagged][:_CARDS]
    has_heat = gallery.has_pictures and model is not None
    return {
        "cards": [(each, make_card(each, task, scored, gallery)) for each in flagged],
        "heat": heat_cards(model, findings[0], task, scored, gallery) if has_heat else {},
    }


def _data_key(data: object, labels: object, sources: Sources, task: Task, spare: list[str]) -> str:
    """The same for two scans of one file, or of one table in memory, with any predictions."""
    ((name, truth),) = task.targets.items()
    if isinstance(data, str | os.PathLike):
        paths = [each for each in (data, labels) if isinstance(each, str | os.PathLike)]
        rows = [str(Path(each).expanduser().resolve()) for each in paths]
    else:
        head = sources.tables[0].frame.drop(columns=spare, errors="ignore").head(20).to_csv()
        rows = [fingerprint(truth.values), head, "" if sources.is_table else task.inputs.digest]
    return run_key({"target": name, "rows": rows})


def _predict(
    task: Task,
    sources: Sources,
    given: Predictions | None,
    choice: Choice,
    notes: list[str],
    progress: bool,
) -> tuple[Scored, np.ndarray, np.ndarray | None, keras.Model | None]:
    """Also the rows to judge on, their embeddings, and our network if it takes the raw inputs."""
    (truth,) = task.targets.values()
    labelled = target_codes(task) >= 0
    rows = np.flatnonzero(is_usual(truth.values) if task.is_numeric else labelled)
    for count, why in ((np.sum(~labelled), "no"), (labelled.sum() - len(rows), "a far outlier as")):
        if count:
            notes.append(f"Rows left out, since they have {why} target: {count:,}.")
    is_plain = choice is None and len(task.inputs.x.shape) == 2 and not task.inputs.beside
    needs_network = given is None and not is_plain
    embedded = network = None
    if needs_network or isinstance(choice, Pretrained | keras.Model):
        backbone = Backbone.of(choice, task.inputs, progress=progress)
        embedded = backbone.embeddings
    beside = (truth.values, target_codes(task), task.subjects)
    if given is not None:
        scored = Scored(given, *beside)
        return scored, ordinary.unseen_rows(scored, rows, sources.parts, notes), embedded, None

    if sources.parts is not None and (sources.parts[rows] == "test").any():
        rows = rows[sources.parts[rows] != "test"]
        notes.append("The test rows of the split were left alone, so that they can judge the cure.")
    if progress:
        print(f"Training an ordinary model on {len(rows):,} rows of {task.source}.", flush=True)
    if needs_network and not isinstance(choice, Pretrained):
        x, encoder, *_ = backbone.features.prepare(task.labelling, rows)
        outputs, network = ordinary.by_network(task.with_inputs(x=x), encoder, rows)
        name = f"a network ({encoder.name})"
    elif task.inputs.beside:
        x, encoder, *_ = backbone.features.prepare(task.labelling, rows)
        outputs, name = ordinary.on_both(task, as_design(encoder.blocks, x), rows)
    else:
        outputs, name = ordinary.on_features(task, embedded, rows)
    scored = Scored(Predictions.of(outputs), *beside, name)
    return scored, rows, embedded, network if embedded is None else None


def _candidates(
    task: Task, sources: Sources, embedded: np.ndarray | None, sets: TermSets, notes: list[str]
) -> list[Candidate]:
    """Those that need no predictions: all but the terms that are searched for."""
    found = [*words.set_candidates(task, sets)]
    for each in found:
        if (each.codes < 0).all():
            notes.append(f"No text holds a word of {each.name!r}, so these rows cannot clear it.")
    found += column_candidates(task, sources, notes)
    found += [words.length_candidate(task, column) for column in words.text_columns(task)]
    if pictures.are_pictures(task.inputs):
        found += pictures.property_candidates(task.inputs)
    vectors = dense_vectors(task, embedded)
    if vectors is not None:
        found += cluster_candidates(vectors, _CLUSTER_COUNTS)
    return [each for each in found if len(each.levels) > 1]


def _terms(task: Task, scored: Scored, rows: np.ndarray) -> list[Candidate]:
    """The user's model may follow a term that has nothing at stake."""
    if not words.text_columns(task):
        return []
    searched = rows[is_searched(task)[rows]]
    merits = scored.merits(searched)
    pulls = (scored.predictions.values - scored.truth)[searched] if task.is_numeric else merits
    return list(words.term_candidates(task, searched, merits, None if scored.ordinary else pulls))
