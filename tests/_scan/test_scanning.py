import html
import re
import shlex

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

from cmikeras import balancing_weights, cli


def flagged(found):
    return list(found.table.index[found.table.flagged])


def commands(found):
    return list(map(html.unescape, re.findall("<pre>(.*?)</pre>", found.report.read_text("utf-8"))))


def test_only_what_is_both_linked_and_seen_costs_something(scan, loans):
    found = scan(loans, target="default", predictions="score")
    assert set(found.table.index) == {"branch", "debt", "unseen", "coin"}
    assert flagged(found) == ["branch", "debt", "coin"]
    assert found.table.costs.tolist() == [True, True, False, False]
    assert re.search("leans most on 'branch'.*also depends on 'coin'", found.summary)
    weights = balancing_weights(loans.default, found.column("branch"), keep_frequencies=True)
    aucs = [roc_auc_score(loans.default, loans.score, sample_weight=w) for w in (None, weights)]
    assert found.table.at_stake["branch"] == pytest.approx(aucs[0] - aucs[1])
    assert "true cause" in found.report.read_text("utf-8") and "true cause" in repr(found)


def test_intervals_widen_with_the_number_of_candidates(scan, loans):
    coins = {f"coin{n}": np.random.default_rng(n + 1).integers(2, size=1500) for n in range(60)}
    few, many = (
        scan(each, target="default", predictions="score") for each in (loans, loans.assign(**coins))
    )
    assert many.table.at_stake_low["branch"] < few.table.at_stake_low["branch"]
    assert flagged(many) == ["branch", "debt", "coin"]


def test_the_ordinary_model_is_judged_on_rows_that_it_did_not_see(scan, loans):
    assert scan(loans.drop(columns="score"), target="default").table.flagged["branch"]
    noise = loans.assign(default=np.random.default_rng(1).permutation(loans.default))
    found = scan(pd.concat([noise] * 3), target="default")  # Copies stay in one fold.
    assert not flagged(found) and "No leaning shows" in found.summary
    assert float(re.search(r"AUC of (0\.\d+)", found.summary)[1]) < 0.56


def test_the_test_rows_of_a_given_split_are_left_alone(scan, loans):
    split = np.resize(["train", "train", "test"], len(loans))
    assert set(scan(loans, target="default", split=split).table.rows) == {1000}


def test_columns_that_say_the_same_are_one_finding(scan, loans):
    loans = loans.assign(code=loans.branch == "North", cents=100 * loans.debt)
    table = scan(loans, target="default", predictions="score").table
    assert dict(table.also[:2]) == {"branch": "code", "debt": "cents"}
    assert not {"code", "cents"} & set(table.index)


def test_a_copy_of_the_target_is_not_passed_as_harmless(scan, loans):
    found = scan(loans.assign(written_off=loans.default), target="default")
    assert flagged(found)[0] == "written_off" and "gives the target away" in found.summary


def test_one_mislabelled_row_does_not_outweigh_a_minority(scan, loans):
    repaid = (loans.default == "no") & (loans.index % 2 == 0)
    wrong = loans.score[loans.default == "yes"].idxmin()
    loans = loans.assign(repaid=repaid | (loans.index == wrong))
    found = scan(loans, target="default", predictions="score")
    assert found.table.index[0] == "branch" and found.table.at_stake["repaid"] < 0.06


def test_gaps_dates_and_many_rare_values_can_be_the_shortcut(scan, loans):
    north, random = loans.pop("branch") == "North", np.random.default_rng(1)
    days = pd.to_timedelta(random.integers(100, size=1500) + 100 * north, "D")
    disguises = {
        "gaps": loans.debt.mask(north) * 0 + random.normal(size=1500),
        "date": pd.Timestamp("2020-01-01") + days,
        "clerk": [f"c{each}" for each in random.integers(100, size=1500) + 100 * north],
    }
    for name, values in disguises.items():
        table = scan(loans.assign(**{name: values}), target="default", predictions="score").table
        assert (table.index[0], table.flagged.iloc[0]) == (name, True)
        assert table.nuisance.iloc[0] == f"grouped:{name}"


def test_a_term_is_found_confirmed_on_other_rows_and_marked(scan, reviews):
    found = scan(reviews, target="good", text="text")
    first = found.table.iloc[0]
    assert first.kind == "term" and first.flagged and first.rows < 0.7 * len(reviews)
    assert {"term:zoë", "term:smith"} <= {first.name, *first.also.split(", ")}
    page = found.report.read_text("utf-8")
    assert "<mark>" in page and "&lt;b&gt;Zoë" in page and "<b>Zoë" not in page


