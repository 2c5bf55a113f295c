"""How the models are trained: the fit loop, its feeds, and gradient routing on each backend."""
