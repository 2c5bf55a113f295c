import csv
import io
import re

import numpy as np
import pandas as pd
import pytest

from cmikeras._data import limits
from cmikeras._data.loading import load_task
from cmikeras._data.tables import csv_text

HEADER = ["size", "mass", "crème", "ripe"]
ROWS = [
    [f"{row / 4}", f"{-row}.5", ["brûlée", "œuf à 2€"][row % 2], ["no", "yes"][row // 2 % 2]]
    for row in range(40)
]
ROWS[7][3] = ""


def text(rows=ROWS, separator=","):
    return "".join(separator.join(row) + "\n" for row in [HEADER, *rows])


def respell(**words):
    return text([[*row[:3], words.get(row[3] or "blank", row[3])] for row in ROWS])


def load(tmp_path, content, **options):
    path = tmp_path / "table.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_task(path, **{"attributes": ["crème", "ripe"], **options})


SAME = {
    "clean": text(),
    "semicolons": text(separator=";"),
    "tabs": text(separator="\t"),
    "decimal commas": text(separator=";").replace(".", ","),
    "quoted decimal commas": text([[f'"{c}"'.replace(".", ",") for c in row] for row in ROWS]),
    "byte-order mark": text().encode("utf-8-sig"),
    "UTF-16": text(separator="\t").encode("utf-16"),
    "UTF-16, big-endian": ("\ufeff" + text()).encode("utf-16-be"),
    "Windows-1252": text().encode("cp1252"),
    "CRLF": text().replace("\n", "\r\n"),
    "title": "Harvest, 2024\n\n" + text(),
    "padded title": "Harvest, by farm;;;\n;;;\n" + text(separator=";").replace(".", ","),
    "long title": "Harvest, 2024\nHill, North\nDale, South\n"
    + text(separator=";").replace(".", ","),
    "empty rows": text().replace("\n", "\n\n,,,\n \n", 3),
    "spaces": text(separator=" , "),
    "letter case": text().replace("yes", "YES", 3).replace("ripe", "Ripe"),
    "decomposed accents": text().replace("û", "u\u0302", 3),
    "true and false": respell(yes="TRUE", no="FALSE"),
    "yes and Y": text().replace("yes", "Y", 3),
    "-1 and +1": respell(yes="+1", no="-1"),
    "0.0 and 1.0": respell(yes="1.0", no="0.0"),
    "NA": respell(blank="NA"),
    "None": respell(blank="None"),
    "pandas index": pd.DataFrame(ROWS, columns=HEADER).to_csv(),
}


@pytest.mark.parametrize("form", SAME)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, form):
    data = load(tmp_path, SAME[form])
    cream, ripe = data.groups.labels.values()
    assert data.groups.classes["crème"] == ["brûlée", "œuf à 2€"]
    assert cream.tolist() == [row % 2 for row in range(40)]
    assert ripe.tolist() == [-1 if row == 7 else row // 2 % 2 for row in range(40)]
    assert data.inputs.x.to_numpy().tolist() == [[row / 4, float(f"{-row}.5")] for row in range(40)]
    assert data.digest == load(tmp_path, text()).digest


REFUSED = {
    "could be a class or a missing label": respell(yes="1", no="0", blank="-1"),
    "line 2 has 6 values": text().replace(".", ","),
    "could mark decimals or thousands": text([["1,250", "3", *r[2:]] for r in ROWS], ";"),
    "Use one decimal mark": text(separator=";").replace(".", ",", 1),
    "line 4: the class 'yse'": text().replace("yes", "yse", 1),
    "line 3: the feature 'size'.*'0.25 kg'": text().replace("0.25,", "0.25 kg,", 1),
    "is also a value": text().partition("\n")[2],
    "more than one column named 'size'": text().replace("mass", "SIZE"),
    "no rows of data": "",
    "Save it as CSV": b"PK\x03\x04" + bytes(range(256)),
    "has the columns": text().replace("ripe", "soft"),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_doubtful_file_gets_a_message_that_names_the_cause(tmp_path, message):
    with pytest.raises(ValueError, match=message):
        load(tmp_path, REFUSED[message])


def test_none_is_a_class_among_other_words(tmp_path):
    assert load(tmp_path, respell(yes="sun", no="none")).groups.classes["ripe"] == ["none", "sun"]


def test_numbered_classes_keep_their_text_and_numeric_order(tmp_path):
    assert load(tmp_path, respell(yes="10", no="007")).groups.classes["ripe"] == ["007", "10"]


def test_minus_one_beside_class_numbers_is_missing_and_is_noted(tmp_path):
    data = load(tmp_path, respell(yes="2", no="0", blank="-1"))
    assert data.groups.labels["ripe"][7] == -1
    assert any("'-1' in 1 rows was read as a missing label" in note for note in data.notes)


def test_constants_and_ids_are_no_features_and_ignored_columns_neither(tmp_path):
    frame = pd.DataFrame(ROWS, columns=HEADER).assign(ID=range(40), farm="Hill")
    data = load(tmp_path, frame.to_csv(index=False), ignore=["mass"])
    assert data.inputs.columns == ["size"]
    assert any(re.search("left out: .*'ID'.*'farm'", note) for note in data.notes)


def test_embeddings_may_lack_a_header(tmp_path):
    x = np.random.default_rng(0).normal(size=(40, 3))
    np.savetxt(tmp_path / "x.csv", x, delimiter=",")
    data = load_task(tmp_path / "x.csv", {"a": np.arange(40) % 2, "b": np.arange(40) // 20})
    np.testing.assert_allclose(data.inputs.x, x, rtol=1e-6)


def test_an_oversized_table_is_refused_unread(tmp_path):
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(limits.MAX_TABLE_BYTES + 1)
    with pytest.raises(ValueError, match=r"Save the features as \.npy"):
        load_task(tmp_path / "big.csv")


def test_names_stay_text_in_csv():
    written = csv_text(pd.DataFrame({"=a": ["=1+1", "@x", "007", "-1", 'b,"c"'], "n": -0.5}))
    cells = list(csv.reader(io.StringIO(written)))
    assert [row[0] for row in cells] == ["'=a", "'=1+1", "'@x", "007", "-1", 'b,"c"']
    assert cells[1][1] == "-0.5"


@pytest.mark.parametrize(("encoding", "no", "yes"), [("cp1251", "да", "нет"), ("sjis", "熟", "生")])
def test_another_encoding_is_read_when_it_is_given_and_else_is_noted(tmp_path, encoding, no, yes):
    rows = [f"{row / 4},{row % 2},{[no, yes][row // 20]}\n" for row in range(40)]
    content, roles = "".join(["size,a,b\n", *rows]).encode(encoding), {"attributes": ["a", "b"]}
    assert load(tmp_path, content, encoding=encoding, **roles).groups.classes["b"] == [no, yes]
    assert (
        "windows-1252. If it is not, give `encoding`" in load(tmp_path, content, **roles).notes[0]
    )
    with pytest.raises(ValueError, match="in another encoding"):
        load(tmp_path, content, encoding="utf-8", **roles)
    with pytest.raises(ValueError, match="must name a text encoding"):
        load(tmp_path, content, encoding="russian", **roles)
