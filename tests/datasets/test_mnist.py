import functools
import gzip
import http.server
import struct
import threading

import numpy as np
import pytest

from cmikeras.datasets import load_mnist
from data_prep import mnist


def idx(array):
    return (
        bytes([0, 0, 8, array.ndim])
        + struct.pack(f">{array.ndim}I", *array.shape)
        + array.tobytes()
    )


@pytest.fixture
def folder(tmp_path):
    for part, rows in (("train", 12), ("t10k", 3)):
        digits = (np.arange(rows) % 10).astype("uint8")
        images = np.repeat(digits, 28 * 28).reshape(rows, 28, 28)
        (tmp_path / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(images)))
        (tmp_path / f"{part}-labels.idx1-ubyte").write_bytes(idx(digits))
    return tmp_path


def test_the_built_in_splits_share_no_image():
    splits = [load_mnist(split)[0] for split in ("train", "validation", "test")]
    assert [len(images) for images in splits] == [3500, 500, 1000]
    assert len({image.tobytes() for images in splits for image in images}) == 5000


def test_a_folder_is_read_and_counted(folder, capsys):
    images, digits = load_mnist("validation", source=folder)
    assert digits.tolist() == images[:, 5, 5].tolist() == [0, 1]
    mnist.main([str(folder)])
    assert "train: 10 images" in capsys.readouterr().out


def test_files_of_the_official_names_and_sizes_give_the_papers_split(tmp_path):
    source = tmp_path
    for part, rows in (("train", 60_000), ("t10k", 10_000)):
        images, digits = np.zeros((rows, 28, 28), "uint8"), (np.arange(rows) % 10).astype("uint8")
        for name, array in {"images-idx3": images, "labels-idx1": digits}.items():
            (source / f"{part}-{name}-ubyte.gz").write_bytes(gzip.compress(idx(array), 1))
    sizes = [len(load_mnist(split, source=source)[0]) for split in ("train", "validation", "test")]
    assert sizes == [50_000, 10_000, 10_000]


@pytest.mark.parametrize("name", ["train-images-idx3-ubyte.gz", "train-labels.idx1-ubyte"])
@pytest.mark.parametrize("length", [0, 6, -3])
def test_a_truncated_file_is_named(folder, name, length):
    (folder / name).write_bytes((folder / name).read_bytes()[:length])
    with pytest.raises(ValueError, match=f"{name}.*truncated"):
        load_mnist("train", source=folder)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="holds no train-images"):
        load_mnist("train", source=tmp_path)


class Refuse(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        self.send_error(403)


@pytest.fixture
def mirror(monkeypatch, tmp_path):
    """Point tensorflow-datasets at a server on this machine, and return its data folder."""
    import tensorflow_datasets as tfds

    servers = []

    def serve(handler):
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
        servers.append(server)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setattr(tfds.image_classification.MNIST, "URL", url)
        return tmp_path / "tfds"

    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield serve
    for server in servers:
        server.shutdown()
        server.server_close()


def test_a_refused_download_says_what_to_do_and_caches_nothing(mirror):
    home = mirror(Refuse)
    with pytest.raises(OSError, match=r"(?s)403.*Put the files"):
        load_mnist("train", source="tfds")
    assert not [path for path in home.rglob("*") if path.is_file()]


def test_tensorflow_datasets_gives_the_served_digits(mirror, tmp_path, monkeypatch):
    from tensorflow_datasets.image_classification import mnist as builder

    for part in ("train", "t10k"):
        digits = np.arange(6, dtype="uint8")
        images = np.repeat(digits, 28 * 28).reshape(6, 28, 28)
        (tmp_path / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(images)))
        (tmp_path / f"{part}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx(digits)))
    monkeypatch.setattr(builder, "_TRAIN_EXAMPLES", 6)
    monkeypatch.setattr(builder, "_TEST_EXAMPLES", 6)
    mirror(functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path))
    images, digits = load_mnist("test", source="tfds")
    assert sorted(digits) == list(range(6))
    assert (images[:, 3, 3] == digits).all()
