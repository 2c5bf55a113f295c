"""What the notebooks and the manual say of the stored full-scale tables."""

import pytest

from cmikeras import experiments
from cmikeras.experiments import stored

SHIFTS = ["correlated", "uncorrelated", "anticorrelated"]


def test_tables_are_found_from_any_folder_and_your_own_come_first(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert len(stored("toy_mixed")) > 1
    with pytest.raises(FileNotFoundError, match=r"one of .*'toy_mixed'.*Received: 'toy'"):
        stored("toy")
    with pytest.raises(FileNotFoundError):
        stored("toy_mixed", profile=experiments.Profile(results=tmp_path))
    (own := tmp_path / "notebooks" / "results").mkdir(parents=True)
    (own / "toy_mixed.csv").write_text("accuracy\n0.5\n")
    assert stored("toy_mixed")["accuracy"].tolist() == [0.5]
    assert len(stored("toy_grid")) > 1


def test_toy_cmi_reaches_the_true_inverse():
    grid = stored("toy_grid").query("correlation == 0.8 and noise_variance == 1")
    for table in grid, stored("toy_mixed"):
        loss = table.query("test_correlation == 0").eval("loss = true_inverse - accuracy")
        loss = loss.groupby("method")["loss"]
        assert loss.max()["cmi"] < 0.005 and loss.min()["base"] > 0.04
    gaussian = stored("toy_gaussian").query("method == 'cmi'")
    assert gaussian["variance_explained"].tolist() == pytest.approx([0.909] * 3, abs=0.005)


def test_toy_mi_is_no_weakened_opponent():
    grid = stored("toy_grid").query("method == 'mi' and test_correlation == 0")
    assert (grid.true_inverse - grid.accuracy).max() < 0.1


def test_toy_scores_match_table_5():
    ours = stored("toy_scores").groupby("method").mean()
    published = [0.605, 0.477, 0.975, 0.998, 1, 1, 0.025, 0.027, 0.002, 0.149]
    names = ["irs", "sap", "mig", "dci_disentanglement", "beta_vae", "factor_vae"]
    names += ["gaussian_total_correlation", "gaussian_wasserstein_correlation"]
    names += ["gaussian_wasserstein_correlation_norm", "mutual_info_score"]
    assert ours.loc["true_inverse", names].tolist() == pytest.approx(published, abs=0.03)
    assert ours.mig["base"] < 0.2 and ours.mig["mi"] >= 0.85 and ours.mig["cmi"] >= 0.9
    found = ours.gaussian_total_correlation
    assert found["whitening"] == pytest.approx(0.485, abs=0.03) and found["mi"] < 0.7


def test_digit_pairs_survive_the_shift_with_every_seed():
    cmi = stored("mnist_headline").query("method == 'cmi'")
    means = cmi.query("seed < 3").groupby("test_correlation")["accuracy"].mean()
    assert means[0.0] >= 0.81 and means[-0.9] >= 0.79
    assert cmi.groupby("seed")["accuracy"].min().gt(0.75).sum() == 5


def test_fog_opens_the_band_of_base_more_than_that_of_cmi():
    grid = stored("mnist_grid").query("correlation == 0.9")
    runs = grid.groupby(["method", "noise"])["accuracy"]
    width = runs.max() - runs.min()
    assert width["base", 0.0] < 0.06 < 0.2 < width["base", 0.6]
    assert (width["cmi"] < width["base"]).loc[0.4:].all()
    hardest = grid.query("method == 'cmi' and noise == 0.6").set_index("test_correlation")
    assert hardest.accuracy[0.0] >= 0.81 and hardest.accuracy[-0.9] >= 0.79


def test_celeba_accuracies():
    runs = stored("celeba_accuracy")
    means = runs.query("correlation == 0.8").groupby("method").mean(numeric_only=True)
    base, mi, cmi = (means.loc[method] for method in ("base", "mi", "cmi"))
    assert cmi.uncorrelated > max(0.88, base.uncorrelated + 0.025)
    assert base.worst_group_errors - cmi.worst_group_errors >= 0.2
    assert mi.worst_group_errors < base.worst_group_errors - 0.1
    assert mi.correlated < cmi.correlated - 0.08
    weak = runs.query("correlation <= 0.4").pivot_table("uncorrelated", "correlation", "method")
    assert (weak["cmi"] < weak["base"] + 0.005).all()


def test_celeba_curves_audit_and_scores():
    last = stored("celeba_curves").query("step == step.max()")
    last = last.pivot_table("loss", "method", "split")
    spread = last.anticorrelated - last.correlated
    assert spread["cmi"] < spread["base"] / 2
    audits = stored("celeba_audit")
    nats = audits.pivot_table("nats", "method", "attribute")
    assert (nats.loc["cmi"] < nats.loc["base"] / 5).all() and (audits.p_value <= 0.05).all()
    scores = stored("celeba_scores").set_index("method")
    assert set(scores[["sap", "mig", "dci_disentanglement"]].idxmax()) == {"cmi"}
    assert set(scores.filter(regex="gaussian|mutual").idxmin()) == {"cmi"}
    assert scores.mig["mi"] < 0.455 - 0.1  # The paper's.


def test_one_label_a_row_closes_most_of_the_gap():
    worst = stored("weak_exclusive").query("test_correlation == -0.9")
    worst = worst.groupby("method")["accuracy"].mean()
    assert (worst["cmi"] - worst["base"]) / (worst["uncorrelated"] - worst["base"]) >= 0.7


def test_cmi_leads_base_at_every_share_of_labels():
    means = stored("weak_shares").pivot_table([*SHIFTS, "worst_group_errors"], "share", "method")
    assert (means.anticorrelated["cmi"] > means.anticorrelated["base"] + 0.01).all()
    assert (means.worst_group_errors["cmi"] < means.worst_group_errors["base"] - 0.05).all()
    assert set(means.uncorrelated.idxmax(axis=1)) == {"cmi"}
    few = means.drop(1.0)
    assert set(few.correlated.idxmin(axis=1)) == {"mi"}
    assert set(few.drop(0.05).anticorrelated.idxmax(axis=1)) == {"mi"}


def test_neither_remedy_puts_cmi_ahead_of_mi_with_half_of_the_labels():
    for table in stored("weak_shares").query("share == 0.5"), stored("weak_rates"):
        means = table.groupby("method")[["anticorrelated", "last_anticorrelated"]].mean()
        assert (means.loc["mi"] > means.loc["cmi"]).all()


def test_neither_reading_gives_the_autoencoders_published_figures():
    table = stored("erasure_readings")
    ours = table.query("game != 'published'")
    best = ours.groupby("n")[["digit_from_both", "digit_from_digit"]].max()
    published = table.query("game == 'published'").set_index("n").digit_from_both
    assert (best.digit_from_both < published - 0.25).all() and best.digit_from_digit[2] <= 0.2


def test_a_cmi_step_costs_about_as_much_as_a_stock_one():
    value = stored("benchmarks").set_index("what")["value"]
    assert value["Base"] < value["CMI"] < value["PyTorch CMI"]
    assert value["CMI / stock Keras, best"] < 1.3


def test_balancing_leads_with_all_labels_and_the_joint_model_with_one_a_row():
    runs = stored("methods").query("correlation > 0")
    worst = runs.pivot_table("test_worst_group", "method", ["data", "labels"])
    assert worst["digit pairs", "all"]["logits"] > worst["digit pairs", "all"]["cmi"] + 0.03
    for name in ("digit pairs", "CelebA 32x32"):
        assert worst[name, "one a row"]["cmi"] > worst[name, "one a row"]["base"] + 0.03
        assert worst[name, "one a row"].idxmax() == "joint"
    unmoved = runs.query("data == 'digit pairs' and test_correlation == correlation")
    assert unmoved.loc[unmoved["accuracy"].idxmax(), "method"] == "base"


def test_adapting_matches_base_where_it_was_trained_and_wins_where_that_is_reversed():
    means = stored("adapting").groupby(["data", "labels", "method", "test_correlation"]).mean()
    pairs = means.loc["digit pairs", "all"]
    assert pairs.adapted["joint", 0.9] > pairs.accuracy["base", 0.9] - 0.015
    assert pairs.adapted["joint", 0.9] > pairs.training_prior["joint", 0.9] - 0.005
    assert pairs.adapted["joint", 0.0] > pairs.accuracy["uncorrelated", 0.0] - 0.01
    assert pairs.adapted["joint", -0.9] >= 0.9
    assert (pairs.estimate_error["joint"] < 0.1).all()
    faces = [stored(name).query("test_correlation == -0.8") for name in ("methods", "methods_long")]
    others = [*(each.accuracy for each in faces), stored("celeba_accuracy").anticorrelated]
    assert means.adapted["CelebA 32x32", "all", "joint", -0.8] > max(map(max, others))


def test_no_seed_collapses_with_one_label_a_row():
    runs = stored("adapting").query("labels == 'one a row' and method == 'cmi+joint'")
    opposed = runs.query("test_correlation == -0.9")
    assert len(opposed) == 20
    assert opposed.accuracy.mean() >= 0.78 and opposed.adapted.min() >= 0.87


def test_a_twentieth_of_the_census_nuisance_labels_is_enough():
    curve = stored("census_labels").pivot_table("worst_group", "method", "share")
    assert (curve.loc[["joint", "saved model"]] >= 0.78).all(axis=None)
    assert (curve.loc["joint"] > curve.loc["boosted trees"] - 0.01).all()
    mixes = stored("census_mixes").set_index("mix")
    assert mixes.estimate["as trained"] > mixes.training["as trained"] - 0.005
    assert (mixes.shares_covered >= 0.9).all()
