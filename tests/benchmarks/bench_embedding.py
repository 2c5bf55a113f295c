"""What an image costs to embed, beside the bare keras-hub model with and without XLA.

python tests/benchmarks/bench_embedding.py [ENCODER ...]

Ours includes scaling, pooling, hashing and writing to the cache. The three take turns on new
pixels, and the first turn, which traces and compiles, is not counted. Times are the processor's.
"""

import functools
import os
import sys
import tempfile
import time

import keras_hub
import numpy as np

from cmikeras._encoders.pretrained import Pretrained

ENCODERS = ("hf://timm/resnet18.a1_in1k", "hf://facebook/dinov2-small")
IMAGES_A_TURN = {64: 64, 224: 16}
TURNS = 3


def bare(folder, size, policy, xla):
    load = keras_hub.models.Backbone.from_preset
    model = load(str(folder), image_shape=(size, size, 3), dtype=policy)
    model.compile(jit_compile=xla)
    name = next(iter(model.input)) if isinstance(model.input, dict) else None
    return lambda x: model.predict_on_batch({name: x.astype("f")} if name else x.astype("f"))


def milliseconds(passes, size):
    random, count = np.random.default_rng(0), IMAGES_A_TURN[size]
    seconds = dict.fromkeys(passes, 0.0)
    for turn in range(1 + TURNS):
        x = random.integers(256, size=(count, size, size, 3), dtype="uint8")
        for name, run in passes.items():
            start = time.process_time()
            run(x)
            seconds[name] += time.process_time() - start if turn else 0
    return [1000 * total / (TURNS * count) for total in seconds.values()]


def main(encoders):
    print("| Model | Pixels | Ours, ms | Bare | Bare with XLA | Ours over the quicker |")
    for encoder in encoders:
        found = Pretrained.find(encoder)
        for size in IMAGES_A_TURN:
            frozen = found.for_images((size, size))
            backbone = max(frozen.model.layers, key=lambda layer: layer.count_params())
            passes = {"ours": functools.partial(frozen.embed_array, progress=False)}
            for xla in (False, True):
                passes[xla] = bare(found.folder, size, backbone.dtype_policy.name, xla)
            ours, plain, compiled = milliseconds(passes, size)
            times = f"{ours:.1f} | {plain:.1f} | {compiled:.1f}"
            print(
                f"| {encoder} | {size} | {times} | {ours / min(plain, compiled):.2f} |", flush=True
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["CMIKERAS_CACHE"] = cache
        main(sys.argv[1:] or ENCODERS)
