"""Whether a model leans, and on what."""
