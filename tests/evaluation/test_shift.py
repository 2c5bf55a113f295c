import numpy as np
import pandas as pd
import pytest
from scipy import stats

from cmikeras.evaluation import shift_report

A, B = np.repeat([0, 0, 1, 1], [40, 10, 10, 40]), np.repeat([0, 1, 0, 1], [40, 10, 10, 40])
LABELS = {"a": A, "b": B}
LEANING = {"a": A, "b": A}  # Reads "b" off "a".


def test_a_model_that_leans_on_the_correlation_is_exposed():
    report = shift_report(LABELS, LEANING)
    assert report.groups["count"].tolist() == [40, 10, 10, 40]
    assert report.groups["errors"].tolist() == [0, 10, 10, 0]
    assert report.worst_group_accuracy == 0
    assert report.accuracy == pytest.approx(report.accuracy_at(0.6)) == pytest.approx(0.9)
    assert [report.accuracy_at(at) for at in (-1, 0)] == [0.5, 0.75]
    assert report.accuracy_at(0, attribute="b") == 0.5
    assert report.confusion().loc[(0, 1)].tolist() == [10, 0, 0, 0]


def test_intervals_are_wilsons_and_cover_the_truth():
    random = np.random.default_rng(0)
    guesses = [{n: c ^ (random.random(100) < 0.3) for n, c in LABELS.items()} for _ in range(100)]
    reports = [shift_report(LABELS, guess) for guess in guesses]
    row = reports[0].groups.iloc[0]
    expected = stats.binomtest(int(40 - row["errors"]), 40).proportion_ci(method="wilson")
    assert (row["low"], row["high"]) == pytest.approx(tuple(expected))
    intervals = np.array([report.interval_at(0) for report in reports])
    assert 0.85 <= np.mean((intervals[:, 0] < 0.7) & (intervals[:, 1] > 0.7)) < 1


def test_logits_show_empty_groups_which_cannot_be_reweighted():
    report = shift_report(LABELS, {"a": np.eye(3)[A], "b": np.eye(2)[B]})
    assert report.groups["count"].tolist() == [40, 10, 10, 40, 0, 0]
    assert report.worst_group_accuracy == 1
    assert report.worst_group_interval == (0, 1)
    with pytest.raises(ValueError, match="2 empty"):
        report.accuracy_at(0)


def test_rows_that_lack_a_label_are_counted_and_not_scored():
    report = shift_report({"a": A, "b": np.where(A == B, B, -1)}, LEANING)
    assert (report.unlabelled, report.accuracy) == (20, 1)


@pytest.mark.parametrize(
    "output", [A, A * 1.0, 0.2 + 0.6 * A[:, None], 0.6 * A - 0.3, 4.0 * A - 2, np.eye(2)[A]]
)
def test_a_model_that_predicts_the_target_alone_is_scored_in_every_group(output):
    for report in (shift_report(LABELS, {"b": output}), shift_report(LABELS, output, target="b")):
        assert report.groups["accuracy"].tolist() == [1, 0, 0, 1]
        assert (report.accuracy, report.accuracy_at(0)) == (0.8, 0.5)
        assert "a_accuracy" not in report.groups
        assert report.confusion().to_numpy().tolist() == [[40, 0], [10, 0], [0, 10], [0, 40]]


def test_a_nuisance_that_is_predicted_is_not_scored():
    assert shift_report(LABELS, LEANING, nuisance="b").worst_group_accuracy == 1
    with pytest.raises(ValueError, match="'b' as both"):
        shift_report(LABELS, LEANING, target="b", nuisance="b")


def test_one_float_cannot_stand_for_three_classes():
    with pytest.raises(ValueError, match="whole class numbers"):
        shift_report({"a": A + B}, {"a": B * 0.7})


@pytest.mark.parametrize(
    ("predictions", "message"),
    [
        ({"a": A, "c": B}, "unknown"),
        ({"a": A, "b": B[1:]}, "same length"),
        ({"a": A, "b": np.eye(2)[B][:, :, None]}, "1-D"),
        ({"a": A, "b": np.full((100, 2), np.nan)}, "finite"),
    ],
)
def test_bad_predictions_are_refused(predictions, message):
    with pytest.raises(ValueError, match=message):
        shift_report(LABELS, predictions)


