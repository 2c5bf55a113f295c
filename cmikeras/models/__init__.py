"""Models that train one latent subspace per attribute."""

from cmikeras.models._obstructed import ObstructedAutoencoder
from cmikeras.models._subspace import SubspaceModel

__all__ = ["ObstructedAutoencoder", "SubspaceModel"]
