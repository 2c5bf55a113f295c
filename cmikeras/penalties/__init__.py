"""Adversarial penalties on the dependence between subspaces."""
