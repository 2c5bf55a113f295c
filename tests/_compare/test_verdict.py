"""The rule, the wording and the report, on made-up guesses whose accuracy is known."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cmikeras._compare.choosing import choose, standings
from cmikeras._compare.report import write_outputs
from cmikeras._compare.runs import Run
from cmikeras._compare.verdict import reach_verdict
from cmikeras._compare.wording import recommendation
from cmikeras._data.loading import load_task
from cmikeras._encoders.choice import Encoder
from cmikeras._entrants.recipe import Recipe
from cmikeras._entrants.setup import Setup
from cmikeras.evaluation import shift_report


def two_numbers(frame):
    return load_task(frame[["hue", "grams"]].to_numpy(), frame.drop(columns=["hue", "grams"]))


@pytest.fixture(scope="module")
def task(draw_table):
    return two_numbers(draw_table(20_000))


def labels_of(task, part):
    return task.rows(task.measured(part))[1]


def guess(task, part, common, rare, seed):
    """The first attribute is right with chance `common` where the labels agree, else `rare`."""
    labels = labels_of(task, part)
    (name, first), (_, second), *_ = labels.items()
    right = np.random.default_rng(seed).random(len(first)) < np.where(first == second, common, rare)
    guesses = {**labels, name: np.where(right, first, (first + 1) % task.groups.sizes[name])}
    return {
        name: np.eye(task.groups.sizes[name])[np.maximum(guesses[name], 0)] for name in task.targets
    }


def runs(task, method, validation, test=None, model="run.keras", seeds=3):
    chances = {"validation": validation, "test": test or validation}
    return [
        Run(method, seed, {p: guess(task, p, *c, seed) for p, c in chances.items()}, [], 1, model)
        for seed in range(seeds)
    ]


def write(folder, verdict):
    write_outputs(
        folder,
        verdict,
        verdict.task.notes,
        Setup(Encoder("mlp", "", None), Recipe(10, 100), None),
        Path.touch,
    )
    return (folder / "report.html").read_text(encoding="utf-8")


def from_counts(train, others):
    """A task with so many rows of (y, z) = (0, 0), (0, 1), (1, 0) and (1, 1) in each part."""
    counts = [*train, *others, *others]
    group = np.repeat([0, 1, 2, 3] * 3, counts)
    labels, split = {"y": group // 2, "z": group % 2}, np.repeat(np.arange(12) // 4, counts)
    return load_task(np.zeros((len(group), 1)), labels, target="y", nuisance="z", split=split)


def test_the_table_agrees_with_shift_report(task):
    (run,) = runs(task, "base", (0.9, 0.6), seeds=1)
    row = reach_verdict(task, [run]).table.loc["base"]
    report = shift_report(labels_of(task, "test"), run.outputs["test"])
    assert row.test_worst_group == report.worst_group_accuracy
    assert (row.test_worst_group_low, row.test_worst_group_high) == report.worst_group_interval
    assert row.accuracy_as_trained == pytest.approx(report.accuracy, abs=1e-3)
    assert row.accuracy_reversed == pytest.approx(report.accuracy_at(-0.8), abs=3e-3)


def test_as_trained_is_the_training_mix_however_uneven_the_classes_are():
    task = from_counts([600, 300, 10, 90], [2000] * 4)
    by_class = {part: labels_of(task, part)["y"] for part in ("validation", "test")}
    majority = Run("base", 0, {p: {"y": np.eye(2)[y * 0]} for p, y in by_class.items()}, [], 1, "a")
    verdict = reach_verdict(task, [majority, *runs(task, "logits", (0.8, 0.8))])
    assert verdict.table.loc["base", "accuracy_as_trained"] == pytest.approx(0.9)
    assert verdict.lead.as_trained.low < -0.1 < verdict.lead.as_trained.high
    assert "points less accurate than Base" in recommendation(verdict)
    curve = verdict.curves.query("method == 'base'")
    np.testing.assert_allclose(curve[curve.keeps_marginals].accuracy, 0.9)
    assert (curve[~curve.keeps_marginals].accuracy < 0.9).all()
    assert any("evened out" in note for note in verdict.notes)


def test_validation_decides_and_test_does_not(task):
    good_on_test = runs(task, "base", (0.99, 0.4), test=(0.99, 0.99))
    verdict = reach_verdict(task, good_on_test + runs(task, "logits", (0.8, 0.8), test=(0.6, 0.6)))
    assert verdict.table.verdict.tolist() == ["", "saved"]
    for words in ("saved model is Logit", "do not confirm", "points below", "less accurate than"):
        assert words in recommendation(verdict)
    assert "Use " not in recommendation(verdict)


def test_a_tie_with_base_has_no_winner(task):
    tied = runs(task, "base", (0.9, 0.79)) + runs(task, "cmi", (0.9, 0.8))
    verdict = reach_verdict(task, tied + runs(task, "mi", (0.5, 0.9)))
    assert verdict.table.verdict.tolist() == ["tied", "saved", ""]
    words = recommendation(verdict)
    assert "There is no clear winner. The saved model is CMI." in words
    assert "tie with Base" in words
    assert "do not show that you need a robust method" in words


def test_a_useless_model_and_a_broken_run_are_called_so(task):
    broken = Run("dro", 0, {}, ["Training stopped."], 1, "run.keras")
    verdict = reach_verdict(task, [broken, *runs(task, "base", (0.9, 0.1))])
    assert "no better than guessing" in recommendation(verdict)
    assert verdict.notes == ["GroupDRO: Training stopped."]
    with pytest.raises(FloatingPointError, match="Every run broke down"):
        reach_verdict(task, [broken])


def test_empty_and_tiny_groups_are_unknown_and_leave_no_winner(tmp_path):
    task, model = from_counts([450, 50, 50, 450], [500, 3, 0, 500]), tmp_path / "run.keras"
    entrants = runs(task, "base", (0.99, 0)) + runs(task, "logits", (0.9, 0.9), model=model)
    verdict = reach_verdict(task, entrants)
    assert verdict.chosen.method == "logits", "Base fails on every row of the tiny group"
    assert verdict.groups.accuracy.isna().tolist() == [False, True, True, False] * 2
    assert verdict.table.accuracy_uncorrelated.isna().all()
    assert (verdict.table.test_worst_group_low == 0).all()
    page = write(tmp_path, verdict)
    assert "There is no clear winner, as 2 of the 4 groups" in page
    assert "the true worst is unknown" in page


def test_without_complete_rows_no_winner_is_named(draw_table, tmp_path, choose_methods):
    frame = draw_table(1000)
    frame.loc[::2, "colour"], frame.loc[1::2, "ripe"] = None, None
    task = two_numbers(frame)
    methods, notes = choose_methods(task, None)
    assert methods == ["base", "balanced", "mi", "cmi", "cmi+joint"]
    assert notes[0].startswith("Not run: Group weights")
    with pytest.raises(ValueError, match="training rows with every label"):
        choose_methods(task, ["logits"])
    base = runs(task, "base", (1, 1), model=tmp_path / "run.keras")
    verdict = reach_verdict(task, base + runs(task, "cmi", (0.8, 0.8)))
    assert verdict.table.verdict.tolist() == ["saved", ""]
    assert verdict.groups.accuracy[:4].tolist() == [1, 1, 1, 1]
    page = write(tmp_path, verdict)
    assert "There is no winner" in page
    assert "its robustness is not measured" in page


def test_names_stay_text_with_any_number_of_classes(draw_table, tmp_path):
    frame = draw_table(1500).rename(columns={"colour": "=SUM(1)"})
    frame["<i>size</i>"] = np.array(["<script>x</script>", "$a$", "{{ b }}"])[np.arange(1500) % 3]
    task = two_numbers(frame)
    verdict = reach_verdict(task, runs(task, "base", (1, 0.5), model=tmp_path / "run.keras"))
    row = verdict.table.iloc[0]
    assert row.accuracy_as_trained > row.accuracy_uncorrelated > row.accuracy_reversed
    page = write(tmp_path, verdict)
    assert "&lt;script&gt;x&lt;/script&gt;" in page
    assert "{{ b }}" in page
    assert not any(text in page for text in ("<script", "<i>", "http:", "https:"))
    assert pd.read_csv(tmp_path / "groups.csv").group.str.startswith("'=SUM(1)").all()


def test_a_gain_is_split_into_class_balance_and_the_nuisance():
    task = from_counts([4500, 500, 500, 4500], [4000] * 4)
    chances = {"base": (0.95, 0.4), "balanced": (0.9, 0.6), "joint": (0.8, 0.8)}
    entrants = [run for name, each in chances.items() for run in runs(task, name, each, seeds=1)]
    verdict = reach_verdict(task, entrants)
    words = recommendation(verdict)
    gains = re.search(r"the classes gives (\S+) of them, and handling the nuisance (\S+)\.", words)
    assert [float(each) for each in gains.groups()] == pytest.approx([20, 20], abs=2)
    assert verdict.leaning.leans and "Use Joint." in words
    assert (
        words.index("lean on “z”? Yes") < words.index("Which method") < words.index("What should")
    )
    rates = verdict.groups.query("method == 'base'").filter(like="false_").to_numpy()
    expected = [[0.05, np.nan], [0.6, np.nan], [np.nan, 0.6], [np.nan, 0.05]]
    np.testing.assert_allclose(rates, expected, atol=0.03)


def test_trees_that_are_clearly_ahead_are_named_and_never_saved(task):
    entrants = runs(task, "joint", (0.7, 0.7)) + runs(task, "trees", (0.9, 0.9), model=None)
    verdict = reach_verdict(task, entrants)
    assert verdict.chosen.method == "joint"
    assert "Boosted trees, is clearly ahead of it" in recommendation(verdict)


@pytest.mark.parametrize(("rows", "chosen"), [(12, "joint"), (3000, "dro")])
def test_a_lead_that_could_be_luck_does_not_displace_the_usual_method(rows, chosen):
    task = from_counts([450, 50, 50, 450], [500, rows, rows, 500])
    entrants = runs(task, "joint", (0.95, 0.7), seeds=1) + runs(task, "dro", (0.95, 0.8), seeds=1)
    found = standings(task, entrants)
    assert found.merits["dro"] >= found.merits["joint"]
    assert choose(task, found) == chosen
