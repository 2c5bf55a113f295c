"""Read a `celeb_a` that TensorFlow Datasets has already prepared."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from cmikeras.datasets._celeba_cache import Record, Source
from cmikeras.datasets._celeba_labels import SPLITS


def find_prepared(root: Path) -> Path | None:
    """Return the newest prepared version at, or up to two folders under, `root`."""
    patterns = ("dataset_info.json", "[0-9]*/dataset_info.json", "celeb_a/*/dataset_info.json")
    versions = [
        path.parent
        for pattern in patterns
        for path in root.glob(pattern)
        if "incomplete" not in path.parent.name and any(path.parent.glob("celeb_a-*"))
    ]
    return max(versions, default=None)


def open_prepared(folder: Path) -> Source:
    """Open a version folder. Nothing is downloaded."""
    import tensorflow as tf
    import tensorflow_datasets as tfds

    builder = tfds.builder_from_directory(folder)
    attributes = sorted(builder.info.features["attributes"].keys())
    splits = builder.info.splits
    counts = [splits[split].num_examples if split in splits else 0 for split in SPLITS]

    def examples(split: str) -> Iterable[Any]:
        decoders = {"image": tfds.decode.SkipDecoding()}
        if builder.info.file_format == tfds.core.FileFormat.ARRAY_RECORD:
            return iter(builder.as_data_source(split, decoders=decoders))
        in_order = tfds.ReadConfig(interleave_cycle_length=1, try_autocache=False)
        dataset = builder.as_dataset(split, decoders=decoders, read_config=in_order)
        return iter(dataset.as_numpy_iterator())

    def records() -> Iterator[Record]:
        for index, split in enumerate(SPLITS):
            if not counts[index]:
                continue
            rows = _stored_order(split, sum(counts[:index]), counts[index])
            try:
                for number, (row, example) in enumerate(zip(rows, examples(split), strict=True)):
                    labels = np.array([example["attributes"][a] for a in attributes], np.int8)
                    origin = f"{folder}, record {number} of {split}"
                    yield Record(row, origin, example["image"], labels)
            except (tf.errors.OpError, ValueError) as error:
                raise ValueError(
                    f"The {split} files in {folder} are damaged: {error} Prepare `celeb_a` again."
                ) from error

    return Source(attributes, found=counts, listed=counts, unlisted=0, records=records())


def _stored_order(split: str, start: int, count: int) -> list[int]:
    """Return the file-name rank of each stored record.

    TFDS drops the file names, but sorts a split by the MD5 of its name followed by the file's.
    CelebA's splits are consecutive runs of names, so the order can be undone.
    """

    def key(row: int) -> bytes:
        return hashlib.md5(f"{split}{row + 1:06d}.jpg".encode(), usedforsecurity=False).digest()

    return sorted(range(start, start + count), key=key)
