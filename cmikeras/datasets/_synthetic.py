"""Data that needs no files: the linear toy tasks of Funke et al., and cartoon faces."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image, ImageDraw

from cmikeras._core.checks import check_integer, check_number, check_seed
from cmikeras._core.groups import joint
from cmikeras.datasets._celeba_files import ALIGNED_SIZE
from cmikeras.datasets._sampling import Uniform, endless

if TYPE_CHECKING:
    import tensorflow as tf

_ATTRIBUTES = ("Blond_Hair", "Eyeglasses", "Male", "Smiling")
_SHARES = (0.25, 0.2, 0.5, 0.5)
# The spread of a drawn trait around its label's -1 or +1. It caps accuracy at about 0.89.
_AMBIGUITY = 0.8


def toy_task(
    correlation: float,
    *,
    attributes: int = 2,
    noise_variance: float = 1.0,
    mixing: Any = None,
    continuous: bool = False,
    batch_size: int = 256,
    seed: int | None = None,
) -> "tf.data.Dataset":
    """Return endless batches of `x = mixing @ (s + noise)`, labelled "s1", "s2", ...

    The sources `s` are -1 or +1 (classes 0 and 1), or standard normal if `continuous`. Every pair
    has the given correlation, which can be negative only for two. The noise is Gaussian, and is
    mixed along with the sources, so that the inverse of `mixing` is the robust solution.

    Args:
        correlation: Between any two sources.
        attributes: The number of sources, at least two.
        noise_variance: Of the noise on each source.
        mixing: A matrix with a column for each source. By default the identity.
        continuous: Whether the sources and their labels are numbers.
        batch_size: The rows in a batch.
        seed: Fixes the draws.

    Returns:
        A `tf.data.Dataset` of `(x, labels)`.

    Raises:
        ValueError: If the correlation is impossible, or `mixing` has the wrong shape.

    >>> x, labels = next(iter(toy_task(0.8, attributes=3, batch_size=4, seed=0)))
    >>> tuple(x.shape), list(labels)
    ((4, 3), ['s1', 's2', 's3'])
    """
    import tensorflow as tf

    count = check_integer("attributes", attributes, minimum=2)
    shape = (check_integer("batch_size", batch_size), count)
    spread = check_number("noise_variance", noise_variance) ** 0.5
    joint([1] * min(count, 32), correlation)  # Only to check that the correlation is possible.
    matrix = np.eye(count, dtype="float32") if mixing is None else np.asarray(mixing, "float32")
    if matrix.ndim != 2 or matrix.shape[1] != count or not np.isfinite(matrix).all():
        raise ValueError(
            f"`mixing` must be a finite matrix with {count} columns, one for each attribute. "
            f"Received: shape {matrix.shape}."
        )
    tie = abs(correlation)
    signs = np.where(np.arange(count) * correlation < 0, -1, 1).astype("float32")

    def draw(uniform: Uniform) -> Any:
        def normal(stream: int, shape: tuple[int, int]) -> Any:
            return tf.math.ndtri(uniform(stream, shape) + 2.0**-24)

        common, own = normal(0, (shape[0], 1)) * signs, normal(1, shape)
        if continuous:
            labels = sources = tie**0.5 * common + (1 - tie) ** 0.5 * own
        else:
            labels = tf.cast(tf.where(uniform(2, (shape[0], 1)) < tie, common, own) > 0, "int32")
            sources = 2.0 * tf.cast(labels, "float32") - 1.0
        x = tf.matmul(sources + spread * normal(3, shape), matrix.T)
        return x, {f"s{index + 1}": labels[:, index] for index in range(count)}

    return endless(draw, seed)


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
        _draw_face(rng, *signs).save(images / name, quality=85)
        attributes.append(" ".join([name, *(f"{sign:2d}" for sign in signs)]))
        partition.append(f"{name} {max(0, 5 * index // count - 2)}")
    # The lists come last, so that an interrupted run leaves nothing that loads.
    lists = {"Anno/list_attr_celeba.txt": attributes, "Eval/list_eval_partition.txt": partition}
    for name, lines in lists.items():
        (folder / name).parent.mkdir()
        (folder / name).write_text("\n".join(lines) + "\n", encoding="ascii")


def _draw_face(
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
