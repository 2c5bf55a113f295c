"""The precision that a pretrained model computes in."""

import os

import keras

from cmikeras._core.checks import check_choice

_VARIABLE = "CMIKERAS_PRECISION"
_POLICIES = {"float32": "float32", "bfloat16": "mixed_bfloat16", "float16": "mixed_float16"}


def embedding_policy() -> str:
    """That of the environment variable, or else Keras' own."""
    chosen = os.environ.get(_VARIABLE)
    if chosen:
        check_choice(_VARIABLE, chosen, _POLICIES)
        return _POLICIES[chosen]
    return keras.config.dtype_policy().name
