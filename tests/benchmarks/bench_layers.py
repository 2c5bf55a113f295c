"""What `LogitAdjustment` and `CMIPenalty(nuisances=)` add to a stock model's training step.

The networks are those of layers_accuracy.py, on drawn pictures of 28 pixels a side. The rivals take
turns, and each ratio is the median over the turns, of CPU times from the same turn.
"""

import argparse
import time

import numpy as np
import pandas as pd
import tensorflow as tf
from layers_accuracy import BATCH, compiled, trunk
from shortcut_tasks import Rows

TURNS, STEPS = 21, 20
RANDOM = np.random.default_rng(0)
PICTURES = RANDOM.random((BATCH, 28, 28, 3), "float32")
CLASSES = np.arange(BATCH, dtype="int32") % 10
NUMBERS = RANDOM.normal(size=(2, BATCH)).astype("float32")
ROWS = {
    "adjustment": Rows(PICTURES, CLASSES, RANDOM.permutation(CLASSES)),
    "penalty": Rows(PICTURES, *NUMBERS),
}


def timer(network, rows, way, xla):
    body = trunk(network, rows.x.shape[1:])
    model = compiled(body, rows, way, jit_compile=xla, steps_per_execution=STEPS)[0]
    data = tf.data.Dataset.from_tensors(((rows.x, {"y": rows.y, "a": rows.a}), rows.y)).repeat()
    model.fit(data, steps_per_epoch=STEPS, shuffle=False, verbose=0)
    batches = iter(data)

    def milliseconds_a_step():
        start = time.process_time()
        float(model.train_function(batches)["loss"])
        return 1000 * (time.process_time() - start) / STEPS

    return milliseconds_a_step


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", nargs="+", default=["mlp"], choices=["mlp", "convnet"])
    for network in parser.parse_args().networks:
        for xla in False, True:
            for way, rows in ROWS.items():
                rivals = [timer(network, rows, each, xla) for each in ("base", way)]
                turns = pd.DataFrame([[rival() for rival in rivals] for _ in range(TURNS + 1)])[1:]
                low, ratio, high = (turns[1] / turns[0]).quantile([0.25, 0.5, 0.75])
                print(
                    f"{network}, {'XLA' if xla else 'no XLA'}, {way}: {ratio:.2f} times the stock "
                    f"{turns[0].median():.2f} ms (quartiles {low:.2f} and {high:.2f})"
                )


if __name__ == "__main__":
    main()
