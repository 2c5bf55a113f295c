"""MNIST from a folder of IDX files."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np

FILES = {
    "train": ("train-images-idx3-ubyte", "train-labels-idx1-ubyte"),
    "test": ("t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte"),
}
HOW_TO_SUPPLY = (
    f"Put the files {', '.join(name for pair in FILES.values() for name in pair)} (gzipped or "
    "not) in one folder, and give that folder as `source`, or in CMIKERAS_MNIST for the notebooks."
)


def _find(folder: Path, name: str) -> Path:
    """Unpackers rename "-idx" to ".idx" or add a folder, and torchvision keeps MNIST/raw."""
    for place in (folder, folder / name, folder / "raw", folder / "MNIST" / "raw"):
        for spelling in (name, name.replace("-idx", ".idx")):
            for path in (place / spelling, place / f"{spelling}.gz"):
                if path.is_file():
                    return path
    raise FileNotFoundError(f"{folder} holds no {name}. {HOW_TO_SUPPLY}")


def _read(path: Path, dimensions: int) -> np.ndarray:
    content = path.read_bytes()
    if content[:2] == b"\x1f\x8b":
        try:
            content = gzip.decompress(content)
        except (EOFError, OSError, zlib.error) as error:
            raise ValueError(f"{path} is truncated or damaged ({error}). Fetch it again.") from None
    header = 4 + 4 * dimensions
    if len(content) < header or content[:4] != bytes([0, 0, 8, dimensions]):
        raise ValueError(
            f"{path} must be an IDX file of bytes with {dimensions} dimensions. Received: a "
            f"truncated or other file, which starts with {content[:16]!r}. Fetch it again."
        )
    shape = struct.unpack(f">{dimensions}I", content[4:header])
    if len(content) - header != math.prod(shape):
        raise ValueError(
            f"{path} is truncated or damaged: its header promises {math.prod(shape)} bytes, and "
            f"{len(content) - header} follow. Fetch it again."
        )
    return np.frombuffer(content, "uint8", offset=header).reshape(shape)


def read_folder(folder: Path, part: str) -> tuple[np.ndarray, np.ndarray]:
    """The images and digits of the official "train" or "test" part."""
    image_file, label_file = (_find(folder, name) for name in FILES[part])
    images, digits = _read(image_file, 3), _read(label_file, 1)
    if len(images) != len(digits):
        raise ValueError(
            f"{image_file} and {label_file} must have the same length. "
            f"Received: {len(images)} images and {len(digits)} labels."
        )
    return images, digits
