"""The cures, as scikit-learn estimators. Only the two subspace estimators import Keras."""

import lazy_loader

# The exports are listed in __init__.pyi, and each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
