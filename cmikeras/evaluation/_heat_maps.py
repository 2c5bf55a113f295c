"""Where in an image a prediction comes from, by covering one patch at a time."""

import os
from pathlib import Path
from typing import Any

import keras
import numpy as np
from scipy import special

from cmikeras._core.files import existing_path
from cmikeras._core.types import ArrayLike
from cmikeras.evaluation._any_model import call_model

_CELLS = 8  # A side. A patch covers two by two of them.
_BATCH_VALUES = 2**22
_TINY = 1e-30


def heat_maps(model: Any, images: ArrayLike, *, target: str | None = None) -> np.ndarray:
    """Show where each image's predicted class comes from.

    Each of 81 overlapping patches is covered with the image's mean colour (occlusion, Zeiler and
    Fergus 2014). Its heat is what the predicted class then loses in log-odds. For a predicted
    number, it is how far that moves. No gradients are needed, so any architecture will do.

    Args:
        model: A Keras model or its file, a model from `compare` or its folder, or a function. It
            gives probabilities, logits or a number.
        images: `(rows, height, width[, channels])`, as the model takes them.
        target: The output to explain, if the model has several.

    Returns:
        `(rows, height, width)`, from 0 to 1 at an image's hottest pixel. A map is all 0 if no patch
        speaks for the prediction.

    Raises:
        ValueError: If `images` are no batch of images, or the model does not give scores for them.

    >>> images = np.zeros((1, 16, 16))
    >>> images[0, :2, :2] = 1
    >>> heat = heat_maps(lambda x: x[:, 0, 0], images)  # A model that reads one corner.
    >>> heat.shape, float(heat[0, 0, 0]), float(heat[0, 8, 8])
    ((1, 16, 16), 1.0, 0.0)
    """
    if isinstance(model, str | os.PathLike):
        path = existing_path(model, "`model`")
        model = keras.saving.load_model(_model_file(path), compile=False)
    images = np.asarray(images)
    if (
        images.ndim not in (3, 4)
        or min(images.shape[1:3]) < _CELLS
        or images.dtype.kind not in "iuf"
    ):
        raise ValueError(
            f"`images` must be numbers of shape (rows, height, width[, channels]), with at least "
            f"{_CELLS} pixels a side. Received: {images.dtype} of shape {images.shape}."
        )
    down, across = (_bands(side) for side in images.shape[1:3])
    patches = (down[:, None, :, None] & across[:, None]).reshape(-1, *images.shape[1:3])
    covers = np.concatenate([np.zeros_like(patches[:1]), patches])  # The first covers nothing.
    covers = covers.reshape(*covers.shape, *[1] * (images.ndim - 3))
    maps = np.zeros(images.shape[:3], "float32")
    for image, heat in zip(images, maps, strict=True):
        fill = image.mean(axis=(0, 1)).astype(image.dtype)
        batches = np.array_split(covers, 1 + len(covers) * image.size // _BATCH_VALUES)
        outputs = [call_model(model, np.where(each, fill, image), target) for each in batches]
        losses = _losses(np.concatenate(outputs), len(covers))
        heat[:] = down.T @ losses.reshape(len(down), -1) @ across
        heat /= heat.max() or 1
    return maps


def _model_file(path: Path) -> Path:
    return existing_path(path / "model.keras", "`model`") if path.is_dir() else path


def _bands(side: int) -> np.ndarray:
    """`(bands, pixels)`. The outer two hang over the edges, so that every pixel lies in two."""
    cell, bands = np.arange(side) * _CELLS // side, np.arange(_CELLS + 1)[:, None]
    return (cell == bands) | (cell == bands - 1)


def _losses(outputs: np.ndarray, count: int) -> np.ndarray:
    """What each row after the first has lost of the first one's prediction."""
    if outputs.ndim > 2 or len(outputs) != count or outputs.dtype.kind not in "biuf":
        raise ValueError(
            "`model` must give a number, or a score for each class, for each image. Received: "
            f"{outputs.dtype} of shape {outputs.shape} for {count} images."
        )
    scores = outputs.reshape(count, -1).astype("float64")
    are_chances = scores.min() >= 0 and scores.max() <= 1
    if scores.shape[1] == 1:
        if not are_chances:
            return np.abs(scores[1:, 0] - scores[0, 0])
        scores = np.column_stack([1 - scores, scores])
    logits = np.log(scores + _TINY) if are_chances else scores
    best = logits[0].argmax()
    odds = logits[:, best] - special.logsumexp(np.delete(logits, best, axis=1), axis=1)
    return (odds[0] - odds[1:]).clip(0)
