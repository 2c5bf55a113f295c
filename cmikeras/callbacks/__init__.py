"""Keras callbacks for choosing and for backing up a model."""

from cmikeras.callbacks._backup import Backup
from cmikeras.callbacks._worst_group import WorstGroupCheckpoint

__all__ = ["Backup", "WorstGroupCheckpoint"]
