"""`compare` with its defaults, beside what one would use instead, on the same split.

python tests/benchmarks/real_data.py census adult.csv.gz
python tests/benchmarks/real_data.py reviews cebab.csv.gz [ENCODER]
python tests/benchmarks/real_data.py celeba CELEBA_FOLDER [EVERY]
python tests/benchmarks/real_data.py arrests
python tests/benchmarks/real_data.py abalone

The two files need a column `split`. EVERY keeps one image in so many, and starts from an empty
cache, to time the call against its embedding pass.
"""

import os
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_sample_weight
from sklego.datasets import load_abalone, load_arrests

import cmikeras
from cmikeras._encoders.embeddings import Frozen


def run(*data, **options):
    """Print the result of `compare`, and return its task for the peer."""
    with tempfile.TemporaryDirectory() as out:
        result = cmikeras.compare(*data, out=out, progress=False, **options)
    row = result.table.loc[result.recommended]
    print(
        f"{result}\n\nWorst group of {result.recommended}: {row.test_worst_group:.3f} "
        f"({row.test_worst_group_low:.3f} to {row.test_worst_group_high:.3f}); "
        f"of the saved seed: {result._verdict.chosen_scores.worst().value:.3f}"
    )
    return result._verdict.task


def peer(name, task, x, make, strengths=(None,)):
    """`make(seed, strength)` is a pipeline. It learns from the training rows that have a group."""
    labels = pd.DataFrame(task.groups.labels)
    y, group = (
        labels[next(iter(task.targets))].to_numpy(),
        labels.groupby(list(labels)).ngroup().to_numpy(),
    )
    train, test = task.split["train"], task.measured("test")
    train = train[(labels.iloc[train] >= 0).all(axis=1)]

    def worst(part, seed, strength):
        model, weights = make(seed, strength), compute_sample_weight("balanced", group[train])
        model.fit(x.iloc[train], y[train], **{f"{model.steps[-1][0]}__sample_weight": weights})
        rows = task.measured(part)
        return pd.Series(model.predict(x.iloc[rows]) == y[rows]).groupby(group[rows]).mean().min()

    best = max(strengths, key=lambda strength: worst("validation", 0, strength))
    found = np.mean([worst("test", seed, best) for seed in range(3)])
    print(f"Worst group of {name}, with group weights: {found:.3f}")
    print(f"Test rows in each group: {np.unique(group[test], return_counts=True)[1].tolist()}")


def logistic(first):
    return lambda _, strength: make_pipeline(first, LogisticRegression(C=strength, max_iter=1000))


def table(data, frame, target, nuisance):
    task = run(data, target=target, nuisance=nuisance)
    x = frame.drop(columns=[target, nuisance, "split"], errors="ignore")
    x = x.astype(dict.fromkeys(x.select_dtypes(exclude="number"), "category"))
    boosting = HistGradientBoostingClassifier
    peer("gradient boosting", task, x, lambda seed, _: make_pipeline(boosting(random_state=seed)))


def census(path):
    table(path, pd.read_csv(path), "income", "sex")


def arrests():
    frame = load_arrests(as_frame=True)
    table(frame, frame, "released", "colour")


def abalone():
    frame = load_abalone(as_frame=True)
    frame["old"] = frame.pop("rings") >= 10
    table(frame, frame, "old", "sex")


def reviews(path, encoder=None):
    others = ["stars", "ambiance", "noise", "is_original"]
    roles = {"target": "food", "nuisance": "service", "text": "text", "subject": "review"}
    task = run(path, ignore=others, encoder=encoder, **roles)
    words = logistic(TfidfVectorizer(ngram_range=(1, 2)))
    peer("TF-IDF", task, pd.read_csv(path).text, words, (1, 10, 100))


def celeba(root, every=None):
    folder, passes, embed = Path(root, "img_align_celeba"), [], Frozen.embed

    def timed(*arguments, **options):
        start = time.process_time()
        found = embed(*arguments, **options)
        passes.append(time.process_time() - start)
        return found

    with tempfile.TemporaryDirectory() as cache, mock.patch.object(Frozen, "embed", timed):
        if every:
            os.environ["CMIKERAS_CACHE"] = cache
            files, folder = sorted(folder.resolve().iterdir())[:: int(every)], Path(cache, "few")
            folder.mkdir()
            for file in files:
                (folder / file.name).symlink_to(file)
        start = time.process_time()
        task = run(
            folder,
            Path(root, "list_attr_celeba.txt"),
            target="Blond_Hair",
            nuisance="Male",
            split=Path(root, "list_eval_partition.txt"),
            encoder="hf://facebook/dinov2-small",
        )
        whole = time.process_time() - start
    print(f"{len(task.inputs.x):,} images; CPU s: call {whole:.0f}, its embedding {passes[0]:.0f}")
    linear, x = logistic(StandardScaler()), pd.DataFrame(task.inputs.x)
    peer("logistic regression on the embeddings", task, x, linear, (1e-5, 1e-4, 1e-3, 1e-2))


if __name__ == "__main__":
    tasks = {each.__name__: each for each in (census, arrests, abalone, reviews, celeba)}
    tasks[sys.argv[1]](*sys.argv[2:])
