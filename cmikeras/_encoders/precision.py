"""The precision that a pretrained model computes in."""

import os
from pathlib import Path

import keras

from cmikeras._core.checks import check_choice

_VARIABLE = "CMIKERAS_PRECISION"
_POLICIES = {"float32": "float32", "bfloat16": "mixed_bfloat16", "float16": "mixed_float16"}
_PROCESSOR = Path("/proc/cpuinfo")
# ResNet-18 gave NaN in it. A text model's export would compile anew for each length of text.
_QUICKER_IN_BFLOAT16 = ("dinov2", "dinov2_with_registers")


def embedding_policy(model_type: str) -> str:
    """The environment variable's, else a Keras policy that the user set, else the quickest."""
    chosen = os.environ.get(_VARIABLE)
    if chosen:
        check_choice(_VARIABLE, chosen, _POLICIES)
        return _POLICIES[chosen]
    policy = keras.config.dtype_policy().name
    if policy == "float32" and model_type in _QUICKER_IN_BFLOAT16 and _runs_on_amx():
        return _POLICIES["bfloat16"]
    return policy


def _runs_on_amx() -> bool:
    """Whether TensorFlow computes on a processor with matrix instructions for bfloat16."""
    if keras.config.backend() != "tensorflow" or not _PROCESSOR.exists():
        return False
    import tensorflow as tf

    return "amx_bf16" in _PROCESSOR.read_text() and not tf.config.get_visible_devices("GPU")
