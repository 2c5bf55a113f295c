"""Adversarial penalties on the dependence between subspaces."""

from cmikeras.penalties._information import CMI, MI

__all__ = ["CMI", "MI"]
