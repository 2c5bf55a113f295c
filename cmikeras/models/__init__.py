"""Models that train one latent subspace per attribute."""
