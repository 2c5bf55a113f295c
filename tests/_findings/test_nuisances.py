import numpy as np
import pandas as pd
import pytest

import cmikeras
from cmikeras._data.loading import load_task
from cmikeras._data.sources import open_sources
from cmikeras._findings.nuisances import split_nuisances, with_findings

QUICK = {"methods": ["weights"], "seeds": 1, "steps": 20, "progress": False}


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    y = random.integers(2, size=400)
    signed = random.random(400) < np.where(y, 0.8, 0.2)
    texts = [f"visit {row} " + "Sent by phone" * int(sign) for row, sign in enumerate(signed)]
    shops = np.where(np.arange(400) < 12, np.arange(400), 20 + y * signed).astype(str)
    return pd.DataFrame({"text": texts, "shop": "s" + shops.astype(object), "y": y})


def read(table, nuisance):
    sources = open_sources(table, None, None, None)
    columns, findings = split_nuisances(nuisance, sources)
    task = load_task(sources, target="y", nuisance=columns, text="text")
    return with_findings(task, findings, sources)


def test_every_finding_gives_compare_the_groups_that_the_scan_saw(table, tmp_path):
    found = cmikeras.scan(table, target="y", text="text", out=tmp_path, progress=False)
    named = found.table.nuisance.to_dict() | {"length:text": "length:text"}
    assert "grouped:shop" in named.values() and any(name.startswith("term:") for name in named)
    for name, nuisance in named.items():
        task = read(table, nuisance)
        assert np.array_equal(task.groups.labels[nuisance], found.column(name).codes)
        assert not any("No nuisance was named" in note for note in task.notes)


def test_a_column_with_the_name_of_a_finding_is_still_a_column(table):
    task = read(table.assign(**{"term:phone": ["a", "b"] * 200}), "term:phone")
    assert task.groups.classes["term:phone"] == ["a", "b"]


@pytest.mark.parametrize(
    ("name", "message"),
    [("term:absent", "two groups"), ("image:size", "finding of `scan`"), ("grouped:x", "'x'")],
)
def test_a_finding_that_the_data_lack_is_refused(table, name, message):
    with pytest.raises(ValueError, match=message):
        read(table, name)


def test_compare_trains_on_a_term_and_predicts_without_it(table, tmp_path):
    roles = {"target": "y", "nuisance": "term:By Phone", "text": "text"}
    result = cmikeras.compare(table, out=tmp_path, **roles, **QUICK)
    assert "y: 0, term:By Phone: present" in set(result.groups.group)
    assert len(cmikeras.predict(result.model, table[["text", "shop"]])) == len(table)


def test_compare_trains_on_clusters_and_on_a_property(tmp_path):
    random = np.random.default_rng(0)
    x = random.random((300, 8, 8)) * random.choice([0.3, 1], (300, 1, 1))
    roles = {"target": "y", "nuisance": ["clusters:2", "image:sharpness"], "encoder": "mlp"}
    result = cmikeras.compare(x, {"y": np.arange(300) % 2}, out=tmp_path, **roles, **QUICK)
    assert result.groups.group.nunique() == 2 * 2 * 4
