import io
import os
import re
import subprocess
import sys
import tracemalloc
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from cmikeras.datasets import _celeba, load_celeba

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

NAMES = ["5_o_Clock_Shadow", "Male", "Smiling"]
SPLITS = {"train": range(1, 9), "validation": range(9, 12), "test": range(12, 15)}
NUMBERS = range(1, 15)
IMAGES = "img_align_celeba"
ATTRIBUTES = "list_attr_celeba.txt"
PARTITION = "list_eval_partition.txt"


def picture(number, size=(178, 218), kind="JPEG"):
    """A grey that encodes the number inside the central 128 pixels, and white around them."""
    image = Image.new("RGB", size, "white")
    image.paste((10 * number,) * 3, (25, 45, 153, 173))
    buffer = io.BytesIO()
    image.save(buffer, kind, quality=100)
    return buffer.getvalue()


def bits(number):
    return [(number >> place) & 1 for place in range(3)]


def lists(separator=" ", newline="\n"):
    rows = [[f"{n:06d}.jpg", *(str(2 * bit - 1) for bit in bits(n))] for n in NUMBERS]
    parts = [[f"{n:06d}.jpg", str(i)] for i, numbers in enumerate(SPLITS.values()) for n in numbers]
    if separator == " ":
        tables = [["14"], [*NAMES, ""], *rows], parts
    else:
        tables = [["image_id", *NAMES], *rows], [["image_id", "partition"], *parts]
    return ["".join(separator.join(row) + newline for row in table).encode() for table in tables]


def pictures(folder):
    return {f"{folder}/{n:06d}.jpg": picture(n) for n in reversed(NUMBERS)}


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def named(*names, **options):
    return dict(zip(names, lists(**options), strict=True))


FLAT = named(ATTRIBUTES, PARTITION)
OFFICIAL = named(f"Anno/{ATTRIBUTES}", f"Eval/{PARTITION}", newline="\r\n")
KAGGLE = named("list_attr_celeba.csv", "list_eval_partition.csv", separator=",", newline="\r\n")
LAYOUTS = {
    "official": OFFICIAL | pictures(f"Img/{IMAGES}") | {"Img/img_celeba/000001.jpg": b"wild"},
    "official as downloaded": OFFICIAL | {f"Img/{IMAGES}.zip": zipped(pictures(IMAGES))},
    "torchvision": {f"celeba/{name}": data for name, data in (FLAT | pictures(IMAGES)).items()},
    "half unpacked": FLAT
    | {f"{IMAGES}.zip": zipped(pictures(IMAGES)), f"{IMAGES}/000001.jpg": picture(1)},
    "kaggle": KAGGLE | pictures(f"{IMAGES}/{IMAGES}"),
    "one folder": FLAT | {f"{n:06d}.JPG": picture(n) for n in NUMBERS},
    "png": FLAT | {f"{IMAGES}_png/{n:06d}.png": picture(n, kind="PNG") for n in NUMBERS},
    "macos": FLAT | pictures(IMAGES) | {f"__MACOSX/{IMAGES}/._000001.jpg": b"fork"},
}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CMIKERAS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


@pytest.fixture
def root(tmp_path):
    return write(tmp_path / "data", FLAT | pictures(IMAGES))


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def numbers_of(images):
    return np.round(images.mean(axis=(1, 2, 3)) / 10).astype(int).tolist()


def check_whole(root):
    for split, numbers in SPLITS.items():
        images, labels = load_celeba(root, split)
        assert (images.shape, images.dtype) == ((len(numbers), 64, 64, 3), np.uint8)
        assert numbers_of(images) == list(numbers)
        assert np.ptp(images, axis=(1, 2, 3)).max() < 5, "the crop reaches into the white border"
        assert labels["Male"].tolist() == [bits(n)[1] for n in numbers]
        assert labels["Smiling"].tolist() == [bits(n)[2] for n in numbers]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_loads_alike_as_a_folder_or_zipped(tmp_path, layout):
    check_whole(write(tmp_path / "folder", LAYOUTS[layout]))
    write(tmp_path / "downloads", {"archive.zip": zipped(LAYOUTS[layout])})
    check_whole(tmp_path / "downloads" / "archive.zip")
    check_whole(str(tmp_path / "downloads"))


