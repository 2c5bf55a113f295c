"""`compare`: data in, a robust model and a report out."""

import dataclasses
import datetime
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import keras
import numpy as np
import pyarrow as pa
from sklearn.base import BaseEstimator

from cmikeras._compare import fitting, planning
from cmikeras._compare.digits import digit_task
from cmikeras._compare.inferred import (
    Inferred,
    check_discover,
    infer_groups,
    inferred_recommendation,
)
from cmikeras._compare.methods import Wanted, as_pairs, choose_methods
from cmikeras._compare.reading import Reading, read, with_masked_terms
from cmikeras._compare.report import MODEL, Comparison, check_folder, summarise, write_outputs
from cmikeras._compare.saving import Winner
from cmikeras._compare.verdict import Verdict
from cmikeras._core.checks import Names, check_integer
from cmikeras._core.files import remove_leftovers
from cmikeras._core.methods import BALANCED, BASELINE
from cmikeras._core.types import ArrayLike, Config, FilePath
from cmikeras._data.sources import LabelSource, open_sources
from cmikeras._data.task import Task
from cmikeras._encoders.choice import image_shape, open_encoder
from cmikeras._encoders.preparation import Backbone
from cmikeras._features.masking import Terms, read_terms
from cmikeras._findings.nuisances import with_clusters
from cmikeras.estimators._fine_tuning import FineTuning
from cmikeras.estimators._labels import read_costs
from cmikeras.estimators._subspace import check_budget

_DEMO_METHODS, _DEMO_SEEDS, _DEMO_STEPS = ("base", "mi", "cmi", "logits"), 1, 2000
_DEMO_THOUSANDS = (100, 4, 8)