def test_a_search_among_many_idle_terms_flags_none(scan):
    random = np.random.default_rng(0)
    texts = [" ".join(f"w{n}" for n in row) for row in random.integers(300, size=(800, 15))]
    table = pd.DataFrame({"text": texts, "y": random.integers(2, size=800)})
    found = scan(table, target="y", text="text")
    assert (found.table.kind == "term").sum() >= 20 and not flagged(found)


@pytest.mark.parametrize("planted", ["brightness", "colour", "sharpness", "size", "shape"])
def test_a_property_of_image_files_is_found_and_shown(scan, tmp_path, planted):
    random = np.random.default_rng(0)
    y = np.arange(160) % 2
    marked = random.random(160) < np.where(y, 0.85, 0.15)
    for row, mark in enumerate(marked):
        size = {"size": (32, 32), "shape": (16, 36)}.get(planted if mark else "", (24, 24))
        coarse = mark and planted == "sharpness"
        pixels = random.integers(100, 200, (4, 4, 3) if coarse else (*size, 3))
        scale = {"brightness": 0.5, "colour": [0.9, 0.9, 1.2]}.get(planted if mark else "", 1)
        image = Image.fromarray((pixels * scale).astype("uint8"))
        image.resize(size[::-1], Image.Resampling.BICUBIC).save(tmp_path / f"{row}.png")
    labels = {"file": [f"{row}.png" for row in range(160)], "y": y}
    score = marked + random.normal(0, 0.2, 160)
    found = scan(tmp_path, labels, target="y", predictions=score, image_size=24)
    assert f"image:{planted}" in flagged(found)[:3]
    assert found.report.read_text("utf-8").count("data:image/jpeg") > 10


def test_clusters_of_embeddings_show_a_shortcut_that_has_no_label(scan):
    random = np.random.default_rng(0)
    y = random.integers(2, size=800)
    place = random.random(800) < np.where(y, 0.9, 0.1)
    x = random.normal(size=(800, 70)) + np.outer(place, random.normal(size=70))
    found = scan(x, {"y": y}, target="y")
    assert found.table.kind.iloc[0] == "clusters" and found.table.flagged.iloc[0]
    assert abs(np.corrcoef(found.column("clusters:2").codes, place)[0, 1]) > 0.95


def test_a_network_is_trained_on_images_without_an_encoder(scan):
    random = np.random.default_rng(0)
    y = random.integers(2, size=300)
    dark = random.random(300) < np.where(y, 0.9, 0.1)
    x = random.random((300, 8, 8)) * np.where(dark, 0.4, 1)[:, None, None]
    assert "image:brightness" in flagged(scan(x, {"y": y}, target="y", encoder="mlp"))


@pytest.mark.parametrize("own", [True, False])
def test_numbers_have_their_error_at_stake_in_their_own_units(scan, own):
    random = np.random.default_rng(0)
    price = random.normal(size=1500)
    city = price + random.normal(0, 0.7, 1500) > 0
    table = pd.DataFrame({"price": 1e5 * price, "city": city, "coin": random.random(1500)})
    found = scan(table, target="price", predictions=1.3e5 * (city - 0.5) if own else None)
    assert flagged(found) == ["city"] and 2e4 < found.table.at_stake["city"] < 6e4
    assert "Mean error" in found.report.read_text("utf-8")


def test_names_stay_text_in_the_page_the_command_and_the_spreadsheet(scan, loans, tmp_path):
    name = "=<i>$(x)'"
    loans["branch"] = "<script>" + loans["branch"]
    loans.rename(columns={"branch": name}).to_csv(tmp_path / "my loans.csv", index=False)
    found = scan(tmp_path / "my loans.csv", target="default", predictions="score")
    assert not re.search(r"<script>|<i>\$", found.report.read_text("utf-8"))
    assert pd.read_csv(found.report.with_suffix(".csv")).candidate[0] == f"'{name}"
    options = vars(cli._parser().parse_args(shlex.split(commands(found)[0])[1:]))
    assert (options["nuisance"], options["ignore"]) == ([name], ["score"])
    assert options["data"] == str(tmp_path / "my loans.csv")


def test_the_command_replaces_a_scan_but_no_other_file(loans, tmp_path, capsys):
    loans.to_csv(tmp_path / "scan.csv", index=False)
    words = ["scan", str(tmp_path / "scan.csv"), "--target", "default", "--predictions", "score"]
    assert [cli.main([*words, "--out", str(tmp_path / "out")]) for _ in range(2)] == [0, 0]
    assert "leans most on 'branch'" in capsys.readouterr().out
    assert cli.main([*words, "--out", str(tmp_path)]) == 2
    assert "is not from a scan" in capsys.readouterr().err


