import shutil
import zipfile

import keras
import numpy as np
import pandas as pd
import pytest

import cmikeras
from cmikeras.estimators._steps import Trainer

OPTIONS = {
    "attributes": ["colour", "is ripe?"],
    "methods": ["base", "logits"],
    "seeds": 1,
    "steps": 400,
    "learning_rate": 0.003,
    "progress": False,
}


class Killed(BaseException):
    pass


@pytest.fixture(scope="module")
def finished(tmp_path_factory, draw_table):
    """A comparison that was killed in its second run and started again, and what it trained."""
    folder = tmp_path_factory.mktemp("compare")
    draw_table(10_000).rename(columns={"ripe": "is ripe?"}).to_csv(folder / "fruit.csv")
    started, fit = [], Trainer._fit

    def watched(trainer, *rest):
        started.append(trainer.method.balance)
        if len(started) == 2:
            raise Killed
        return fit(trainer, *rest)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Trainer, "_fit", watched)
        with pytest.raises(Killed):
            cmikeras.compare(folder / "fruit.csv", out=folder / "out", **OPTIONS)
        result = cmikeras.compare(folder / "fruit.csv", out=folder / "out", **OPTIONS)
    return result, folder, started


@pytest.fixture
def no_training(monkeypatch):
    def refuse(*_):
        raise Killed

    monkeypatch.setattr(Trainer, "_fit", refuse)


def test_the_robust_method_wins_and_its_cost_is_shown(finished):
    result, folder, _ = finished
    base, logits = result.table.loc["base"], result.table.loc["logits"]
    assert result.recommended == "logits"
    assert logits.accuracy_reversed > base.accuracy_reversed + 0.1
    assert logits.accuracy_uncorrelated == pytest.approx(0.841, abs=0.04)  # The best possible.
    assert base.accuracy_as_trained > logits.accuracy_as_trained
    assert result.recommendation in result.report.read_text(encoding="utf-8")
    stored = pd.read_csv(folder / "out/results.csv", index_col="method")
    np.testing.assert_allclose(stored.test_worst_group, result.table.test_worst_group, atol=1e-4)


def test_a_kill_loses_only_the_run_in_progress(finished):
    assert finished[2] == [None, "logits", "logits"]


def test_a_report_is_replaced_only_on_request_and_from_its_runs(finished, no_training):
    result, folder, _ = finished
    with pytest.raises(FileExistsError, match="--overwrite"):
        cmikeras.compare(folder / "fruit.csv", out=folder / "out", **OPTIONS)
    again = cmikeras.compare(folder / "fruit.csv", out=folder / "out", overwrite=True, **OPTIONS)
    pd.testing.assert_frame_equal(again.table, result.table)


@pytest.mark.parametrize(
    "change",
    [
        {"steps": 410},
        {"batch_size": 50},
        {"ignore": ["hue"]},
        {"attributes": None, "target": "colour", "nuisance": "is ripe?"},
    ],
)
def test_a_changed_setting_reuses_nothing(finished, no_training, change):
    folder = finished[1]
    with pytest.raises(Killed):
        cmikeras.compare(
            folder / "fruit.csv", out=folder / "out", overwrite=True, **OPTIONS | change
        )


@pytest.mark.parametrize("damage", ["truncated", "swapped", "swapped records", "absent", "list"])
def test_a_damaged_or_foreign_run_is_trained_again(finished, tmp_path, no_training, damage):
    out = shutil.copytree(finished[1] / "out", tmp_path / "out")
    before = (out / "model.keras").read_bytes()
    for outputs in (out / "runs").glob("*.*"):  # So that the networks themselves are needed.
        outputs.unlink()
    first, second = (out / "runs").glob("*/*.keras")
    if damage == "truncated":
        first.write_bytes(first.read_bytes()[:-100])
    elif damage == "absent":
        first.unlink()
    elif damage == "list":
        first.with_suffix(".json").write_text("[1]")
    else:
        shutil.copy(second, first)
    if damage == "swapped records":
        shutil.copy(second.with_suffix(".json"), first.with_suffix(".json"))
    with pytest.raises(Killed):
        cmikeras.compare(finished[1] / "fruit.csv", out=out, overwrite=True, **OPTIONS)
    assert (out / "model.keras").read_bytes() == before


