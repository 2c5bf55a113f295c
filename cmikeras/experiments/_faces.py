"""The faces of the CelebA and weak-supervision experiments."""

import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cmikeras._core.attributes import Labels
from cmikeras._core.files import cache_dir
from cmikeras._core.runs import fingerprint
from cmikeras.datasets import load_celeba, subsample, write_drawn_faces
from cmikeras.experiments._profile import Profile

ATTRIBUTES = {"Male": 2, "Smiling": 2}
_DRAWN = 5000

Split = tuple[np.ndarray, Labels]


@dataclass(frozen=True)
class Faces:
    """The three splits, and words that say which faces they are."""

    train: Split
    validation: Split
    test: Split
    description: str

    def digest(self) -> str:
        """Changes with any pixel or label, so that no run is resumed on other data."""
        splits = (self.train, self.validation, self.test)
        return fingerprint(*(array for x, labels in splits for array in (x, *labels.values())))


def load_faces(profile: Profile, size: int) -> Faces:
    """Real CelebA in the full profile, and drawings in the quick one."""
    if profile.full and profile.celeba is None:
        raise ValueError(
            "The full profile needs CelebA, but CMIKERAS_CELEBA is not set. "
            "Set it to the folder or zip archive that holds your copy."
        )
    root = str(profile.celeba) if profile.full else _drawn_faces()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "CelebA: found")  # The description has the counts.
        train, validation, test = (
            load_celeba(root, split, attributes=list(ATTRIBUTES), size=size)
            for split in ("train", "validation", "test")
        )
    description = (
        f"{'real CelebA' if profile.full else 'drawn faces, not CelebA'}: {len(train[0]):,} "
        f"training, {len(validation[0]):,} validation and {len(test[0]):,} test images"
    )
    return Faces(train, validation, test, description)


def select(split: Split, rows: np.ndarray) -> Split:
    x, labels = split
    return np.asarray(x[rows]), {name: column[rows] for name, column in labels.items()}


def at_correlation(split: Split, correlation: float, seed: int) -> Split:
    return select(split, subsample(split[1], correlation, seed=seed))


def _drawn_faces() -> Path:
    root = cache_dir() / f"drawn-faces-{_DRAWN}"
    if not root.exists():
        root.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=root.parent) as scratch:
            write_drawn_faces(Path(scratch, "faces"), count=_DRAWN)
            if not root.exists():  # Another process may have drawn them meanwhile.
                Path(scratch, "faces").rename(root)
    return root
