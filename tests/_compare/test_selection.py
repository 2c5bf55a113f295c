"""Scores, the rule and the report, on made-up predictions whose accuracy is known."""

import zipfile

import numpy as np
import pandas as pd
import pytest

from cmikeras._compare.data import load_data
from cmikeras._compare.methods import choose_methods
from cmikeras._compare.report import write_outputs
from cmikeras._compare.scores import find_shift, score_groups
from cmikeras._compare.selection import judge
from cmikeras._compare.training import Budget, Run
from cmikeras.evaluation import shift_report


@pytest.fixture(scope="module")
def data(draw_table):
    return load_data(draw_table(20_000), attributes=["colour", "ripe"])


def guess(data, part, common, rare, seed):
    """The first attribute is right with chance `common` where the labels agree, else `rare`."""
    labels = data.measured(part)[1]
    (name, first), (_, second), *_ = labels.items()
    right = np.random.default_rng(seed).random(len(first)) < np.where(first == second, common, rare)
    guesses = {**labels, name: np.where(right, first, (first + 1) % data.attributes[name])}
    return {name: np.maximum(column, 0) for name, column in guesses.items()}


def runs(data, method, validation, test=None, model=None):
    chances = {"validation": validation, "test": test or validation}
    return [
        Run(method, seed, {p: guess(data, p, *c, seed) for p, c in chances.items()}, [], 1, model)
        for seed in range(3)
    ]


def write(folder, data, outcome):
    zipfile.ZipFile(outcome.chosen.model, "w").close()
    write_outputs(folder, data, outcome, data.notes, "mlp", Budget(3, 10, 100, 1e-3))
    return (folder / "report.html").read_text(encoding="utf-8")


def test_scores_agree_with_shift_report(data):
    predictions = guess(data, "test", 0.9, 0.6, 0)
    scores, shift = score_groups(data, "test", [predictions]), find_shift(data)
    report = shift_report(data.measured("test")[1], predictions)
    assert scores.worst()[0] == pytest.approx(report.worst_group_accuracy)
    assert shift.trained == pytest.approx(0.8, abs=0.02)
    for at in (-0.9, 0, 0.5):
        assert scores.reweighted(shift.shares(at))[0] == pytest.approx(report.accuracy_at(at))


def test_intervals_cover_the_truth_about_95_times_in_100(data):
    scores = [score_groups(data, "test", [guess(data, "test", 0.9, 0.6, s)]) for s in range(400)]
    intervals = np.array([each.by_group()[1] for each in scores])
    assert 0.91 < np.mean((intervals[:, 1] < 0.6) & (intervals[:, 2] > 0.6)) < 0.985
    reversed_mix, truth = find_shift(data).shares(-0.8), (0.1 * 0.9 + 0.9 * 0.6 + 1) / 2
    intervals = np.array([each.reweighted(reversed_mix) for each in scores])
    assert np.mean((intervals[:, 1] < truth) & (intervals[:, 2] > truth)) > 0.93


def test_validation_decides_and_test_does_not(data):
    good_on_test = runs(data, "base", (0.99, 0.4), test=(0.99, 0.99))
    outcome = judge(data, good_on_test + runs(data, "logits", (0.8, 0.8), test=(0.6, 0.6)))
    assert outcome.table.verdict.tolist() == ["", "recommended"]
    assert "clearly ahead" in outcome.recommendation
    assert "less accurate than Base" in outcome.recommendation


def test_a_tie_is_admitted(data):
    tied = runs(data, "base", (0.9, 0.79)) + runs(data, "cmi", (0.9, 0.8))
    outcome = judge(data, tied + runs(data, "mi", (0.5, 0.9)))
    assert outcome.table.verdict.tolist() == ["tied", "recommended", ""]
    assert "tie with Base" in outcome.recommendation
    assert "do not show that you need a robust method" in outcome.recommendation


def test_a_useless_model_and_a_broken_run_are_called_so(data):
    broken = Run("dro", 0, {}, ["Training stopped."], 1, None)
    outcome = judge(data, [broken, *runs(data, "base", (0.9, 0.1))])
    assert "no better than guessing" in outcome.recommendation
    assert outcome.notes == ["GroupDRO: Training stopped."]
    with pytest.raises(FloatingPointError, match="Every run broke down"):
        judge(data, [broken])


def test_without_complete_rows_no_robustness_is_claimed(draw_table, tmp_path):
    frame = draw_table(1000)
    frame.loc[::2, "colour"], frame.loc[1::2, "ripe"] = None, None
    data = load_data(frame, attributes=["colour", "ripe"])
    methods, notes = choose_methods(data, None)
    assert methods == ["base", "mi", "cmi"]
    assert notes[0].startswith("Not run: Group weights")
    with pytest.raises(ValueError, match="training rows with every label"):
        choose_methods(data, ["logits"])
    model = tmp_path / "run.keras"
    outcome = judge(data, runs(data, "base", (1, 1)) + runs(data, "cmi", (0.8, 0.8), model=model))
    assert outcome.chosen.method == "cmi"
    assert outcome.groups.accuracy[:4].tolist() == [1, 1, 1, 1]
    assert "its robustness is not measured" in write(tmp_path, data, outcome)


def test_names_stay_text_with_any_number_of_classes(draw_table, tmp_path):
    frame = draw_table(1500).rename(columns={"colour": "=SUM(1)"})
    frame["<i>size</i>"] = np.array(["<script>x</script>", "$a$", "{{ b }}"])[np.arange(1500) % 3]
    data = load_data(frame, attributes=["=SUM(1)", "ripe", "<i>size</i>"])
    outcome = judge(data, runs(data, "base", (1, 0.5), model=tmp_path / "run.keras"))
    row = outcome.table.iloc[0]
    assert row.accuracy_as_trained > row.accuracy_uncorrelated > row.accuracy_reversed
    page = write(tmp_path, data, outcome)
    assert "&lt;script&gt;x&lt;/script&gt;" in page
    assert "{{ b }}" in page
    assert not any(text in page for text in ("<script", "<i>", "http:", "https:"))
    assert pd.read_csv(tmp_path / "groups.csv").group.str.startswith("'=SUM(1)").all()