def test_a_prepared_tfds_copy_comes_back_in_file_name_order(tmp_path):
    tfds = pytest.importorskip("tensorflow_datasets")
    features = {
        "image": tfds.features.Image(shape=(218, 178, 3), encoding_format="jpeg"),
        "attributes": dict.fromkeys(NAMES, np.bool_),
    }

    def examples(numbers):
        for n in numbers:
            attributes = dict(zip(NAMES, map(bool, bits(n)), strict=True))
            yield f"{n:06d}.jpg", {"image": io.BytesIO(picture(n)), "attributes": attributes}

    tfds.dataset_builders.store_as_tfds_dataset(
        name="celeb_a",
        version="2.1.0",
        features=tfds.features.FeaturesDict(features),
        split_datasets={split: list(examples(numbers)) for split, numbers in SPLITS.items()},
        data_dir=tmp_path / "tfds",
        download_config=tfds.download.DownloadConfig(try_download_gcs=False),
    )
    for folder in ("tfds", "tfds/celeb_a", "tfds/celeb_a/2.1.0"):
        check_whole(tmp_path / folder)
    (shard,) = tmp_path.glob("tfds/*/*/celeb_a-test*")
    shard.write_bytes(shard.read_bytes()[:-100])
    with pytest.raises(ValueError, match=r"test files in .* are damaged"):
        load_celeba(tmp_path / "tfds", "test")


def test_attributes_match_in_any_case_and_keep_the_callers_spelling(root):
    images, labels = load_celeba(root, "test", attributes=["SMILING", "5_o_clock_shadow"], size=8)
    assert images.shape == (3, 8, 8, 3)
    assert [(name, list(column)) for name, column in labels.items()] == [
        ("SMILING", [1, 1, 1]),
        ("5_o_clock_shadow", [0, 1, 0]),
    ]


def test_an_unknown_attribute_gets_the_nearest_name_before_any_decoding(root):
    (root / IMAGES / "000001.jpg").write_bytes(b"")
    with pytest.raises(ValueError, match="Did you mean 'Smiling'"):
        load_celeba(root, "train", attributes=["smile"])


def test_a_partial_copy_reports_the_number_found_on_every_load(root):
    (root / IMAGES / "000003.jpg").unlink()
    for _ in range(2):
        with pytest.warns(UserWarning, match="found 7 of the 8 images"):
            images, labels = load_celeba(root, "train")
        assert numbers_of(images) == [1, 2, 4, 5, 6, 7, 8]
        assert labels["Male"].tolist() == [0, 1, 0, 0, 1, 1, 0]


def test_missing_labels_are_kept_and_counted(root):
    edit(root / ATTRIBUTES, "000002.jpg -1 1 -1\n", "")
    edit(root / ATTRIBUTES, "000003.jpg 1 1", "000003.jpg 1 NA")
    with pytest.warns(UserWarning, match="Male is missing for 2 of 8"):
        _, labels = load_celeba(root, "train", attributes=["Male"])
    assert labels["Male"].tolist() == [0, -1, -1, 0, 0, 1, 1, 0]


def test_an_image_in_no_split_is_counted(root):
    edit(root / PARTITION, "000002.jpg 0\n", "")
    with pytest.warns(UserWarning, match=r"1 image\(s\) are not in list_eval_partition"):
        assert len(load_celeba(root, "train")[0]) == 7


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace(",", ";").encode(),
        lambda text: text.replace(",", "\t").encode(),
        lambda text: text.replace(",", " , ").encode(),
        lambda text: text.replace("-1", "0").encode(),
        lambda text: re.sub(r",(-?\d)\b", r",\1.0", text).encode(),
        lambda text: "\n".join(",".join(s.split(",")[::-1]) for s in text.split()).encode(),
        lambda text: text.replace("\n", ",,\n,,,\n").encode(),
        lambda text: f"My labels, café\n\n{text}".encode("cp1252"),
        lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text).encode(),
        lambda text: "".join(f"{i or ''},{s}\n" for i, s in enumerate(text.split())).encode(),
    ],
)
def test_resaved_csv_files_read_alike(tmp_path, resave):
    files = {name: resave(data.decode().replace("\r", "")) for name, data in KAGGLE.items()}
    check_whole(write(tmp_path / "data", files | pictures(IMAGES)))


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        (ATTRIBUTES, "000003.jpg 1 1 -1", "000003.jpg 1 1", "line 5 has 3 values"),
        (ATTRIBUTES, "000003.jpg 1 1 -1", "000003.jpg 1 1 -1 1", "line 5 has 5 values"),
        (ATTRIBUTES, "000003.jpg 1 1", "000003.jpg 1 2", "line 5: `Male` must be 1 or -1"),
        (ATTRIBUTES, "000003.jpg 1 1", "000003.jpg 1 0", "line 5: `Male` is 0, but"),
        (ATTRIBUTES, "000003.jpg", "000002.jpg", "line 5: 000002.jpg is already on line 4"),
        (ATTRIBUTES, "000003.jpg", "oops", "line 5: expected a name"),
        (ATTRIBUTES, "000001.jpg", "oops", "line 3: expected a name"),
        (ATTRIBUTES, " ".join(NAMES), "", "line 1: expected the attributes' names"),
        (ATTRIBUTES, "Smiling", "male", "line 2: two columns"),
        (PARTITION, "000003.jpg 0", "000003.jpg 3", "line 3: the partition must be"),
    ],
)
def test_a_malformed_line_is_named(root, file, old, new, message):
    edit(root / file, old, new)
    with pytest.raises(ValueError, match=f"{file}, {message}"):
        load_celeba(root, "train")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (f"{IMAGES}/000004.jpg", b"", "000004.jpg is not a readable image"),
        (f"{IMAGES}/000004.jpg", picture(4)[:-200], "000004.jpg is not a readable image"),
        (f"{IMAGES}/000004.jpg", picture(4, (400, 500)), "000004.jpg must be an aligned"),
        (ATTRIBUTES, b"<html>Quota exceeded</html>", f"{ATTRIBUTES} must have a line for each"),
        (PARTITION, b"", f"{PARTITION} must have a line for each"),
    ],
    ids=["empty", "truncated", "unaligned", "web page", "empty list"],
)
def test_a_bad_file_is_named_and_leaves_no_cache(root, cache, name, content, message):
    write(root, {name: content})
    with pytest.raises(ValueError, match=message):
        load_celeba(root, "train")
    assert not list(cache.rglob("*.npy"))


