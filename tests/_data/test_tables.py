"""Feature tables: their formats, the kinds of their columns, and what is said about each."""

import gzip
import json
import zipfile
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from cmikeras._data import columns, limits
from cmikeras._data.loading import load_task
from cmikeras._data.table_files import read_table

ROW = np.arange(120)
LABELS = {"ripe": np.array(["no", "yes"])[ROW % 2], "farm": np.array(["hill", "dale"])[ROW // 60]}
CLEAN = pd.DataFrame({"weight": np.sin(ROW).round(3) + 2, **LABELS})
TYPED = CLEAN.assign(
    weight=CLEAN.weight.mask(ROW == 5),
    crate=np.array(["wood", "card", None])[ROW % 3],
    organic=ROW % 5 == 0,
    picked=pd.Timestamp("2025-01-01") + pd.to_timedelta(ROW % 50, "D"),
)


def load(data, **options):
    return load_task(data, **{"target": "ripe", "nuisance": "farm", **options})


@pytest.fixture
def saved(tmp_path):
    def save(content, name="table.csv"):
        text = content if isinstance(content, str) else content.to_csv(index=False)
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return save


def noted(task, *parts):
    return any(all(part in note for part in parts) for note in task.notes)


def in_parts(frame, folder):
    """As Spark writes a table that is partitioned by farm."""
    for farm, rows in frame.groupby("farm"):
        (part := folder / f"farm={farm}").mkdir(parents=True)
        rows.drop(columns="farm").to_parquet(part / "part-0.snappy.parquet", index=False)
        (part / ".part-0.snappy.parquet.crc").write_text("crc")
    (folder / "_SUCCESS").touch()


FORMATS = {
    "a.csv": lambda path: TYPED.to_csv(path, index=False),
    "a.csv.gz": lambda path: TYPED.to_csv(path, index=False),
    "bars.txt": lambda path: TYPED.to_csv(path, sep="|", index=False, na_rep="?"),
    "spaces.data": lambda path: TYPED.to_csv(path, sep=" ", index=False, na_rep="NA"),
    "german.csv": lambda path: TYPED.to_csv(path, sep=";", decimal=",", date_format="%d.%m.%Y"),
    "american.csv": lambda path: TYPED.to_csv(path, date_format="%m/%d/%Y"),
    "worded.csv": lambda path: TYPED.to_csv(path, date_format="%d %b %Y"),
    "a.jsonl.gz": lambda path: TYPED.to_json(path, orient="records", lines=True, date_format="iso"),
    "array.json": lambda path: TYPED.to_json(path, orient="records", date_format="iso"),
    "a.parquet": TYPED.to_parquet,
    "a.xlsx": lambda path: TYPED.to_excel(path, index=False, startrow=2),
}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_columns_with_their_kinds(tmp_path, name):
    FORMATS[name](tmp_path / name)
    task = load(tmp_path / name)
    assert [each.kind for each in task.inputs.features] == ["number", "category", "boolean", "date"]
    np.testing.assert_allclose(task.inputs.x.weight, TYPED.weight, rtol=1e-6)
    assert task.inputs.x.crate.isna().tolist() == TYPED.crate.isna().tolist()
    assert task.inputs.x.organic.tolist() == TYPED.organic.tolist()
    assert task.inputs.x.picked.tolist() == TYPED.picked.tolist()
    assert task.digest == load(TYPED).digest


def test_a_date_that_could_be_either_way_round_is_refused(saved):
    with pytest.raises(ValueError, match=r"line 2.*day or month is first.*'01/02/2025'"):
        load(saved(CLEAN.assign(picked=[f"{row % 9 + 1:02}/02/2025" for row in ROW])))


def test_an_unclosed_quote_is_refused_by_its_line(saved):
    lines = CLEAN.assign(note="ok").to_csv(index=False).splitlines()
    lines[60] = lines[60].replace("ok", '"bruised')
    with pytest.raises(ValueError, match="line 61 has a quote that is never closed"):
        load(saved("\n".join(lines)))


def test_a_symbol_in_a_class_stays_as_written(saved):
    assert load(saved(CLEAN.replace({"yes": "≥50"}))).groups.classes["ripe"] == ["no", "≥50"]


def test_a_class_named_na_is_refused_and_can_be_kept(saved):
    path = saved(CLEAN.assign(farm=np.array(["EU", "NA", "APAC"])[ROW // 40]))
    with pytest.raises(ValueError, match=r"'NA' in 40 rows.*`verbatim`"):
        load(path)
    assert load(path, verbatim="farm").groups.classes["farm"] == ["APAC", "EU", "NA"]


def test_classes_that_differ_by_case_are_noted_and_can_be_kept_apart(saved):
    path = saved(CLEAN.assign(farm=np.array(["CO", "Co", "Fe"])[ROW // 40]))
    assert noted(load(path), "one class: 'CO' and 'Co'", "`verbatim`")
    assert load(path, verbatim="farm").groups.classes["farm"] == ["CO", "Co", "Fe"]


def test_classes_that_differ_by_punctuation_are_noted():
    task = load(CLEAN.assign(ripe=np.array([">50K", ">50K.", "<=50K"])[ROW % 3]))
    assert noted(task, "'>50K' and '>50K.'", "differ only")
    assert sum("differ only" in note for note in task.notes) == 1


@pytest.mark.parametrize("counter", [1001 + ROW, 10 * ROW[::-1], 7 * ROW % 120])
def test_a_counter_is_left_out_whatever_its_name(saved, counter):
    task = load(saved(CLEAN.assign(ticket=counter)))
    assert task.inputs.columns == ["weight"]
    assert noted(task, "'ticket' (ids)")


@pytest.mark.parametrize(
    "copy", [ROW % 2, np.array(["a", "b"])[ROW % 2], ROW % 2 * 9 + np.cos(ROW)]
)
def test_a_feature_that_gives_the_label_away_is_noted(copy):
    assert noted(load(CLEAN.assign(code=copy)), "'code' predicts 'ripe' perfectly")
    assert not noted(load(CLEAN), "perfectly")


@pytest.mark.parametrize("name", ["count", "accuracy", "train", "group"])
def test_a_label_may_have_any_name(saved, name):
    task = load(saved(CLEAN.rename(columns={"ripe": name})), target=name)
    assert task.groups.labels[name].tolist() == (ROW % 2).tolist()


def test_numpys_default_text_is_two_features(tmp_path):
    x = np.stack([np.sin(ROW), np.cos(ROW)], axis=1)
    np.savetxt(tmp_path / "x.txt", x)
    np.testing.assert_allclose(load_task(tmp_path / "x.txt", LABELS).inputs.x, x, rtol=1e-6)


def test_a_repeated_name_matters_only_if_its_columns_differ_and_it_is_used(saved):
    twice = pd.concat([CLEAN, CLEAN.ripe, CLEAN.farm.rename("x"), CLEAN.ripe.rename("x")], axis=1)
    assert load(saved(twice), ignore="x").digest == load(CLEAN).digest
    with pytest.raises(ValueError, match="more than one column named 'x'"):
        load(saved(twice))


def test_prose_is_text_whether_or_not_it_is_named():
    frame = CLEAN.assign(note=[f"Picked in row {row}" for row in ROW])
    assert load(frame).digest == load(frame, text="note").digest
    assert load(frame, text="note").inputs.features[1].kind == "text"


@pytest.mark.parametrize(
    ("limit", "message"),
    [("MAX_ROWS", "3 rows"), ("MAX_COLUMNS", "3 columns"), ("MAX_CELLS", "3 cells")],
)
@pytest.mark.parametrize("name", ["a.csv", "a.jsonl.gz", "a.parquet", "a.xlsx"])
def test_a_table_past_a_limit_is_refused(tmp_path, monkeypatch, name, limit, message):
    FORMATS[name](tmp_path / name)
    monkeypatch.setattr(limits, limit, 3)
    with pytest.raises(ValueError, match=f"over the limit for a table, {message}"):
        load(tmp_path / name)


def test_too_long_a_text_is_refused(monkeypatch):
    monkeypatch.setattr(columns, "MAX_TEXT_CHARACTERS", 5)
    with pytest.raises(ValueError, match="at most 5 characters"):
        load(CLEAN.assign(note="too long"), text="note")


def test_an_archive_is_refused_by_its_unpacked_size(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TABLE_BYTES", 100_000)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"0" * 200_000))
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet.xml", b"0" * 200_000)
    for name in ("a.csv.gz", "a.xlsx"):
        with pytest.raises(ValueError, match="100,000 bytes, once unpacked"):
            load(tmp_path / name)


@pytest.mark.parametrize("name", ["a.csv.gz", "a.jsonl.gz", "a.parquet", "a.xlsx"])
def test_a_truncated_file_is_called_damaged(tmp_path, name):
    FORMATS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(ValueError, match="is damaged"):
        load(path)


def test_an_arrow_table_reads_as_its_dataframe():
    table = pa.Table.from_pandas(TYPED)
    assert load(table).digest == load(TYPED).digest
    assert load(table.to_pandas(types_mapper=pd.ArrowDtype)).digest == load(TYPED).digest
    assert load(CLEAN[["weight"]], labels=pa.table(LABELS)).digest == load(CLEAN).digest


def test_arrows_decimals_lists_and_nulls_are_read():
    more = {
        "price": [Decimal("1.250") * int(row % 7) for row in ROW],
        "tags": [["a", "b"][: row % 3] for row in ROW],
        "place": [[row / 2, 1.0] for row in ROW],
        "day": TYPED.picked.dt.date,
        "nothing": pa.nulls(len(ROW)),
    }
    task = load(pa.table(LABELS | more).to_pandas(types_mapper=pd.ArrowDtype))
    assert [each.kind for each in task.inputs.features] == ["number", "category", "vector", "date"]
    assert task.inputs.x.price.tolist() == (1.25 * (ROW % 7)).tolist()
    assert noted(task, "'nothing' (empty)")


def test_a_table_without_rows_is_called_empty():
    for data, labels in [(CLEAN[:0], None), (pa.table(CLEAN[:0]), None), (CLEAN, CLEAN[:0])]:
        with pytest.raises(ValueError, match="must hold rows"):
            load(data, labels=labels)


def test_json_lines_give_nested_columns_and_name_a_faulty_line(saved):
    text = CLEAN.assign(tree=[{"age": row % 9} for row in range(120)]).to_json(
        orient="records", lines=True
    )
    assert load(saved(text, "a.jsonl")).inputs.x["tree.age"].tolist() == (ROW % 9).tolist()
    with pytest.raises(ValueError, match="line 122 must hold one JSON object"):
        load(saved(text + "\n{'weight': 2}", "a.jsonl"))


def test_quotes_between_tabs_are_text_unless_they_wrap_their_cells(saved):
    notes = ['"Best" of all', '"Never closed', "plain", 'ten feet, 2"'] * 30
    rows = [
        f"{note}\t{ripe}\t{farm}\n"
        for note, ripe, farm in zip(notes, *LABELS.values(), strict=True)
    ]
    bare = saved("".join(["note\tripe\tfarm\n", *rows]), "bare.tsv")
    assert load(bare, text="note").inputs.x.note.tolist() == notes
    for written in (notes, [*notes[1:], "two\nlines"]):
        quoted = saved(CLEAN.assign(note=written).to_csv(sep="\t"), "quoted.tsv")
        assert load(quoted, text="note").inputs.x.note.tolist() == written


@pytest.mark.parametrize("form", ["{}/03/55", "{}-Mar-55"])
def test_a_two_digit_year_is_named(saved, form):
    task = load(saved(CLEAN.assign(born=[form.format(25 - row % 9) for row in ROW])))
    assert noted(task, "'born'", f"two-digit year in '{form.format(25)}', read as 1955")
    assert not noted(load(saved(TYPED)), "two-digit")


def test_several_findings_in_a_cell_need_columns_of_their_own():
    findings = np.where(ROW == 7, "mould|bruise", np.where(ROW % 2, "mould", "bruise"))
    with pytest.raises(ValueError, match=r"'mould\|bruise'. Give each label a column"):
        load(CLEAN.assign(ripe=findings))


def test_numbers_that_look_like_serial_dates_are_noted():
    serials = 45_000 + ROW % 31
    assert noted(load(CLEAN.assign(pick_date=serials)), "'pick_date' (number, perhaps", "serial")
    assert not noted(load(CLEAN.assign(wage=serials, days=ROW % 30)), "serial")


def test_a_folder_of_parquet_parts_is_one_table(tmp_path):
    in_parts(TYPED, tmp_path)
    assert load(tmp_path).digest == load(TYPED.sort_values("farm", kind="stable")).digest


def test_nested_columns_and_long_ids_are_the_same_in_parquet_and_json(tmp_path):
    rows = [{"id": 2**53 + 1, "m": {"a": {"b": 1}}}, {"id": None, "m": {"a": {"b": 2}}}]
    parquet.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    (tmp_path / "a.json").write_text(json.dumps(rows))
    for path in tmp_path.iterdir():
        assert read_table(path).frame.to_dict("list") == {"id": [2**53 + 1, None], "m.a.b": [1, 2]}


def test_lists_of_words_are_the_same_in_arrow_and_json(saved):
    tags = [["a", "b"][: row % 3] for row in ROW]
    table = pa.table(CLEAN).append_column("tags", pa.array(tags, pa.large_list(pa.string_view())))
    path = saved(CLEAN.assign(tags=tags).to_json(orient="records"), "a.json")
    assert load(table).digest == load(path).digest == load(CLEAN.assign(tags=tags)).digest


def test_half_an_emoji_is_replaced(saved):
    rows = [each | {"note": "cut \ud83d"} for each in CLEAN.to_dict("records")]
    task = load(saved("\n".join(map(json.dumps, rows)), "a.jsonl"), text="note")
    assert task.inputs.x.note[0] == "cut \ufffd"


def test_a_surveys_questions_and_import_ids_are_no_rows(saved):
    header, rows = CLEAN.to_csv(index=False).split("\n", 1)
    ids = ",".join(f'"{{""ImportId"":""QID{at}""}}"' for at in range(3))
    path = saved("\n".join([header, 'How heavy?,"Ripe, or not?",farm', ids, rows]))
    assert load(path).digest == load(CLEAN).digest


@pytest.mark.parametrize("gap", [".", "#NULL!", "#SPILL!", "#CALC!", "-9999"])
def test_a_mark_among_ordinary_values_is_a_gap(saved, gap):
    assert load(saved(TYPED.to_csv(index=False, na_rep=gap))).digest == load(TYPED).digest


def test_minus_9999_among_other_debts_is_a_number():
    debts = np.where(ROW == 0, -9999, -20_000 * np.sin(ROW) ** 2)
    assert load(CLEAN.assign(debt=debts)).inputs.x.debt[0] == -9999


@pytest.mark.parametrize(
    ("words", "kept"),
    [
        (["EU", "NA", "APAC"], ["apac", "eu", "na"]),
        (["+", "-", "o"], ["+", "-", "o"]),
        (["Europe", "NA", ""], ["europe", "na"]),
        (["wood", "NA", "-"], ["wood"]),
        (["01234", "20095", "80331"], ["1234", "20095", "80331"]),
    ],
)
def test_codes_are_categories(saved, words, kept):
    task = load(saved(CLEAN.assign(code=np.array(words)[ROW % 3])))
    assert task.inputs.x.code.cat.categories.tolist() == kept


def test_a_capped_age_is_its_cap(saved):
    ages = np.minimum(50 + ROW % 45, 89)
    task = load(saved(CLEAN.assign(age=[f"{age}+" if age == 89 else age for age in ages])))
    assert task.inputs.x.age.tolist() == ages.tolist()
