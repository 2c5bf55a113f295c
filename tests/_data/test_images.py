import struct
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from PIL import Image

from cmikeras._data import images
from cmikeras._data.image_names import list_images
from cmikeras._data.images import ImageRows
from cmikeras._data.loading import load_task


def edit_labels(folder, old, new):
    path = folder / "labels.csv"
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("img/", "img/"),
        ("img/", "img\\"),
        ("img/", ".\\img\\"),
        ("img/", "C:\\Users\\me\\Photos\\img\\"),
        ("img/p", "IMG/P"),
        ("img/", "/mnt/elsewhere/img/"),
        ("img/", "/mnt/elsewhere/"),
        ("img/", ""),
        (".png", ""),
        ("file,", "picture,"),
    ],
)
def test_each_row_gets_its_image(photos, old, new):
    edit_labels(photos, old, new)
    data = load_task(photos, image_shape=(8, 8, 3))
    pixels = data.inputs.x[np.arange(60)][:, 0, 0]
    assert pixels[:, 1].tolist() == list(range(60))
    assert (pixels[:, 0] // 200).tolist() == data.groups.labels["colour"].tolist()


def test_missing_and_unreadable_images_are_listed_together(photos, monkeypatch):
    monkeypatch.setattr(images, "MAX_IMAGE_PIXELS", 1000)
    (photos / "img/p03.png").unlink()
    (photos / "img/p10.png").write_text("<html>")
    (photos / "img/p20.png").write_bytes((photos / "img/p20.png").read_bytes()[:50])
    Image.new("RGB", (40, 40)).save(photos / "img/p30.png")
    listing = r"(?s)4 of 60.*p03.png: missing.*p10.png: not a.*p20.png.*p30.png: 40x40 is over"
    with pytest.raises(OSError, match=listing):
        load_task(photos)


def test_an_image_listed_twice_is_refused(photos):
    edit_labels(photos, "img/p05", "img\\p01")
    with pytest.raises(ValueError, match=r"line 7 names .* again"):
        load_task(photos)


def read_one(path, image, **options):
    image.save(path, **options)
    return ImageRows([str(path)], (8, 8, 3), None, False)[np.arange(1)][0]


@pytest.mark.parametrize(
    ("mode", "colour", "expected"),
    [("L", 90, 90), ("I;16", 128 * 256, 128), ("RGBA", (0, 0, 0, 0), 255), ("1", 1, 255)],
)
def test_other_image_modes_keep_their_look(tmp_path, mode, colour, expected):
    assert (read_one(tmp_path / "a.png", Image.new(mode, (12, 9), colour)) == expected).all()


def test_a_photo_is_turned_upright(tmp_path):
    image, exif = Image.new("L", (16, 16)), Image.Exif()
    image.paste(255, (0, 0, 8, 16))
    exif[0x0112] = 6  # Turn clockwise, which brings the white left half to the top.
    pixels = read_one(tmp_path / "a.jpg", image, exif=exif)
    assert pixels[:3].min() > 200 > 50 > pixels[5:].max()


def test_memory_does_not_grow_with_the_images(photos):
    peaks = []
    for count in (300, 3000):
        tracemalloc.start()
        rows = ImageRows(
            [str(photos / f"img/p{count // 300:02}.png")] * count, (64, 64, 3), None, False
        )
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert len(rows) == 3000
    assert peaks[1] < 3000 * 64 * 64 * 3 / 5


@pytest.mark.parametrize(
    ("suffix", "dtype", "white"), [("tif", "float32", 1), ("png", "uint16", 4095)]
)
def test_deep_pixels_get_one_scale_for_the_folder(photos, suffix, dtype, white):
    for row, path in enumerate(sorted(photos.glob("img/*"))):
        path.unlink()
        pixels = np.full((8, 8), white * row / 59).astype(dtype)
        Image.fromarray(pixels).save(path.with_suffix(f".{suffix}"))
    edit_labels(photos, ".png", f".{suffix}")
    task = load_task(photos, image_shape=(8, 8, 3))
    np.testing.assert_allclose(
        task.inputs.x[np.arange(60)][:, 0, 0, 0], np.linspace(0, 255, 60), atol=1.1
    )
    assert task.inputs.pixel_max == pytest.approx(white, abs=1)


def shades(task):
    return task.inputs.x[np.arange(len(task.inputs.x))][:, 0, 0, 1].tolist()


def test_bare_names_are_found_in_a_column_of_any_name(photos):
    labels = pd.read_csv(photos / "labels.csv").drop(columns="file")
    labels = labels.assign(id=np.arange(60) + 1000, shot=[f"p{row:02}" for row in range(60)])
    task = load_task(photos, labels[::-1], target="ripe", image_shape=(8, 8, 3))
    assert shades(task) == list(range(60))[::-1]


def test_another_root_is_noted_and_its_last_folders_tell_namesakes_apart(photos):
    places = [f"{row % 2}/{row // 2}.png" for row in range(60)]
    move(photos, [f"all/{place}" for place in places])
    labels = pd.read_csv(photos / "labels.csv").assign(file=[f"D:/old/{each}" for each in places])
    task = load_task(photos, labels, image_shape=(8, 8, 3))
    assert shades(task) == list(range(60))
    assert "another root" in task.notes[0]
    (photos / "all/1/3.png").unlink()
    with pytest.raises(OSError, match=r"1/3\.png: missing"):
        load_task(photos, labels)


def move(photos, places):
    for path, place in zip(sorted(photos.glob("img/*")), places, strict=True):
        (photos / place).parent.mkdir(parents=True, exist_ok=True)
        path.rename(photos / place)


@pytest.mark.parametrize(
    "form", ["{tree}", "{part}/{tree}", "v1/seg_{part}/{tree}", "{tree}/{part}"]
)
def test_folders_give_the_classes_and_the_split(photos, form):
    trees, parts = np.array(["elm", "oak"] * 30), np.repeat(["train", "val", "test"], 20)
    folders = [form.format(tree=tree, part=part) for tree, part in zip(trees, parts, strict=True)]
    move(photos, [f"{folder}/{row}.png" for row, folder in enumerate(folders)])
    (photos / "labels.csv").unlink()
    task = load_task(photos, image_shape=(8, 8, 3))
    rows = np.array(shades(task))
    assert task.targets["label"].classes == ["elm", "oak"]
    assert task.targets["label"].values.tolist() == (rows % 2).tolist()
    if "part" in form:
        assert sorted(rows[task.parts == "validation"]) == list(range(20, 40))


def test_a_class_may_be_called_train_and_images_outside_the_classes_are_noted(photos):
    move(photos, ["stray.png", *(f"{['car', 'train'][row % 2]}/{row}.png" for row in range(59))])
    (photos / "labels.csv").unlink()
    task = load_task(photos, image_shape=(8, 8, 3))
    assert task.targets["label"].classes == ["car", "train"]
    assert "left out: 1, as stray.png" in task.notes[1]
    with pytest.raises(ValueError, match="unclear where the labels"):
        load_task(photos / "car")


def test_linked_folders_are_listed_once(photos, tmp_path):
    (tmp_path / "view").mkdir()
    for link, target in {
        "view/a": "photos/img",
        "view/b": "photos/img",
        "photos/img/up": "view",
    }.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    assert list_images(tmp_path / "view") == [f"a/p{row:02}.png" for row in range(60)]


def test_only_new_files_are_decoded_until_pixels_are_asked_for(photos, monkeypatch):
    first, opened, open_image = load_task(photos, image_shape=(8, 8, 3)), [], Image.open
    monkeypatch.setattr(images, "white_level", lambda paths: None)
    monkeypatch.setattr(Image, "open", lambda p, **o: opened.append(p) or open_image(p, **o))
    again = load_task(photos, image_shape=(8, 8, 3))
    assert (opened, again.digest) == ([], first.digest)
    assert again.inputs.x[np.array([9, 2, 9])][:, 0, 0, 1].tolist() == [9, 2, 9]
    assert len(opened) == 2
    Image.new("RGB", (24, 20), (0, 99, 0)).save(photos / "img/p05.png")
    changed = load_task(photos, image_shape=(8, 8, 3))
    assert len(opened) == 3
    assert changed.digest != first.digest
    assert shades(changed)[4:7] == [4, 99, 6]


def pixels_of(path, white=None, **options):
    return ImageRows([str(path)], (8, 8, 3), white, False, **options)[np.zeros(1, int)][0]


@pytest.mark.parametrize("opacity", [[], [65535]])
def test_colours_of_12_bits_keep_their_shades(tmp_path, opacity):
    colour = [4000, 2048, 100, *opacity]
    png = tf.io.encode_png(np.full((8, 8, len(colour)), colour, "uint16"))
    (path := tmp_path / "a.png").write_bytes(png.numpy())
    assert images.white_level([str(path)]) == 4096
    assert pixels_of(path, 4096)[0, 0].tolist() == [250, 128, 6]


def test_a_photo_is_turned_despite_a_mistyped_tag(tmp_path):
    upside_down = struct.pack("<HHII", 0x112, 3, 1, 3)
    resolution_in_words = struct.pack("<HHI4s", 0x11A, 2, 4, b"low")
    exif = b"Exif\0\0II*\0\x08\0\0\0\x02\0" + upside_down + resolution_in_words + bytes(4)
    Image.linear_gradient("L").save(tmp_path / "a.jpg", exif=exif)
    top, *_, bottom = pixels_of(tmp_path / "a.jpg")[:, 0, 0]
    assert top > 200 > 50 > bottom


def test_a_tiff_of_several_pages_is_refused(tmp_path):
    page = Image.new("L", (8, 8))
    page.save(tmp_path / "stack.tif", save_all=True, append_images=[page, page])
    with pytest.raises(OSError, match=r"stack\.tif: a TIFF of 3 pages"):
        pixels_of(tmp_path / "stack.tif")


def test_a_tiff_with_white_as_zero_is_inverted_except_for_earlier_models(tmp_path):
    Image.fromarray(np.full((8, 8), 2560, "uint16")).save(tmp_path / "a.tif", tiffinfo={262: 0})
    assert pixels_of(tmp_path / "a.tif")[0, 0, 0] == 245
    assert pixels_of(tmp_path / "a.tif", legacy=True)[0, 0, 0] == 10
