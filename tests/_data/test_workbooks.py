import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from cmikeras._data import sheets
from cmikeras._data.columns import Column, read_column
from cmikeras._data.loading import load_task
from cmikeras._data.table_files import read_table
from cmikeras._data.tables import from_columns

ROWS = [[["hill", "dale"][row // 20], row % 7 / 8, row % 2] for row in range(40)]


@pytest.fixture
def sheet():
    sheet = openpyxl.Workbook().active
    for row in [["farm", "share", "ripe"], *ROWS]:
        sheet.append(row)
    return sheet


@pytest.fixture
def save(sheet, tmp_path):
    def save():
        sheet.parent.save(tmp_path / "a.xlsx")
        return tmp_path / "a.xlsx"

    return save


def test_a_merged_cell_holds_its_value_in_the_data_but_a_title_stays_one(sheet, save):
    sheet.insert_rows(1)
    sheet["A1"] = "Harvest"
    for cells in ("A1:C1", "A3:A22", "A23:A42", "B4:C4"):
        sheet.merge_cells(cells)
    frame = read_table(save()).frame
    assert frame.farm.tolist() == ["hill"] * 20 + ["dale"] * 20
    assert frame.ripe.tolist()[:3] == ["0", "0.125", "0"]


def test_a_percent_cell_is_read_in_the_unit_that_training_had(sheet, save):
    for cell in sheet["B"][1:]:
        cell.number_format = "0.0%"
    fractions = np.array([row[1] for row in ROWS])
    task = load_task(save(), target="ripe")
    np.testing.assert_allclose(task.inputs.x.share, 100 * fractions)
    np.testing.assert_allclose(
        read_column(read_table(save()), Column("share", "number"))[0], fractions
    )
    with pytest.raises(ValueError, match="could be a fraction"):
        read_column(from_columns({"share": fractions}, "`data`"), task.inputs.features[1])


def test_a_formula_without_a_value_is_named_unless_it_is_not_used(sheet, save):
    sheet.append(["Total", "=SUM(B2:B41)"])
    assert len(load_task(save(), target="ripe").inputs.x) == 40
    sheet["B9"] = "=1/8"
    with pytest.raises(
        ValueError, match="row 9: 'share' holds a formula that was never calculated"
    ):
        load_task(save(), target="ripe")
    assert load_task(save(), target="ripe", ignore="share").inputs.columns == ["farm"]


def test_a_long_sheet_is_preferred_to_a_wider_summary(sheet, save):
    for row in ROWS * 20:
        sheet.append(row)
    summary = sheet.parent.create_sheet("Summary", 0)
    for row in range(120):
        summary.append([f"{row} {column}" for column in range(8)])
    assert read_table(save()).frame.shape == (840, 3)


def test_a_formatted_blank_in_the_last_column_widens_no_row(sheet, save, monkeypatch):
    plain, seen = read_table(save()).frame, []
    for row in range(1, 42):
        sheet.cell(row, 16_384).number_format = "0.0"
    find = sheets.find_table
    monkeypatch.setattr(
        sheets, "find_table", lambda rows, *a, **k: find(seen.extend(rows) or seen, *a, **k)
    )
    pd.testing.assert_frame_equal(read_table(save()).frame, plain)
    assert {len(cells) for _, cells in seen} == {3}


def rewritten(path, changes):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in parts.items():
            for old, new in changes.items():
                text = re.sub(old, new, text)
            archive.writestr(name, text)
    return path


def test_a_formulas_zero_counts_only_if_it_was_calculated(sheet, save):
    sheet["B9"] = "=1-1"
    zero = {"</f><v ?(/|></v)>": "</f><v>0</v>"}
    with pytest.raises(ValueError, match="never calculated"):
        read_table(rewritten(save(), zero))["share"]
    assert read_table(rewritten(save(), zero | {' fullCalcOnLoad="1"': ""}))["share"][9] == "0"


def test_cells_are_read_as_they_are_shown(sheet, save):
    sheet["A2"], sheet["B2"], sheet["C2"] = "up_x000D_\nhill", 1234, "#NULL!"
    sheet["B2"].number_format = "00000"
    assert read_table(save()).frame.loc[2].tolist() == ["up\r\nhill", "01234", "#N/A"]


def test_a_strict_workbook_is_read(save):
    usual = read_table(save()).frame
    spaces = r"schemas.openxmlformats.org/(spreadsheetml|officeDocument)/2006/"
    strict = rewritten(save(), {spaces: r"purl.oclc.org/ooxml/\1/"})
    pd.testing.assert_frame_equal(read_table(strict).frame, usual)
