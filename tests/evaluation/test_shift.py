import numpy as np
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
