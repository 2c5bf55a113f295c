"""A new mix of groups, through `predict(mix=)` and `monitor`."""

import io
import zipfile

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import cmikeras
from cmikeras._core.calibration import calibrate
from cmikeras._serving.monitor_text import mix_text
from cmikeras._serving.monitoring import mix_table
from cmikeras._serving.prediction import estimate_mix
from cmikeras._serving.reference import Reference, Rows, likeliest
from cmikeras.cli import main

ROLES = {"target": "ripe", "nuisance": "colour"}


@pytest.fixture(scope="module")
def models(draw_table, tmp_path_factory):
    quick = {"seeds": 1, "steps": 300, "learning_rate": 0.01, "progress": False, **ROLES}
    return {
        name: cmikeras.compare(
            draw_table(30_000), methods=[name], out=tmp_path_factory.mktemp(name), **quick
        ).model
        for name in ("joint", "base")
    }


@pytest.fixture(scope="module")
def opposed(draw_table):
    frame = draw_table(2000, seed=1)
    return frame.assign(hue=-frame.hue, colour=frame.colour.map({"red": "green", "green": "red"}))


def rewritten(model, path, change):
    """A copy of the model whose calibration is `change(bytes)`, or absent for `None`."""
    with zipfile.ZipFile(model) as given, zipfile.ZipFile(path, "w") as copy:
        for name in given.namelist():
            data = change(given.read(name)) if name == "calibration.npz" else given.read(name)
            if data is not None:
                copy.writestr(name, data)
    return path


@pytest.mark.parametrize("method", ["joint", "base"])
def test_monitor_finds_the_mix_and_the_accuracy_that_predict_has_there(models, opposed, method):
    rows = opposed[["grams", "hue"]]
    table = cmikeras.monitor(models[method], rows)
    truth = opposed.value_counts(["ripe", "colour"], normalize=True)[table.index]
    assert list(table) == ["training_share", "share", "low", "high"]
    np.testing.assert_allclose(table.training_share, [0.45, 0.05, 0.05, 0.45], atol=0.01)
    np.testing.assert_allclose(table.share, truth, atol=0.05)
    assert truth.between(table.low, table.high).all() and (table.high - table.low).max() < 0.25
    found = {}
    for mix, (_, low, high) in table.attrs["accuracy"].items():
        found[mix] = np.mean(cmikeras.predict(models[method], rows, mix=mix).ripe == opposed.ripe)
        assert low < found[mix] < high < low + 0.2
    assert found["estimate"] > 0.87 and found["training"] < 0.7


def test_adapting_is_not_the_default(models, opposed):
    plain = cmikeras.predict(models["joint"], opposed)
    pd.testing.assert_frame_equal(plain, cmikeras.predict(models["joint"], opposed, mix="default"))
    assert np.mean(plain.ripe == opposed.ripe) == pytest.approx(0.84, abs=0.04)
    with pytest.raises(ValueError, match="`mix` must be one of"):
        cmikeras.predict(models["joint"], opposed, mix="new")


@pytest.mark.filterwarnings("ignore:.*training")
def test_rows_that_no_mix_explains_get_a_warning_and_no_accuracy(models, opposed):
    with pytest.warns(UserWarning, match="No mix of the known groups"):
        table = cmikeras.monitor(models["joint"], opposed.assign(grams=5000))
    assert not table.attrs["explained"] and not table.attrs["accuracy"]


def test_too_few_rows_are_refused(models, opposed):
    with pytest.raises(ValueError, match=r"at least 30 rows .* Received: 5"):
        cmikeras.predict(models["joint"], opposed[:5], mix="estimate")
    assert len(cmikeras.predict(models["joint"], opposed[:1], mix="training")) == 1


def test_a_model_without_a_usable_calibration_says_so(models, opposed, tmp_path):
    def later(data):
        np.savez(stream := io.BytesIO(), format=99)
        return stream.getvalue()

    changes = {"has none": lambda _: None, "damaged": lambda data: data[:999], "later": later}
    for message, change in changes.items():
        path = rewritten(models["joint"], tmp_path / "model.keras", change)
        with pytest.raises(ValueError, match=message):
            cmikeras.monitor(path, opposed)
    assert len(cmikeras.predict(path, opposed)) == len(opposed)


def trained_with_few(draw_table, out, part, rows):
    """That part of the split has so many unripe red fruit."""
    frame = draw_table(6000).assign(split=np.arange(6000) % 3)
    rare = frame.query("ripe == 'no' and colour == 'red' and split == @part").index
    quick = {"methods": "joint", "seeds": 1, "steps": 300, "learning_rate": 0.01, "progress": False}
    return cmikeras.compare(frame.drop(rare[rows:]), out=out, **quick, **ROLES).model


