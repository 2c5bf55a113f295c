"""`fine_tune=True` and `features=` on real images and texts.

python tests/benchmarks/real_images.py DATA RUNS [TASK ...] [--store notebooks/results]

DATA holds celeba/ (img_align_celeba and the official label files), houses/ (Ahmed and Moustafa,
2016) and cebab.csv.gz. `compare` gets 8,000 faces of CelebA's training part, and its model is
scored on up to 700 of each group from the other two parts. The recipe was chosen on earrings, with
other faces of the training part. For the reviews it gets 3,000 of the training part, and is scored
on the test part. The houses are cross-validated.
"""

import functools

import numpy as np
import pandas as pd
from real_tasks import read, run_all
from sklearn.metrics import roc_auc_score

import cmikeras

RESNET, MINILM = "hf://timm/resnet18.a1_in1k", "hf://sentence-transformers/all-MiniLM-L6-v2"
ROWS, SCORED, SEEDS = 8000, 700, 1
QUIET = {"overwrite": True, "progress": False}
WAYS = {
    "frozen": {"methods": "joint"},
    "fine-tuned": {"methods": "joint", "fine_tune": True},
    "fine-tuned, weights": {"methods": "weights", "fine_tune": True},
}


def faces(folder):
    """The images' folder, and the labels of those that it holds with their official parts."""
    images = folder / "celeba/img_align_celeba"
    labels = pd.read_csv(folder / "celeba/list_attr_celeba.txt", sep=r"\s+", skiprows=1) > 0
    parts = pd.read_csv(folder / "celeba/list_eval_partition.txt", sep=" ", names=["file", "part"])
    labels = parts.join(labels.astype(int), on="file")
    return images, labels[labels.file.isin([each.name for each in images.iterdir()])]


def scores(found, truth, nuisance):
    name = found.columns[1]
    rows = pd.DataFrame({"truth": truth, "level": nuisance}).reset_index(drop=True)
    rows["score"] = found.iloc[:, -1].to_numpy()
    rows["right"] = found[name].to_numpy() == rows.truth
    within = [roc_auc_score(each.truth, each.score) for _, each in rows.groupby("level")]
    return {
        "auc_within": np.mean(within),
        "worst_group": rows.groupby(["truth", "level"]).right.mean().min(),
    }


def face_attribute(target, seed, folder, out):
    images, labels = faces(folder)
    seen = labels[labels.part == 0].sample(ROWS, random_state=seed)[["file", target, "Male"]]
    new = labels[labels.part > 0].groupby([target, "Male"]).head(SCORED)
    options = {"encoder": RESNET, "image_size": 64, "seed": seed}
    for way, more in WAYS.items():
        roles = {"target": target, "nuisance": "Male", "out": out / way}
        result = cmikeras.compare(images, seen, **roles, **options, **more, **QUIET)
        files = [images / each for each in new.file]
        found = cmikeras.predict(result.model, files, probabilities=True)
        yield {"way": way, "seed": seed} | scores(found, new[target], new.Male)


def reviews(seed, folder, out):
    frame = read(folder, "cebab.csv.gz").dropna(subset=["food", "service"])
    seen = frame[frame.split == "train"][["text", "review", "food", "service"]]
    seen, new = seen.sample(3000, random_state=seed), frame[frame.split == "test"]
    roles = {"target": "food", "nuisance": "service", "text": "text", "subject": "review"}
    for way, more in list(WAYS.items())[:2]:
        result = cmikeras.compare(
            seen, encoder=MINILM, seed=seed, out=out / way, **roles, **more, **QUIET
        )
        found = cmikeras.predict(result.model, new, probabilities=True)
        yield {"way": way, "seed": seed} | scores(found, new.food, new.service)


def both_and_each(images, labels, columns, figure, out, **options):
    """All on the same folds. The interval is that of the report."""
    ways = {
        "images": (images, labels.drop(columns=columns), None),
        "columns": (labels.drop(columns="file"), None, None),
        "both": (images, labels, columns),
    }
    for way, (data, table, features) in ways.items():
        encoder = {"encoder": RESNET} if table is not None else {}
        roles = {"features": features, "methods": "base", "subject": False, "time": False}
        result = cmikeras.compare(
            data, table, cv=5, out=out / way, **encoder, **roles, **options, **QUIET
        )
        row = result.table.loc["base"]
        yield {
            "way": way,
            figure: row[figure],
            "low": row[f"{figure}_low"],
            "high": row[f"{figure}_high"],
        }


def houses(folder, out):
    columns = ["bedrooms", "bathrooms", "area", "zip"]
    labels = pd.read_csv(folder / "houses/HousesInfo.txt", sep=" ", names=[*columns, "price"])
    labels["file"] = [f"{row}_frontal.jpg" for row in range(1, len(labels) + 1)]
    labels = labels.assign(price=np.log(labels.price), zip="zip " + labels["zip"].astype(str))
    return both_and_each(
        folder / "houses", labels, columns, "error_as_trained", out, target="price"
    )


def needs_both(folder, out):
    """A made-up target on real faces: two or more of three attributes, two of which are columns."""
    images, labels = faces(folder)
    labels = labels.sample(2000, random_state=0)
    target = (labels.Male + labels.Young + labels.High_Cheekbones >= 2).astype(int)
    labels = labels[["file", "Young", "High_Cheekbones"]].assign(target=target)
    columns = ["Young", "High_Cheekbones"]
    return both_and_each(images, labels, columns, "test_worst_group", out, target="target")


TASKS = {"houses": houses, "needs both": needs_both}
for seed in range(SEEDS):
    for name, target in {"earrings": "Wearing_Earrings", "eyebrows": "Arched_Eyebrows"}.items():
        TASKS[f"{name} {seed}"] = functools.partial(face_attribute, target, seed)
    TASKS[f"reviews {seed}"] = functools.partial(reviews, seed)


def measure(name, folder, out):
    return [{"task": name.rstrip(" 0123456789")} | row for row in TASKS[name](folder, out)]


if __name__ == "__main__":
    table = run_all(TASKS, measure, "real_images", "ResNet-18, or MiniLM for the reviews")
    print(table.groupby(["task", "way"], sort=False).mean().round(3).to_string())
