import numpy as np
import pandas as pd
import pytest

import cmikeras
from cmikeras._findings.discovery import discover
from cmikeras._findings.pictures import thumbnails


def draw(*, shortcut=4.0, signal=2.0, agreement=0.93, flipped=0.0, rows=3000):
    """Vectors that show the class along one direction, and a place along another."""
    random = np.random.default_rng(0)
    y = random.integers(2, size=rows)
    place = y ^ (random.random(rows) > agreement)
    directions = np.linalg.qr(random.normal(size=(24, 2)))[0].T
    x = (
        random.normal(size=(rows, 24))
        + np.column_stack([signal * y, shortcut * place]) @ directions
    )
    return x, y ^ (random.random(rows) < flipped), place


def test_the_groups_of_a_shortcut_are_recovered():
    x, y, place = draw()
    found = discover(x, y)
    assert found.doubt is None
    assert abs(np.corrcoef(found.candidate.codes, place)[0, 1]) > 0.9


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"shortcut": 0, "signal": 6, "flipped": 0.15}, "mislabelled"),
        ({"shortcut": 0, "signal": 1.8, "flipped": 0.02}, "mislabelled"),
        ({"agreement": 0.5}, "No clusters"),
        ({"agreement": 1.0, "shortcut": 8}, "too few|No clusters"),
    ],
)
def test_groups_that_are_no_shortcut_are_doubted(settings, reason):
    assert pd.Series([discover(*draw(**settings)[:2]).doubt]).str.contains(reason).item() is True


def test_a_shortcut_in_pixels_is_told_from_noise_by_the_shapes():
    """The class is the direction of fine stripes, which thumbnails do not show."""
    random = np.random.default_rng(0)
    y = random.integers(2, size=600)
    bright = y ^ (random.random(600) < 0.1)
    stripes = np.tile([0, 0, 0.5, 0.5], (32, 8))
    images = random.normal(np.array([stripes, stripes.T])[y] + 2 * bright[:, None, None])
    assert "mislabelled" in discover(thumbnails(images), y).doubt
    found = discover(thumbnails(images), y, images=images)
    assert found.doubt is None and abs(np.corrcoef(found.candidate.codes, bright)[0, 1]) > 0.99


def run(tmp_path, x, labels, **options):
    quick = {"encoder": "linear", "methods": ["base", "balanced", "weights"], "progress": False}
    return cmikeras.compare(x, labels, target="y", discover=True, out=tmp_path, **quick, **options)


def test_groups_that_restate_a_category_are_left_to_the_user(tmp_path):
    x, y, place = draw(rows=1000)
    table = pd.DataFrame(x).add_prefix("x").assign(y=y, site=np.where(place, "a", "b"))
    assert "restate the column 'site'" in run(tmp_path, table, None).recommendation


def test_compare_cures_the_shortcut_and_true_labels_only_score(tmp_path):
    x, y, place = draw()
    split = np.resize(["train", "train", "validation", "test"], len(y))
    scored = run(tmp_path / "a", x, {"y": y, "place": place}, nuisance="place", split=split)
    worst = scored.table.test_worst_group
    assert worst[scored.recommended] > worst["balanced"] + 0.15

    blind = run(tmp_path / "b", x, {"y": y}, split=split)
    chances = [cmikeras.predict(each.model, x, probabilities=True) for each in (scored, blind)]
    pd.testing.assert_frame_equal(*chances)
    assert set(blind.groups.group) == {"y: 0", "y: 1"} and blind.leans is None
    assert "true worst group is unknown" in blind.recommendation
    assert "inferred group: cluster 2" in blind.report.read_text("utf-8")


def test_compare_keeps_the_class_balanced_model_on_label_noise(tmp_path):
    x, y, _ = draw(shortcut=0, signal=6, flipped=0.15)
    result = run(tmp_path, x, {"y": y})
    assert (
        list(result.table.index) == ["base", "balanced"] and "mislabelled" in result.recommendation
    )


def test_numbers_are_refused(tmp_path):
    x = draw(rows=300)[0]
    with pytest.raises(ValueError, match="one `target` of classes"):
        run(tmp_path, x, {"y": x[:, 0]})