def test_a_group_of_few_test_rows_has_no_stored_accuracy(draw_table, opposed, tmp_path):
    model = trained_with_few(draw_table, tmp_path, part=2, rows=6)
    with zipfile.ZipFile(model) as archive:
        stored = np.load(io.BytesIO(archive.read("calibration.npz")))
    assert np.isnan(stored["accuracies_own"]).tolist() == [False, True, False, False]
    found = cmikeras.monitor(model, opposed)
    assert "accuracy here is unknown" in mix_text(found)
    assert found.share["no", "red"] == pytest.approx(0.45, abs=0.06)


def test_a_group_of_few_validation_rows_has_a_share_but_no_stored_means(
    draw_table, opposed, tmp_path
):
    model = trained_with_few(draw_table, tmp_path, part=1, rows=6)
    looks = Reference.read(model).looks
    assert not looks.rows[1] and not looks.confusion[1].any() and not looks.spread[:, 1].any()
    by_cell = looks.spread @ looks.rows
    assert by_cell[by_cell > 0].min() > 9.99
    found = cmikeras.monitor(model, opposed).loc["no", "red"]
    assert found.low < 0.45 < found.high


def speakers(random, accents, rows):
    """An accent moves the pitch, which tells nothing, and the last one swaps the two words."""
    speaker, word = random.choice(accents, rows), random.integers(0, 2, rows)
    pitch = random.normal(np.where(speaker == 9, 2.5, 0))
    length = random.normal(2 * (word ^ (speaker == 9)))
    return pd.DataFrame({"speaker": speaker, "pitch": pitch, "length": length, "word": word})


def test_nothing_is_promised_for_a_source_that_training_never_saw(tmp_path):
    random = np.random.default_rng(0)
    roles = {"target": "word", "ignore": "speaker", "methods": "base", "encoder": "linear"}
    result = cmikeras.compare(speakers(random, 4, 3000), out=tmp_path, progress=False, **roles)
    with pytest.warns(UserWarning, match="No mix of the known groups"):
        table = cmikeras.monitor(result.model, speakers(random, [9], 500))
    assert table.attrs["true_accuracy"]["even"][0] < 0.3
    assert table.attrs["changed"] == ["pitch"] and not table.attrs["accuracy"]

    known = speakers(random, 4, 3000).sort_values("word")[:1700]
    table = cmikeras.monitor(result.model, known)
    _, low, high = table.attrs["accuracy"]["even"]
    assert table.attrs["drift"]["length"]["drifted"], "which the new share of each word explains"
    assert low < table.attrs["true_accuracy"]["even"][0] < high


def test_a_promise_needs_the_rows_of_one_level_to_name_it(models, draw_table):
    red = draw_table(2000, seed=4).query("colour == 'red'")
    assert cmikeras.monitor(models["joint"], red).attrs["accuracy"]
    unnamed = cmikeras.monitor(models["joint"], red.drop(columns="colour"))
    assert unnamed.attrs["explained"] and "may not explain the drift of" in mix_text(unnamed)
    with pytest.warns(UserWarning, match="No mix of the known groups"):
        assert not cmikeras.monitor(models["joint"], red.assign(colour="blue")).attrs["accuracy"]


@pytest.mark.parametrize("function", [cmikeras.predict, cmikeras.monitor])
def test_an_input_is_never_replaced_by_its_output(models, opposed, tmp_path, function):
    opposed.to_csv(rows := tmp_path / "new.csv", index=False)
    (link := tmp_path / "link.csv").symlink_to(rows)
    model = models["joint"]
    before = rows.read_bytes(), model.read_bytes()
    for data, out in ((rows, rows), ([str(link)], rows), (opposed, model)):
        with pytest.raises(ValueError, match="is an input of this call"):
            function(model.parent, data, out=out, overwrite=True)
    assert (rows.read_bytes(), model.read_bytes()) == before


