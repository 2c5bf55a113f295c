"""Every way to serve a model gives one answer, on drawn tables with awkward cells and names."""

import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import cmikeras

SEEDS = range(int(os.environ.get("CMIKERAS_TABLES", "3")))
NAMES = [
    "class",
    "self",
    "lambda",
    "a b",
    "a_b",
    "2019",
    "Größe (m²)",
    "名前",
    "x;y",
    'say "hi"',
    "1,5",
]
CATEGORIES = [
    *("01", "1", "1.0", "2A", "2a", "1.10", "1.1", "1,5", "1e3", "1000", "+7", "-0", "\u0663", "3"),
    *(
        "NA",
        "none",
        "Straße",
        "STRASSE",
        "e\u0301",
        "é",
        " padded ",
        "two  blanks",
        "\u22125",
        "ﬁn",
    ),
    *("Total", "a,b;c", 'a "b"', "\uff21", "İ", "12345678901234567890", "many", "", "a\u00a0b"),
]
WORDS = [
    "Café",
    "cafe\u0301",
    "don't",
    "很好",
    "👍",
    "a-b",
    "1,5",
    "x.",
    "NA",
    '"q"',
    "\n",
    "\t",
    "ﬁne",
]
NUMBERS = [0, 1.125, 8.25, -1250, 1e-5, 1e12, 123456.789, 16777217, np.nan, 0.1, 2019]
ZONES = ["Europe/Berlin", None, "America/St_Johns", "Asia/Tokyo", "UTC", "+05:30"]

SERVE = """
import json, sys
sys.modules["cmikeras"] = None
import tensorflow as tf
for folder, columns in json.load(sys.stdin):
    cells = {name: tf.constant(values) for name, values in columns.items()}
    served = tf.saved_model.load(folder)
    print(json.dumps(served.serve(cells)["y_probabilities"].numpy().tolist()))
"""


def draw(random, names, zone, rows):
    clock = pd.Timestamp("2023-03-01") + pd.to_timedelta(random.integers(0, 3e7, rows), "s")
    dates = pd.Series(clock).mask(random.random(rows) < 0.1)
    if zone:
        dates = dates.dt.tz_localize(zone, ambiguous=np.ones(rows, bool), nonexistent="NaT")
    columns = [
        random.choice(CATEGORIES, rows),
        random.choice(CATEGORIES, rows),
        [" ".join(random.choice(WORDS, random.integers(8))) for _ in range(rows)],
        random.choice(NUMBERS, rows),
        dates,
        random.random(rows) < 0.5,
    ]
    return pd.DataFrame(dict(zip(names, columns, strict=True)))


def as_raw(cells, seed):
    if cells.dtype.kind == "M":  # With its offset or, as the zone's clock shows it, without.
        cells = cells.dt.tz_localize(None) if seed % 2 == 0 else cells
        return ["" if pd.isna(cell) else cell.isoformat() for cell in cells]
    return cells.astype(float).tolist() if cells.dtype.kind in "bf" else cells.tolist()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_frame_its_files_and_the_export_agree(tmp_path):
    jobs, expected = [], []
    for seed in SEEDS:
        random, folder = np.random.default_rng(seed), tmp_path / str(seed)
        names = random.permutation(NAMES)[:6].tolist()
        old, new = (draw(random, names, ZONES[seed % len(ZONES)], rows) for rows in (600, 200))
        roles = {"target": "y", "text": names[2], "verbatim": names[1], "methods": "base"}
        quick = {"seeds": 1, "steps": 50, "learning_rate": 0.01, "progress": False}
        labelled = old.assign(y=old[names[5]] ^ (random.random(600) < 0.2))
        model = cmikeras.load(cmikeras.compare(labelled, out=folder, **roles, **quick).model)
        assert model.columns == names

        def chances(data, model=model):
            return model.predict(data, probabilities=True).y_probability_True.to_numpy()

        expected.append(chances(new))
        assert len(set(expected[-1])) > 150
        new.to_csv(folder / "new.csv", index=False)
        new.to_parquet(folder / "new.parquet")
        local = new.copy()
        local[names[4]] = new[names[4]].dt.tz_localize(None)  # Excel has no zones.
        local.to_excel(folder / "new.xlsx", index=False)
        for file in folder.glob("new.*"):
            np.testing.assert_allclose(chances(file), expected[-1], atol=1e-5, err_msg=str(file))
        raw = {name: as_raw(new[name], seed) for name in names}
        jobs.append((str(model.export(folder / "serving")), raw))
    command = [sys.executable, "-c", SERVE]
    done = subprocess.run(command, input=json.dumps(jobs), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    served = [np.array(json.loads(line))[:, 1] for line in done.stdout.splitlines()]
    np.testing.assert_allclose(served, expected, atol=1e-5)
