import sys
from unittest import mock

import pytest

from data_prep import celeba, drawn_faces


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CMIKERAS_CACHE", str(tmp_path / "cache"))


def test_drawing_then_preparing_prints_the_counts(tmp_path, capsys):
    root = tmp_path / "faces"
    drawn_faces.main([str(root), "--count", "20"])
    next(root.rglob("000001.jpg")).unlink()
    celeba.main([str(root), "--attributes", "male", "eyeglasses"])
    printed = capsys.readouterr().out
    for expected in ("train: 11 images", "found 11 of the 12", "test: 4 images", "eyeglasses"):
        assert expected in printed


def test_errors_end_in_a_message(tmp_path):
    with pytest.raises(SystemExit, match=r"error: .*list_attr_celeba"):
        celeba.main([str(tmp_path)])
    with pytest.raises(SystemExit, match="error: `count`"):
        drawn_faces.main([str(tmp_path / "faces"), "--count", "0"])


def test_a_refused_download_says_what_to_do(tmp_path, monkeypatch):
    tfds = mock.Mock()
    tfds.builder.return_value.download_and_prepare.side_effect = RuntimeError("wrong checksum")
    monkeypatch.setitem(sys.modules, "tensorflow_datasets", tfds)
    with pytest.raises(SystemExit, match=r"(?s)wrong checksum.*in a browser"):
        celeba.main([str(tmp_path), "--download"])
    tfds.builder.assert_called_once_with("celeb_a", data_dir=tmp_path)
