"""Logit adjustment with more time, or with a better encoder. One seed each; it needs 7 GB."""

from collections.abc import Iterator

import pandas as pd

from cmikeras._compare.digits import digit_task
from cmikeras._core.types import Config
from cmikeras.experiments._methods import CELEBA_STEPS, Setting, celeba_task, measure_all
from cmikeras.experiments._profile import Profile


def run(profile: Profile) -> dict[str, pd.DataFrame]:
    """Only the full profile has these runs."""
    return {"methods_long": measure_all(profile, _settings(profile))} if profile.full else {}


def _settings(profile: Profile) -> Iterator[Setting]:
    task = celeba_task(str(profile.celeba), 64)
    yield Setting(
        "CelebA 64x64", "all", task, 0.8, CELEBA_STEPS, "convnet-flip", ["logits"], seeds=1
    )
    long: Config = {"batch_size": 400, "learning_rate": 4e-3, "seeds": 1}
    for correlation, method in ((0.9, "logits"), (0.0, "base")):
        task = digit_task((2400, 20, 60), correlation=correlation, source=profile.mnist)
        yield Setting("digit pairs, long", "all", task, correlation, 9000, "mlp", [method], **long)
        del task
