"""What becomes of labels, ids and other columns, as a user of `compare` sees it."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import cmikeras

ROWS = 600


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def compare(tmp_path):
    def run(*data, **options):
        quick = {"methods": "base", "encoder": "linear", "seeds": 1, "progress": False}
        return cmikeras.compare(*data, out=tmp_path / "run", overwrite=True, **quick | options)

    return run


@pytest.fixture
def table(random):
    y = random.integers(2, size=ROWS)
    north = random.random(ROWS) < np.where(y, 0.75, 0.25)
    return pd.DataFrame({"x": random.normal(2 * y), "y": y, "site": np.where(north, "N", "S")})


def classes(result):
    return cmikeras.load(result.model).classes["y"]


def groups(result):
    return set(result.groups.group)


@pytest.mark.parametrize("names", [[-1, 0, 1], ["+", "-", "o"], pd.Categorical(["AS", "EU", "NA"])])
def test_a_class_that_is_spelled_like_a_gap_is_kept(compare, random, names):
    codes = random.integers(3, size=ROWS)
    table = pd.DataFrame({"x": random.normal(codes), "y": pd.Series(names).array[codes]})
    assert classes(compare(table, target="y")) == list(names)


@pytest.mark.parametrize(
    ("names", "shares"),
    [
        (["EU", "AS", "NA"], [0.49, 0.49, 0.02]),
        (["Europe", "Asia", "NA"], None),
        (["low", "high", "-"], None),
        ([0, 1, -1], [0.48, 0.48, 0.04]),
        ([0, 1, 2, -1], None),
    ],
)
def test_what_could_be_a_class_or_a_gap_is_refused(compare, table, random, names, shares):
    with pytest.raises(ValueError, match=rf"'y'.*'{names[-1]}'.*class or a missing.*verbatim"):
        compare(table.assign(y=random.choice(names, ROWS, p=shares)), target="y")


def test_gaps_among_numbered_classes_are_no_classes(compare, table, tmp_path):
    table["y"] = table.y.astype(str)
    for start, gap in enumerate([".", "#NULL!", "-9999", "NA", "-"]):
        table.loc[start::50, "y"] = gap
    table.to_csv(tmp_path / "rows.csv", index=False)
    assert classes(compare(tmp_path / "rows.csv", target="y")) == [0, 1]


def test_minus_9999_is_no_amount(compare, table, random):
    price = (100 + 10 * table.x + random.normal(size=ROWS)).round()
    result = compare(table.assign(y=price.mask(table.index % 20 == 0, -9999)), target="y")
    assert np.abs(cmikeras.predict(result.model, table).y - price).mean() < 2


def test_minus_one_in_arrays_is_unlabelled_unless_it_behaves_as_a_class(compare, table, random):
    x, y, site = table[["x"]].to_numpy(), table.y.to_numpy(), (table.site == "N").to_numpy(int)
    hidden = cmikeras.datasets.hide_labels({"y": y, "site": site}, 0.6, seed=0)
    assert len(groups(compare(x, hidden, target="y", nuisance="site"))) == 4
    mood = site - (random.random(ROWS) < np.where(y, 0.2, 0.8))
    with pytest.raises(ValueError, match=r"'mood'.*class or a missing label"):
        compare(x, {"y": y, "mood": mood}, target="y", nuisance="mood")
    assert len(groups(compare(table.assign(site=mood), target="y", nuisance="site"))) == 6


def test_the_names_of_folders_are_classes(compare, tmp_path, random):
    names = ["NA", *map(str, range(-1, 12))]
    for name in names:
        (tmp_path / "kinds" / name).mkdir(parents=True)
        for number in range(5):
            image = Image.fromarray(random.integers(255, size=(8, 8, 3), dtype="uint8"))
            image.save(tmp_path / "kinds" / name / f"{number}.png")
    result = compare(tmp_path / "kinds", encoder="mlp", steps=2, image_size=8)
    assert set(cmikeras.load(result.model).classes["label"]) == set(names)


def test_numbered_hospitals_get_the_verdict_of_named_ones(compare, random):
    hospital = random.integers(1, 17, 2000)
    y = (random.random(2000) < np.where(hospital % 2, 0.8, 0.2)).astype(int)
    table = pd.DataFrame({"x": random.normal(y), "scanner": random.normal(3 * (hospital % 2))})
    numbered, named = (
        compare(table.assign(y=y, site=site), target="y", nuisance="site")
        for site in (hospital, [f"h{each:02}" for each in hospital])
    )
    assert numbered.leans and named.leans
    pd.testing.assert_frame_equal(
        *(each.table.select_dtypes("number") for each in (numbered, named))
    )


def test_the_features_tell_numbered_classes_from_amounts(compare, random):
    codes = random.integers(12, size=ROWS)
    scattered = pd.DataFrame({"x": random.normal(random.permutation(12)[codes]), "y": codes})
    assert classes(compare(scattered, target="y")) == list(range(12))
    in_order = scattered.assign(x=random.normal(codes))
    assert classes(compare(in_order.assign(y=5 + codes / 2), target="y")) == []
    assert classes(compare(in_order.assign(y=20 + codes), target="y")) == []
    with pytest.raises(ValueError, match=r"'y', 0 to 11, could be amounts or .*numeric=True"):
        compare(in_order, target="y")


def test_attributes_are_targets_with_every_kind_of_feature(compare, table):
    table["word"] = np.where(table.site == "N", "cold", "warm")
    result = compare(table, attributes=["y", "site"])
    assert (cmikeras.predict(result.model, table).site == table.site).all()


def test_a_grouped_column_a_level_of_the_index_and_nested_names_are_no_features(compare, table):
    table = table.assign(**{"m.a": table.x, "m.b": -table.x, "ward": table.index % 3})
    table = table.set_index(["ward", table.index.rename("visit")])
    result = compare(table, target="y", nuisance=["grouped:site", "ward"], ignore="m")
    assert cmikeras.load(result.model).columns == ["x"]
    assert len(groups(result)) == 2 * 2 * 3


def test_telling_columns_stay_and_ids_go(compare, table, random):
    table["rank"] = table.x.rank().astype(int)
    table["index"] = 100 * table.x
    table["patient_id"] = table["rank"]
    table["ticket"] = random.permutation(ROWS)
    table["phone"] = 5_000_000 + random.choice(10**6, ROWS, replace=False)
    table["name"] = [f"person{row}" for row in range(ROWS)]
    table["shop"] = table["name"].where(table.index % 3 > 0, table.site)
    table["remark"] = [f"visit {row} went {['ill', 'well'][y]}" for row, y in enumerate(table.y)]
    columns = cmikeras.load(compare(table, target="y", nuisance="site").model).columns
    assert columns == ["x", "rank", "index", "shop", "remark"]


def test_a_counter_that_may_be_a_rank_or_the_order_of_the_rows_is_refused(compare, table):
    with pytest.raises(ValueError, match=r"'place'.*rank.*`ignore`"):
        compare(table.sort_values("x").assign(place=range(ROWS)), target="y")
    nearly_unsorted = table.iloc[np.argsort(0.1 * table.y + table.index / ROWS)]
    result = compare(nearly_unsorted.assign(place=range(ROWS)), target="y", nuisance="site")
    assert cmikeras.load(result.model).columns == ["x"]


@pytest.mark.parametrize("form", ["scan_{:04}", "5{:04}"])
def test_ids_match_rows_whatever_their_columns_are_called(compare, table, form):
    ids = pd.Series(range(ROWS)).map(form.format)
    features = table[["x"]].assign(measure=ids)
    labels = table[["y"]].assign(person=ids)
    absent = pd.DataFrame({"y": [0, 1], "person": "no_file" if "scan" in form else "0"})
    labels = pd.concat([labels, absent]).sort_values("y", ignore_index=True)
    result = compare(features, labels, target="y")
    assert cmikeras.load(result.model).columns == ["x"]
    assert result.table.auc["base"] > 0.85


def test_tables_with_other_ids_are_not_joined_by_position(compare, table):
    features = table[["x"]].assign(scan=[f"scan{row}" for row in range(ROWS)])
    labels = table[["y"]].assign(person_id=np.arange(ROWS) + 7000)
    with pytest.raises(ValueError, match=r"same ids in 'scan' and 'person_id'.*`ignore`"):
        compare(features, labels, target="y")
