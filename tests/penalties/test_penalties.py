import keras
import numpy as np
import pytest

from cmikeras import penalties
from cmikeras.models import SubspaceModel

RANDOM = np.random.default_rng(0)
LABELS = {
    "a": RANDOM.integers(-1, 3, 60),
    "b": RANDOM.normal(size=60),
    "c": RANDOM.integers(0, 2, 60),
}
ATTRIBUTES = {"a": 3, "b": "continuous", "c": 2}
X = RANDOM.normal(size=(60, 6)).astype("float32")


def make(penalty):
    encoder = keras.Sequential([keras.Input((6,)), keras.layers.Dense(6)])
    model = SubspaceModel(encoder, ATTRIBUTES, penalty=penalty, subspace_dims=[1, 2, 3], seed=0)
    model.compile(run_eagerly=True)
    return model


def sources(penalty):
    """The row that each entry of each shuffled latent came from."""
    labels = {n: c.astype("float32" if n == "b" else "int32") for n, c in LABELS.items()}
    latent = np.tile(np.arange(60, dtype="float32")[:, None], 6)
    shuffled, _, known = make(penalty).penalty._shuffle(latent, labels, 0)
    return shuffled.numpy().astype(int), known.numpy()


def test_cmi_keeps_one_subspace_and_moves_the_rest_together_within_its_label():
    (a, c, b), known = sources(penalties.CMI())
    rows = np.arange(60)
    for found, own in ((a, [0]), (b, [1, 2]), (c, [3, 4, 5])):
        others = np.delete(found, own, axis=1)
        assert (found[:, own] == rows[:, None]).all()
        assert (others == others[:, :1]).all()
        assert (others[:, 0] != rows).mean() > 0.5
    assert (LABELS["a"][a[:, 1]] == LABELS["a"]).all()
    assert (LABELS["c"][c[:, 0]] == LABELS["c"]).all()
    rank = LABELS["b"].argsort().argsort()
    assert (abs(rank[b[:, 0]] - rank) == 1).all()
    assert (known[0] == (LABELS["a"] >= 0)).all()


def test_mi_moves_each_subspace_by_itself():
    (found,), _ = sources(penalties.MI())
    assert (np.sort(found, axis=0) == np.arange(60)[:, None]).all()
    assert len({tuple(column) for column in found.T}) == 3


@pytest.mark.parametrize("kind", [penalties.MI, penalties.CMI])
def test_a_custom_packed_adversary_trains_and_reloads(kind, tmp_path):
    adversary = keras.Sequential([keras.layers.Dense(4, "tanh"), keras.layers.Dense(1)])
    model = make(kind(adversary=adversary, pack=7))
    before = model.penalty.trainable_weights[0].numpy()
    assert len(before) == 7 * (6 if kind is penalties.MI else 9)
    model.fit(X, LABELS, verbose=0)
    model.save(tmp_path / "model.keras")
    after = keras.saving.load_model(tmp_path / "model.keras").penalty.trainable_weights[0].numpy()
    assert np.array_equal(after, model.penalty.trainable_weights[0].numpy())
    assert not np.array_equal(after, before)


def test_an_adversary_of_the_wrong_shape_and_a_shared_penalty_are_refused():
    with pytest.raises(ValueError, match="one logit"):
        make(penalties.CMI(adversary=keras.Sequential([keras.layers.Dense(2)])))
    with pytest.raises(ValueError, match="accept 9 features"):
        make(penalties.CMI(adversary=keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])))
    with pytest.raises(ValueError, match="another model"):
        make(make("cmi").penalty)


def test_the_warm_up_waits_for_the_loss_to_settle():
    penalty = make("cmi").penalty
    falling = [penalty._strength(np.float32(1 - t / 300), t, True) for t in range(150)]
    assert float(max(falling)) == 0
    flat = [float(penalty._strength(np.float32(0.5), t, True)) for t in range(150, 500)]
    assert 0 < flat[-2] < flat[-1] < 1
