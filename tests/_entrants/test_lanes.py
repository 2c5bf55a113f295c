import functools
import threading
import warnings

import keras
import pytest

from cmikeras._entrants.lanes import recorded_advice, side_by_side, waiting


def test_jobs_wait_together_and_keep_their_own_advice():
    both, found = threading.Barrier(2, timeout=60), {}

    def job(name):
        with recorded_advice() as found[name]:
            for step in range(3):
                warnings.warn(f"{name}{step}", stacklevel=1)
                with waiting():
                    both.wait()

    filters = list(warnings.filters)
    side_by_side([functools.partial(job, name) for name in "ab"], 2)
    assert found == {"a": ["a0", "a1", "a2"], "b": ["b0", "b1", "b2"]}
    assert warnings.filters == filters


def test_an_error_stops_the_other_jobs():
    def endless():
        while True:
            with waiting():
                threading.Event().wait(0.001)

    def failing():
        raise OSError("the disk is full")

    with pytest.raises(OSError, match="the disk is full"):
        side_by_side([endless, failing, endless], 2)


def test_jobs_have_the_callers_precision():
    seen = []
    keras.config.set_dtype_policy("mixed_bfloat16")
    try:
        side_by_side([lambda: seen.append(keras.layers.Dense(1).compute_dtype)] * 2, 2)
    finally:
        keras.config.set_dtype_policy("float32")
    assert seen == ["bfloat16"] * 2
