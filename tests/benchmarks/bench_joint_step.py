"""The CPU time of a joint step over that of a Base step, with the paper's MLP and batch 100.

The two take turns, and each ratio compares times from the same turn.
"""

import time

import keras
import numpy as np
from bench_training import SHAPE, TURNS, batch, cached

from cmikeras._inputs.mlp import mlp
from cmikeras.models import SubspaceModel

STEPS = 100


def timer(balance):
    x, labels = batch()
    model = SubspaceModel(mlp(SHAPE), dict.fromkeys(labels, 2), penalty=None, balance=balance)
    model.compile()
    data, stamps = cached((x, labels)), []

    def stamp(epoch, logs):
        stamps.append(time.process_time())

    def seconds_a_step():
        """Of the second epoch, so that the set-up of `fit` is left out."""
        clock = keras.callbacks.LambdaCallback(on_epoch_begin=stamp, on_epoch_end=stamp)
        model.fit(data(), steps_per_epoch=STEPS, epochs=2, callbacks=[clock], verbose=0)
        return (stamps[-1] - stamps[-2]) / STEPS

    return seconds_a_step


if __name__ == "__main__":
    rivals = timer(None), timer("joint")
    base, joint = np.transpose([[rival() for rival in rivals] for _ in range(TURNS)])
    low, median, high = np.percentile(joint / base, [25, 50, 75])
    print(
        f"Base {1000 * np.median(base):.2f} ms, joint {1000 * np.median(joint):.2f} ms. "
        f"Ratio {median:.3f}, with quartiles {low:.3f} and {high:.3f}."
    )
