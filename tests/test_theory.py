import numpy as np
import pytest

from cmikeras import theory


@pytest.mark.parametrize(
    ("objective", "row", "explained"),
    [
        ("base", [0.807, 0.140], [0.919, 0.876]),
        ("mi", [1.066, -0.460], [0.698, 0.650]),
        ("cmi", [0.909, 0.0], [0.909, 0.909]),
    ],
)
def test_table_1(objective, row, explained):
    solution = theory.linear_solution(objective, correlation=0.8, noise_variance=0.1)
    assert solution.matrix.round(3).tolist() == [row, row[::-1]]
    assert [round(solution.variance_explained(at), 3) for at in (0.8, 0.0)] == explained


@pytest.mark.parametrize("correlation", [-0.7, 0.3, 0.95])
def test_each_constraint_holds_and_no_rotation_does_better(correlation):
    def solve(objective, **options):
        return theory.linear_solution(
            objective, correlation=correlation, noise_variance=0.5, **options
        )

    assert solve("mi").mutual_information(correlation) == pytest.approx(0, abs=1e-9)
    assert solve("cmi").mutual_information(correlation, given_source=True) == pytest.approx(0)
    assert solve("base").mutual_information(correlation, given_source=True) > 1e-3
    others = [
        solve("mi", angle=a).variance_explained(correlation) for a in np.linspace(0.05, 3, 20)
    ]
    assert max(others) < solve("mi").variance_explained(correlation)


def test_variance_explained_matches_a_simulation():
    random = np.random.default_rng(0)
    sources = random.multivariate_normal([0, 0], [[1, -0.5], [-0.5, 1]], 200_000)
    solution = theory.linear_solution("base", correlation=0.8, noise_variance=1.0)
    errors = (sources + random.normal(size=sources.shape)) @ solution.matrix.T - sources
    assert solution.variance_explained(-0.5) == pytest.approx(1 - np.mean(errors**2), abs=0.01)


def test_independent_codes_lose_information_only_if_the_sources_are_correlated():
    best = {
        c: theory.information_frontier(c).query("shared < 1e-9")["kept"].max() for c in (0, 0.8)
    }
    assert best[0] == pytest.approx(1)
    assert best[0.8] < 0.5


@pytest.mark.parametrize("options", [{"correlation": 1.2}, {"noise_variance": -1}, {"angle": 1.0}])
def test_bad_settings_are_refused(options):
    with pytest.raises(ValueError, match="Received"):
        theory.linear_solution("base", **options)
