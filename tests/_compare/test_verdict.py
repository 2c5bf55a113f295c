"""The rule, the wording and the report, through `evaluate`, on guesses whose accuracy is known."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import cmikeras
from cmikeras.cli import main
from cmikeras.estimators import JointClassifier
from cmikeras.evaluation import shift_report


@pytest.fixture
def evaluate(tmp_path):
    def run(models, rows, **options):
        options = {"target": "y", "nuisance": "z", "out": tmp_path, "overwrite": True} | options
        return cmikeras.evaluate(models, rows, **options)

    return run


def rows_of(*counts):
    """So many rows of (y, z) = (0, 0), (0, 1), (1, 0) and (1, 1)."""
    group = np.random.default_rng(0).permutation(np.repeat(np.arange(4), counts))
    return pd.DataFrame({"y": group // 2, "z": group % 2})


def guess(rows, common, rare, seed=0):
    """Right with the chance `common` where the labels agree, and else `rare`."""
    right = np.random.default_rng(seed + 1).random(len(rows)) < np.where(
        rows.y == rows.z, common, rare
    )
    return np.where(right, rows.y, 1 - rows.y)


def page(result):
    return result.report.read_text(encoding="utf-8")


LINKED = rows_of(4500, 500, 500, 4500)


def test_the_table_agrees_with_shift_report(evaluate):
    guesses = guess(LINKED, 0.9, 0.6)
    row = evaluate({"a": guesses}, LINKED).table.loc["a"]
    report = shift_report(LINKED, {"y": guesses})
    assert row.test_worst_group == report.worst_group_accuracy
    assert (row.test_worst_group_low, row.test_worst_group_high) == report.worst_group_interval
    assert row.accuracy_as_trained == pytest.approx(report.accuracy)
    assert row.accuracy_reversed == pytest.approx(report.accuracy_at(-0.8))


def test_a_clear_lead_is_recommended_with_its_cost_and_each_groups_rates(evaluate):
    result = evaluate({"old": guess(LINKED, 0.95, 0.4), "new": guess(LINKED, 0.8, 0.8)}, LINKED)
    words = result.recommendation
    assert result.leans and result.table.verdict.tolist() == ["", "recommended"]
    assert (
        words.index("“old” lean on “z”? Yes")
        < words.index("less accurate")
        < words.index("Use new.")
    )
    rates = result.groups.query("method == 'old'")
    expected = [[0.05, np.nan], [0.6, np.nan], [np.nan, 0.6], [np.nan, 0.05]]
    np.testing.assert_allclose(rates.filter(like="false_"), expected, atol=0.04)
    np.testing.assert_allclose(rates.true_rate, [0.9, 0.1, 0.1, 0.9])
    np.testing.assert_allclose(rates.selection_rate, [0.915, 0.085, 0.085, 0.915], atol=0.01)


def test_calibration_is_given_for_each_level(evaluate):
    chances = np.where(LINKED.z, 0.7, 0.1) + np.linspace(-0.01, 0.01, len(LINKED))
    groups = evaluate({"a": chances}, LINKED).groups
    np.testing.assert_allclose(groups.calibration_error, [0, 0.2, 0, -0.2], atol=0.005)


def test_the_curve_keeps_uneven_classes_as_far_as_it_can(evaluate):
    rows = rows_of(6000, 3000, 100, 900)
    result = evaluate({"majority": 0 * rows.y}, rows)
    curve = result.curves
    np.testing.assert_allclose(curve[curve.keeps_marginals].accuracy, 0.9)
    assert (curve[~curve.keeps_marginals].accuracy < 0.9).all()
    assert any("evened out" in note for note in result.notes)
    assert "Do not rely" in result.recommendation


@pytest.mark.parametrize(("rows", "chosen"), [(12, "old"), (3000, "new")])
def test_a_lead_that_could_be_luck_does_not_displace_the_baseline(evaluate, rows, chosen):
    table = rows_of(500, rows, rows, 500)
    result = evaluate({"old": guess(table, 0.95, 0.7), "new": guess(table, 0.95, 0.8, 1)}, table)
    assert result.table.test_worst_group.idxmax() == "new" and result.recommended == chosen
    assert ("Keep old" in result.recommendation) == (chosen == "old")


def test_the_luckiest_of_many_equal_models_is_not_flattered(evaluate):
    rows, own, reported = rows_of(300, 60, 60, 300), [], []
    for trial in range(3):
        models = {f"m{at}": guess(rows, 0.9, 0.75, 100 * trial + at) for at in range(12)}
        result = evaluate({"old": guess(rows, 0.9, 0.2)} | models, rows)
        reported.append(result.table.test_worst_group[result.recommended])
        own.append(result.table.validation_worst_group[result.recommended])
    assert np.mean(own) > 0.78, "every one of them is right in 75%"
    assert np.mean(reported) == pytest.approx(0.75, abs=0.03)


def test_empty_and_tiny_groups_are_unknown_and_leave_no_winner(evaluate):
    rows = rows_of(500, 3, 0, 500)
    result = evaluate({"old": guess(rows, 0.99, 0), "new": guess(rows, 0.9, 0.9)}, rows)
    assert result.groups.accuracy.isna().tolist() == [False, True, True, False] * 2
    assert result.table.accuracy_uncorrelated.isna().all()
    assert (result.table.test_worst_group_low == 0).all()
    assert "too few rows measure 2 of the groups" in page(result)
    assert "the true worst is unknown" in page(result)


def test_without_complete_rows_no_winner_is_named(evaluate):
    rows = LINKED.assign(
        y=LINKED.y.mask(LINKED.index % 2 == 0), z=LINKED.z.mask(LINKED.index % 2 == 1)
    )
    result = evaluate({"a": guess(LINKED, 0.8, 0.8), "b": LINKED.y}, rows)
    assert "There is no winner" in page(result) and "its robustness is not measured" in page(result)
    assert result.leans is None and result.groups.accuracy.tolist()[2:] == [1, 1]


def test_costs_choose_the_cheaper_model(evaluate):
    rows = rows_of(4000, 4000, 1000, 1000)
    draws = np.random.default_rng(1).random(len(rows))
    models = {
        "even": np.where(draws < 0.8, rows.y, 1 - rows.y),
        "careful": np.where(draws < np.where(rows.y, 0.98, 0.6), rows.y, 1 - rows.y),
    }
    assert evaluate(models, rows).recommended == "even"
    result = evaluate(models, rows, costs={0: 1, 1: 20})
    assert result.recommended == "careful"
    assert result.table.cost_as_trained.tolist() == pytest.approx([0.96, 0.4], abs=0.06)


def test_fitted_models_are_judged_by_their_own_decisions(evaluate, draw_table):
    old, new = (
        draw_table(3000, seed=seed).query("ripe == 'no' or index % 5 == 0") for seed in (0, 1)
    )
    x = old[["hue", "grams"]]
    models = {
        "plain": LogisticRegression().fit(x, old.ripe),
        "cured": JointClassifier().fit(x, old.ripe, nuisance=old.colour),
    }
    result = evaluate(models, new, target="ripe", nuisance="colour")
    right = models["cured"].predict(new[x.columns]) == new.ripe
    assert (
        result.table.validation_worst_group["cured"]
        == right.groupby([new.ripe, new.colour]).mean().min()
    )
    assert result.recommended == "cured" and result.model is None


def test_names_stay_text_in_the_commands_files(tmp_path, capsys):
    names = np.array(["<script>x</script>", "$a$", "{{ b }}"])
    rows = pd.DataFrame({"=SUM(1)": names[np.arange(900) % 3], "<i>z</i>": np.arange(900) % 2})
    rows.assign(old=names[0], new=rows["=SUM(1)"]).to_csv(tmp_path / "rows.csv", index=False)
    options = [
        "--target==SUM(1)",
        "--nuisance=<i>z</i>",
        "--models=old,<b>$=new",
        f"--out={tmp_path}",
    ]
    assert main(["evaluate", str(tmp_path / "rows.csv"), *options]) == 0
    assert "Use <b>$." in capsys.readouterr().out
    text = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;x&lt;/script&gt;" in text and "{{ b }}" in text
    assert not any(each in text for each in ("<script", "<i>", "<b>$", "http:", "https:"))
    assert pd.read_csv(tmp_path / "groups.csv").group.str.startswith("'=SUM(1)").all()
