"""Draw cartoon faces in CelebA's file layout, so that examples run without the real data."""

import os
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from cmikeras._core.checks import check_integer, check_seed
from cmikeras.datasets._celeba_cache import ALIGNED_SIZE

_ATTRIBUTES = ("Blond_Hair", "Eyeglasses", "Male", "Smiling")
_SHARES = (0.25, 0.2, 0.5, 0.5)
# The spread of a drawn trait around its label's -1 or +1. It caps accuracy at about 0.89.
_AMBIGUITY = 0.8


def write_drawn_faces(root: str | os.PathLike[str], *, count: int = 6000, seed: int = 0) -> None:
    """Write cartoon faces, with labels and splits, in CelebA's official layout.

    These are drawings: nothing measured on them says anything about CelebA. The four attributes
    are independent. `Male` shortens the hair and `Smiling` bends the mouth, both by a noisy
    amount, so that some faces are ambiguous and a correlation is worth exploiting. `Blond_Hair`
    and `Eyeglasses` are unambiguous. The splits take 60%, 20% and 20% of the faces.

    Args:
        root: A new or empty folder.
        count: The number of faces, from 5 to 999,999.
        seed: The same seed draws the same faces.

    Raises:
        FileExistsError: If `root` holds files.
        ValueError: If `count` is out of range.

    Example:
        >>> import os, tempfile
        >>> from cmikeras.datasets import write_drawn_faces
        >>> with tempfile.TemporaryDirectory() as root:
        ...     write_drawn_faces(root, count=5)
        ...     sorted(os.listdir(root))
        ['Anno', 'Eval', 'Img']
    """
    if check_integer("count", count, minimum=5) > 999_999:
        raise ValueError(
            f"`count` must be at most 999,999, as names have six digits. Received: {count!r}."
        )
    folder = Path(root).expanduser()
    if folder.exists() and any(folder.iterdir()):
        raise FileExistsError(
            "`root` must be a new or empty folder, so that no real data is overwritten. "
            f"Received: {str(root)!r}, which holds files."
        )
    rng = np.random.default_rng(check_seed(seed))
    images = folder / "Img" / "img_align_celeba"
    images.mkdir(parents=True)
    attributes, partition = [str(count), " ".join(_ATTRIBUTES)], []
    for index in range(count):
        name = f"{index + 1:06d}.jpg"
        signs = np.where(rng.random(len(_SHARES)) < _SHARES, 1, -1).tolist()
        _draw(rng, *signs).save(images / name, quality=85)
        attributes.append(" ".join([name, *(f"{sign:2d}" for sign in signs)]))
        partition.append(f"{name} {max(0, 5 * index // count - 2)}")
    # The lists come last, so that an interrupted run leaves nothing that loads.
    lists = {"Anno/list_attr_celeba.txt": attributes, "Eval/list_eval_partition.txt": partition}
    for name, lines in lists.items():
        (folder / name).parent.mkdir()
        (folder / name).write_text("\n".join(lines) + "\n", encoding="ascii")


def _draw(
    rng: np.random.Generator, blond: int, eyeglasses: int, male: int, smiling: int
) -> Image.Image:
    def colour(base: tuple[int, int, int], darkest: float) -> tuple[int, ...]:
        shade = np.multiply(base, rng.uniform(darkest, 1)) + rng.normal(0, 6, 3)
        return tuple(np.clip(shade, 0, 255).astype(int).tolist())

    shortness, smile = np.clip(rng.normal((male, smiling), _AMBIGUITY), -2.5, 2.5).tolist()
    x, y = (np.divide(ALIGNED_SIZE, 2) + rng.uniform(-2, 2, 2)).tolist()
    hair = colour((205, 165, 70) if blond > 0 else (75, 50, 35), 0.7)
    image = Image.new("RGB", ALIGNED_SIZE, colour((205, 225, 240), 0.85))
    pen = ImageDraw.Draw(image)

    pen.rounded_rectangle((x - 56, y - 60, x + 56, y + 22 - 15 * shortness), 22, fill=hair)
    pen.ellipse((x - 40, y - 46, x + 40, y + 58), fill=colour((245, 200, 165), 0.65))
    for eye in (x - 17, x + 17):
        pen.ellipse((eye - 7, y - 17, eye + 7, y - 7), fill="white")
        pen.ellipse((eye - 3, y - 15, eye + 3, y - 9), fill="black")
        if eyeglasses > 0:
            pen.ellipse((eye - 16, y - 24, eye + 16, y), outline="black", width=3)
    pen.line([(x, y - 4), (x - 4, y + 10), (x + 2, y + 10)], fill=(130, 85, 60), width=2)
    mouth = [(x + 21 * t, y + 31 + 6 * smile * (0.5 - t * t)) for t in np.linspace(-1, 1, 9)]
    pen.line(mouth, fill=(130, 20, 30), width=7, joint="curve")
    return image
