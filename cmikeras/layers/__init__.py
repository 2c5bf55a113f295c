"""Layers for any Keras model: logit adjustment, the CMI penalty, the label prior and erasers."""

from cmikeras.layers._cmi_penalty import CMIPenalty
from cmikeras.layers._eraser import LEACE
from cmikeras.layers._joint_prior import JointPrior
from cmikeras.layers._logit_adjustment import LogitAdjustment
from cmikeras.layers._rlace import INLP, RLACE
from cmikeras.layers._shuffle import ConditionalShuffle

__all__ = [
    "INLP",
    "LEACE",
    "RLACE",
    "CMIPenalty",
    "ConditionalShuffle",
    "JointPrior",
    "LogitAdjustment",
]
