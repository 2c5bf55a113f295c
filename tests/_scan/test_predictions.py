import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from sklearn.ensemble import RandomForestClassifier


def on_training_rows(found):
    return any("training rows" in note for note in found.notes)


def test_every_form_of_one_score_gives_the_same_stakes(scan, loans):
    score = loans.pop("score")
    loans.index = score.index = 7 + 2 * loans.index
    expected = scan(loans, target="default", predictions=score.to_numpy()).table.at_stake
    forms = [
        score.tolist(),
        logit(score).to_numpy()[:, None],
        1 - score,
        score.sample(frac=1, random_state=0),
        np.column_stack([1 - score, score]),
        np.column_stack([loans.debt, loans.debt + logit(score)]),
        pd.DataFrame({"p_yes": score, "p_no": 1 - score}),
    ]
    for form in forms:
        found = scan(loans, target="default", predictions=form)
        pd.testing.assert_series_equal(found.table.at_stake, expected)
    found = scan(loans.assign(no=1 - score, yes=score), target="default", predictions=["yes", "no"])
    pd.testing.assert_series_equal(found.table.at_stake, expected)


def test_classes_may_be_words_truth_values_or_numbers(scan, loans):
    guess = loans.pop("score") > 0.5
    loans["default"] = loans.default.map({"no": "Paid", "yes": "lost"})  # Capitals sort first.
    forms = [list(np.where(guess, "LOST", "paid")), guess, guess.astype(int)]
    stakes = [scan(loans, target="default", predictions=f).table.at_stake["branch"] for f in forms]
    assert stakes == pytest.approx([stakes[0]] * 3) and stakes[0] > 0.2


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda score: score[:-1], "each of the 1,500 rows"),
        (lambda score: score.mask(score.index == 3), "no gaps.*row 3"),
        (lambda score: score.mask(score.index == 3, np.inf), "no gaps"),
        (lambda score: np.where(score > 0.5, "yes", None), "no gaps"),
        (lambda score: np.where(score > 0.5, "yes", "maybe"), "target's classes.*'maybe'"),
        (lambda score: score.index % 3, "target's classes.*'2'"),
        (lambda score: np.ones((len(score), 3)), "3 columns"),
        (lambda score: pd.DataFrame({"yes": score, "maybe": 1 - score}), "after their classes"),
        (lambda _: "absent", "names the column 'absent'"),
        (lambda _: "default", "must differ"),
        (lambda _: 0.5, "each of the 1,500 rows"),
    ],
)
def test_bad_predictions_are_refused(scan, loans, spoil, message):
    with pytest.raises(ValueError, match=message):
        scan(loans, target="default", predictions=spoil(loans.score))


def test_predictions_on_training_rows_clear_no_model(scan, loans):
    assert not on_training_rows(scan(loans, target="default", predictions="score"))
    loans = loans[["default", "debt", "coin"]]
    x = loans.drop(columns="default")
    forest = RandomForestClassifier(20, min_samples_leaf=2, random_state=0)
    score = forest.fit(x, loans.default).predict_proba(x)
    found = scan(loans, target="default", predictions=score)
    assert on_training_rows(found) and found.table.at_stake_high.isna().all()
    assert "cannot clear" in found.summary and "No leaning" not in found.summary

    score = forest.fit(x[:1000], loans.default[:1000]).predict_proba(x)
    split = np.where(loans.index < 1000, "train", "test")
    found = scan(loans, target="default", predictions=score, split=split)
    assert on_training_rows(found) and set(found.table.rows) == {500}


def test_scores_may_include_a_class_that_the_rows_lack(scan, loans):
    score = loans.pop("score")
    expected = scan(loans, target="default", predictions=score).table.at_stake
    rest = 1 - loans.coin / 3
    named = pd.DataFrame({"late": 1 - rest, "yes": rest * score, "no": rest * (1 - score)})
    numbered = loans.assign(default=np.where(loans.default == "yes", 2, 0))
    for table, form in ((loans, named), (numbered, named[["no", "late", "yes"]].to_numpy())):
        found = scan(table, target="default", predictions=form)
        pd.testing.assert_series_equal(found.table.at_stake, expected)