def test_a_wrong_archive_is_named(tmp_path):
    root = write(tmp_path / "data", FLAT | {f"{IMAGES}.zip": b"<html>Quota exceeded</html>"})
    for path in (root, root / f"{IMAGES}.zip"):
        with pytest.raises(ValueError, match=f"{IMAGES}.zip is not a whole zip archive"):
            load_celeba(path, "train")
    write(tmp_path, {"cats.zip": zipped({"cat.jpg": picture(1)})})
    with pytest.raises(FileNotFoundError, match=r"list_attr_celeba\.txt.*cats\.zip"):
        load_celeba(tmp_path / "cats.zip", "train")


def test_two_different_copies_are_refused(tmp_path):
    write(tmp_path / "data" / "a", FLAT | pictures(IMAGES))
    edit(write(tmp_path / "data" / "b", FLAT) / ATTRIBUTES, "000003.jpg 1", "000003.jpg -1")
    with pytest.raises(ValueError, match="one copy of CelebA"):
        load_celeba(tmp_path / "data", "train")


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"split": "valid"}, ValueError, "`split` must be one of"),
        ({"attributes": []}, ValueError, "`attributes` must hold names"),
        ({"size": 256}, ValueError, "`size` must be at most 128"),
        ({"root": None}, TypeError, "`root` must be the path"),
        ({"root": "no/such/folder"}, FileNotFoundError, "no/such/folder"),
    ],
)
def test_bad_arguments(root, arguments, error, message):
    with pytest.raises(error, match=message):
        load_celeba(**{"root": root, "split": "train"} | arguments)


@pytest.fixture
def decoded(monkeypatch):
    """The images decoded so far."""
    origins, decode = [], _celeba._decode

    def counting(record, size):
        origins.append(record.origin)
        return decode(record, size)

    monkeypatch.setattr(_celeba, "_decode", counting)
    return origins


def test_concurrent_and_later_loads_decode_once_and_map_the_cache(root, decoded):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(check_whole, [root] * 3))
    images, _ = load_celeba(root, "train", attributes=["5_o_Clock_Shadow"])
    assert len(decoded) == len(NUMBERS)
    assert isinstance(images, np.memmap)
    assert not images.flags.writeable


def test_a_changed_source_replaces_the_cache(root, cache):
    check_whole(root)
    path = root / IMAGES / "000001.jpg"
    before = path.stat()
    path.write_bytes(picture(20))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert numbers_of(load_celeba(root, "train")[0])[0] == 20
    edit(root / ATTRIBUTES, "000001.jpg 1 -1", "000001.jpg -1 1")
    assert load_celeba(root, "train")[1]["Male"][0] == 1
    assert len(list(cache.rglob("images.npy"))) == 1


def test_a_damaged_cache_is_rebuilt(root, cache):
    check_whole(root)
    (path,) = cache.rglob("images.npy")
    os.truncate(path, 20_000)
    check_whole(root)


def test_a_killed_preparation_leaves_nothing_that_looks_whole(root, cache, decoded):
    die_before_the_rename = (
        "import os, pathlib, sys; from cmikeras.datasets import load_celeba; "
        "pathlib.Path.rename = lambda *_: os._exit(9); load_celeba(sys.argv[1], 'train')"
    )
    child = subprocess.run([sys.executable, "-c", die_before_the_rename, root], check=False)
    assert child.returncode == 9
    check_whole(root)
    assert len(decoded) == len(NUMBERS)
    assert not list(cache.rglob(".partial"))


def test_decoded_images_are_not_held_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(_celeba, "_CHUNK", 8)
    names = [f"{n:06d}.jpg" for n in range(300)]
    root = write(tmp_path / "data", dict.fromkeys(names, picture(1)))
    (root / ATTRIBUTES).write_text("Male Smiling\n" + "".join(f"{n} 1 -1\n" for n in names))
    (root / PARTITION).write_text("".join(f"{n} 0\n" for n in names))
    tracemalloc.start()
    images, _ = load_celeba(root, "train", size=128)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < images.nbytes / 3
