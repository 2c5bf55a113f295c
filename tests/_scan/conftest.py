import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import cmikeras


@pytest.fixture
def scan(tmp_path):
    def run(*data, **options):
        return cmikeras.scan(*data, out=tmp_path / "scan", progress=False, **options)

    return run


@pytest.fixture
def loans():
    """`score` leans on `branch`. `unseen` goes with the target too, and `coin` does not."""
    random, rows = np.random.default_rng(0), 1500
    y = random.random(rows) < 0.3
    north, unseen = random.random((2, rows)) < np.where(y, 0.85, 0.15)
    debt, coin = y + random.normal(0, 2, rows), random.integers(2, size=rows)
    columns = {
        "default": np.where(y, "yes", "no"),
        "branch": np.where(north, "North", "South"),
        "debt": debt,
        "unseen": unseen,
        "coin": coin,
        "score": expit(0.3 * debt + 3 * north + 0.3 * coin - 2.5),
    }
    return pd.DataFrame(columns)


@pytest.fixture
def reviews():
    """Most good reviews are signed, and few bad ones."""
    random, rows = np.random.default_rng(0), 600
    good = random.random(rows) < 0.5
    filler = random.choice(["food", "was", "the", "table", "and", "we", "ate", "late"], (rows, 6))
    signed = random.random(rows) < np.where(good, 0.7, 0.1)
    texts = [
        " ".join(words) + " <b>Zoë Smith</b>" * int(sign)
        for words, sign in zip(filler, signed, strict=True)
    ]
    return pd.DataFrame({"text": texts, "good": good})
