"""Cures for a multi-label target: which aspects of a restaurant a review praises or faults.

The eight labels of CEBaB's four aspects go with the review's overall rating, the nuisance, as they
come. An MLP reads TF-IDF. A group is a label's answer with a rating; the score is each label's
worst group on the test split, averaged over the labels.
"""

import argparse

import keras
import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import roc_auc_score

from cmikeras import balancing_weights
from cmikeras.layers import LogitAdjustment

ASPECTS = ["food", "service", "ambiance", "noise"]
WAYS = ["base", "weights", "weights for each label", "adjustment"]


def read(path, split):
    table = pd.read_csv(path).dropna(subset="stars")
    words = TfidfVectorizer(max_features=2000).fit(table.text[table.split == "train"])
    for rows in table[table.split == "train"], table[table.split == split]:
        labels = np.hstack([rows[ASPECTS] == each for each in ("positive", "negative")])
        rating = np.sign(rows.stars.to_numpy("int32") - 3) + 1  # Bad, middling or good.
        yield words.transform(rows.text).astype("float32").toarray(), labels.astype("int32"), rating


def trained(x, y, rating, way, seed):
    keras.utils.set_random_seed(seed)
    words, given = keras.Input(x.shape[1:]), {"y": keras.Input(y.shape[1:]), "a": keras.Input(())}
    output = logits = keras.layers.Dense(y.shape[1])(keras.layers.Dense(64, "relu")(words))
    weights = np.ones(y.shape)
    if way == "adjustment":
        layer = LogitAdjustment({"y": y.shape[1]}, nuisances={"a": 3}, multi_label=True)
        output = layer(logits, given)
    elif way == "weights":
        weights *= balancing_weights(y, rating)[:, None]
    elif way == "weights for each label":
        weights = np.column_stack([balancing_weights(label, rating) for label in y.T])
    model = keras.Model((words, given), output[..., None])  # So that each label takes a weight.
    loss = keras.losses.BinaryCrossentropy(from_logits=True)
    model.compile("adam", loss, jit_compile=True, steps_per_execution=25)
    inputs = x, {"y": y, "a": rating}
    model.fit(inputs, y[..., None], 128, epochs=10, sample_weight=weights, verbose=0)
    return keras.Model(words, logits)


def scores(logits, y, rating):
    worst = [
        pd.Series((logit > 0) == label).groupby([label, rating]).mean().min()
        for logit, label in zip(logits.T, y.T, strict=True)
    ]
    within = [roc_auc_score(y[rating == each], logits[rating == each]) for each in range(3)]
    return {"worst group": np.mean(worst), "AUC within a rating": np.mean(within)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cebab", help="a table of text, stars, split and the four aspects")
    parser.add_argument("--split", default="test", choices=["validation", "test"])
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    train, (x, *labels) = read(options.cebab, options.split)
    found = [
        {"way": way, **scores(np.asarray(trained(*train, way, seed)(x)), *labels)}
        for way in WAYS
        for seed in range(options.seeds)
    ]
    print(pd.DataFrame(found).groupby("way", sort=False).agg(["mean", "std"]).round(3).to_string())
