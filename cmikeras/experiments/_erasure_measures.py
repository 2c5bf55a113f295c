"""What a trained autoencoder of coloured MNIST keeps, leaks and swaps."""

import numpy as np
import pandas as pd
from sklearn.neighbors import KNeighborsClassifier

from cmikeras._core.attributes import Labels
from cmikeras.evaluation import probe_table
from cmikeras.models import ObstructedAutoencoder

Split = tuple[np.ndarray, Labels]

MEASURES = ["reconstruction", "digit_after_shift", "plain_digit", "swap_digit", "swap_color"]
_SWAPS = 2000


def measure(
    model: ObstructedAutoencoder, seen: Split, held: Split, test: Split, seed: int
) -> pd.DataFrame:
    """The probes, fitted on `held` and scored on `test`, with `MEASURES` repeated on each row."""
    seen_codes, held_codes, codes = (model.encode(x) for x, _ in (seen, held, test))
    sides = held_codes, held[1], codes, test[1]
    linear = probe_table(*sides, probes=["linear"])
    nonlinear = probe_table(*sides, probes=["nonlinear"], within=False, seed=seed)
    joined = [{"both": np.hstack(list(each.values()))} for each in (held_codes, codes)]
    both = probe_table(joined[0], held[1], joined[1], test[1], probes=["linear"], within=False)
    # This probe has seen only the training correlation.
    shifted = probe_table(seen_codes, seen[1], codes, test[1], probes=["linear"], within=False)
    plain = model.decode(codes)
    return pd.concat([linear, nonlinear, both]).assign(
        reconstruction=np.mean(np.square(plain - test[0]), dtype="float64"),
        digit_after_shift=shifted.score[0],
        **_swaps(model, codes, plain, test[1], seen, seed),
    )


def _swaps(
    model: ObstructedAutoencoder,
    codes: dict[str, np.ndarray],
    plain: np.ndarray,
    labels: Labels,
    seen: Split,
    seed: int,
) -> dict[str, float]:
    """Give each digit the colour half of an image of another colour, and read the result."""
    donors = np.random.default_rng(seed).permutation(len(plain))
    rows = np.flatnonzero(labels["color"][donors] != labels["color"])[:_SWAPS]
    donors = donors[rows]
    swapped = model.decode({"digit": codes["digit"][rows], "color": codes["color"][donors]})
    reader = KNeighborsClassifier(3).fit(_grey(seen[0]), seen[1]["digit"])
    return {
        "plain_digit": reader.score(_grey(plain[rows]), labels["digit"][rows]),
        "swap_digit": reader.score(_grey(swapped), labels["digit"][rows]),
        "swap_color": np.mean(swapped.sum(axis=(1, 2)).argmax(1) == labels["color"][donors]),
    }


def _grey(images: np.ndarray) -> np.ndarray:
    return images.max(axis=3).reshape(len(images), -1)
