"""Settings for every test, doctests included."""

import functools
import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ["NO_GCE_CHECK"] = "true"

import matplotlib
import numpy as np
import pandas as pd
import pytest
from hypothesis import settings

matplotlib.use("Agg")  # Not through MPLBACKEND, which would reach the notebooks' kernels.

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _away_from_the_users_data(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("CMIKERAS_PROFILE", "CMIKERAS_MNIST", "CMIKERAS_CELEBA"):
            patch.delenv(name, raising=False)
        patch.setenv("CMIKERAS_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True, scope="session")
def _examples(doctest_namespace, tmp_path_factory):
    """What the docstrings' examples take as given: a table, and the folder of a comparison."""

    def example_fruit():
        random = np.random.default_rng(0)
        ripe = random.integers(2, size=2000)
        red = np.where(random.random(2000) < 0.8, ripe, 1 - ripe)
        columns = {
            "hue": random.normal(2 * red - 1),
            "grams": random.normal(4700 + 600 * ripe, 200),
        }
        labels = {"colour": np.where(red, "red", "green"), "ripe": np.where(ripe, "yes", "no")}
        return pd.DataFrame(columns | labels)

    @functools.cache
    def example_run():
        import cmikeras

        out = tmp_path_factory.mktemp("example")
        quick = {"methods": "joint", "seeds": 1, "steps": 300, "learning_rate": 0.01}
        roles = {"target": "ripe", "nuisance": "colour"}
        cmikeras.compare(example_fruit(), out=out, progress=False, **roles, **quick)
        return out

    doctest_namespace.update(example_fruit=example_fruit, example_run=example_run)
