"""What would flatter every method: copies of rows, a leaking feature, and labels that run."""

import shutil

import numpy as np
import pandas as pd
import pytest

from cmikeras._data.loading import load_task

ROW = np.arange(600)


def table(columns=4):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(600, columns))).add_prefix("x")
    return frame.assign(y=random.integers(2, size=600))


def parts_of(task, originals):
    return [set(originals[rows]) for rows in task.split.values()]


def said(task):
    return " ".join(task.notes)


@pytest.mark.parametrize("kind", ["table", "two columns", "text", "narrow array", "wide array"])
def test_copies_stay_in_one_part(kind):
    frame = table({"two columns": 2, "wide array": 120}.get(kind, 4)).iloc[ROW % 200]
    if kind == "text":
        frame = pd.DataFrame({"note": frame.x0.map("says {}".format), "y": ROW // 7 % 2})
    if "array" in kind:
        task = load_task(frame.drop(columns="y").to_numpy(), {"y": frame.y.to_numpy()}, target="y")
    else:
        task = load_task(frame, target="y", text="note" if kind == "text" else None)
    assert sum(map(len, parts_of(task, ROW % 200))) == 200
    assert "400 rows repeat" in said(task)


def test_a_copied_image_stays_with_its_original(photos):
    labels = pd.read_csv(photos / "labels.csv")
    twins = labels.assign(file=labels.file.str.replace("img/p", "img/q"))
    for old, new in zip(labels.file, twins.file, strict=True):
        shutil.copy(photos / old, photos / new)
    task = load_task(photos, pd.concat([labels, twins], ignore_index=True), image_shape=(8, 8, 3))
    assert sum(map(len, parts_of(task, np.arange(120) % 60))) == 60


def test_rows_that_agree_by_chance_are_no_copies():
    frame = table().assign(x0=ROW % 50).astype({"x0": "category"})[["x0", "y"]]
    coarse = table().round()
    assert load_task(frame.assign(y=ROW % 2), target="y").subjects is None
    assert load_task(coarse, target="y").subjects is None


def test_copies_across_the_users_split_get_a_warning():
    with pytest.warns(UserWarning, match="400 validation or test rows have inputs identical"):
        task = load_task(table().iloc[ROW % 200], target="y", split=ROW // 200)
    assert task.split["test"].tolist() == ROW[400:].tolist()


def test_a_near_perfect_feature_is_named():
    frame = table()
    assert "leak" not in said(load_task(frame.assign(x1=frame.x1 + 2 * frame.y), target="y"))
    paid = np.where(ROW % 50, frame.y, 1 - frame.y) * 9 + frame.x1
    assert "'x1' alone predicts 'y' almost" in said(load_task(frame.assign(x1=paid), target="y"))


def test_labels_that_run_in_time_are_noted_unless_the_split_is_the_users():
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(ROW, "D")
    running = table().assign(y=ROW // 25 % 2)
    dated = running.assign(day=days).sample(frac=1, random_state=0)
    assert "run in time, by 'day'" in said(load_task(dated, target="y"))
    assert "run in the order of the rows" in said(load_task(running, target="y"))
    assert " run " not in said(load_task(running, target="y", split=ROW // 200))
    assert " run " not in said(load_task(table().assign(day=days).sort_values("y"), target="y"))