def test_no_temporary_file_outlives_the_next_run(finished, tmp_path, no_training):
    out = shutil.copytree(finished[1] / "out", tmp_path / "out")
    for name in (".partial-0a1b2c3d-report.html", "runs/.partial-0a1b2c3d-other.keras", ".mine"):
        (out / name).write_text("half")
    cmikeras.compare(finished[1] / "fruit.csv", out=out, overwrite=True, **OPTIONS)
    assert [path.name for path in out.rglob(".*")] == [".mine"]


def test_predict_finds_columns_by_name_and_answers_in_words(finished, tmp_path):
    new, out = tmp_path / "new.csv", tmp_path / "predictions.csv"
    new.write_text("Grams;note;hue\n4300;a;2,5\n5700;b;-2,5\n")
    table = cmikeras.predict(finished[0].model, new, out=out)
    expected = [[2, "red", "no"], [3, "green", "yes"]]
    assert table[["line", "colour", "is ripe?"]].to_numpy().tolist() == expected
    assert (pd.read_csv(out).colour_probability > 0.8).all()
    with pytest.raises(FileExistsError):
        cmikeras.predict(finished[0].model, new, out=out)
    with pytest.raises(ValueError, match="names the column 'grams'"):
        cmikeras.predict(finished[0].model, pd.DataFrame({"hue": [1.0]}))
    with pytest.raises(ValueError, match=r"shape \(2,\)"):
        cmikeras.predict(finished[0].model, np.zeros((3, 5)))


def test_a_model_from_the_first_release_still_predicts(fixtures):
    new = pd.DataFrame({"hue": [2.5, -2.5], "grams": [4300, 5700]})
    table = cmikeras.predict(fixtures / "compare_model.keras", new)
    assert table[["colour", "ripe"]].to_numpy().tolist() == [["red", "no"], ["green", "yes"]]
    with pytest.warns(UserWarning, match="predates calibration"):
        cmikeras.predict(fixtures / "compare_model.keras", new, probabilities=True)


def test_predict_refuses_other_files(fixtures, tmp_path):
    zipfile.ZipFile(tmp_path / "other.keras", "w").close()
    with pytest.raises(ValueError, match="no class names"):
        cmikeras.predict(tmp_path / "other.keras", np.zeros((1, 2)))
    shutil.copy(fixtures / "compare_model.keras", tmp_path / "model.h5")
    with pytest.raises(ValueError, match=r"must be a \.keras archive"):
        cmikeras.predict(tmp_path / "model.h5", np.zeros((1, 2)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": ["erm"]}, "`methods` must be one of"),
        ({"seeds": 0}, "`seeds` must be at least 1"),
        ({"image_size": 4096}, "between 8 and 512"),
        ({"encoder": "resnet.pkl"}, "`encoder` must be one of"),
        ({"encoder": "convnet"}, "takes images"),
        ({"attributes": None}, "Say which columns"),
        ({"target": "ripe"}, "cannot be combined"),
        ({"attributes": None, "target": "ripe", "nuisance": "RIPE"}, "'ripe' as both"),
        ({"attributes": None, "nuisance": "ripe"}, "`target` must name what to predict"),
        ({"attributes": None, "target": "ripe", "methods": ["cmi"]}, "needs a nuisance"),
        ({"subject": "ripe"}, "`subject` must be one column, and no label"),
    ],
)
def test_bad_options_leave_nothing_behind(draw_table, tmp_path, no_training, options, message):
    with pytest.raises(ValueError, match=message):
        cmikeras.compare(
            draw_table(200), out=tmp_path / "out", **{"attributes": ["colour", "ripe"], **options}
        )
    assert not (tmp_path / "out").exists()


def test_your_encoder_is_trained_with_its_weights(draw_table, tmp_path):
    frame = draw_table(2000, noise=0.2)
    x = frame[["hue", "grams"]].to_numpy("float32")
    scaling = keras.layers.Normalization()
    scaling.adapt(x)
    own = keras.Sequential([keras.Input((2,)), scaling, keras.layers.Dense(7)])
    own.save(tmp_path / "own.keras")
    labels = frame[["colour", "ripe"]]
    options = {"methods": ["dfr"], "seeds": 1, "steps": 100, "progress": False}
    result = cmikeras.compare(
        x, labels, encoder=tmp_path / "own.keras", out=tmp_path / "out", **options
    )
    assert result.table.loc["dfr", "test_worst_group"] > 0.85
    assert (cmikeras.predict(tmp_path / "out", x).ripe == frame.ripe).mean() > 0.95
    with pytest.raises(ValueError, match=r"takes rows of shape \(2,\)"):
        cmikeras.compare(x[:, :1], labels, encoder=own, out=tmp_path / "other", **options)
