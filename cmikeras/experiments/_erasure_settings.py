"""The autoencoder's configurations and runs, and the figures that Anand and Xu published."""

from itertools import product

import pandas as pd

from cmikeras._core.types import Config

ATTRIBUTES = {"digit": 10, "color": 3}

# Each run trains on after its last adaptation, so that the decoder learns the last projection.
_PAPER: Config = {
    "network": "shared_shape",
    "epochs": 24,
    "steps_per_epoch": 100,  # Half of MNIST. Each adaptation moves more of the digit to its half.
    "rate": 1e-2,
    "decay_epochs": 24,
    "rank": 1,
    "model": {"erase_until": 18},
}


def _strong(rank: int | None = 2, **changes: object) -> Config:
    model = {
        "erase_every": 4,
        "conditional": True,
        "subspace_dims": [11, 3],  # Rank 2 leaves 9 and 1, the ten dimensions of n = 5.
        "head_weight": 5e-3,
        "penalty_weight": 0.1,
        "balance": "weights",
    }
    schedule = {"epochs": 11, "rate": 5e-3, "decay_epochs": 12}
    return {"network": "shared_shape", **schedule, "rank": rank, "model": model | changes}


_ABLATIONS = {
    "no_heads": _strong(head_weight=0.0, balance=None),
    "no_penalty": _strong(penalty_weight=0.0),
    "no_projection": _strong(rank=None),
    "no_projection_narrow": _strong(rank=None, subspace_dims=[9, 1]),
}
CONFIGURATIONS: dict[str, Config] = {
    "vanilla": _PAPER | {"rank": None, "model": {}},
    "paper": _PAPER,
    "paper_convolutional": {
        "network": "convolutional",
        "epochs": 100,
        "rate": 2e-3,
        "decay_epochs": None,
        "rank": 1,
        "model": {"erase_every": 8},
    },
    "strong": _strong(),
    **_ABLATIONS,
}

RUN = ["configuration", "n", "correlation", "seed"]
# There is no run at n = 1: removing one direction of one leaves zero, whatever the training.
FULL = [
    *product(["paper", "strong"], [5], [0.0], range(3)),
    *product(["strong", *_ABLATIONS], [5], [0.9], [0]),
    *product(["paper"], [3, 2], [0.0], [0]),
    ("vanilla", 2, 0.0, 0),
    ("paper_convolutional", 5, 0.0, 0),
]
QUICK = [("strong", 5, 0.0, 0), ("paper", 5, 0.0, 0)]

# Tables 1 to 3 of the paper. "x_from_y" is a linear probe of attribute x on subspace y.
PUBLISHED = pd.DataFrame(
    [
        ("vanilla", 2, 0.009, 0.93, 1.00, None, None, None, None),
        ("paper", 1, 0.03, 0.55, 0.33, 0.12, 0.32, 0.12, 0.32),
        ("paper", 2, 0.02, 0.51, 0.95, 0.42, 0.31, 0.10, 0.66),
        ("paper", 3, 0.009, 0.89, 0.92, 0.42, 0.38, 0.32, 0.94),
        ("paper", 5, 0.006, 0.89, 0.97, 0.74, 0.48, 0.39, 0.99),
    ],
    columns=["configuration", "n", "reconstruction"]
    + [f"{a}_from_{s}" for s in ("both", *ATTRIBUTES) for a in ATTRIBUTES],
)
