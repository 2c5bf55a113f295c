import numpy as np
import pytest

from cmikeras.datasets import colored_mnist, load_mnist


def test_each_digit_is_drawn_in_the_channel_of_its_label():
    images, labels = colored_mnist("validation", seed=0)
    gray, digits = load_mnist("validation")
    expected = gray[..., None] / 255 * np.eye(3)[labels["color"]][:, None, None]
    np.testing.assert_allclose(images, expected, atol=1e-6)
    np.testing.assert_array_equal(labels["digit"], digits)


@pytest.mark.parametrize("correlation", [0.0, 0.9, 1.0])
def test_the_rest_take_a_random_colour(correlation):
    labels = colored_mnist("train", correlation=correlation, seed=0)[1]
    offsets = np.bincount((labels["color"] - labels["digit"]) % 3, minlength=3) / 3500
    np.testing.assert_allclose(
        offsets, (1 - correlation) / 3 + correlation * np.eye(3)[0], atol=0.025
    )


def test_the_seed_fixes_the_colours_and_splits_draw_their_own():
    def colors(split, seed):
        return colored_mnist(split, seed=seed)[1]["color"][:500]

    np.testing.assert_array_equal(colors("test", 1), colors("test", 1))
    assert np.mean(colors("test", 1) == colors("test", 2)) < 0.45
    assert np.mean(colors("test", 1) == colors("validation", 1)) < 0.45


def test_a_negative_correlation_is_refused():
    with pytest.raises(ValueError, match="between 0 and 1"):
        colored_mnist("test", correlation=-0.5)
