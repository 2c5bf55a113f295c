import numpy as np
import pytest

from cmikeras import plots


def test_geometry_marks_the_class_means():
    x, concept = np.arange(12.0).reshape(6, 2), np.array([0, 0, 0, 1, 1, -1])
    ax = plots.erasure_geometry({"Before": x}, concept)[0, 0]
    assert [line.get_xydata().tolist() for line in ax.lines[:2]] == [[[2, 3]], [[7, 8]]]
    with pytest.raises(ValueError, match=r"shape \(6, 2\)"):
        plots.erasure_geometry({"Before": x[:, :1]}, concept)


def test_latent_scatter_turns_a_thin_leak_toward_the_reader():
    label = np.arange(200) % 2
    code = np.random.default_rng(0).normal(size=(200, 5)) * [9, 9, 9, 9, 0.001]
    code[:, 4] += 0.01 * label
    codes = {"leaky": code, "narrow": code[:, :1], "dead": np.zeros((200, 3))}
    points = plots.latent_scatter(codes, {"a": label})[0, 0].collections[0].get_offsets()
    assert abs(np.corrcoef(points[:, 0], label)[0, 1]) > 0.95


def test_swap_grid_takes_one_subspace_from_each_donor():
    class TwoPixels:
        def encode(self, x):
            return {"left": x[:, :, 0], "right": x[:, :, 1]}

        def decode(self, codes):
            return np.stack([codes["left"], codes["right"]], axis=2)

    images, donors = np.split(np.random.default_rng(0).random((5, 1, 2)), [3])
    axes = plots.swap_grid(TwoPixels(), images, donors, "right")
    assert axes.shape == (3, 4)
    expected = [[images[2, 0, 0], donors[0, 0, 1]]]
    np.testing.assert_allclose(axes[1, 3].images[0].get_array(), expected, atol=1e-6)
    with pytest.raises(ValueError, match="`swap` must be one of"):
        plots.swap_grid(TwoPixels(), images, donors, "color")


def test_latent_scatter_spreads_out_a_code_of_one_direction():
    label = np.arange(90) % 3
    ax = plots.latent_scatter({"line": np.outer(label, [1.0, 2.0, -1.0])}, {"a": label})[0, 0]
    points = ax.collections[0].get_offsets()
    assert abs(np.corrcoef(points[:, 0], label)[0, 1]) > 0.999
    assert len(np.unique(points[:, 1])) == 90 and "at random" in ax.get_ylabel()
