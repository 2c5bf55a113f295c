"""Settings for every test, doctests included."""

import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ["NO_GCE_CHECK"] = "true"

import matplotlib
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