def compare(
    data: ArrayLike | FilePath | None = None,
    labels: LabelSource = None,
    *,
    target: Names = None,
    nuisance: Names = None,
    discover: bool = False,
    attributes: Names = None,
    numeric: bool | None = None,
    features: Names = None,
    text: Names = None,
    terms: Terms = None,
    subject: str | Literal[False] | None = None,
    split: ArrayLike | str | None = None,
    holdout: str | None = None,
    time: str | Literal[False] | None = None,
    cv: Any = None,
    seed: int = 0,
    keep_copies: bool = False,
    ignore: Names = None,
    verbatim: Names = None,
    encoding: str | None = None,
    estimator: BaseEstimator | None = None,
    encoder: keras.Model | FilePath | None = None,
    fine_tune: bool = False,
    image_size: int | None = None,
    methods: Wanted = None,
    costs: Mapping | None = None,
    even_out: bool = False,
    seeds: int | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    n_jobs: int | None = None,
    out: FilePath = "cmikeras-report",
    overwrite: bool = False,
    progress: bool = True,
) -> Comparison:
    """Cross-validate an ordinary model and its cures, pick one, and write a report and its model.

    The pick is the simplest method with the best worst case: the worst group's accuracy for
    classes, and for numbers or `costs` the highest error or cost over shifts of the link. A killed
    call resumes when it is repeated.

    Args:
        data: A table (a DataFrame, delimited text, JSON Lines, Parquet or xlsx), an array, a
            .npy or .npz file, or a folder of images, with labels or with a folder for each class.
            `None` runs four methods with one seed on the built-in digit pairs.
        labels: A dict of 1-D arrays or a table, unless `data` holds the labels.
        target: The column, or columns, to predict and to score.
        nuisance: The columns that the model should not lean on. With the targets they form the
            groups. They are no features, and new rows need not hold them. Numbers such as ages
            are cut into four ranges. A finding of `scan`, such as "term:nobody", serves too.
        discover: Whether to infer the groups, for one target of classes. If they look like label
            noise, only the classes are balanced. A `nuisance` then serves only to score.
        attributes: Instead of those two, label columns that are all targets. By default all
            columns of `labels` but those of file names and the split.
        numeric: Whether the targets are numbers. By default their values and the features tell.
        features: Columns of `labels` that the model gets beside the image or the array.
        text: Columns of free text.
        terms: Sets of words that must be interchangeable there, such as `{"religion": ["Muslim",
            "Jewish"]}`, or a .json or .txt file of them. The model reads each as its set's name.
        subject: A column. Rows that share its value stay in one fold. By default one that seems to
            mark subjects, such as a repeated patient id. `False` seeks none.
        split: A column, an array or a file of "train", "validation" and "test", to follow in place
            of the folds. By default the column "split", if there is one.
        holdout: A column of sites. Every row is scored by a model that never saw its site. It may
            also be the nuisance, and is no feature.
        time: A column of dates or numbers. Models train on the past and score what follows. By
            default that is done where the labels run in time, and with `False` never.
        cv: The number of folds, or a scikit-learn splitter. By default five, repeated where groups
            are small; or one split, where groups are large or a network trains.
        seed: Of the folds.
        keep_copies: Whether held-out rows are scored although they copy training rows.
        ignore: Columns that are neither features nor labels.
        verbatim: Columns to take as written: "NA" is then a class, and "CO" differs from "Co".
        encoding: Of text files that are not UTF-8, UTF-16 or Windows-1252, such as "cp1251".
        estimator: Your own scikit-learn model or Pipeline. Base is then that model, and the cures
            wrap it. It gets all columns that have no other role, as they came.
        encoder: "mlp", "linear", "convnet", "convnet-flip"; a pretrained image or text model, as
            "hf://OWNER/NAME" or its folder; a Keras model or a .keras file. By default "convnet"
            for images; for the rest, "mlp" or "linear" by a pilot run, or "mlp" if `steps`,
            `batch_size` or `learning_rate` is given. Your model is copied, never changed. What is
            frozen sees each row once.
        fine_tune: Whether a pretrained `encoder` is trained too, once for Base and once for the
            cures. `steps`, `batch_size` and `learning_rate` are then those of that training: by
            default three passes, of 64 rows at 0.001, or for a transformer of 32 at 0.00005.
        image_size: The side that image files are resized to: by default 64, and 112 for a
            pretrained model that takes any size.
        methods: Names such as "cmi", and `(name, estimator)` pairs, which get the same features
            and folds. By default "base", "balanced" (its threshold tuned), and "joint"; for
            numbers, "base" and "constraint".
        costs: What it costs to miss each class, as in `{"ill": 5, "well": 1}`. Decisions and the
            verdict then go by cost.
        even_out: Whether each group gets a decision rule of its own, so that the inferred nuisance
            moves decisions on purpose. By default one rule serves everybody.
        seeds: Runs of each network, which are averaged. By default 3 on one split, and 1 for a
            large network or with several folds.
        steps: Training steps of a run. By default 20 passes over the data, and at least 2,000.
        batch_size: By default 100, or five rows a class if that is more.
        learning_rate: By default 0.001, and 0.002 for the convnets.
        n_jobs: How many folds run at once, through joblib. -1 uses every core.
        out: The folder for the report, the tables, the model and the finished runs.
        overwrite: Whether an earlier report in `out` may be replaced.
        progress: Whether to show notes and a progress bar.

    Returns:
        A `Comparison`, with the `table` of methods, the `recommendation`, the fitted `estimator`,
        and the paths of the `report` and the `model`.

    Raises:
        ValueError: If the data cannot be read, or an option does not suit them.
        TypeError: If an argument is of the wrong type.
        OSError: If a file is missing, or `out` holds a report and `overwrite` is off.

    >>> import tempfile, pandas as pd
    >>> from sklearn.linear_model import LogisticRegression
    >>> random = np.random.default_rng(0)
    >>> ill = random.integers(2, size=2000)
    >>> site = ill ^ (random.random(2000) < 0.1)
    >>> rows = pd.DataFrame({"marker": random.normal(2 * ill), "scanner": random.normal(2 * site)})
    >>> options = dict(target="ill", nuisance="site", cv=3, progress=False)
    >>> with tempfile.TemporaryDirectory() as out:
    ...     table = rows.assign(ill=ill, site=site)
    ...     result = compare(table, estimator=LogisticRegression(), out=out, **options)
    >>> result.leans, result.recommended, result.estimator.predict(rows).shape
    (True, 'joint', (2000,))
    """
    wanted, budget = as_pairs(methods), (steps, batch_size, learning_rate)
    check_budget(seeds, *budget)
    check_integer("seed", seed, minimum=0)
    if estimator is not None and any((encoder, features, fine_tune, seeds, *budget)):
        raise ValueError(
            "`encoder`, the settings of its training and `features` do not apply to `estimator`."
        )
    if costs is not None and even_out:
        raise ValueError("`costs` and `even_out` each set the decision. Keep one of them.")
    folder, start = Path(out).expanduser(), datetime.datetime.now().timestamp()
    check_folder(folder, overwrite, data, labels, split, encoder)
    choice, sets = open_encoder(encoder), read_terms(terms, text)

    roles = {"target": target, "nuisance": nuisance, "attributes": attributes, "numeric": numeric}
    roles |= {"text": text, "subject": subject, "verbatim": verbatim, "features": features}
    if data is None:
        others = (labels, split, image_size, ignore, encoding, holdout, time, cv, estimator)
        if any(each is not None for each in (*others, *roles.values())):
            raise ValueError("Options that describe your data were given, but no `data`.")
        reading, choice = Reading(digit_task(_DEMO_THOUSANDS)), choice or "mlp"
        wanted = wanted or dict.fromkeys(_DEMO_METHODS)
        seeds, budget = seeds or _DEMO_SEEDS, (steps or _DEMO_STEPS, batch_size, learning_rate)
    else:
        sources = open_sources(data, labels, split, ignore, encoding)
        shape = image_shape(choice if sources.paths else None, image_size)
        options = {"split": split, "holdout": holdout, "time": time, "cv": cv}
        options["is_raw"] = estimator is not None
        reading = read(sources, roles | {"image_shape": shape, "progress": progress}, **options)
        reading = with_masked_terms(reading, sets)
        del sources
    check_discover(discover, reading.task, holdout, time, cv)
    prices = None if costs is None else read_costs(costs, reading.task.classes)
    pa.default_memory_pool().release_unused()  # It would keep the room of a file's cells.
    embed = Backbone.to_fine_tune if fine_tune else Backbone.of
    backbone = dataclasses.replace(
        embed(choice, reading.task.inputs, progress=progress), terms=sets
    )
    task = with_clusters(reading.task, reading.findings, backbone.embeddings)

    # The encoder settles the folds: a network gets one split.
    make_plan = functools.partial(planning.make_plan, task, seed=seed, keep_copies=keep_copies)
    as_asked = functools.partial(make_plan, cv=cv, sites=reading.sites, times=reading.times)
    inputs, plan, is_slow = backbone.features, as_asked(is_slow=True), False
    notes, tuning_budget = [*task.notes, *inputs.notes], budget
    budget = (None, None, None) if fine_tune else budget
    if estimator is None:
        inputs, is_slow = fitting.settle_encoder(inputs, plan, has_budget=any(budget))
    is_slow |= fine_tune
    if not (is_slow or discover):
        plan = as_asked(is_slow=False)
    inferred = infer_groups(task, backbone.embeddings, plan.folds[0]) if discover else None
    if inferred:
        plan = dataclasses.replace(plan, labelling=inferred.trained_on)
        wanted = wanted if inferred.is_used else dict.fromkeys([BASELINE, BALANCED])
        notes += inferred.notes(task)
    decision = {"costs": None if costs is None else dict(costs), "even_out": even_out}
    training: Config = dict(zip(("steps", "batch_size", "learning_rate"), budget, strict=True))
    training["seeds"] = seeds or (1 if len(plan.folds) > 1 else None)
    candidates = choose_methods(wanted, plan.labelling, estimator, decision, training)
    notes += plan.notes
    if any(budget) and not is_slow:
        notes.append("The methods are solved here, so the settings for steps have no effect.")
    if progress:
        kinds = "numeric targets" if task.is_numeric else f"classes {task.groups.sizes}"
        print(f"Data: {task.source}, {len(task.labelling):,} rows, {kinds}.", flush=True)
        print(*(f"Note: {note}" for note in notes), f"{plan.summary}.", sep="\n", flush=True)

    runs = folder / "runs"
    tuning = FineTuning(backbone, plan.labelling, *tuning_budget, seed, runs, progress)
    job = fitting.Job(inputs, reading.raw, task.targets, plan, candidates, runs)
    job = dataclasses.replace(job, fine_tuning=tuning if fine_tune else None)
    run = functools.partial(fitting.cross_validate, n_jobs=n_jobs, progress=progress)
    fits: dict[str, fitting.Fitted] = {}
    results, known = run(job, keep=fits), {}
    if reading.sites:
        at_random = make_plan(cv=planning.FOLDS, sites=None, times=None, is_slow=is_slow)
        known = run(dataclasses.replace(job, plan=at_random))
    said = [
        f"{candidates[n].method.title}: {text}" for n in results for text in results[n].warnings
    ]
    if not any(results[n].predictions for n in results if not candidates[n].is_reference):
        raise FloatingPointError(f"Every run broke down. {said[0]}")
    verdict = _judge(task, job, results, known, reading.sites, prices, inferred)
    result = summarise(verdict, folder, notes + said)
    result.table["seeds"] = [results[name].seeds for name in result.table.index]
    result.table["seconds_a_run"] = [round(results[name].seconds, 1) for name in result.table.index]
    if progress:
        for note in result.notes[len(notes) :]:
            print(f"Note: {note}", flush=True)

    is_refitted = not (plan.is_users or (plan.is_one_split and (is_slow or discover)))
    fitted = None if is_refitted else fits.get(verdict.chosen)
    fitted = fitted or job.fit(verdict.chosen, plan.everything() if is_refitted else plan.folds[0])
    winner = Winner(fitted, verdict, task, backbone, job)
    model = folder / MODEL if winner.is_keras else None
    result = dataclasses.replace(result, model=model, estimator=winner.estimator())
    if inferred:
        words = inferred_recommendation(verdict, inferred, result.table, result.recommendation)
        result = dataclasses.replace(result, recommendation=words)
    write = winner.write if model else None
    write_outputs(result, task, overwrite, winner.method(is_refitted), write, inferred)
    for place in (folder, runs):
        remove_leftovers(place, start)
    return result


def _judge(
    task: Task,
    job: fitting.Job,
    results: Mapping[str, fitting.Result],
    at_known_sites: Mapping[str, fitting.Result],
    sites: planning.Sites | None,
    prices: np.ndarray | None,
    inferred: Inferred | None,
) -> Verdict:
    plan, candidates = job.plan, job.candidates
    finished = {name: each.predictions for name, each in results.items() if each.predictions}
    return Verdict(
        task.labelling,
        {name: each.method for name, each in candidates.items()},
        finished,
        BASELINE if BASELINE in finished else None,
        plan.rows("train"),
        plan.rows("test"),
        plan.rows("validation") if plan.is_one_split else None,
        [name for name, each in candidates.items() if each.is_reference],
        prices,
        sites,
        {name: each.predictions for name, each in at_known_sites.items() if each.predictions},
        inferred.trained_on if inferred else None,
    )
