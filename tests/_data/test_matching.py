"""Features, images, labels and splits that come in separate tables."""

import numpy as np
import pandas as pd
import pytest

from cmikeras._data.loading import load_task

ROW = np.arange(60)
FEATURES = pd.DataFrame({"weight": np.sin(ROW)})
LABELS = pd.DataFrame({"ripe": ROW % 2, "farm": ROW // 2 % 2})
ORDER = 7 * ROW % 60
CLEAN = load_task(FEATURES, LABELS).digest


def test_tables_are_matched_by_their_ids(tmp_path):
    FEATURES.assign(id=ROW + 1).to_csv(tmp_path / "x.csv", index=False)
    LABELS.assign(ID=ROW + 1).iloc[ORDER].to_csv(tmp_path / "y.csv", index=False)
    task = load_task(tmp_path / "x.csv", tmp_path / "y.csv")
    assert task.digest == CLEAN
    assert any("matched by 'id'" in note for note in task.notes)


def test_frames_are_matched_by_their_index():
    assert load_task(FEATURES, LABELS.iloc[ORDER]).digest == CLEAN


def test_a_shuffled_frame_and_one_numbered_afresh_never_mismatch_in_silence():
    task = load_task(FEATURES.iloc[ORDER], LABELS.iloc[ORDER].reset_index(drop=True))
    assert any("matched by their index" in note for note in task.notes)


def test_ids_that_differ_are_refused():
    with pytest.raises(ValueError, match=r"same ids in 'id'.* lacks '0'"):
        load_task(FEATURES.assign(id=ROW), LABELS.assign(id=ROW + 1))


def test_a_split_among_the_features_is_the_split():
    task = load_task(FEATURES.assign(split=ROW // 20), LABELS)
    assert task.inputs.columns == ["weight"]
    assert ROW[task.parts == "test"].tolist() == ROW[40:].tolist()


def shades(task):
    """The fixture's green is the image's number."""
    return task.inputs.x[np.arange(len(task.inputs.x))][:, 0, 0, 1].tolist()


def test_celebas_layout_with_more_rows_than_images(photos, tmp_path):
    signs = [f"p{row:02}.png  {row % 2 * 2 - 1:2} {row // 2 % 2 * 2 - 1:2}" for row in range(90)]
    (tmp_path / "attr.txt").write_text("\r\n".join(["90", "Red Blue ", *signs]))
    parts = [f"p{row:02}.png {row // 20 % 3}" for row in reversed(range(90))]
    (tmp_path / "parts.txt").write_text("\n".join(parts))
    options = {"target": "Red", "nuisance": "Blue", "split": tmp_path / "parts.txt"}
    task = load_task(photos, tmp_path / "attr.txt", image_shape=(8, 8, 3), **options)
    assert shades(task) == ROW.tolist()
    assert task.groups.labels["Red"].tolist() == (ROW % 2).tolist()
    assert ROW[task.parts == "validation"].tolist() == ROW[20:40].tolist()
    assert any(note.startswith("30 of the 90 rows") for note in task.notes)


def test_of_several_columns_of_file_names_the_one_in_the_folder_counts(photos):
    labels = pd.read_csv(photos / "labels.csv").rename(columns={"file": "img_filename"})
    labels.insert(0, "place_filename", [f"/forest/{row}.jpg" for row in ROW])
    task = load_task(photos, labels, target="ripe", nuisance="colour", image_shape=(8, 8, 3))
    assert shades(task) == ROW.tolist()
    assert task.uses["place_filename"] == "left out: other file names"