@pytest.mark.parametrize("name", ["model.onnx", "model.TFLite", "model.keras"])
def test_export_refuses_the_name_of_another_format(models, tmp_path, name):
    with pytest.raises(ValueError, match="SavedModel"):
        cmikeras.export(models["joint"], tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_nothing_is_promised_where_the_models_own_test_rows_differ(draw_table, tmp_path):
    frame = draw_table(6000).assign(split=np.arange(6000) % 3)
    test = frame.split == 2
    frame.loc[test, "grams"] = 5000 + (frame.grams[test] - 5000) / 3
    quick = {"methods": "joint", "seeds": 1, "steps": 300, "learning_rate": 0.01}
    model = cmikeras.compare(frame, out=tmp_path, progress=False, **quick, **ROLES).model
    with pytest.warns(UserWarning) as said:
        table = cmikeras.monitor(model, frame[frame.split == 1])
    assert "own test rows differ" in str(said[0].message)
    assert table.attrs["explained"] and table.attrs["refuted"] and not table.attrs["accuracy"]
    assert "No accuracy is promised" in mix_text(table)


def test_labelled_rows_give_the_true_accuracy_beside_the_expected(models, opposed):
    rows = opposed.assign(ripe=opposed.ripe.str.upper().mask(opposed.index % 4 == 0))
    table, held = cmikeras.monitor(models["joint"], rows), rows.ripe.notna()
    for mix, (value, low, high) in table.attrs["true_accuracy"].items():
        right = cmikeras.predict(models["joint"], rows, mix=mix).ripe == opposed.ripe
        assert low < value == pytest.approx(right[held].mean()) and value < high
    assert table.attrs["labelled"] == 1500 and len(table.attrs["true_accuracy"]) == 4
    assert "True accuracy of predict" in mix_text(table)
    assert not cmikeras.monitor(models["joint"], rows.drop(columns="ripe")).attrs["true_accuracy"]
    with pytest.warns(UserWarning, match="'rotten' is no class of 'ripe'"):
        cmikeras.monitor(models["joint"], rows.fillna({"ripe": "rotten"}))


@pytest.mark.filterwarnings("ignore:No mix")
def test_drift_names_the_column_that_moved(models, draw_table):
    rows = draw_table(1000, seed=3)
    calm = cmikeras.monitor(models["joint"], rows).attrs["drift"]
    assert not any(column["drifted"] for column in calm.values())
    moved = cmikeras.monitor(models["joint"], rows.assign(grams=rows.grams + 300)).attrs["drift"]
    assert [(name, column["drifted"]) for name, column in moved.items()] == [
        ("grams", True),
        ("hue", False),
    ]


def test_a_model_without_a_nuisance_follows_its_classes(draw_table, tmp_path):
    frame = draw_table(3000, noise=0.5).drop(columns="colour")
    quick = {"methods": "base", "seeds": 1, "steps": 300, "learning_rate": 0.01}
    model = cmikeras.compare(frame, target="ripe", out=tmp_path, progress=False, **quick).model
    table = cmikeras.monitor(model, frame[frame.ripe == "yes"])
    assert table.share.iloc[1] > 0.95


def test_a_group_that_calibration_never_saw_has_no_share(draw_table, tmp_path):
    path = trained_with_few(draw_table, tmp_path, part=1, rows=0)
    with pytest.warns(UserWarning, match=r"never saw .*\(ripe: no, colour: red\)"):
        table = cmikeras.monitor(path, draw_table(300, seed=2), chart=tmp_path / "mix.svg")
    assert table.share.isna().tolist() == table.high.isna().tolist() == [False, True, False, False]


def test_the_intervals_cover_the_shares_of_a_miscalibrated_model():
    random, sizes, covered, alarms = np.random.default_rng(0), {"a": 2, "b": 2}, [], 0

    def draw(mix, rows):
        group = random.choice(4, rows, p=mix)
        a, b = (2 * np.eye(2)[y] + random.normal(size=(rows, 2)) for y in divmod(group, 2))
        return {"a": np.sinh(a + b / 3).astype("float32"), "b": b.astype("float32")}, group

    heads, training = dict.fromkeys(sizes, (None, np.zeros(2))), np.array([0.4, 0.1, 0.1, 0.4])
    for mix in random.dirichlet(np.ones(4), 25):
        (logits, group), new = draw(training, 300), draw(mix, 1500)[0]
        calibration = calibrate(logits, group, sizes)
        rows = Rows(logits, group, likeliest(logits, ["a"]))
        reference = Reference.of(heads, calibration, training, rows)
        table = mix_table(reference, new, estimate_mix(reference, new), ["a"])
        covered += list((table.low <= mix) & (mix <= table.high))
        alarms += not table.attrs["explained"]
    assert np.mean(covered) >= 0.9 and not alarms


def test_the_command_prints_writes_and_draws(models, opposed, tmp_path, capsys):
    opposed[["hue", "grams"]].to_csv(rows := tmp_path / "new.csv", index=False)
    files = ["--out", str(tmp_path / "mix.csv"), "--chart", str(tmp_path / "mix.png")]
    command = ["monitor", str(models["joint"].parent), str(rows), *files]
    assert main(command) == 0
    assert "Expected accuracy of predict --mix estimate" in capsys.readouterr().out
    table = pd.read_csv(tmp_path / "mix.csv").set_index(["ripe", "colour"])
    assert table.share["no", "red"] == pytest.approx(0.45, abs=0.05)
    assert np.ptp(Image.open(tmp_path / "mix.png").convert("L")) > 200
    assert main(command) == 2 and "--overwrite" in capsys.readouterr().err
