import pandas as pd
import pytest

from cmikeras.experiments import Profile, _erasure, _erasure_linear, _erasure_networks, stored


@pytest.mark.parametrize("make", [_erasure_networks.convolutional, _erasure_networks.dense])
def test_the_networks_fit_together(make):
    encoder, decoder = make(6)
    assert encoder.output_shape == decoder.input_shape == (None, 6)
    assert decoder.output_shape == encoder.input_shape == (None, 28, 28, 3)


def test_halves_of_one_dimension_leave_nothing():
    settings = {**_erasure._CONFIGURATIONS["paper"], "network": "dense", "epochs": 1}
    point = {"configuration": "paper", "n": 1, "correlation": 0.0, "seed": 0}
    rows = _erasure.trial(**point, settings={**settings, "batch_size": 500}, source=None)
    tables = _erasure.summarise(pd.DataFrame(rows).assign(**point))
    assert (tables["erasure_probes"].score == tables["erasure_probes"].chance).all()
    beside = tables["erasure_paper"].set_index(["n", "by"]).digit_from_both
    assert (beside[1, "measured"], beside[1, "published"]) == (0.1, 0.55)


def test_given_reaches_the_ideal_worst_group():
    worst = _erasure_linear.correlated_task().set_index("method").worst_group
    for eraser in "LEACE", "RLACE":
        assert worst[f"{eraser} with given"] > worst["ideal"] - 0.02
        assert worst[eraser] < worst["ideal"] - 0.25


def test_the_stored_runs_are_the_planned_ones(request):
    profile = Profile(results=request.config.rootpath / "notebooks" / "results")
    runs = stored("erasure_runs", profile=profile)
    assert set(runs[_erasure._RUN].itertuples(index=False, name=None)) == set(_erasure._FULL)
    assert runs.attrs["settings"] == str(_erasure._CONFIGURATIONS)
