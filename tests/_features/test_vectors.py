import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import cmikeras
from cmikeras._data.loading import load_task

RIPE = np.arange(200) % 2
VECTORS = np.random.default_rng(0).normal(size=(200, 24)) + 2 * RIPE[:, None]
FRAME = pd.DataFrame({"vector": VECTORS.tolist(), "ripe": RIPE})


def test_embeddings_are_learned_and_served_alike_from_any_file(tmp_path):
    quick = {"methods": "base", "seeds": 1, "steps": 100, "learning_rate": 0.01, "progress": False}
    model = cmikeras.load(cmikeras.compare(FRAME, target="ripe", out=tmp_path, **quick).model)
    expected = model.predict(FRAME, probabilities=True)
    assert expected.ripe.tolist() == RIPE.tolist()
    FRAME.to_csv(tmp_path / "a.csv")
    FRAME.to_parquet(tmp_path / "a.parquet")
    FRAME.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    for name in ("a.csv", "a.parquet", "a.jsonl"):
        found = model.predict(tmp_path / name).ripe_probability
        np.testing.assert_allclose(found, expected.ripe_probability, atol=1e-5)
    served = tf.saved_model.load(model.export(tmp_path / "serving"))
    chances = served.serve({"vector": VECTORS.astype("float32")})["ripe_probabilities"]
    np.testing.assert_allclose(chances[:, 1], expected.ripe_probability_1, atol=1e-5)
    with pytest.raises(ValueError, match="list of 24 finite numbers"):
        model.predict(pd.DataFrame({"vector": [[1.0, 2.0]]}))


@pytest.mark.parametrize("cell", [[1.0] * 23, [np.nan] * 24, "words"])
def test_an_odd_cell_is_refused_by_its_row_and_a_gap_is_noted(cell):
    cells = [None, *VECTORS[1:]]
    assert "with gaps" in load_task(FRAME.assign(vector=cells), target="ripe").uses["vector"]
    cells[7] = cell
    with pytest.raises(ValueError, match="row 7: the feature 'vector' must be a list of 24"):
        load_task(FRAME.assign(vector=cells), target="ripe")


def test_a_scan_learns_from_embeddings_and_finds_what_they_lean_on(tmp_path):
    random = np.random.default_rng(0)
    ripe = random.integers(2, size=1000)
    farm = np.where(random.random(1000) < 0.85, ripe, 1 - ripe)
    vectors = random.normal(size=(1000, 4)) + np.c_[ripe, 5 * farm, 0 * ripe, 0 * ripe]
    frame = pd.DataFrame({"vector": list(vectors), "farm": farm, "ripe": ripe})
    found = cmikeras.scan(frame, target="ripe", out=tmp_path, progress=False)
    assert found.table.flagged["farm"]
    assert "vector" not in found.table.index
