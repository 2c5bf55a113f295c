"""The ways to fit a method of `_core.methods`, one a file."""
