import pytest
from sklearn.linear_model import RidgeClassifier

from cmikeras.datasets import load_celeba, write_drawn_faces


def test_every_attribute_can_be_read_from_the_pixels(tmp_path, monkeypatch):
    monkeypatch.setenv("CMIKERAS_CACHE", str(tmp_path / "cache"))
    write_drawn_faces(tmp_path / "faces", count=800)
    ranges = {"Male": (0.78, 0.96), "Smiling": (0.75, 0.96)}  # Ambiguous by design.
    ranges |= {"Blond_Hair": (0.95, 1), "Eyeglasses": (0.95, 1)}
    (x, labels), (test_x, test_labels) = (
        load_celeba(tmp_path / "faces", split, attributes=list(ranges), size=16)
        for split in ("train", "test")
    )
    assert (len(x), len(test_x)) == (480, 160)
    for name, (low, high) in ranges.items():
        probe = RidgeClassifier().fit(x.reshape(480, -1) / 255, labels[name])
        assert low <= probe.score(test_x.reshape(160, -1) / 255, test_labels[name]) <= high, name


def test_the_seed_decides_the_faces(tmp_path):
    def drawn(name, seed):
        write_drawn_faces(tmp_path / name, count=5, seed=seed)
        return [path.read_bytes() for path in sorted((tmp_path / name).rglob("*.*"))]

    assert drawn("a", 0) == drawn("b", 0) != drawn("c", 1)


def test_nothing_is_overwritten(tmp_path):
    (tmp_path / "list_attr_celeba.txt").write_text("real")
    with pytest.raises(FileExistsError, match="new or empty folder"):
        write_drawn_faces(tmp_path, count=5)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["real"]
