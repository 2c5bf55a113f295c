"""`compare`: data in, a robust model and a report out."""

import functools
import time
from collections.abc import Sequence
from pathlib import Path

import keras
import pyarrow as pa

from cmikeras._compare.choosing import choose, standings
from cmikeras._compare.digits import digit_task
from cmikeras._compare.inferred import check_discover, infer_groups
from cmikeras._compare.number_verdict import NumberVerdict, reach_number_verdict
from cmikeras._compare.report import AnyVerdict, check_folder, in_words, write_outputs
from cmikeras._compare.result import Comparison
from cmikeras._compare.rounds import pilot, run_rounds
from cmikeras._compare.runs import Run
from cmikeras._compare.verdict import reach_verdict
from cmikeras._core.checks import check_choice, check_integer, check_number
from cmikeras._core.files import remove_leftovers
from cmikeras._core.methods import METHODS
from cmikeras._core.roles import Names, as_names
from cmikeras._core.types import ArrayLike, FilePath
from cmikeras._data.loading import load_task
from cmikeras._data.sources import LabelSource, open_sources
from cmikeras._data.task import Task
from cmikeras._encoders.choice import image_shape, open_encoder
from cmikeras._encoders.preparation import prepare
from cmikeras._entrants.entry import choose_entrants
from cmikeras._entrants.setup import make_setup
from cmikeras._findings.nuisances import split_nuisances, with_clusters, with_findings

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
    text: Names = None,
    subject: str | None = None,
    split: ArrayLike | str | None = None,
    ignore: Names = None,
    verbatim: Names = None,
    encoding: str | None = None,
    encoder: keras.Model | FilePath | None = None,
    image_size: int | None = None,
    methods: Sequence[str] | None = None,
    seeds: int | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    out: FilePath = "cmikeras-report",
    overwrite: bool = False,
    progress: bool = True,
) -> Comparison:
    """Train every method that fits the labels, pick one, and write a report and its model.

    The pick is the best worst case on the validation rows: the worst group's accuracy for classes,
    and the highest error over shifts of the correlation for numbers. A killed call resumes when
    it is repeated.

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
            columns of `labels` but those of file names and the split. Only numbers are then
            features.
        numeric: Whether the targets are numbers. By default they are if they have too many
            different values to be classes.
        text: Columns of free text.
        subject: A column. Rows that share its value stay in one part of the split.
        split: A column, an array or a file of "train", "validation" and "test". By default the
            column "split" if there is one, or else a stratified 60/20/20 split.
        ignore: Columns that are neither features nor labels.
        verbatim: Columns to take as written: "NA" is then a class, and "CO" differs from "Co".
        encoding: Of text files that are not UTF-8, UTF-16 or Windows-1252, such as "cp1251".
        encoder: "mlp", "linear", "convnet", "convnet-flip"; a pretrained image or text model, as
            "hf://OWNER/NAME" or its folder; a Keras model or a .keras file. By default "convnet"
            for images; for the rest, "mlp" or "linear" by a pilot run, or "mlp" if `steps`,
            `batch_size` or `learning_rate` is given. Your model is copied, never changed. What is
            frozen sees each row once.
        image_size: The side that image files are resized to: by default 64, and 112 for a
            pretrained model that takes any size.
        methods: Names such as "base", "cmi" and "logits"; by default those that suit the labels.
        seeds: Runs of each network, which are averaged. By default 3, but 1 for a method that is
            clearly out.
        steps: Training steps of a run. By default 20 passes over the data, and at least 2,000.
        batch_size: By default 100, or five rows a class if that is more.
        learning_rate: By default 0.001, and 0.002 for the convnets.
        out: The folder for the report, the tables, the model and the finished runs.
        overwrite: Whether an earlier report in `out` may be replaced.
        progress: Whether to show notes and a progress bar.

    Returns:
        A `Comparison`, with the `table` of methods, the `recommendation`, and the paths of the
        `report` and the `model`.

    Raises:
        ValueError: If the data cannot be read, or an option does not suit them.
        TypeError: If an argument is of the wrong type.
        OSError: If a file is missing, or `out` holds a report and `overwrite` is off.

    >>> import tempfile, numpy as np
    >>> x = np.random.default_rng(0).normal(size=(400, 2))
    >>> labels = {"east": x[:, 0] > 0, "north": x[:, 1] > 0}
    >>> quick = dict(methods=["logits"], seeds=1, steps=100, progress=False)
    >>> with tempfile.TemporaryDirectory() as out:
    ...     result = compare(x, labels, target="east", nuisance="north", out=out, **quick)
    >>> result.recommended, result.report.name
    ('logits', 'report.html')
    """
    methods = as_names("methods", methods)
    for name in methods or ():
        check_choice("methods", name, METHODS)
    for name, value in {"seeds": seeds, "steps": steps, "batch_size": batch_size}.items():
        if value is not None:
            check_integer(name, value, minimum=2 if name == "batch_size" else 1)
    if learning_rate is not None:
        check_number("learning_rate", learning_rate, low=1e-12)
    folder, start = Path(out).expanduser(), time.time()
    check_folder(folder, overwrite)
    encoder = open_encoder(encoder)

    findings: list[str] = []
    columns = (target, nuisance, attributes, numeric, text, subject, ignore, verbatim, encoding)
    if data is None:
        if any(each is not None for each in (labels, split, image_size, *columns)):
            raise ValueError("Options that describe your data were given, but no `data`.")
        task = digit_task(_DEMO_THOUSANDS)
        encoder, methods = encoder or "mlp", methods or _DEMO_METHODS
        seeds, steps = seeds or _DEMO_SEEDS, steps or _DEMO_STEPS
    else:
        sources = open_sources(data, labels, split, ignore, encoding)
        nuisance, findings = split_nuisances(nuisance, sources)
        task = load_task(
            data,
            labels,
            target=target,
            nuisance=nuisance,
            attributes=attributes,
            numeric=numeric,
            text=text,
            subject=subject,
            split=split,
            ignore=ignore,
            verbatim=verbatim,
            encoding=encoding,
            image_shape=image_shape(encoder if sources.paths else None, image_size),
            progress=progress,
            sources=sources,
        )
        task = with_findings(task, findings, sources)
        del sources
    check_discover(discover, task)
    pa.default_memory_pool().release_unused()  # It would keep the room of a file's cells.
    prepared, network, preparation = prepare(encoder, task, progress=progress)
    prepared, inferred = with_clusters(prepared, findings, task, preparation), None
    if discover:
        prepared, inferred = infer_groups(prepared, task, preparation)
        methods = inferred.methods(methods)
    task = prepared
    setup = make_setup(task, network, steps, batch_size, learning_rate)
    entrants, skipped = choose_entrants(task, setup, methods)
    notes = [*task.notes, *network.notes, *skipped]
    budget = (steps, batch_size, learning_rate)
    if setup.solves and any(budget):
        notes.append("The methods are solved here, so the settings for steps have no effect.")
    if progress:
        kinds = "numeric targets" if task.is_numeric else f"classes {task.groups.sizes}"
        print(f"Data: {task.source}, {len(task.inputs.x):,} rows, {kinds}.", flush=True)
    _show(notes, progress)

    later: list[str] = []
    if encoder is None and not any(budget):
        setup, later = pilot(task, setup, folder / "runs", progress=progress)
        entrants = choose_entrants(task, setup, methods)[0]
    finalists = run_rounds(task, entrants, seeds, folder / "runs", progress=progress)
    runs = [each.run for each in finalists.values()]
    verdict, leans = _judge(task, runs)
    inferred = inferred and inferred.scored(task, runs)
    later += verdict.notes
    _show(later, progress)

    check_folder(folder, overwrite)  # Another job may have finished there since.
    winner = finalists[verdict.chosen.method]
    measured = verdict.for_card() if isinstance(verdict, NumberVerdict) else {}
    save = functools.partial(winner.write, task=task, preparation=preparation, measured=measured)
    write_outputs(folder, verdict, notes + later, setup, save, inferred)
    for place in (folder, folder / "runs"):
        remove_leftovers(place, start)
    return Comparison(
        verdict.table,
        verdict.curves,
        verdict.groups,
        verdict.chosen.method,
        in_words(verdict, inferred),
        notes + later,
        folder / "report.html",
        folder / "model.keras",
        verdict,
        leans,
    )


def _judge(task: Task, runs: list[Run]) -> tuple[AnyVerdict, bool | None]:
    best = choose(task, standings(task, runs))
    if task.is_numeric:
        on_numbers = reach_number_verdict(task, runs, best)
        return on_numbers, on_numbers.leans
    verdict = reach_verdict(task, runs, best)
    return verdict, verdict.leaning.leans if verdict.leaning else None


def _show(notes: list[str], progress: bool) -> None:
    for note in notes if progress else ():
        print(f"Note: {note}", flush=True)