def test_the_scan_of_other_data_is_kept_and_that_of_the_same_is_replaced(scan, loans):
    first = scan(loans, target="default", predictions="score")
    page = first.report.read_bytes()
    other = scan(loans[::2], target="default", predictions="score")
    assert first.report.read_bytes() == page and other.report.name == "scan-2.html"
    assert pd.read_csv(other.report.with_suffix(".csv")).rows.max() == 750
    again = scan(loans.assign(score=loans.debt), target="default", predictions="score")
    assert again.report == first.report and first.report.read_bytes() != page


def test_balanced_rows_show_a_dependence_and_no_cost(scan):
    random = np.random.default_rng(0)
    y, site, coin = random.integers(2, size=(3, 1500))
    table = pd.DataFrame({"y": y, "coin": coin, "site": site})
    found = scan(table, target="y", predictions=random.normal(y + 2 * site))
    assert flagged(found) == ["site"] and not found.table.costs.any()
    assert found.table.dependence_low["site"] < 0.7 < found.table.dependence_high["site"]
    assert "depends on 'site'" in found.summary and "No leaning" not in found.summary
    assert "No leaning" in scan(table, target="y", predictions=random.normal(2 * y)).summary


def test_balanced_texts_show_the_term_that_the_model_uses(scan):
    random = np.random.default_rng(0)
    texts = [" ".join(f"w{n}" for n in row) for row in random.integers(300, size=(1500, 15))]
    table = pd.DataFrame({"text": texts, "y": random.integers(2, size=1500)})
    score = random.normal(table.y + 3 * table.text.str.contains(r"\bw7\b"))
    assert flagged(scan(table, target="y", text="text", predictions=score)) == ["term:w7"]


def test_the_page_shows_no_cell_that_a_finding_is_not_about(scan, loans):
    loans = loans.assign(phone=np.random.default_rng(0).integers(7_770_000, 7_779_999, 1500))
    for text in (None, "letter"):
        table = loans.assign(letter="My secret") if text else loans
        found = scan(table, target="default", predictions="score", text=text)
        page = found.report.read_text("utf-8")
        assert "North" in page and not re.search(r"777\d{4}|secret", page)


def test_a_numeric_column_may_be_mostly_empty(scan, loans):
    for row in range(6):
        loans.loc[row, f"rare{row}"] = 1.5
    found = scan(loans.drop(columns="score"), target="default")
    assert found.table.flagged["branch"] and any("'rare0'" in note for note in found.notes)


def test_no_telling_column_vanishes(scan, loans):
    north = loans.pop("branch") == "North"
    loans = loans.assign(
        referrer=np.where(north, "none", "person " + loans.index.astype(str)),
        id=1.0 * north + loans.debt / 100,
    )
    loans.index = pd.Index(np.where(north, "N", "S"), name="region")
    first = scan(loans, target="default", predictions="score").table.query("costs")
    assert {"referrer", "id", "region"} <= {*first.index, *", ".join(first.also).split(", ")}


@pytest.mark.parametrize("count", [40, 120])
def test_numbered_hospitals_are_levels_that_the_weights_take(scan, count):
    random = np.random.default_rng(0)
    hospital = random.integers(count, size=6000)
    rate = random.permutation(np.resize([0.2, 0.8], count))[hospital]
    y = random.random(6000) < rate
    found = scan(pd.DataFrame({"hospital": hospital, "y": y}), target="y", predictions=rate)
    assert found.table.at_stake["hospital"] == pytest.approx(0.3, abs=0.02)
    weights = balancing_weights(y, found.column("hospital"))
    assert roc_auc_score(y, rate, sample_weight=weights) == pytest.approx(0.5, abs=0.02)


def test_a_column_is_aligned_with_the_labels_where_images_are_absent(scan, tmp_path):
    random = np.random.default_rng(0)
    for row in range(5, 100):
        Image.fromarray(random.integers(255, size=(8, 8), dtype="uint8")).save(
            tmp_path / f"{row}.png"
        )
    y, site = random.integers(2, size=100), random.choice(["a", "b"], 100)
    labels = {"file": [f"{row}.png" for row in range(100)], "y": y, "site": site}
    found = scan(tmp_path, labels, target="y", predictions=random.normal(3 * (site == "a")))
    column = found.column("site")
    assert column[:5].isna().all() and list(column[5:]) == list(site[5:])
    assert flagged(found) == ["site"]


def test_one_far_target_hides_no_shortcut(scan, loans):
    amount = 2.0 * (loans.branch == "North") + loans.debt
    table = loans[["branch", "coin"]].assign(amount=amount.mask(loans.index == 0, 9999))
    found = scan(table, target="amount")
    assert flagged(found) == ["branch"] and any("far outlier" in note for note in found.notes)