@pytest.mark.parametrize("values", [(1, 2), (10, 30), ("no", "yes"), (1.0, 2.0)])
def test_labels_are_taken_as_users_have_them(values):
    values = np.array(values)
    labels, expected = {"a": values[A], "b": values[B]}, shift_report(LABELS, {"b": A})
    for output in (values[A], np.eye(2)[A], 0.2 + 0.6 * A):
        report = shift_report(pd.DataFrame(labels), {"b": output})
        assert report.worst_group_interval == expected.worst_group_interval
        assert report.accuracy_at(0) == expected.accuracy_at(0)
        assert report.groups.a.tolist() == values[[0, 0, 1, 1]].tolist()


def test_a_missing_word_is_no_group_and_another_coding_is_refused():
    sites = np.where(A == B, np.array(["north", "south"], object)[A], None)
    report = shift_report({"a": A, "site": sites}, {"a": A})
    assert (report.unlabelled, len(report.groups)) == (20, 4)
    with pytest.raises(ValueError, match="count from 0, but the labels are"):
        shift_report({"a": A + 1}, {"a": A})
    with pytest.raises(ValueError, match="among the classes"):
        shift_report({"a": np.array(["no", "yes"])[A]}, {"a": A})


def test_a_numeric_target_gets_its_errors_at_three_correlations():
    random = np.random.default_rng(0)
    y, noise = random.normal(size=(2, 20_000))
    site = 0.6 * y + 0.8 * noise
    report = shift_report({"y": 100 * y, "site": site}, {"y": 50 * (y + site)})
    # The error is (site - y) / 2, whose variance is (1 - correlation) / 2.
    expected = 100 * np.sqrt((1 - np.array([0.6, 0, -0.6])) / 2)
    np.testing.assert_allclose(report.errors.error["y"], expected, rtol=0.03)
    assert report.supported and report.groups["count"].sum() == 20_000
    assert not shift_report({"y": y[:60], "site": site[:60]}, {"y": y[:60] / 2}).supported


@pytest.mark.parametrize("link", [0.7, 0])
@pytest.mark.parametrize("classes", [2, 5])
def test_the_curve_is_the_same_however_the_classes_are_called(link, classes):
    random = np.random.default_rng(0)
    y, other = random.integers(classes, size=(2, 3000))
    speaker = np.where(random.random(3000) < link, y, other)
    guess = np.where(random.random(3000) < 0.5, y, speaker)
    curves = []
    for words, voices in (("abcde", "abcde"), ("dbaec", "cedab"), ("abcde", "ebdca")):
        words, voices = np.array(list(words)), np.array(list(voices))
        report = shift_report({"y": words[y], "speaker": voices[speaker]}, {"y": words[guess]})
        curves.append([report.accuracy_at(at) for at in (-0.9, 0, 0.9)])
    np.testing.assert_allclose(curves, [curves[0]] * 3)
    in_order = shift_report({"y": y, "speaker": speaker}, {"y": guess})
    assert curves[0][2] == pytest.approx(in_order.accuracy_at(0.9)) and curves[0][0] < 0.56


def test_numbers_keep_their_order_unless_the_link_shows_them_to_be_codes():
    opposed = shift_report({"a": A, "b": 1 - B}, {"a": B})
    assert (opposed.accuracy_at(-1), opposed.accuracy_at(1)) == (1, 0)
    random = np.random.default_rng(0)
    y, other = random.integers(5, size=(2, 3000))
    speaker = np.where(random.random(3000) < 0.7, y, other)
    report = shift_report({"y": y, "speaker": np.array([2, 0, 4, 1, 3])[speaker]}, {"y": speaker})
    assert report.accuracy_at(1) == pytest.approx(1)


def test_a_minus_one_that_goes_with_the_target_is_not_taken_for_a_gap():
    y = np.arange(600) % 2
    mood = np.where(np.arange(600) % 5, 2 * y - 1, 0)
    with pytest.raises(ValueError, match=r"'mood'.*class or a missing label"):
        shift_report(pd.DataFrame({"y": y, "mood": mood}), {"y": y})
    hidden = np.where(np.arange(600) % 3, np.arange(600) // 2 % 2, -1)
    assert len(shift_report(pd.DataFrame({"y": y, "mood": hidden}), {"y": y}).groups) == 4
