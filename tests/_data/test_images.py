import tracemalloc

import numpy as np
import pytest
from PIL import Image

from cmikeras._data import images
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
    return images.read_images([str(path)], (8, 8, 3), progress=False)[np.arange(1)][0]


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
        rows = images.read_images(
            [str(photos / "img/p00.png")] * count, (64, 64, 3), progress=False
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
