import keras
import numpy as np
import pandas as pd
import pytest

from cmikeras.datasets import colored_mnist
from cmikeras.experiments import _erasure, stored
from cmikeras.experiments._erasure import CONFIGURATIONS, FULL, RUN, measure
from cmikeras.experiments._erasure_readings import OneEpochGame


@pytest.mark.parametrize("make", [_erasure.convolutional, _erasure.shared_shape])
def test_the_networks_fit_together(make):
    encoder, decoder = make(6)
    assert encoder.output_shape == decoder.input_shape == (None, 6)
    assert decoder.output_shape == encoder.input_shape == (None, 28, 28, 3)


def test_the_shared_shape_encoder_gives_no_dimension_a_role():
    keras.utils.set_random_seed(0)
    encoder = _erasure.shared_shape(6)[0]
    x = colored_mnist("validation", correlation=1.0, seed=0)[0][[0, 3]]  # Both are red.
    red, green = (keras.ops.convert_to_numpy(encoder(np.roll(x, by, axis=3))) for by in (0, 1))
    assert np.abs(red[0] - red[1]).min() > 1e-4 and np.abs(red - green).min() > 1e-4


def test_a_hue_puts_the_colours_on_a_line_where_a_tint_spans_a_plane():
    red = colored_mnist("validation", correlation=1.0, seed=0)[0][0]
    colours = np.stack([np.roll(red, by, axis=2) for by in range(3)])
    for hue, rank in (True, 1), (False, 2):
        keras.utils.set_random_seed(0)
        codes = keras.ops.convert_to_numpy(_erasure.shared_shape(4, hue=hue)[0](colours))
        assert np.linalg.matrix_rank(codes - codes.mean(axis=0), tol=1e-4) == rank


class Oracle:
    """Its digit half is the grey picture and its colour half the tint, or the other way round."""

    def __init__(self, names):
        self.names, self.pictures = names, {}

    def encode(self, x):
        grey = x.max(axis=3)
        shape = grey.reshape(-1, 7, 4, 7, 4).mean(axis=(2, 4)).reshape(len(x), -1)
        self.pictures |= {key.tobytes(): each for key, each in zip(shape, grey, strict=True)}
        codes = dict(zip(self.names, (shape, np.sign(x.max(axis=(1, 2)))), strict=True))
        return {name: codes[name] for name in ("digit", "color")}

    def decode(self, codes):
        shape, tint = (codes[name] for name in self.names)
        grey = np.stack([self.pictures[key.tobytes()] for key in shape])
        return grey[..., None] * tint[:, None, None]


def test_swaps_tell_a_clean_split_from_a_crossed_one():
    held, test = (colored_mnist(split, seed=0) for split in ("validation", "test"))
    clean = measure(Oracle(["digit", "color"]), held, held, test, 0).iloc[0]
    crossed = measure(Oracle(["color", "digit"]), held, held, test, 0).iloc[0]
    assert clean.reconstruction == crossed.reconstruction == 0
    assert clean.swap_digit == clean.plain_digit > 0.75 and clean.swap_color == 1
    assert crossed.swap_digit < 0.2 and crossed.swap_color == 0


def test_a_trial_is_set_beside_the_published_row():
    settings = CONFIGURATIONS["paper"] | {"epochs": 1, "steps_per_epoch": 14}
    point = {"n": 2, "correlation": 0.0, "seed": 0}
    rows = pd.DataFrame(_erasure.trial(settings, **point, source=None))
    tables = _erasure.summarise(rows.assign(configuration="paper", **point))
    beside = tables["erasure_paper"].query("configuration == 'paper'").set_index(["n", "by"])
    measured = rows.query("subspace == 'both' and attribute == 'digit'").score.item()
    assert beside.digit_from_both[2].to_dict() == {"measured": measured, "published": 0.51}


def test_given_reaches_the_ideal_worst_group():
    worst = _erasure.correlated_task().set_index("method").worst_group
    for eraser in "LEACE", "RLACE":
        assert worst[f"{eraser} with given"] > worst["ideal"] - 0.02
        assert worst[eraser] < worst["ideal"] - 0.25


def test_the_stored_runs_are_the_planned_ones():
    runs = stored("erasure_runs")
    assert set(runs[RUN].itertuples(index=False, name=None)) == set(FULL)
    assert runs.attrs["settings"] == str(CONFIGURATIONS)


def test_the_stored_paper_configuration_matches_its_tables_at_n_5():
    runs = stored("erasure_runs").query("configuration == 'paper' and n == 5")
    assert runs.digit_from_both.min() >= 0.8 and runs.digit_from_digit.min() >= 0.6
    assert runs.reconstruction.max() <= 0.008
    beside = stored("erasure_paper").set_index(["configuration", "n", "by"]).sort_index()
    assert beside.loc["paper", 5].diff().abs().max().max() < 0.05
    assert beside.loc["paper", 1].index.tolist() == ["published"]


def test_the_stored_runs_with_a_hue_keep_the_digit_at_n_2():
    runs = stored("erasure_narrow")
    assert list(runs[RUN].itertuples(index=False, name=None)) == _erasure.NARROW
    assert runs.attrs["settings"] == str(_erasure.WITH_HUE)
    assert runs.digit_from_digit.min() >= 0.35 and runs.color_from_digit.max() < 0.4


def test_the_stored_convolutions_give_each_colour_its_own_code():
    probes = stored("erasure_probes").query("subspace == attribute == 'digit'")
    score = probes.query("probe == 'linear' and n == 5").pivot_table(
        "score", "configuration", "within"
    )
    gain = score["color"] - score["overall"]
    assert gain["paper_convolutional"] > 0.15 and gain["paper"] < 0.05


def test_the_stored_stronger_configuration_is_clean():
    runs = stored("erasure_runs").query("configuration == 'strong'")
    assert runs.digit_from_digit.min() >= 0.95 and runs.color_from_color.min() >= 0.99
    assert runs.color_from_digit.max() <= 0.35 and runs.digit_from_color.max() <= 0.12
    assert runs.query("correlation == 0").reconstruction.max() <= 0.0065
    assert runs.digit_from_color_nonlinear.max() < 0.2 and runs.digit_after_shift.min() >= 0.9
    assert (runs.swap_digit / runs.plain_digit).min() >= 0.95 and runs.swap_color.min() >= 0.99


def test_the_stored_ablation_shows_what_heads_and_projection_add():
    runs = stored("erasure_runs").query("correlation == 0.9").set_index("configuration")
    worse = runs - runs.loc["strong"]
    assert worse.digit_from_digit["no_heads"] < -0.1
    for name in "no_projection", "no_projection_narrow":
        assert worse.color_from_digit[name] > 0.03 and worse.swap_color[name] < -0.01
        assert worse.color_from_digit_nonlinear[name] > 0.09


def test_the_unfinished_game_goes_on_from_where_it_stopped():
    random = np.random.default_rng(0)
    color = random.integers(2, size=2000)
    x = random.normal(size=(2000, 3)) + np.outer(2 * color - 1, [2, 0, 0])
    eraser, kept = OneEpochGame(), []
    for _ in range(12):
        eraser.adapt(x, {"color": color})
        kept.append(eraser.matrix[0, 0])
    assert kept[0] != kept[1] and kept[-1] < 0.05
